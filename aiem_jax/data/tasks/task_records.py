"""A task's records and a mixture's rates. Both training and seqio's streams are made of these."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from aiem_jax.data.tasks.builders import Record, by_annotator
from aiem_jax.data.tasks.seqio_source import VideoSource
from aiem_jax.data.tasks.seqio_targets import Vid2Seq
from aiem_jax.data.tasks.tensorflow_setup import seqio, tf
from aiem_jax.errors import AiemError

Preprocessor = Callable[..., tf.data.Dataset]
NEEDED = ("id", "spans", "sentences")
MADE = ("targets", "segments", "pooled", "tokens")  # by the library's own preprocessors
MOST_RECORDS = 5_000_000  # of a split; a source that repeats itself would never end
RATE_ERROR = 0.01  # how far whole numbers of passes may be from a mixture's rates


def is_ours(step: Preprocessor) -> bool:
    return type(step) is Vid2Seq or getattr(step, "__func__", None) is VideoSource.add_pictures


def steps(task: seqio.Task) -> tuple[Sequence[Preprocessor], Sequence[Preprocessor]]:
    """The preprocessors that come before the targets and the pictures are added, and the rest."""
    every = [s for s in task.preprocessors if not isinstance(s, seqio.CacheDatasetPlaceholder)]
    early = list(itertools.takewhile(lambda step: not is_ours(step), every))
    return early, every[len(early) :]


def preprocessed(task: seqio.Task, dataset: tf.data.Dataset, seed: int = 0) -> tf.data.Dataset:
    options: dict[str, Any] = {"sequence_length": None, "output_features": task.output_features}
    with seqio.map_seed_manager(seed):
        for step in steps(task)[0]:
            dataset = seqio.utils.add_kwargs_to_transform(step, **options)(dataset)
    if lacking := [field for field in NEEDED if field not in dataset.element_spec]:
        raise AiemError(
            f"the examples of {task.name} lack {', '.join(lacking)}: targets are made of id, spans "
            "[events, 2] in seconds, sentences [events], and duration if it is there"
        )
    return dataset


def fixed(task: seqio.Task, dataset: tf.data.Dataset) -> list[Record] | None:
    """The preprocessed records, by annotator and then by id. None if they depend on chance."""

    def read(seed: int) -> list[Record]:
        records = list(preprocessed(task, dataset, seed).take(MOST_RECORDS + 1).as_numpy_iterator())
        if len(records) > MOST_RECORDS:
            raise AiemError(f"a split of {task.name} has more than {MOST_RECORDS:,} examples")
        return [own[name] for own in by_annotator(records) for name in sorted(own)]

    records = read(0)
    if not steps(task)[0]:
        return records
    again = read(1)
    same = len(again) == len(records) and all(
        np.array_equal(one[field], other[field])
        for one, other in zip(records, again, strict=True)
        for field in NEEDED
    )
    return records if same else None


def by_size(task: seqio.Task) -> float:
    """As the rate of every task of a mixture, it gives each example one turn in an epoch."""
    return task.num_input_examples("train")


def has_rates(provider: seqio.Task | seqio.Mixture) -> bool:
    rates = provider.rate_per_task_name.values() if isinstance(provider, seqio.Mixture) else ()
    return any(rate is not by_size for rate in rates)


def repeats(mixture: seqio.Mixture, sizes: Mapping[seqio.Task, int]) -> tuple[int, ...]:
    """The passes over each of these tasks in one epoch."""
    if not has_rates(mixture):
        return (1,) * len(sizes)
    return whole_passes(np.array([mixture.get_rate(task) / size for task, size in sizes.items()]))


def whole_passes(passes: np.ndarray) -> tuple[int, ...]:
    """The smallest whole numbers that are in about these proportions."""
    scaled = (passes * least / passes.min() for least in itertools.count(1))
    near = next(own for own in scaled if np.allclose(own.round(), own, RATE_ERROR, 0))
    return tuple(near.round().astype(int).tolist())
