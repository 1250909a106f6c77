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


def write_config(folder, *lines):
    body = "".join(f"    {line}\n" for line in ["c = load_config('base')", *lines, "return c"])
    (folder / "mine.py").write_text(
        f"from aiem_jax import load_config\ndef get_config(a=''):\n{body}"
    )
    return str(folder / "mine.py")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("c.train.stpes = 9", "AttributeError: .*stpes"),
        ("c.train.steps = 1 / 0", "ZeroDivisionError"),
        ("c.train.steps = = 9", "SyntaxError"),
        ("load_config('smal')", "smal is neither a file nor a preset"),
    ],
)
def test_an_error_in_a_config_file_gives_its_line(tmp_path, line, cause):
    with pytest.raises(AiemError, match=rf"mine\.py, line 4: {cause}"):
        load_settings(write_config(tmp_path, line))


def test_keys_that_the_user_set_are_told_from_the_presets_even_at_its_value(tmp_path):
    path = write_config(tmp_path, "c.train.update(steps=c.train.steps)", "c.seed = int(a)")
    settings = load_settings(f"{path}:7", ["--config.decode.silence=0.5"])
    assert (settings.seed, settings.preset) == (7, "base")
    assert settings.explicit == ("decode.silence", "seed", "train.steps")
    assert settings.fit({"decode.silence": 0.1}).decode.silence == 0.5
    assert load_settings("base").fit({"decode.silence": 0.1}).decode.silence == 0.1


def test_a_config_file_brings_typed_keys_of_its_own(tmp_path):
    path = write_config(tmp_path, "c.unlock()", "c.mine = {'weight': 0.5, 'names': ['a']}")
    settings = load_settings(path, ["--config.mine.weight=1", "--config.mine.names=b,c"])
    assert (settings.mine.weight, settings.mine.names) == (1.0, ("b", "c"))
    assert settings_from(json.loads(json.dumps(dataclasses.asdict(settings)))) == settings
    with pytest.raises(AiemError, match=r"did you mean mine\.weight"):
        load_settings(path, ["--config.mine.wieght=1"])
    for line, cause in [
        ("c.train.stpes = 1", r"did you mean train\.steps"),
        ("c.mine = print", "mine must be a bool, a number"),
        ("c.flat = 1", "cannot have a key of its own called 'flat'"),
    ]:
        with pytest.raises(AiemError, match=cause):
            load_settings(write_config(tmp_path, "c.unlock()", line))
