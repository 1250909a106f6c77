"""`small`, by its name alone, on features like those of real video: no cuts, and loose labels."""

import itertools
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
PEOPLE = ("man", "woman", "child", "nurse", "farmer", "waiter")
WIDTH = 48


def write_uncut(folder, train, informative=True):
    """A row a second. Events fade in and out over about 4 s, and labels are off by about 1.5 s."""
    random = np.random.default_rng(0)
    looks = random.normal(size=(len(ACTIONS), WIDTH)) * informative

    def video():
        kinds, lengths = random.integers(len(ACTIONS), size=3), random.uniform(8, 24, 3)
        ends = np.cumsum(lengths + random.uniform(2, 25, 3))
        spans, times = np.c_[ends - lengths, ends], np.arange(int(ends[-1]) + 10)[:, None] + 0.5
        shown = (np.tanh((times - spans[:, 0]) / 2) - np.tanh((times - spans[:, 1]) / 2)) / 2
        place = 3 + random.normal(size=WIDTH)
        rows = place + shown @ looks[kinds] + random.normal(size=(len(times), WIDTH))
        labelled = (spans + random.normal(0, 1.5, (3, 2))).clip(0)
        return rows, labelled, [f"a person {ACTIONS[kind]}" for kind in kinds]

    for split, count in (("train", train), ("val", 20)):
        write_videos(folder, split, (video() for _ in range(count)))


def write_videos(folder, split, videos):
    """`videos` gives each one's rows, one a second, with its spans and sentences."""
    (folder / "features").mkdir(exist_ok=True)
    annotations = {}
    for number, (rows, spans, sentences) in enumerate(videos):
        np.save(folder / f"features/{split}_{number}.npy", rows.astype(np.float32))
        events = {"timestamps": spans.tolist(), "sentences": sentences}
        annotations[f"{split}_{number}"] = {"duration": len(rows), **events}
    (folder / f"{split}.json").write_text(json.dumps(annotations))


def aiem(folder, *words):
    env = {k: v for k, v in os.environ.items() if k not in ("XLA_FLAGS", "JAX_NUM_CPU_DEVICES")}
    command = [sys.executable, "-m", "aiem_jax", *words, "--features", "features"]
    done = subprocess.run(command, cwd=folder, env=env, text=True, capture_output=True)
    assert done.returncode == 0, done.stderr
    return done


def blind_scores(folder):
    [train], [val] = (read_annotations(folder / f"{s}.json", s) for s in ("train", "val"))
    events = [event for video in train.values() for event in video.events]
    guessed = blind(events, {name: video.duration for name, video in val.items()})
    true = {name: video.events for name, video in val.items()}
    return score(guessed, [true], meteor=False).overall


@pytest.mark.slow
def test_it_beats_the_blind_baseline_from_twelve_videos_and_no_validation_file(tmp_path):
    write_uncut(tmp_path, train=12)
    said = aiem(tmp_path, "train", "--config=small", "--workdir=run", "--train=train.json").stderr
    assert "of the 12 training videos for validation" in said and "Fitted to the data" in said
    assert "no better than" not in said
    assert json.loads((tmp_path / "run/summary.json").read_text())["beats_blind"]

    done = aiem(tmp_path, "evaluate", "run/model", "--references=val.json", "--json")
    scores, floor = json.loads(done.stdout), blind_scores(tmp_path)
    assert scores["recall"] > 40
    assert scores["f1"] > floor["f1"] + 15
    assert scores["cider"] > 3 * floor["cider"]


@pytest.mark.slow
def test_it_says_sentences_that_training_never_saw(tmp_path):
    """Validation has only pairs of a person and an action that no training video has."""
    random = np.random.default_rng(0)
    people, actions = (random.normal(size=(len(own), WIDTH)) for own in (PEOPLE, ACTIONS))
    pairs = list(itertools.product(range(len(PEOPLE)), range(len(ACTIONS))))

    def video(allowed):
        who, what = random.choice(allowed, 3, replace=False).T
        lengths = random.integers(8, 16, 3)
        rows, ends = np.repeat(people[who] + actions[what], lengths, 0), np.cumsum(lengths)
        sentences = [f"a {PEOPLE[p]} {ACTIONS[a]}" for p, a in zip(who, what, strict=True)]
        return rows + random.normal(size=rows.shape), np.c_[ends - lengths, ends], sentences

    for split, count in (("train", 60), ("val", 12)):
        allowed = [(p, a) for p, a in pairs if (p % len(ACTIONS) == a) == (split == "val")]
        write_videos(tmp_path, split, (video(allowed) for _ in range(count)))
    words = ["train", "--config=small", "--workdir=run", "--train=train.json", "--val=val.json"]
    aiem(tmp_path, *words)
    aiem(tmp_path, "evaluate", "run/model", "--references=val.json", "--predictions=said.json")
    said = json.loads((tmp_path / "said.json").read_text())["results"]
    true = json.loads((tmp_path / "val.json").read_text())
    exact = [s in {e["sentence"] for e in said[n]} for n in true for s in true[n]["sentences"]]
    assert np.mean(exact) > 0.5  # quoting would give 0


@pytest.mark.slow
def test_on_pure_noise_it_times_no_worse_than_the_blind_baseline(tmp_path):
    """Half-minute videos with two sparse events each, which tend to come early."""
    random = np.random.default_rng(0)

    def video():
        seconds, lengths = random.integers(24, 37), random.uniform(5, 12, 2)
        starts = np.sort(random.beta(0.7, 1.5, 2)) * (seconds - lengths)
        sentences = [f"a {random.choice(PEOPLE)} {random.choice(ACTIONS)} {random.integers(99)}"]
        return random.normal(size=(seconds, WIDTH)), np.c_[starts, starts + lengths], 2 * sentences

    for split, count in (("train", 150), ("val", 150)):
        write_videos(tmp_path, split, (video() for _ in range(count)))
    aiem(tmp_path, "train", "--config=small", "--workdir=run", "--train=train.json")
    done = aiem(tmp_path, "evaluate", "run/model", "--references=val.json", "--json")
    print(json.loads(done.stdout), blind_scores(tmp_path))
    assert json.loads(done.stdout)["f1"] >= blind_scores(tmp_path)["f1"]


@pytest.mark.slow
def test_a_model_that_has_not_learned_is_not_exported_in_silence(tmp_path):
    write_uncut(tmp_path, train=6, informative=False)
    words = ["train", "--config=small", "--workdir=run", "--train=train.json", "--val=val.json"]
    said = aiem(tmp_path, *words, "--config.train.steps=1", "--config.decode.silence=0.1").stderr
    assert "too few to learn" in said
    assert "no better than a baseline that never looks" in said
    assert not json.loads((tmp_path / "run/summary.json").read_text())["beats_blind"]
