"""Label smoothing as a new loss, with its weight swept, through to an export that captions.

This one file is a config (`aiem train --config new_loss.py`), a sweep (`aiem sweep new_loss.py`)
and, when it is run, a script that carries out that sweep on toy features.
"""

import csv
import subprocess
import sys
import tempfile
from typing import Any

import jax
import jax.numpy as jnp
import optax
from ml_collections import ConfigDict

import aiem_jax as aiem

CONFIG = __file__  # what the sweep's rows change


@aiem.register_loss("smoothed")
def smoothed(objective: aiem.Captioning, settings: Any, *inputs: Any) -> aiem.Loss:
    logits, labels, mask = objective.predict(*inputs)
    logits, weight, tokens = logits.astype(jnp.float32), settings.smoothing.weight, mask.sum()
    exact = optax.softmax_cross_entropy_with_integer_labels(logits, labels).sum(where=mask)
    uniform = -jax.nn.log_softmax(logits).mean(-1).sum(where=mask)
    accuracy = (logits.argmax(-1) == labels).mean(where=mask)
    metrics = {"cross_entropy": exact / tokens, "accuracy": accuracy}  # these are logged
    return aiem.Loss((1 - weight) * exact + weight * uniform, tokens, metrics)


def get_config() -> ConfigDict:
    config = aiem.toy_config()
    config.model.segment_layers = 1
    config.train.update(loss="smoothed", steps=300)
    with config.unlocked():  # a key of this file's own
        config.smoothing = ConfigDict({"weight": 0.1})
    return config


def get_sweep(config: ConfigDict) -> ConfigDict:
    rows = [{"name": f"weight {w}", "values": {"smoothing.weight": w}} for w in (0.0, 0.1)]
    return ConfigDict({"title": "Label smoothing", "rows": rows})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        data = aiem.write_toy_dataset(f"{folder}/data")
        command = [sys.executable, "-m", "aiem_jax", "sweep", __file__, "--workdir", folder]
        command += ["--features", *data.inputs.features]
        subprocess.run([*command, "--train", *data.train, "--val", *data.validation], check=True)

        with open(f"{folder}/results/new_loss/runs.csv") as table:
            best = max(csv.DictReader(table), key=lambda run: float(run["f1"]))
        print(f"The model of {best['row']}, on a video that it was not trained on:")
        captioner = aiem.Captioner.load(f"{best['folder']}/model")  # this needs no code of ours
        for event in captioner.caption_features(f"{folder}/data/features/val_0.npy"):
            print(f"{event.start:5.1f} - {event.end:5.1f}  {event.sentence}")
