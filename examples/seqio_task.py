"""Registers your own data as a seqio task, reads it, and scores a predictor by seqio.Evaluator."""

import itertools
import tempfile
from pathlib import Path

import numpy as np
import seqio
import tensorflow as tf

from aiem_jax import Event, load_settings, tasks, write_toy_dataset

SENTENCES = ("a man slices an onion", "a woman stirs the soup", "a dog runs", "a child waves")
LONGEST = 256  # tokens of a prediction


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
    write_toy_dataset(folder, train=16, val=4)
    task = tasks.register(
        "mine",
        load_settings("small", {"data.store": str(folder / "store")}),  # or just "small"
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

    def predict_fn(dataset: tf.data.Dataset) -> list[tuple[int, np.ndarray]]:
        outputs = []
        for index, example in dataset.as_numpy_iterator():
            ids = task.targets(predict(example), example["duration"])
            outputs.append((index, np.pad(ids, (0, LONGEST - len(ids)))))  # seqio stacks them
        return outputs

    evaluator = seqio.Evaluator("mine", tasks.PassThrough(), "validation")
    metrics, _ = evaluator.evaluate(compute_metrics=True, predict_fn=predict_fn)
    print({name: round(value, 1) for name, value in metrics.result()["mine"].items()})
