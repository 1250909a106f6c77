"""The systems that can be trained, by the value of the key `system`. Each loads on first use."""

import dataclasses
import functools
import pkgutil
from collections.abc import Mapping
from dataclasses import field
from typing import TYPE_CHECKING, Any

from aiem_jax import extensions
from aiem_jax.errors import AiemError
from aiem_jax.keys import from_dict
from aiem_jax.platform import files
from aiem_jax.settings import Settings

if TYPE_CHECKING:  # reading a config imports no JAX
    from aiem_jax.train.model_folder import Export, StoredAssets
    from aiem_jax.train.system import System

# Apart from the systems themselves, since reading a config must not import the models.
BUILT_IN = {
    "online": "aiem_jax.online.settings:OnlineSettings",
    "two_stage": "aiem_jax.two_stage.settings:TwoStageSettings",
}
DEFAULT = "online"


def system_class(name: str) -> type["System"]:
    return extensions.systems[name]


def settings_class(name: str) -> type[Settings]:
    """A system of the user's has the shared keys, and those that its config file adds."""
    if name in BUILT_IN:
        return pkgutil.resolve_name(BUILT_IN[name])
    system_class(name)  # refuses a name that is not registered
    return Settings


@functools.cache
def sections() -> dict[str, Any]:
    """The default of everything at the top of a config, the sections of all systems included."""
    return {
        entry.name: entry.default_factory() if callable(entry.default_factory) else entry.default
        for name in reversed(BUILT_IN)
        for entry in dataclasses.fields(settings_class(name))
    }


def settings_from(values: Mapping[str, Any]) -> Settings:
    """From nested values. Other systems' sections are left out, and unknown ones are the user's."""
    cls: Any = settings_class(values.get("system", DEFAULT))
    known = {entry.name for entry in dataclasses.fields(cls)}
    own = {name: value for name, value in values.items() if name not in sections()}
    if own:
        cls = _class_with(_shape(own), cls)
    return from_dict(cls, {name: values[name] for name in values if name in known or name in own})


def _shape(values: Mapping[str, Any]) -> tuple[Any, ...]:
    inner = {name: _shape(value) for name, value in values.items() if isinstance(value, Mapping)}
    return tuple((name, inner.get(name)) for name in sorted(values))


@functools.cache  # so that equal settings have one class, and compare as equal
def _class_with(shape: tuple[Any, ...], base: type = object) -> Any:
    """A frozen dataclass with the keys that a config file has added."""
    if taken := [name for name, _ in shape if hasattr(base, name) or not name.isidentifier()]:
        raise AiemError(f"a config cannot have a key of its own called {taken[0]!r}")
    fields = [
        # They may shape the model, so a sweep's pretraining gets them too.
        (name, _class_with(inner) if inner else Any, field(metadata={"pretraining": "captions"}))
        for name, inner in shape
    ]
    name = "Section" if base is object else base.__name__
    return dataclasses.make_dataclass(name, fields, bases=(base,), frozen=True, kw_only=True)


def load_assets(folder: files.PathLike) -> "StoredAssets":
    from aiem_jax.train import model_folder

    return model_folder.StoredAssets.load(model_folder.locate(folder), settings_from)


def load_export(folder: files.PathLike) -> "Export":
    from aiem_jax.train import model_folder

    return model_folder.load(model_folder.locate(folder), settings_from)
