"""ml_collections config files, and `--config.a.b=VALUE` overrides."""

import dataclasses
import difflib
import runpy
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from importlib import resources
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from aiem_jax.errors import AiemError
from aiem_jax.settings import Settings

_KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def default_config() -> ConfigDict:
    """Every key, with the paper's values. Config files start from this or from `load_config`."""
    config = ConfigDict(dataclasses.asdict(Settings()))
    config.lock()
    return config


def presets_folder() -> Path:
    return Path(str(resources.files("aiem_jax.configs")))


def preset_names() -> list[str]:
    return sorted(path.stem for path in presets_folder().glob("[!_]*.py"))


@contextmanager
def users_code(path: Path, function: str) -> Iterator[None]:
    """Around running a file and calling one of its functions, which may raise anything."""
    try:
        yield
    except AiemError:
        raise
    except Exception as error:
        if isinstance(error, KeyError) and error.args == (function,):
            raise AiemError(f"{path} does not define {function}()") from None
        raise AiemError(f"{path}: {type(error).__name__}: {' '.join(str(error).split())}") from None


def load_config(name: str) -> ConfigDict:
    """A preset, or a Python file that defines `get_config()`."""
    path = presets_folder() / f"{name}.py" if name in preset_names() else Path(name)
    if not path.is_file():
        raise AiemError(f"{name} is neither a file nor a preset ({', '.join(preset_names())})")
    with users_code(path, "get_config"):
        config = runpy.run_path(str(path))["get_config"]()
    if not isinstance(config, ConfigDict):
        raise AiemError(f"{path}: get_config() must return a ConfigDict")
    return config


def load_settings(name: str, overrides: Sequence[str] = ()) -> Settings:
    """The settings of a preset or file, with command-line words such as `--config.seed=1`."""
    return with_values(
        Settings(), {**_flat(load_config(name).to_dict()), **parse_overrides(overrides)}
    )


def with_values(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """Like `Settings.override`, for keys and values that a user typed."""
    known = Settings().flat()
    for key in values:
        if key not in known:
            raise AiemError(f"unknown config key {key}{_suggestion(key, known)}")
    return settings.override({key: _typed(key, value, known[key]) for key, value in values.items()})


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


def _flat(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in nested.items():
        flat |= (
            _flat(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
        )
    return flat


def _suggestion(key: str, known: Collection[str]) -> str:
    same_name = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
    close = same_name or difflib.get_close_matches(key, known, 1, 0.5)
    return f"; did you mean {' or '.join(close)}?" if close else ""


def _typed(key: str, value: Any, default: Any) -> Any:
    if isinstance(default, tuple):
        items = value.strip("()[]").replace(",", " ").split() if isinstance(value, str) else value
        return tuple(_typed(key, item, 0) for item in items)
    try:
        if isinstance(default, bool):
            return {"true": True, "1": True, "false": False, "0": False}[str(value).lower()]
        if isinstance(default, int) and not float(value).is_integer():
            raise ValueError
        return str(value) if isinstance(default, str) else type(default)(float(value))
    except (KeyError, TypeError, ValueError):
        raise AiemError(f"{key} must be {_KINDS[type(default)]}, not {value!r}") from None
