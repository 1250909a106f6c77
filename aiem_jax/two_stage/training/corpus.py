"""From the user's files to what the stages read: annotated videos as segments."""

import functools
import logging
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from etils import epath

from aiem_jax.backbones import pretrained
from aiem_jax.data.prepare import Dataset, Gathered
from aiem_jax.data.splits import Item
from aiem_jax.errors import AiemError
from aiem_jax.events import Event, spans_of
from aiem_jax.media.features import read_streams
from aiem_jax.platform import files
from aiem_jax.text.targets import usable
from aiem_jax.text.vocabulary import Vocabulary
from aiem_jax.two_stage.assets import MAKERS, Assets, Facts
from aiem_jax.two_stage.concepts import frequent_concepts
from aiem_jax.two_stage.ranking import Candidates
from aiem_jax.two_stage.rerank import Priors
from aiem_jax.two_stage.segments import Segments
from aiem_jax.two_stage.settings import TwoStageSettings

CACHE_BYTES = 1 << 30  # of the videos that a stage keeps in memory
log = logging.getLogger(__name__)

References = list[dict[str, Sequence[Event]]]


@dataclass(frozen=True, eq=False)
class Annotated:
    """One annotator's events of a training video, in the order of their starts."""

    id: str
    spans: np.ndarray  # [N, 2]
    sentences: tuple[str, ...]

    @classmethod
    def of(cls, item: Item) -> "Annotated":
        spans = spans_of(item.events)
        order = np.lexsort(spans.T[::-1])
        sentences = tuple(item.events[index].sentence for index in order)
        return cls(item.id, spans[order], sentences)


@dataclass(frozen=True, eq=False)
class Corpus:
    assets: Assets
    data: Gathered
    sources: list[list[Annotated]]  # of each training file
    references: References  # of the validation videos that are not trained on

    @property
    def videos(self) -> list[Annotated]:
        return [video for source in self.sources for video in source]

    @functools.cached_property
    def longest(self) -> int:
        """The most segments of a training video."""
        name = max((video.id for video in self.videos), key=lambda n: self.data.entries[n].duration)
        return self.segments(name).count

    def segments(self, name: str) -> Segments:
        entry = self.data.entries[name]
        return self.assets.segments(self.data.tokens.array(entry, "pooled"), entry.duration)

    def stored(self, folder: epath.Path, name: str) -> epath.Path:
        """Where a stage's output for a video is."""
        return folder / "outputs" / f"{self.data.entries[name].content}.npy"

    def output(self, network: str, folder: epath.Path, name: str) -> np.ndarray:
        """What that network's stage has stored of a video."""
        return files.load_array(self.stored(folder, name))

    def reader(self, folders: Mapping[str, epath.Path]) -> Callable[[str], Segments]:
        """Gives a training video with the learned sets that these networks' stages have stored."""
        learned = {key: by for key, by in MAKERS.items() if by in folders}

        def read(name: str) -> Segments:
            sets = {key: self.output(by, folders[by], name).copy() for key, by in learned.items()}
            return self.segments(name).adding(sets)

        width = sum(rows.shape[1] for rows in read(self.videos[0].id).sets.values())
        return functools.lru_cache(CACHE_BYTES // (6 * width * self.longest))(read)


class BlankCorpus(Corpus):
    """Its stages' outputs are zeros, so that a later stage's step can be compiled before them."""

    def output(self, network: str, folder: epath.Path, name: str) -> np.ndarray:
        own, video = self.assets.settings.two_stage, self.segments(name)
        if network == "ranking":
            whole = video.edges[None, [0, -1]]
            return Candidates(whole, np.ones(1), np.zeros((1, own.ranking.width))).pack()
        width = len(self.assets.facts.concepts) if network == "concepts" else own.context.width
        return np.zeros((video.count, width), np.float16)


def prepare(
    settings: TwoStageSettings, dataset: Dataset, data: Gathered, rehearsal: bool = False
) -> Corpus:
    log.disabled = rehearsal  # it is all said when the data is prepared in earnest
    enlarged = settings.two_stage.split == "enlarged"
    widths, is_object = _streams(settings, dataset, data)
    items, references = data.sources, data.references
    if enlarged:
        references = last_fifth(data.references)
        items = [*items, _items_outside(data, references)]

    sources = [list(map(Annotated.of, own)) for own in items if own]
    videos = [video for source in sources for video in source]
    sentences = [sentence for video in videos for sentence in video.sentences]
    if not (concepts := frequent_concepts(sentences, settings.two_stage.concepts.count)):
        raise AiemError(f"the captions of {', '.join(dataset.train)} hold no noun or verb")
    shares = np.concatenate([video.spans / data.entries[video.id].duration for video in videos])
    log.info(
        "Prepared %d training videos with %d events, %d validation videos and %d concepts",
        len({video.id for video in videos}),
        len(sentences),
        len(names_in(references)),
        len(concepts),
    )
    facts = Facts(widths, is_object, concepts, Priors.fit(shares))
    vocabulary = Vocabulary.learn(sentences, settings.decoder.vocabulary_size, 0)
    assets = Assets(settings, data.reads, facts, vocabulary)
    return (BlankCorpus if rehearsal else Corpus)(assets, data, sources, references)


def names_in(references: References) -> list[str]:
    return sorted({name for videos in references for name in videos})


def last_fifth(references: References) -> References:
    """The videos that the enlarged split holds out. Their ids alone decide which they are."""
    kept = set(sorted(names_in(references), key=files.digest)[::5])
    sets = [{name: videos[name] for name in videos if name in kept} for videos in references]
    return [videos for videos in sets if videos]


def _items_outside(data: Gathered, held_out: References) -> list[Item]:
    kept, entries = set(names_in(held_out)), data.entries
    return [
        Item(name, entries[name], tuple(usable(videos[name], entries[name].duration)))
        for videos in data.references
        for name in sorted(videos.keys() - kept)
    ]


def _streams(
    settings: TwoStageSettings, dataset: Dataset, data: Gathered
) -> tuple[tuple[int, ...], tuple[bool, ...]]:
    """Each stream's width, and whether it is in the object set.

    A stream goes by the ending of its files' names, and by the folder or file that it was found in.
    """
    if not data.reads.features:
        vit = pretrained.vit_spec(settings.vision.name, settings.image_size)
        return (vit.pooled_width,), (False,)
    wanted = {name.strip() for name in settings.two_stage.object_streams.split(",")} - {""}
    folders = [files.absolute(folder) for folder in dataset.inputs.features]
    is_object: list[bool] = []
    known: set[str] = set()
    for path, ending in zip(data.sources[0][0].entry.files, data.reads.stream_names, strict=True):
        names = {ending[1:], *(f.name for f in folders if path.startswith(os.path.join(f, "")))}
        names |= {f.stem for f in folders if path.startswith(f"{f}::")}  # a file of many videos
        is_object += [bool(names & wanted)] * len(read_streams(path))
        known |= names - {""}
    if wanted - known or all(is_object):
        raise AiemError(
            f"two_stage.object_streams is {settings.two_stage.object_streams!r}: choose from "
            f"{', '.join(sorted(known))}, and leave a stream for the basic set"
        )
    return data.reads.stream_widths, tuple(is_object)
