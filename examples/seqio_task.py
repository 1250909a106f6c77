"""Registers your own data as a seqio task, reads it, and scores a predictor by seqio.Evaluator."""

import itertools
import json
import tempfile
from pathlib import Path

import numpy as np
import seqio
import tensorflow as tf

from aiem_jax import Event, tasks
from aiem_jax.config import load_settings

SENTENCES = ["a man slices an onion", "a woman stirs the soup", "a dog runs over the grass"]


def write_videos(folder: Path, split: str, count: int) -> None:
    """Each has three events, and two feature rows a second that show which one is on."""
    random, annotations = np.random.default_rng(count), {}
    for name in (f"{split}_{number}" for number in range(count)):
        kinds, seconds = random.permutation(3), random.integers(4, 12, 3)
        edges = np.r_[0, np.cumsum(seconds)].tolist()
        rows = np.repeat(np.eye(8)[kinds], 2 * seconds, 0)
        np.save(folder / "features" / f"{name}.npy", rows + random.normal(0, 0.05, rows.shape))
        annotations[name] = {
            "duration": edges[-1],
            "timestamps": [edges[n : n + 2] for n in range(3)],
            "sentences": [SENTENCES[kind] for kind in kinds],
        }
    (folder / f"{split}.json").write_text(json.dumps(annotations))


def predict(example: dict) -> list[Event]:
    """Stands for your model: an event for each run of frames with the same strongest feature."""
    kinds = example["pooled"].argmax(1)
    edges = [0, *np.flatnonzero(np.diff(kinds)) + 1, len(kinds)]
    step = example["duration"] / len(kinds)
    return [
        Event(first * step, after * step, SENTENCES[kinds[first]])
        for first, after in itertools.pairwise(edges)
    ]


with tempfile.TemporaryDirectory() as temporary:
    folder = Path(temporary)
    (folder / "features").mkdir()
    write_videos(folder, "train", 8)
    write_videos(folder, "val", 4)
    task = tasks.register(
        "mine",
        load_settings("small", [f"--config.data.store={folder / 'store'}"]),  # or just "small"
        train=folder / "train.json",
        val=folder / "val.json",
        features=folder / "features",
    )

    # One of two hosts' shards of the training split.
    shard = seqio.ShardInfo(index=0, num_shards=2)
    dataset = seqio.get_mixture_or_task("mine").get_dataset(None, "train", seed=0, shard_info=shard)
    vocabulary = task.output_features["targets"].vocabulary
    for example in dataset.take(2).as_numpy_iterator():
        print(
            example["id"].decode(), example["pooled"].shape, vocabulary.decode(example["targets"])
        )

    def predict_fn(dataset: tf.data.Dataset) -> list[tuple[int, list[int]]]:
        return [
            (index, task.targets(predict(example), example["duration"]))
            for index, example in dataset.as_numpy_iterator()
        ]

    evaluator = seqio.Evaluator("mine", tasks.PassThrough(), "validation")
    metrics, _ = evaluator.evaluate(compute_metrics=True, predict_fn=predict_fn)
    print({name: round(value, 1) for name, value in metrics.result()["mine"].items()})
