"""`small`, by its name alone, on features like those of real video: no cuts, and loose labels."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from aiem_jax.data.annotations import read_annotations
from aiem_jax.metrics.blind import blind
from aiem_jax.metrics.scorer import score

ACTIONS = ("opens the door", "pours some tea", "reads a book", "sweeps the floor", "waves goodbye")
WIDTH = 48


def write_uncut(folder, train, informative=True):
    """A row a second. Events fade in and out over about 4 s, and labels are off by about 1.5 s."""
    random = np.random.default_rng(0)
    looks = random.normal(size=(len(ACTIONS), WIDTH)) * informative
    (folder / "features").mkdir()
    for split, count in (("train", train), ("val", 20)):
        videos = {}
        for name in (f"{split}_{number}" for number in range(count)):
            kinds, lengths = random.integers(len(ACTIONS), size=3), random.uniform(8, 24, 3)
            ends = np.cumsum(lengths + random.uniform(2, 25, 3))
            spans, times = np.c_[ends - lengths, ends], np.arange(int(ends[-1]) + 10)[:, None] + 0.5
            shown = (np.tanh((times - spans[:, 0]) / 2) - np.tanh((times - spans[:, 1]) / 2)) / 2
            place = 3 + random.normal(size=WIDTH)
            rows = place + shown @ looks[kinds] + random.normal(size=(len(times), WIDTH))
            np.save(folder / "features" / f"{name}.npy", rows.astype(np.float32))
            videos[name] = {
                "duration": len(times),
                "timestamps": (spans + random.normal(0, 1.5, (3, 2))).clip(0).tolist(),
                "sentences": [f"a person {ACTIONS[kind]}" for kind in kinds],
            }
        (folder / f"{split}.json").write_text(json.dumps(videos))


def aiem(folder, *words):
    env = {k: v for k, v in os.environ.items() if k not in ("XLA_FLAGS", "JAX_NUM_CPU_DEVICES")}
    command = [sys.executable, "-m", "aiem_jax", *words, "--features", "features"]
    done = subprocess.run(command, cwd=folder, env=env, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done


@pytest.mark.slow
def test_it_beats_the_blind_baseline_from_twelve_videos_and_no_validation_file(tmp_path):
    write_uncut(tmp_path, train=12)
    said = aiem(tmp_path, "train", "--config=small", "--workdir=run", "--train=train.json").stderr
    assert "of the 12 training videos for validation" in said and "Fitted to the data" in said
    assert "no better than" not in said
    assert json.loads((tmp_path / "run/summary.json").read_text())["beats_blind"]

    done = aiem(tmp_path, "evaluate", "run/model", "--references=val.json", "--json")
    [train], [val] = (read_annotations(tmp_path / f"{s}.json", s) for s in ("train", "val"))
    events = [event for video in train.values() for event in video.events]
    guessed = blind(events, {name: video.duration for name, video in val.items()})
    floor = score(guessed, [{name: video.events for name, video in val.items()}], meteor=False)
    scores = json.loads(done.stdout)
    assert scores["recall"] > 40
    assert scores["f1"] > floor.overall["f1"] + 15
    assert scores["cider"] > 3 * floor.overall["cider"]


@pytest.mark.slow
def test_a_model_that_has_not_learned_is_not_exported_in_silence(tmp_path):
    write_uncut(tmp_path, train=6, informative=False)
    words = ["train", "--config=small", "--workdir=run", "--train=train.json", "--val=val.json"]
    said = aiem(tmp_path, *words, "--config.train.steps=1", "--config.decode.silence=0.1").stderr
    assert "too few to learn" in said
    assert "no better than a baseline that never looks" in said
    assert not json.loads((tmp_path / "run/summary.json").read_text())["beats_blind"]
