"""No key that a user sets is ignored in silence."""

import pytest

from aiem_jax.config import load_settings
from aiem_jax.data.prepare import Dataset
from aiem_jax.data.splits import Inputs
from aiem_jax.errors import AiemError
from aiem_jax.train import idle_keys

VIDEOS, FEATURES = Inputs("videos"), Inputs(features=["features"])


@pytest.mark.parametrize(
    ("preset", "word"),
    [
        ("small", "decode.accumulate=true"),
        ("small", "data.store_tokens=false"),
        ("small", "time.bins=8"),
        ("small", "writer.rank=4"),
        ("aiem_small", "spans.delay_seconds=2"),
        ("two_stage_small", "model.width=64"),
    ],
)
def test_a_key_of_a_part_that_the_model_lacks_is_refused(preset, word):
    with pytest.raises(AiemError, match=f"{word.partition('=')[0]} would change nothing"):
        load_settings(preset, [f"--config.{word}"])


@pytest.mark.parametrize(
    ("key", "value", "idle_in", "read_in"),
    [
        ("vision.frame_size", 224, ("small", FEATURES), ("small", VIDEOS)),
        ("data.feature_rows", "first", ("small", VIDEOS), ("small", FEATURES)),
        ("time.window", 8, ("youcook2", VIDEOS), ("aiem_small", VIDEOS)),
        ("retrieval.phrase_tokens", 8, ("small", VIDEOS), ("aiem_small", VIDEOS)),
        ("decoder.vocabulary_size", 512, ("youcook2", VIDEOS), ("small", VIDEOS)),
    ],
)
def test_a_key_that_this_run_does_not_read_is_named(monkeypatch, key, value, idle_in, read_in):
    def warnings(preset, inputs):
        said = []
        monkeypatch.setattr(idle_keys.log, "warning", lambda _, cause, keys: said.append(keys))
        idle_keys.warn_of_idle_keys(load_settings(preset, {key: value}), Dataset(inputs, ["a"]))
        return said

    assert (warnings(*idle_in), warnings(*read_in)) == ([key], [])
