"""seqio tasks. Importing this registers the benchmarks' tasks and TFDS builders.

`youcook2`, `vitt` and `activitynet` each have a `_vid2seq` task, with one target for the whole
video, and an `_online` one, with one for each segment. `all_vid2seq` and `all_online` mix them.
"""

import functools
import os
import shutil
import tempfile
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from aiem_jax.backbones import pretrained
from aiem_jax.config import load_settings
from aiem_jax.data import builders
from aiem_jax.data.seqio_source import VideoSource
from aiem_jax.data.seqio_task import PassThrough, VideoMixture, VideoTask
from aiem_jax.data.seqio_vocabulary import SeqioVocabulary
from aiem_jax.data.splits import Inputs
from aiem_jax.data.task_dataset import for_training
from aiem_jax.data.tensorflow_setup import seqio
from aiem_jax.errors import AiemError
from aiem_jax.platform import files
from aiem_jax.platform.files import PathLike
from aiem_jax.settings import Settings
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


def register(
    name: str,
    config: str | Settings,
    *,
    train: Paths = (),
    val: Paths = (),
    videos: PathLike | None = None,
    features: Paths = (),
    fps: float | None = None,
    columns: Mapping[str, str] | None = None,
    tokenizer: PathLike | None = None,
) -> VideoTask:
    """Registers annotation files as a task with the splits "train" and "validation".

    `config` is a preset, a config file or `Settings`. It sets the time format, the vocabulary and
    the frames. `tokenizer` is a tokenizer.json, such as an export's, to use in place of the
    config's. The rest are the arguments of `aiem train`. An earlier task of this name is replaced.
    """
    paths = {"train": _listed(train), "validation": _listed(val)}
    paths = {split: own for split, own in paths.items() if own}
    if not paths:
        raise AiemError(f"the task {name} needs train= or val=")
    if videos and features:
        raise AiemError(f"the task {name} takes videos= or features=, and not both")
    inputs = Inputs(_listed(videos)[0] if videos else None, _listed(features), fps)

    def builder() -> builders.AnnotationFiles:
        # Made anew by each process, so the records are never older than the files.
        made = builders.AnnotationFiles(paths, columns, folder := tempfile.mkdtemp(prefix="aiem-"))
        weakref.finalize(made, shutil.rmtree, folder, ignore_errors=True)
        return made

    # Loaded at first use, so that a config file can name itself.
    settings = functools.cache(lambda: load_settings(config) if isinstance(config, str) else config)
    source = VideoSource(name, builder, [*paths], settings, inputs if videos or features else None)
    return _add(source, tokenizer and files.absolute(tokenizer))


def register_mixture(name: str, rates: Mapping[str, float] | Sequence[str]) -> seqio.Mixture:
    """Mixes registered tasks at these rates, or else in proportion to their sizes.

    Unlike a plain `seqio.Mixture`, it keeps all the fields of their examples.
    """
    tasks = list(rates.items()) if isinstance(rates, Mapping) else list(rates)
    seqio.MixtureRegistry.remove(name)
    mixture = VideoMixture(name, tasks, lambda task: task.num_input_examples("train"))
    seqio.MixtureRegistry.add_provider(name, mixture)
    return mixture


def _listed(paths: Paths) -> list[str]:
    several = [paths] if isinstance(paths, str | os.PathLike) else paths
    return [os.fspath(files.absolute(path)) for path in several]


def _add(source: VideoSource, tokenizer: Any = None) -> VideoTask:
    def vocabulary() -> Vocabulary:
        settings, file = source.settings(), tokenizer
        bins = time_format(settings.time).bins
        if not file and settings.decoder.name:
            file = pretrained.model_file(settings.decoder.name, "tokenizer.json")
        if file:
            return Vocabulary(file.read_bytes().decode(), bins)
        videos = (video for own in source.sets(source.splits[0]) for video in own.values())
        texts = (event.sentence for video in videos for event in video.events)
        return Vocabulary.learn(texts, settings.decoder.vocabulary_size, bins)

    task = VideoTask(source.name, source, SeqioVocabulary(vocabulary))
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
