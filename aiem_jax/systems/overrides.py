"""Checks the keys and values that a user typed, against those of all systems."""

import dataclasses
import difflib
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from aiem_jax.errors import AiemError
from aiem_jax.keys import flattened, nested
from aiem_jax.settings import Settings
from aiem_jax.systems import registry

KINDS = {bool: "true or false", int: "a whole number", float: "a number", str: "text"}


def all_defaults() -> dict[str, Any]:
    """Of the keys of all systems."""
    values = {
        name: dataclasses.asdict(value) if dataclasses.is_dataclass(value) else value  # type: ignore[arg-type]
        for name, value in registry.sections().items()
    }
    return {k: v for k, v in flattened(values).items() if k not in ("preset", "explicit")}


def with_values(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """Like `Settings.override`, for keys and values that a user typed."""
    return build_settings(
        all_defaults() | settings.flat(), values, settings.preset, settings.explicit
    )


def build_settings(
    known: Mapping[str, Any], given: Mapping[str, Any], preset: str | None, explicit: Sequence[str]
) -> Settings:
    values = {**known, **typed_values(given, known)}
    origin = {"preset": preset, "explicit": sorted({*explicit, *given})}
    settings = registry.settings_from(nested(values) | origin)
    _require_in_use(settings, {key: values[key] for key in given})
    return settings


def _require_in_use(settings: Settings, given: Mapping[str, Any]) -> None:
    """A key that nothing reads would be ignored in silence. Its default asks for nothing."""
    defaults = all_defaults()
    for name, value in given.items():
        if value != defaults.get(name) and (cause := why_unused(settings, name)):
            raise AiemError(cause)


def why_unused(settings: Settings, name: str) -> str:
    """It is empty if these settings read the key."""
    if (key := settings.described().get(name)) is None:
        return f"{name} is not a key of system={settings.system}"
    # Pretraining has the paper's model, whatever the preset has.
    if key.needs in settings.unmet_needs() & settings.for_stage().unmet_needs():
        return f"{name} would change nothing here: it needs {key.needs}"
    return ""


def typed_values(values: Mapping[str, Any], known: Mapping[str, Any]) -> dict[str, Any]:
    for key in values:
        if key not in known:
            raise AiemError(f"unknown config key {key}{_suggestion(key, known)}")
    return {key: _typed(key, value, known[key]) for key, value in values.items()}


def _suggestion(key: str, known: Collection[str]) -> str:
    same_name = [other for other in known if other.split(".")[-1] == key.split(".")[-1]]
    close = same_name or difflib.get_close_matches(key, known, 1, 0.5)
    return f"; did you mean {' or '.join(close)}?" if close else ""


def _typed(key: str, value: Any, default: Any) -> Any:
    try:
        if isinstance(default, tuple):
            text = isinstance(value, str)
            items = value.strip("()[]").replace(",", " ").split() if text else value
            return tuple(_typed(key, item, default[0] if default else 0) for item in items)
        if isinstance(default, bool):
            return {"true": True, "1": True, "false": False, "0": False}[str(value).lower()]
        if isinstance(default, int) and not float(value).is_integer():
            raise ValueError
        return str(value) if isinstance(default, str) else type(default)(float(value))
    except (KeyError, TypeError, ValueError):
        kind = KINDS.get(type(default), "a list")
        raise AiemError(f"{key} must be {kind}, not {value!r}") from None
