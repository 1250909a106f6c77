"""What training takes from a seqio task or mixture: its records, its pictures' place, its rates.

From there a task and `--train` files are one and the same `Dataset`. Examples are then drawn by
position, since a resumed run would have to read its way back through seqio's own stream.
"""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from aiem_jax.data.builders import Benchmark, Sets, sets_of
from aiem_jax.data.prepare import Dataset
from aiem_jax.data.seqio_source import VideoSource
from aiem_jax.data.seqio_task import Vid2Seq
from aiem_jax.data.splits import AnnotationFile, Inputs
from aiem_jax.data.tensorflow_setup import seqio
from aiem_jax.errors import AiemError
from aiem_jax.media.library import Found
from aiem_jax.platform import hosts
from aiem_jax.settings import Settings

SPLITS = ("train", "validation")
NEEDED = ("id", "spans", "sentences")
MOST_RECORDS = 5_000_000  # of a split; a source that repeats itself would never end
RATE_ERROR = 0.01  # how far whole numbers of passes may be from a mixture's rates
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class TaskDataset(Dataset):
    """Its `train` and `validation` name what has already been read."""

    read: Mapping[str, Sets] = dataclasses.field(default_factory=dict, repr=False)

    def annotations(self) -> tuple[list[AnnotationFile], list[AnnotationFile]]:
        train, validation = (
            [AnnotationFile(name, self.read[name]) for name in names]
            for names in (self.train, self.validation)
        )
        return train, validation


@dataclass(frozen=True)
class MixedInputs(Inputs):
    """Each task's videos are looked for in its own folders."""

    parts: Sequence[tuple[Inputs, Mapping[str, str]]] = ()  # with each name's id there

    def find(self, ids: Sequence[str]) -> Found:
        files: dict[str, tuple[str, ...]] = {}
        problems: dict[str, str] = {}
        streams, wanted = set(), set(ids)
        for inputs, own in self.parts:
            names = {own[name]: name for name in own if name in wanted}
            found = inputs.find(list(names))
            files |= {names[id_]: paths for id_, paths in found.files.items()}
            problems |= {names[id_]: cause for id_, cause in found.problems.items()}
            streams.add(found.streams)
        if len(streams) > 1:
            raise AiemError(f"the feature files of {self} are not of the same streams")
        missing = {name: cause for name, cause in problems.items() if name not in files}
        return dataclasses.replace(found, files=files, problems=missing)

    def __str__(self) -> str:
        return " or ".join(str(inputs) for inputs, _ in self.parts)


def for_training(
    name: str, settings: Settings, given: Inputs | None = None
) -> tuple[Settings, Dataset]:
    """The settings with what the task implies, and its data. All hosts must call this.

    `given` takes the place of the tasks' own videos or feature files.
    """
    known = sorted({*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()})
    if name not in known:
        raise AiemError(
            f"no task or mixture is called {name}: choose from {', '.join(known)}, or call "
            "tasks.register in the config file"
        )
    provider = seqio.get_mixture_or_task(name)
    tasks = seqio.get_subtasks(provider)
    sources = [task.source for task in tasks if isinstance(task.source, VideoSource)]
    hosts.on_first(lambda: [source.builder for source in sources])  # TFDS's folder may be shared
    mixes = isinstance(provider, seqio.Mixture)
    rates = {task: provider.get_rate(task) if mixes else 1.0 for task in tasks}
    read = {
        (task, split): _read(task, split)
        for task, split in itertools.product(tasks, SPLITS)
        if split in task.splits and (rates[task] > 0 or split != "train")
    }
    trained = [task for task, split in read if split == "train"]
    if not trained:
        raise AiemError(f"{name} has no split called train")
    if mixes and not settings.data.repeats:
        sizes = [sum(map(len, read[task, "train"])) for task in trained]
        passes = np.array([rates[task] for task in trained]) / sizes
        settings = settings.override({"data.repeats": whole_passes(passes)})
    inputs = _join({task: given or _inputs(task) for task, _ in read}, read)
    named = {f"{task.name} ({split})": sets for (task, split), sets in read.items()}
    train, validation = ([key for key in named if key.endswith(f"({s})")] for s in SPLITS)
    return _with_targets_of(sources, settings), TaskDataset(inputs, train, validation, read=named)


