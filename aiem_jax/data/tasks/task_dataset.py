"""What training takes from a seqio task or mixture: its records, its pictures' place, its rates.

A task gives the same batches as the equivalent `--train` files, and a mixture's rates are matched
to within 2%. Two videos with one name in different tasks become `TASK:NAME`. A plain seqio task
works too, if it has `id`, `spans` and `sentences`, and at most 5 million examples.

Training draws examples by position, since a resumed run would otherwise have to read its way back
through seqio's own stream. It refuses what cannot be done by position: a random preprocessor, and a
`get_dataset` or `sample_fn` of your own. It also refuses a `tokenizer` other than the decoder's.
"""

import collections
import dataclasses
import inspect
import itertools
import logging
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from aiem_jax.data.prepare import Dataset
from aiem_jax.data.splits import AnnotationFile, Inputs, durations
from aiem_jax.data.tasks import task_records
from aiem_jax.data.tasks.builders import Benchmark, Sets, sets_of
from aiem_jax.data.tasks.seqio_source import VideoSource
from aiem_jax.data.tasks.seqio_targets import scores
from aiem_jax.data.tasks.seqio_task import VideoMixture, VideoTask
from aiem_jax.data.tasks.tensorflow_setup import seqio
from aiem_jax.data.transcripts import Transcript, is_whisper
from aiem_jax.errors import AiemError
from aiem_jax.media.library import Found
from aiem_jax.platform import hosts
from aiem_jax.settings import Settings

SPLITS = ("train", "validation")
FIELDS_READ = (*task_records.NEEDED, "annotator", "duration")
STREAMS = [cls.get_dataset for cls in (seqio.Task, seqio.Mixture, VideoTask, VideoMixture)]
SAMPLER = inspect.signature(seqio.Mixture).parameters["sample_fn"].default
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

    def read_transcripts(self, ids: Sequence[str]) -> dict[str, Transcript]:
        found, wanted = dict[str, Transcript](), set(ids)
        for inputs, own in self.parts:
            if names := {own[name]: name for name in own if name in wanted}:
                found |= {names[id_]: t for id_, t in inputs.read_transcripts(list(names)).items()}
        return found

    def __str__(self) -> str:
        return " or ".join(str(inputs) for inputs, _ in self.parts)


def registered(name: str) -> seqio.Task | seqio.Mixture:
    known = sorted({*seqio.TaskRegistry.names(), *seqio.MixtureRegistry.names()})
    if name not in known:
        raise AiemError(
            f"no task or mixture is called {name}: choose from {', '.join(known)}, or call "
            "tasks.register in the file of --config or --code"
        )
    return seqio.get_mixture_or_task(name)


def sources_of(name: str) -> list[VideoSource]:
    tasks = seqio.get_subtasks(registered(name))
    return [task.source for task in tasks if isinstance(task.source, VideoSource)]


def dataset_of(name: str, settings: Settings, given: Inputs | None) -> tuple[Settings, Dataset]:
    provider, sources = registered(name), sources_of(name)
    tasks, mixes = seqio.get_subtasks(provider), isinstance(provider, seqio.Mixture)
    for each in dict.fromkeys([provider, *tasks]):
        _require_trainable(each)
    hosts.on_first(lambda: [source.builder for source in sources])  # TFDS's folder may be shared
    wanted = [
        (task, split)
        for task, split in itertools.product(tasks, SPLITS)
        if split in task.splits and (split != "train" or not mixes or provider.get_rate(task) > 0)
    ]
    if not (trained := [task for task, split in wanted if split == "train"]):
        raise AiemError(f"{name} has no split called train")
    places = {task: given or _inputs(task) for task, _ in wanted}
    rated = task_records.has_rates(provider)
    read = {(t, split): _read(t, split, places[t], settings, rated) for t, split in wanted}
    if mixes and not settings.data.repeats:
        sizes = {task: sum(map(len, read[task, "train"])) for task in trained}
        settings = settings.override({"data.repeats": task_records.repeats(provider, sizes)})
    elif mixes:
        log.warning("data.repeats takes the place of the rates of %s", name)
    inputs = _join(places, read)
    named = {f"{task.name} ({split})": sets for (task, split), sets in read.items()}
    train, validation = ([key for key in named if key.endswith(f"({s})")] for s in SPLITS)
    return _with_targets_of(sources, settings), TaskDataset(inputs, train, validation, read=named)


def _require_trainable(provider: seqio.Task | seqio.Mixture) -> None:
    own_sampler = getattr(provider, "_sample_fn", SAMPLER) is not SAMPLER
    if own_sampler or type(provider).get_dataset not in STREAMS:
        raise AiemError(
            f"{provider.name} has its own {'sample_fn' if own_sampler else 'get_dataset'}, which "
            "training would not call: it draws examples by position, at a mixture's rates"
        )
    if isinstance(provider, seqio.Mixture):
        return
    if late := [step for step in task_records.steps(provider)[1] if not task_records.is_ours(step)]:
        raise AiemError(
            f"the preprocessor {seqio.utils.function_name(late[0])} of {provider.name} comes after "
            "the targets or the pictures, which training makes itself. Put it first, and have it "
            "change or filter spans and sentences"
        )
    if any(metric is not scores for metric in provider.metric_fns):
        log.warning("Validation gives the usual scores, and not the metrics of %s", provider.name)


def _read(task: seqio.Task, split: str, inputs: Inputs, settings: Settings, rated: bool) -> Sets:
    """After the task's own preprocessors. They, and any rates, go by the readable videos."""
    source, measured = task.source, {}
    if not isinstance(source, VideoSource):
        dataset = source.get_dataset(split, shuffle=False, seed=0)
    elif rated or task_records.steps(task)[0]:
        measured = {n: e.duration for n, e in source.readable(split, inputs, settings).items()}
        dataset = source.timed(split, measured)
    else:
        dataset = source.records(split)
    fields = task_records.preprocessed(task, dataset).element_spec
    if made := sorted(fields.keys() & {*task_records.MADE, *task.output_features} - {*FIELDS_READ}):
        raise AiemError(
            f"{task.name} makes its own {', '.join(made)}, which training would not use: it makes "
            "targets of spans and sentences, and reads pictures from --videos or --features"
        )
    if (records := task_records.fixed(task, dataset)) is None:
        raise AiemError(
            f"a preprocessor of {task.name} is random, and training would keep one draw for the "
            "whole run. Have it give each variant as an example of its own"
        )
    if not records:
        raise AiemError(f"{task.name} ({split}) has no examples")
    if measured:  # the store knows feature files by their annotated durations
        annotated = durations([AnnotationFile(task.name, source.sets(split))])
        for record in records:
            name = record["id"].decode()
            if name not in measured or record.get("duration") != measured[name]:
                raise AiemError(
                    f"a preprocessor of {task.name} changes the id or the duration of {name}, "
                    "which come from its file"
                )
        records = [{**r, "duration": annotated[r["id"].decode()] or 0} for r in records]
    return sets_of(records)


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
    if len({(own.videos is None, not own.features) for own in inputs.values()}) > 1:
        raise AiemError("a mixture's tasks must all have videos, or all have feature files")
    spoken = {own.speech for own in inputs.values()}
    if len(spoken) > 1 and any(map(is_whisper, spoken)):
        raise AiemError("in a mixture, all tasks or none must have the same speech=whisper")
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
    speech = min(filter(None, spoken), default=None)
    return MixedInputs(first.videos, features, first.fps, speech, parts)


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
