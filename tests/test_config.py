import dataclasses
import json

import pytest

from aiem_jax.config import load_settings, preset_names
from aiem_jax.errors import AiemError
from aiem_jax.systems.registry import settings_from


@pytest.mark.parametrize("name", preset_names())
def test_every_preset_loads_and_survives_json(name):
    settings = load_settings(name)
    assert settings_from(json.loads(json.dumps(dataclasses.asdict(settings)))) == settings


def test_overrides_take_the_keys_type():
    words = ["--config.train.steps=1e3", "--config.seed", "7", "--config.compute.remat=True"]
    words += [
        "--config.data.repeats=(2, 1)",
        "--config.train.learning_rate=1",
        "--config.decoder.name=",
    ]
    settings = load_settings("youcook2", words)
    assert (settings.train.steps, settings.seed, settings.compute.remat) == (1000, 7, True)
    assert (settings.data.repeats, settings.train.learning_rate, settings.decoder.name) == (
        (2, 1),
        1.0,
        "",
    )


@pytest.mark.parametrize(
    ("word", "message"),
    [
        ("--config.train.stpes=5", r"did you mean train\.steps\?"),
        ("--config.batch_size=5", r"did you mean train\.batch_size\?"),
        ("--config.train.steps=many", "train.steps must be a whole number, not 'many'"),
        ("--config.train.steps=2.5", "must be a whole number"),
        ("--config.train.steps=0", "it must be at least 1"),
        ("--config.train.learning_rate=nan", "it must be at least 0"),
        ("--config.time.format=live", "choose from video, stream"),
        ("--config.model.heads=7", "model.width must be a multiple of model.heads"),
        ("--config.seed", "needs a value"),
        ("--steps=5", "unrecognized argument --steps=5"),
    ],
)
def test_a_wrong_override_is_named(word, message):
    with pytest.raises(AiemError, match=message):
        load_settings("small", [word])


def test_a_config_file_builds_on_a_preset(tmp_path):
    text = (
        "from aiem_jax.config import load_config\ndef get_config():\n  c = load_config('small')\n"
    )
    (tmp_path / "mine.py").write_text(text + "  c.train.steps = 9\n  return c\n")
    assert load_settings(str(tmp_path / "mine.py")) == load_settings("small").override(
        {"train.steps": 9}
    )
    (tmp_path / "typo.py").write_text(text + "  c.train.stpes = 9\n  return c\n")
    with pytest.raises(AiemError, match=r"typo\.py.*stpes.*Did you mean \"steps\""):
        load_settings(str(tmp_path / "typo.py"))
    with pytest.raises(AiemError, match=r"neither a file nor a preset \(.*small"):
        load_settings("smal")