def whole_passes(passes: np.ndarray) -> tuple[int, ...]:
    """The smallest whole numbers that are in about these proportions."""
    scaled = (passes * least / passes.min() for least in itertools.count(1))
    near = next(own for own in scaled if np.allclose(own.round(), own, RATE_ERROR, 0))
    return tuple(near.round().astype(int).tolist())


def _read(task: seqio.Task, split: str) -> Sets:
    """After any preprocessors that come before the targets are made, such as a user's filter."""
    source = task.source
    ours = isinstance(source, VideoSource)
    dataset = source.records(split) if ours else source.get_dataset(split, shuffle=False, seed=0)
    with seqio.map_seed_manager(0):
        for step in itertools.takewhile(lambda p: not isinstance(p, Vid2Seq), task.preprocessors):
            dataset = seqio.utils.add_kwargs_to_transform(
                step, sequence_length=None, output_features=task.output_features
            )(dataset)
    if lacking := [field for field in NEEDED if field not in dataset.element_spec]:
        raise AiemError(
            f"the examples of {task.name} lack {', '.join(lacking)}: training reads id, spans "
            "[events, 2] in seconds, sentences [events], and duration if it is there"
        )
    sets = sets_of(dataset.take(MOST_RECORDS + 1).as_numpy_iterator())
    if not 0 < sum(map(len, sets)) <= MOST_RECORDS:
        raise AiemError(f"{task.name} ({split}) must have from 1 to {MOST_RECORDS:,} examples")
    return sets


def _inputs(task: seqio.Task) -> Inputs:
    source = task.source
    if isinstance(source, VideoSource) and source.inputs:
        return source.inputs
    hint = f", or put them in {source.builder.folder / 'videos'}" if _is_benchmark(task) else ""
    raise AiemError(f"{task.name} does not say where its videos are: give --videos DIR{hint}")


def _is_benchmark(task: seqio.Task) -> bool:
    return isinstance(task.source, VideoSource) and isinstance(task.source.builder, Benchmark)


def _join(inputs: Mapping[seqio.Task, Inputs], read: dict[tuple[seqio.Task, str], Sets]) -> Inputs:
    """One `Inputs` for all tasks. In `read`, an id that two folders have gets its task's name.

    The benchmarks' ids are YouTube's, so those name one video wherever it lies.
    """
    first, *others = inputs.values()
    if all(other == first for other in others):
        return first
    if len({own.videos is None for own in inputs.values()}) > 1:
        raise AiemError("a mixture's tasks must all have videos, or all have feature files")
    places = collections.defaultdict(set)
    for (task, _), sets in read.items():
        for name in itertools.chain(*sets):
            places[name].add(str(inputs[task]))
    owners = {str(own): task for task, own in inputs.items()}
    ids: dict[str, dict[str, str]] = {place: {} for place in owners}
    for (task, split), sets in read.items():
        place, shared = str(inputs[task]), _is_benchmark(task)
        names = {
            name: name if shared or len(places[name]) == 1 else f"{owners[place].name}:{name}"
            for name in itertools.chain(*sets)
        }
        ids[place] |= {new: name for name, new in names.items()}
        read[task, split] = [{names[name]: own[name] for name in own} for own in sets]
    features = [folder for task in owners.values() for folder in inputs[task].features]
    parts = [(inputs[task], ids[place]) for place, task in owners.items()]
    return MixedInputs(first.videos, features, first.fps, parts)


def _with_targets_of(sources: Sequence[VideoSource], settings: Settings) -> Settings:
    """A task with one target for the whole video trains the global model, where there is one."""
    own = [source.settings() for source in sources]
    if not own or any(task.time.online for task in own) or not settings.time.online:
        return settings
    if settings.time.format != "video":
        log.warning("This config reads streams, so it does not make one target for a whole video")
        return settings
    log.info("The task has one target for the whole video, so time.online is false")
    longest = max(each.decoder.max_tokens for each in (settings, *own))
    return settings.override({"time.online": False, "decoder.max_tokens": longest})
