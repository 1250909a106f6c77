"""ml_collections config files, and `--config.a.b=VALUE` overrides."""

import runpy
from collections.abc import Iterator, Mapping, Sequence
from importlib import resources
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from aiem_jax.errors import AiemError
from aiem_jax.keys import flattened, nested
from aiem_jax.platform import files
from aiem_jax.platform.users_code import users_code
from aiem_jax.settings import Settings
from aiem_jax.systems import registry
from aiem_jax.systems.overrides import KINDS, all_defaults, build_settings, typed_values
from aiem_jax.systems.overrides import with_values as with_values


class _Config(ConfigDict):
    """Remembers which keys were assigned, so that training fits only the others to the data."""

    def __init__(self, *args: Any, **options: Any) -> None:
        self.__dict__.update(_assigned=set(), _preset="")
        super().__init__(*args, **options)

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value)
        self._assigned.add(key)


def _config_of(values: Mapping[str, Any], preset: str = "") -> ConfigDict:
    """A locked config in which no key counts as assigned."""
    config = _Config({k: _config_of(v) if isinstance(v, dict) else v for k, v in values.items()})
    config.__dict__.update(_assigned=set(), _preset=preset)
    return config.lock()


def _assigned(config: ConfigDict, prefix: str = "") -> Iterator[str]:
    for name, value in config.items():
        if isinstance(value, ConfigDict):
            yield from _assigned(value, f"{prefix}{name}.")
        elif not isinstance(config, _Config) or name in config._assigned:
            yield prefix + name


def default_config() -> ConfigDict:
    """Every key, with the paper's values. Config files start from this or from `load_config`."""
    return _config_of(nested(all_defaults()))


def toy_config() -> ConfigDict:
    """The paper's model, cut down to learn the data of `write_toy_dataset` in seconds."""
    config = default_config()
    config.vision.update(grid=1, tokens="pooled")
    config.time.update(format="stream", frames_per_segment=4, segments=8, window=8, bins=4)
    config.model.update(width=64, heads=4, mlp_width=128, queries=0, segment_layers=2)
    config.decoder.update(name="", layers=1)
    config.retrieval.update(prefix_k=0, fusion_k=0)
    config.data.features_per_second = 2
    config.train.update(steps=400, batch_size=8, learning_rate=5e-3, warmup_steps=20)
    return config


def as_config(settings: Settings) -> ConfigDict:
    """The values of these settings, as a config."""
    return _config_of(nested(all_defaults() | settings.flat()), settings.preset or "")


def presets_folder() -> Path:
    return Path(str(resources.files("aiem_jax.configs")))


def preset_names() -> list[str]:
    return sorted(path.stem for path in presets_folder().glob("[!_]*.py"))


def _fine_tuning(model: str) -> ConfigDict:
    """An export's own settings, starting from its weights."""
    settings = registry.load_assets(model).settings.for_export()
    if settings.pretrain.stage != "none":
        raise AiemError(
            f"{model} is pretrained on images, and has no settings for videos: use "
            f"--config PRESET --config.start.model={model}"
        )
    # What was fitted to its own data is fitted again, unless its author set it.
    values = {
        name: key.value
        for name, key in settings.described().items()
        if key.fitted and name in settings.explicit and key.needs not in settings.unmet_needs()
    }
    config = as_config(settings)
    config.data.repeats = ()  # they were those of its own training files
    source = model if files.is_remote(model) else str(files.absolute(model))
    config.update_from_flattened_dict(values | {"start.model": source, "start.parts": "all"})
    return config


def load_config(name: str) -> ConfigDict:
    """A preset, a Python file that defines `get_config()`, or an export to fine-tune.

    As in ml_collections, `FILE.py:ARG` calls `get_config(ARG)`.
    """
    if name not in preset_names() and (files.is_remote(name) or Path(name).is_dir()):
        is_run = not name.startswith("hf://") and (files.absolute(name) / "run.json").exists()
        return _fine_tuning(f"{name}/model" if is_run else name)
    file, colon, argument = name.partition(".py:")
    is_preset = name in preset_names()
    path = presets_folder() / f"{name}.py" if is_preset else Path(file + colon[:-1])
    if not path.is_file():
        raise AiemError(f"{name} is neither a file nor a preset ({', '.join(preset_names())})")
    with users_code(path, "get_config"):
        get_config = runpy.run_path(str(path))["get_config"]
        config = get_config(argument) if colon else get_config()
    if not isinstance(config, ConfigDict):
        raise AiemError(f"{path}: get_config() must return a ConfigDict")
    return _config_of(config.to_dict(), name) if is_preset else config


def load_settings(
    config: str | ConfigDict, overrides: Sequence[str] | Mapping[str, Any] = ()
) -> Settings:
    """The checked settings of a config, or of a name that `load_config` takes.

    `overrides` are values by dotted key, or command-line words such as `--config.seed=1`.
    """
    name = config if isinstance(config, str) else "the config"
    config = load_config(config) if isinstance(config, str) else config
    overrides = overrides if isinstance(overrides, Mapping) else parse_overrides(overrides)
    values, known = flattened(config.to_dict()), all_defaults()
    for key, value in values.items():
        if key.partition(".")[0] not in registry.sections():  # a key of the file's own
            items = value if isinstance(value, tuple | list) else [value]
            if not all(type(item) in KINDS for item in items):
                raise AiemError(f"{name}: {key} must be a bool, a number, text or a tuple of those")
            known[key] = tuple(value) if isinstance(value, list) else value
    given = {key: values[key] for key in _assigned(config)} | dict(overrides)
    return build_settings(
        known | typed_values(values, known), given, getattr(config, "_preset", ""), ()
    )


def parse_overrides(words: Sequence[str]) -> dict[str, str]:
    values = {}
    remaining: Iterator[str] = iter(words)
    for word in remaining:
        if not word.startswith("--config."):
            raise AiemError(f"unrecognized argument {word}; overrides look like --config.seed=1")
        key, equals, value = word.removeprefix("--config.").partition("=")
        if not equals and not (value := next(remaining, "")):
            raise AiemError(f"{word} needs a value: {word}=VALUE")
        values[key] = value
    return values
