"""seqio tasks. Importing this registers the benchmarks' tasks and TFDS builders.

`youcook2`, `vitt` and `activitynet` each have a `_vid2seq` task, with one target for the whole
video, and an `_online` one, with one for each segment. `all_vid2seq` and `all_online` mix them.
"""

import functools
import json
import logging
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aiem_jax.config import load_settings
from aiem_jax.data.prepare import Dataset
from aiem_jax.data.splits import Inputs
from aiem_jax.data.tasks import builders
from aiem_jax.data.tasks.seqio_source import VideoSource
from aiem_jax.data.tasks.seqio_task import PassThrough, VideoMixture, VideoTask
from aiem_jax.data.tasks.seqio_vocabulary import SeqioVocabulary
from aiem_jax.data.tasks.task_dataset import dataset_of, sources_of
from aiem_jax.data.tasks.task_records import Preprocessor
from aiem_jax.data.tasks.tensorflow_setup import seqio
from aiem_jax.data.transcripts import path_of
from aiem_jax.errors import AiemError, some_of
from aiem_jax.online.text_decoder import tokenizer_of, vocabulary_for
from aiem_jax.online.warm_start import exported
from aiem_jax.platform import files
from aiem_jax.platform.files import PathLike
from aiem_jax.settings import Settings
from aiem_jax.systems import registry
from aiem_jax.text.time_tokens import time_format
from aiem_jax.text.vocabulary import Vocabulary

__all__ = ["PassThrough", "VideoTask", "for_training", "register", "register_mixture"]

Paths = PathLike | Sequence[PathLike]

BENCHMARKS = (builders.Youcook2, builders.Vitt, builders.Activitynet)
KINDS: dict[str, dict[str, Any]] = {
    "vid2seq": {"time.online": False, "decoder.max_tokens": 1024},
    "online": {},
}
# The config of `aiem train --task NAME`, if it is given none. The benchmarks share one recipe.
PRESETS = {f"{b.name}_{kind}": b.name for b in BENCHMARKS for kind in KINDS}
PRESETS |= {f"all_{kind}": BENCHMARKS[0].name for kind in KINDS}
log = logging.getLogger(__name__)


def register(
    name: str,
    config: str | Settings,
    *,
    train: Paths = (),
    val: Paths = (),
    videos: PathLike | None = None,
    features: Paths = (),
    speech: PathLike | None = None,
    fps: float | None = None,
    columns: Mapping[str, str] | None = None,
    tokenizer: PathLike | None = None,
    preprocessors: Sequence[Preprocessor] = (),
) -> VideoTask:
    """Registers annotation files as a task with the splits "train" and "validation".

    `config` is a preset, a config file or `Settings`. It sets the time format, the vocabulary and
    the frames. `tokenizer` is a tokenizer.json, such as an export's, to use in place of the
    config's. seqio `preprocessors` may change or filter the events before targets are made of them.
    The rest are the arguments of `aiem train`. An earlier task of this name is replaced.
    """
    paths = {"train": _listed(train), "validation": _listed(val)}
    paths = {split: own for split, own in paths.items() if own}
    if not paths:
        raise AiemError(f"the task {name} needs train= or val=")
    spoken = os.fspath(speech) if speech else None
    spoken = _listed(path)[0] if (path := path_of(spoken)) else spoken
    inputs = Inputs(_listed(videos)[0] if videos else None, _listed(features), fps, spoken)

    def builder() -> builders.AnnotationFiles:
        # Made anew by each process, so the records are never older than the files.
        made = builders.AnnotationFiles(paths, columns, folder := tempfile.mkdtemp(prefix="aiem-"))
        weakref.finalize(made, shutil.rmtree, folder, ignore_errors=True)
        return made

    # Loaded at first use, so that a config file can name itself.
    settings = functools.cache(lambda: load_settings(config) if isinstance(config, str) else config)
    pictures = inputs if inputs.paths else None
    file = files.absolute(tokenizer) if tokenizer else None
    return _add(VideoSource(name, builder, [*paths], settings, pictures, file), preprocessors)


def register_mixture(name: str, rates: Mapping[str, float] | Sequence[str]) -> seqio.Mixture:
    """Mixes registered tasks at these rates, or else in proportion to their sizes.

    Unlike a plain `seqio.Mixture`, it keeps all the fields of their examples, and has
    training's order.
    """
    seqio.MixtureRegistry.remove(name)
    mixture = VideoMixture(name, rates)
    seqio.MixtureRegistry.add_provider(name, mixture)
    return mixture


def own_settings(name: str) -> Settings:
    """What `aiem train --task NAME` uses if it is given no config."""
    if name in PRESETS:
        return load_settings(PRESETS[name])
    own = [source.settings() for source in sources_of(name)]
    if not own or any(other != own[0] for other in own):
        raise AiemError(f"--config is required, since {name} has no one config of its own")
    return own[0]


def for_training(
    name: str, settings: Settings, given: Inputs | None = None
) -> tuple[Settings, Dataset]:
    """The settings with what the task implies, and its data. All hosts must call this.

    `given` takes the place of the tasks' own videos, feature files and speech.
    """
    sources = sources_of(name)
    for source in sources:
        _require_tokenizer(source, settings)
    settings, dataset = dataset_of(name, settings, given)
    now = settings.flat()
    if differing := {
        key: f"{key}={now[key]}"
        for source in sources
        for key, value in source.settings().flat().items()
        if key.startswith(("time.", "decoder.")) and value != now[key]
    }:
        log.warning("The run's config replaces the task's in %s", some_of(differing.values()))
    return settings, dataset


def _require_tokenizer(source: VideoSource, settings: Settings) -> None:
    """A run's tokenizer is that of its decoder, so a task cannot bring another."""
    if source.tokenizer is None:
        return
    used = "null"
    if settings.start.model:
        used = registry.load_assets(exported(settings.start.model)).tokenizer
    elif settings.decoder.name:
        used = tokenizer_of(settings.decoder.name)
    if json.loads(used) != json.loads(source.tokenizer.read_bytes()):
        raise AiemError(
            f"{source.name} has the tokenizer {source.tokenizer}, and this run would use another: "
            "start from its model with --config EXPORT, or register the task without tokenizer="
        )


def _listed(paths: Paths) -> list[str]:
    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [os.fspath(files.absolute(path)) for path in several]


def _add(source: VideoSource, preprocessors: Sequence[Preprocessor] = ()) -> VideoTask:
    def vocabulary() -> Vocabulary:
        settings = source.settings()
        given = source.tokenizer.read_bytes().decode() if source.tokenizer else None
        sets = [] if given or settings.decoder.name else source.sets(source.splits[0])
        texts = [e.sentence for own in sets for video in own.values() for e in video.events]
        return vocabulary_for(settings, texts, time_format(settings.time).bins, given)

    task = VideoTask(source.name, source, SeqioVocabulary(vocabulary), preprocessors)
    seqio.TaskRegistry.remove(task.name)
    seqio.TaskRegistry.add_provider(task.name, task)
    return task


def _preset(name: str, values: Mapping[str, Any]) -> Callable[[], Settings]:
    return functools.cache(lambda: load_settings(name).override(values))


def _register_benchmarks() -> None:
    for kind, values in KINDS.items():
        tasks = [
            _add(VideoSource(f"{b.name}_{kind}", b, [*b.FILES], _preset(b.name, values)))
            for b in BENCHMARKS
        ]
        register_mixture(f"all_{kind}", [task.name for task in tasks])


_register_benchmarks()
