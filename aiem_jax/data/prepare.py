"""From the user's files to all that training reads. Whatever is already stored is reused."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from etils import epath

from aiem_jax.backbones import pretrained
from aiem_jax.data import holding_out, splits, streams
from aiem_jax.data.input_spec import InputSpec
from aiem_jax.data.joined import store_for
from aiem_jax.data.order import Order
from aiem_jax.data.splits import AnnotationFile, Inputs, Item
from aiem_jax.data.store.token_store import Entry, TokenStore
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.platform import files, hosts, own_folders
from aiem_jax.settings import Settings

LEFT_OUT = "left_out.txt"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    inputs: Inputs
    train: Sequence[str]  # annotation files
    validation: Sequence[str] = ()
    columns: Mapping[str, str] | None = None  # as --columns gives them

    def annotations(self) -> tuple[list[AnnotationFile], list[AnnotationFile]]:
        """Those for training, and those for validation."""
        read, videos = AnnotationFile.read, self.inputs.videos
        return (
            [read(path, "train", self.columns, videos) for path in self.train],
            [read(path, "val", self.columns, videos) for path in self.validation],
        )


@dataclass(frozen=True)
class Images:
    paths: Sequence[str]  # folders, captions files or shards


@dataclass(frozen=True, eq=False)
class Gathered:
    """The readable videos, with stored tokens and annotations. All systems start here."""

    store: epath.Path
    tokens: TokenStore
    entries: dict[str, Entry]
    sources: list[list[Item]]  # of each training file
    references: list[dict[str, Sequence[Event]]]
    reads: InputSpec

    @functools.cached_property
    def order(self) -> Order:
        settings, sizes = self.tokens.settings, [len(source) for source in self.sources]
        return Order(sizes, settings.data.repeats or [1] * len(sizes), settings.seed)

    def item_at(self, position: int) -> Item:
        """The video of the training example at step x batch size + slot."""
        source, index = self.order.locate(position)
        return self.sources[source][index]

    @property
    def fingerprint(self) -> dict[str, str]:
        added = streams.identity(self.tokens.settings)
        return {
            **holding_out.split_fingerprint(self.sources, self.references),
            **self.tokens.fingerprint(list(self.entries.values())),
            "vision.name": self.reads.vit_identity,
            **({"model.streams": files.digest(added)} if added else {}),
        }


def gather(
    settings: Settings,
    dataset: Dataset,
    workdir: epath.Path,
    before_encoding: Callable[[Sequence[Item]], Settings] | None = None,
    rehearse: Callable[[Gathered], None] | None = None,
) -> Gathered:
    """`before_encoding` sees the training videos, and gives the settings to encode them with.

    If any must be encoded, `rehearse` first sees all of the result but the tokens.
    """
    store = files.absolute(settings.data.store or workdir / "store")
    from_features = dataset.inputs.videos is None
    if len(settings.data.repeats) not in (0, len(dataset.train)):
        raise AiemError(
            f"data.repeats needs a number for each of the {len(dataset.train)} training files"
        )
    if from_features and settings.model.streams:
        raise AiemError(
            "model.streams are computed from pictures: give --videos, "
            "or set --config.model.streams=''"
        )
    train, validation = dataset.annotations()
    if not from_features:
        pretrained.configured_vit(settings)

    hosts.on_first(lambda: files.remove_scratch(store, depth=2, idle_seconds=3600))
    annotations, inputs = [*train, *validation], dataset.inputs
    tokens = store_for(store, settings, inputs)
    entries, problems, stream_names = inspect_videos(annotations, inputs, tokens)
    sources = [splits.training_items(file, entries) for file in train]
    if before_encoding:
        settings = before_encoding([item for source in sources for item in source])
        fitted = store_for(store, settings, inputs)
        fitted.layouts, tokens = tokens.layouts, fitted
    references = splits.references(validation, {name: e.duration for name, e in entries.items()})
    reads = tokens.reads(stream_names, list(entries.values()))
    unencoded = Gathered(store, tokens, entries, sources, references, reads)
    problems |= tokens.fill(entries, functools.partial(rehearse, unencoded) if rehearse else None)
    splits.require_most(annotations, problems, inputs)
    _report_left_out(problems, len(splits.durations(annotations)), workdir)
    entries = {name: entry for name, entry in entries.items() if name not in problems}
    sources = [[item for item in source if item.id in entries] for source in sources]
    references = [{name: own[name] for name in own if name in entries} for own in references]
    references = [own for own in references if own]
    groups = holding_out.groups_of(videos for file in annotations for videos in file.sets)
    recorded = holding_out.recorded_fingerprint(workdir)
    sources, references = holding_out.separate(
        sources, references, entries, settings.data.hold_out, groups, recorded
    )
    return Gathered(store, tokens, entries, sources, references, reads)


def inspect_videos(
    annotations: Sequence[AnnotationFile], inputs: Inputs, tokens: TokenStore
) -> tuple[dict[str, Entry], dict[str, str], tuple[str, ...]]:
    """The videos that seem readable, what is wrong with the others, and the streams' names."""
    durations = splits.durations(annotations)
    found = inputs.find(list(durations))
    splits.require_most(annotations, found.problems, inputs)
    entries, problems = tokens.inspect(found.files, durations)
    problems |= found.problems
    splits.require_most(annotations, problems, inputs)
    return {name: e for name, e in entries.items() if name not in problems}, problems, found.streams


def _report_left_out(problems: Mapping[str, str], total: int, workdir: epath.Path) -> None:
    splits.report_left_out(problems, total)
    if problems and hosts.is_first():
        lines = (f"{name}: {cause}\n" for name, cause in sorted(problems.items()))
        own_folders.write_text(workdir / LEFT_OUT, "".join(lines))
        log.warning("They are all listed in %s", workdir / LEFT_OUT)
    elif hosts.is_first():
        own_folders.remove(workdir / LEFT_OUT)
