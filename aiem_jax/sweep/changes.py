"""Applies a sweep's config values, and refuses those that no row would read."""

from collections.abc import Mapping, Sequence
from typing import Any

from aiem_jax.errors import AiemError
from aiem_jax.settings import Settings
from aiem_jax.systems.overrides import all_defaults, build_settings, typed_values, why_unused


def changed(settings: Settings, values: Mapping[str, Any]) -> Settings:
    """Like `config.with_values`, but a key's part may be off, since other rows may use it."""
    known = all_defaults() | settings.flat()
    known |= typed_values(values, known)
    return build_settings(known, {}, settings.preset, [*settings.explicit, *values])


def for_row(base: Settings, values: Mapping[str, Any]) -> Settings:
    """A row may switch a part off. It may not change a key of a part that stays off."""
    settings = changed(base, values)
    before = all_defaults() | base.flat()
    for name, value in typed_values(values, before).items():
        if value != before[name] and why_unused(base, name):
            _require_in_use([settings], name)
    return settings


def require_some_use(rows: Sequence[Settings], overrides: Mapping[str, Any]) -> None:
    """Each key of the command line must reach a row. Its default asks for nothing."""
    defaults = all_defaults()
    for name, value in typed_values(overrides, defaults | rows[0].flat()).items():
        if value != defaults.get(name):
            _require_in_use(rows, name)


def _require_in_use(rows: Sequence[Settings], name: str) -> None:
    if all(why_unused(settings, name) for settings in rows):
        raise AiemError(why_unused(rows[0], name))
