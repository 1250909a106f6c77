"""From the user's files to all that training reads. Whatever is already stored is reused."""

import functools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from etils import epath

from aiem_jax.backbones import pretrained
from aiem_jax.data import feature_rows, splits
from aiem_jax.data.order import Order
from aiem_jax.data.reads import Reads
from aiem_jax.data.splits import AnnotationFile, Inputs, Item
from aiem_jax.data.token_store import Entry, TokenStore
from aiem_jax.errors import AiemError, some_of
from aiem_jax.events import Event
from aiem_jax.platform import files, hosts
from aiem_jax.settings import Settings
from aiem_jax.systems.aiem import sizing

LEFT_OUT = "left_out.txt"

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Dataset:
    inputs: Inputs
    train: Sequence[str]  # annotation files
    validation: Sequence[str] = ()
    columns: Mapping[str, str] | None = None  # as --columns gives them


@dataclass(frozen=True, eq=False)
class Gathered:
    """The readable videos, with stored tokens and annotations. Both systems start here."""

    store: epath.Path
    tokens: TokenStore
    entries: dict[str, Entry]
    sources: list[list[Item]]  # of each training file
    references: list[dict[str, Sequence[Event]]]
    reads: Reads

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
        annotations = [[item.annotation_digest for item in source] for source in self.sources]
        contents = [entry.content for entry in self.entries.values()]
        return {
            "--train": files.digest(annotations),
            "--val": files.digest(repr(self.references)),
            "--features" if self.reads.features else "--videos": files.digest(contents),
            "vision.name": self.reads.vit_identity,
        }


def gather(settings: Settings, dataset: Dataset, workdir: epath.Path) -> Gathered:
    store = files.absolute(settings.data.store or workdir / "store")
    from_features = dataset.inputs.videos is None
    if len(settings.data.repeats) not in (0, len(dataset.train)):
        raise AiemError(
            f"data.repeats needs a number for each of the {len(dataset.train)} training files"
        )
    train = [AnnotationFile.read(path, "train", dataset.columns) for path in dataset.train]
    validation = [AnnotationFile.read(path, "val", dataset.columns) for path in dataset.validation]
    if from_features:
        settings = settings.override({"vision.grid": 1, "vision.tokens": "pooled"})
    _fetch_models(settings, from_features)

    hosts.on_first(lambda: files.remove_scratch(store, depth=2, idle_seconds=3600))
    tokens = TokenStore(store, settings, from_features)
    entries, stream_names = _readable_videos([*train, *validation], dataset.inputs, tokens, workdir)
    sources = [splits.training_items(file, entries) for file in train]
    references = splits.references(validation, {name: e.duration for name, e in entries.items()})
    trained_on = {item.id for source in sources for item in source}
    if both := sorted({name for videos in references for name in videos} & trained_on):
        log.warning("%d validation videos are also trained on: %s", len(both), some_of(both))
    if from_features:
        reads = feature_rows.reads_of(stream_names, tokens.layouts, list(entries.values()))
    else:
        reads = Reads(pretrained.identity(settings.vision.name))
    return Gathered(store, tokens, entries, sources, references, reads)


def _fetch_models(settings: Settings, from_features: bool) -> None:
    """So that a wrong name stops the run now, and not after hours of encoding."""
    if not from_features:
        sizing.vit_spec(settings)
    for name in (
        settings.retrieval.embedder if settings.retrieval.k else "",
        settings.decoder.name,
    ):
        if name and settings.system == "aiem":
            pretrained.text_spec(name)
            pretrained.model_file(name, "model.safetensors")
            pretrained.model_file(name, "tokenizer.json")


def _readable_videos(
    annotations: Sequence[AnnotationFile], inputs: Inputs, tokens: TokenStore, workdir: epath.Path
) -> tuple[dict[str, Entry], tuple[str, ...]]:
    durations = splits.durations(annotations)
    found = inputs.find(list(durations))
    splits.require_most(annotations, found.problems, inputs)
    entries, problems = tokens.inspect(found.files, durations)
    problems |= found.problems | feature_rows.cut_short(entries)
    splits.require_most(annotations, problems, inputs)
    problems |= tokens.fill({name: e for name, e in entries.items() if name not in problems})
    splits.require_most(annotations, problems, inputs)
    splits.report_left_out(problems, len(durations))
    if problems and hosts.is_first():
        lines = (f"{name}: {cause}\n" for name, cause in sorted(problems.items()))
        files.write_text(workdir / LEFT_OUT, "".join(lines))
        log.warning("They are all listed in %s", workdir / LEFT_OUT)
    elif hosts.is_first():
        (workdir / LEFT_OUT).unlink(missing_ok=True)
    return {name: entry for name, entry in entries.items() if name not in problems}, found.streams
