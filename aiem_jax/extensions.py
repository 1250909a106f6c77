"""Code that a config file brings: losses, modules and metric writers, each known by a name.

A config, a run and an export hold only the names. The code is known once the user has run the file
that registers it, so loading a model never runs anything that the model names.
"""

import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar

from aiem_jax.errors import AiemError
from aiem_jax.settings import Settings

if TYPE_CHECKING:
    from etils import epath

T = TypeVar("T")


class MetricWriter(Protocol):
    """The part of `clu.metric_writers.MetricWriter` that training calls, on the first host."""

    def write_hparams(self, hparams: Mapping[str, Any]) -> None:
        """Called once at each start, with every config key."""

    def write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        """Names start with `train/` or `validation/`. A resumed run may repeat some steps."""

    def flush(self) -> None:
        """Called before each checkpoint."""

    def close(self) -> None:
        """Called when training ends or stops."""


class _Named(Generic[T]):
    def __init__(self, key: str) -> None:
        self.key, self.known = key, dict[str, T]()

    def adding(self, name: str) -> Callable[[T], T]:
        def add(code: T) -> T:
            self.known[name] = code  # a file may be run again, as in a sweep
            return code

        return add

    def __getitem__(self, name: str) -> T:
        if name not in self.known:
            known = f" (only {', '.join(self.known)})" if self.known else ""
            raise AiemError(
                f"{self.key} names {name!r}, which is not registered{known}. If you trust the file "
                "that registers it, pass that with --code FILE"
            )
        return self.known[name]


losses = _Named[Callable[..., Any]]("train.loss")
modules = _Named[Any]("model.module")
writers = _Named[Callable[["epath.Path", Settings], MetricWriter]]("train.writers")


def register_loss(name: str) -> Callable[[T], T]:
    """A decorator for `loss(objective, settings, params, frozen, batch, key) -> Loss`.

    With `train.loss=NAME`, the step minimises it in place of `objective.loss(params, frozen, batch,
    key)`, which it may call.
    """
    return losses.adding(name)  # type: ignore[return-value]


def register_module(name: str) -> Callable[[T], T]:
    """A decorator for a subclass of the system's Flax module, such as `Aiem`.

    With `model.module=NAME`, it is built in that module's place, with the same hyperparameters. If
    it declares a field `settings`, that gets the run's `Settings`.
    """
    return modules.adding(name)


def register_writer(name: str) -> Callable[[T], T]:
    """A decorator for `make(workdir, settings) -> MetricWriter`, which `train.writers` can name."""
    return writers.adding(name)  # type: ignore[return-value]


def require_registered(settings: Settings, trains: bool) -> None:
    """So that a name without code is refused at once, and not at its first use."""
    if settings.model.module:
        modules[settings.model.module]
    if settings.train.loss and trains:
        losses[settings.train.loss]


def configured_module(standard: T, settings: Settings) -> T:
    """The module that `model.module` asks for, given the one that the system would use."""
    if not (name := settings.model.module):
        return standard
    kind, base = modules[name], type(standard)
    if not issubclass(kind, base):
        raise AiemError(f"the module {name!r} must be a subclass of {base.__name__}")
    names = {entry.name for entry in dataclasses.fields(base)} - {"parent", "name"}  # type: ignore[arg-type]
    values = {name: getattr(standard, name) for name in names}
    if any(entry.name == "settings" for entry in dataclasses.fields(kind)):
        values["settings"] = settings
    return kind(**values)
