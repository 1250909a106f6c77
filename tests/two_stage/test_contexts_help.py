"""Generated features where a sentence's last word depends on one context. `-s` shows the scores."""

import json

import jax
import numpy as np
import pytest
from etils import epath

from aiem_jax.data.prepare import Dataset
from aiem_jax.data.splits import Inputs
from aiem_jax.events import spans_of
from aiem_jax.systems.runs import driver
from aiem_jax.two_stage.assets import captioner_name
from tests.two_stage.tiny import tiny_settings

pytestmark = pytest.mark.slow

EVENTS, PERIOD = 4, 8  # each event takes the last 4 of its 8 seconds, and a sign the 2 before
LOOKS = np.random.default_rng(1).normal(size=(2, 4, 64))  # of signs and animals
ANIMALS = ["cat", "dog", "fox", "owl"]
HEADINGS = ["north", "east", "south", "west"]


def write_split(folder, split, count, cause, random):
    annotations = {}
    for number in range(count):
        signs, animals = random.integers(4, size=(2, EVENTS))
        headings = {
            "surroundings": signs,
            "event before": np.roll(animals, 1),
            "sentence before": (random.integers(4) + np.arange(EVENTS)) % 4,  # in no feature
        }[cause]
        rows = random.normal(0, 0.3, (EVENTS, PERIOD, LOOKS.shape[-1]))
        rows[:, 2:4] += LOOKS[0, signs, None]
        rows[:, 4:] += LOOKS[1, animals, None]
        np.save(folder / f"{split}{number}.npy", np.concatenate(rows))
        annotations[f"{split}{number}"] = {
            "duration": EVENTS * PERIOD,
            "timestamps": [[n * PERIOD + 4, n * PERIOD + 8] for n in range(EVENTS)],
            "sentences": [
                f"{ANIMALS[a]} {HEADINGS[h]}" for a, h in zip(animals, headings, strict=True)
            ],
        }
    (folder / f"{split}.json").write_text(json.dumps(annotations))
    return [str(folder / f"{split}.json")]


def accuracy(system, corpus, switches, cause):
    """Of the last word, in percent, over the events that have one before them. Chance is 25."""
    right = []
    for name, events in corpus.references[0].items():
        [captions] = system.captions(switches, [corpus.segments(name)], [spans_of(events)])
        said = [caption.sentence.split()[-1] for caption in captions]
        wanted = [event.sentence.split()[-1] for event in events[1:]]
        if cause == "sentence before":  # the model's own, since the first heading is a guess
            turned = dict(zip(HEADINGS, np.roll(HEADINGS, -1), strict=True))
            wanted = [turned.get(word) for word in said[:-1]]
        right += [a == b for a, b in zip(said[1:], wanted, strict=True)]
    return 100 * np.mean(right)


@pytest.mark.parametrize(
    ("cause", "captioners"),
    [
        ("surroundings", "basic+local,basic"),
        ("event before", "basic+uni,basic"),
        ("sentence before", "basic+uni+sentence,basic+uni"),
    ],
)
def test_the_matching_context_beats_the_model_without_it(tmp_path, monkeypatch, cause, captioners):
    monkeypatch.setattr(jax, "device_count", lambda: 1)  # several times quicker than eight
    random = np.random.default_rng(0)
    train = write_split(tmp_path, "train", 200, cause, random)
    val = write_split(tmp_path, "val", 50, cause, random)
    values = {"two_stage.captioners": captioners, "two_stage.dropout": 0.0}
    values |= {"two_stage.reinforce.step_share": 0, "two_stage.reinforce.augmented_share": 0}
    values |= {"two_stage.captioner.neighbours": 1, "two_stage.captioner.embedding": 64}
    values |= {"train.steps": 800, "train.batch_size": 16, "train.log_every": 100}
    values |= {"train.learning_rate": 3e-3, "train.checkpoint_every": 800}
    settings = tiny_settings(values | {"time.segments": 32, "decoder.max_tokens": 5})
    dataset, ensemble = (
        Dataset(Inputs(None, [str(tmp_path)]), train, val),
        settings.two_stage.ensemble,
    )
    run, networks = epath.Path(tmp_path / "run"), map(captioner_name, ensemble)
    with driver.started(settings, dataset, run, part="captions") as started:
        system, corpus = started.system.trained(networks), started.system.corpus
        with_it, without = (accuracy(system, corpus, switches, cause) for switches in ensemble)
    print(f"{cause}: {with_it:.0f} with its context, and {without:.0f} without")
    assert with_it >= 90 and without <= 50
