"""Code that a config file brings: losses, parts, systems and metric writers, known by name.

A config, a run and an export hold only the names. The code is known once the user has run the file
that registers it, so loading a model never runs anything that the model names.
"""

import ast
import dataclasses
import hashlib
import pkgutil
import traceback
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, Literal, Protocol, TypeVar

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


def _digest(source: bytes) -> str:
    """Of a file's code, without its comments and the functions that only choose keys' values."""
    body = ast.parse(source).body
    kept = [own for own in body if getattr(own, "name", "") not in ("get_config", "get_sweep")]
    return hashlib.sha256("\n".join(map(ast.unparse, kept)).encode()).hexdigest()[:20]


class _Named(Generic[T]):
    def __init__(self, key: str, built_in: Mapping[str, str] | None = None) -> None:
        """`built_in` says where the package's own are, so that each is imported only when used."""
        self.key, self.built_in, self.known = key, built_in or {}, dict[str, T]()
        self.digests: dict[str, str] = {}  # of the file that registered each name

    def adding(self, name: str) -> Callable[[T], T]:
        if name in self.built_in:  # stored models would silently change meaning
            raise AiemError(f"{self.key}={name} is built in: give yours another name")

        def add(code: T) -> T:
            self.known[name] = code  # a file may be run again, as in a sweep
            file = Path(traceback.extract_stack(limit=2)[0].filename)  # a notebook's cell has none
            self.digests[name] = _digest(file.read_bytes() if file.is_file() else b"")
            return code

        return add

    def __getitem__(self, name: str) -> T:
        if name in self.built_in:
            return pkgutil.resolve_name(f"aiem_jax.{self.built_in[name]}")
        if name not in self.known:
            names = ", ".join([*self.built_in, *self.known])
            known = f" (only {names})" if names else ""
            raise AiemError(
                f"{self.key} names {name!r}, which is not registered{known}. If you trust the file "
                "that registers it, pass that with --code FILE"
            )
        return self.known[name]


losses = _Named[Callable[..., Any]]("train.loss")
modules = _Named[Any]("model.module", {"aids": "migrations.aids:AidedAiem"})
streams = _Named[Any]("model.streams", {"motion": "data.motion:Motion"})
heads = _Named[Any](
    "model.head",
    {"time_tokens": "online.time_tokens.model:TextDecoder", "spans": "online.spans.head:SpanHead"},
)
decoders = _Named[Any]("decoder.module")
systems = _Named[Any](
    "system",
    {"online": "online.system:OnlineSystem", "two_stage": "two_stage.system:TwoStageSystem"},
)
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


def register_part(kind: Literal["stream", "head", "decoder"], name: str) -> Callable[[T], T]:
    """A decorator for a subclass of `Stream`, `Head` or `SpanDecoder`.

    `model.streams`, `model.head` or `decoder.module` then selects it by its name.
    """
    parts = {"stream": streams, "head": heads, "decoder": decoders}
    if kind not in parts:
        raise AiemError(f"register_part takes a stream, a head or a decoder, and not {kind!r}")
    return parts[kind].adding(name)


def register_system(name: str) -> Callable[[T], T]:
    """A decorator for a subclass of `System`, which the key `system` then selects by its name."""
    return systems.adding(name)


def register_writer(name: str) -> Callable[[T], T]:
    """A decorator for `make(workdir, settings) -> MetricWriter`, which `train.writers` can name."""
    return writers.adding(name)  # type: ignore[return-value]


def _parts(settings: Settings) -> list[tuple[_Named[Any], str]]:
    """The names of the model's code that is not built in."""
    model = settings.model
    named = [(systems, settings.system), (modules, model.module), (heads, model.head)]
    named += [(decoders, settings.decoder.module), *((streams, n) for n in model.stream_names)]
    return [(known, name) for known, name in named if name and name not in known.built_in]


def needs_code(settings: Settings) -> bool:
    return bool(_parts(settings))


def code_digests(settings: Settings) -> dict[str, str]:
    """By `KEY=NAME`, of the files that registered a run's own parts and loss."""
    named = [*_parts(settings), (losses, settings.train.loss)]
    return {f"{own.key}={name}": own.digests[name] for own, name in named if name in own.digests}


def require_registered(settings: Settings, trains: bool) -> None:
    """So that a name without code is refused at once, and not at its first use."""
    for registered, name in _parts(settings):
        registered[name]
    if settings.train.loss and trains:
        losses[settings.train.loss]


def configured_module(standard: T, settings: Settings) -> T:
    """The module that `model.module` asks for, given the one that the system would use."""
    return _replaced(standard, modules, settings.model.module, settings)


def configured_decoder(standard: T, settings: Settings) -> T:
    """The same, for `decoder.module`."""
    return _replaced(standard, decoders, settings.decoder.module, settings)


def _replaced(standard: T, registered: _Named[Any], name: str, settings: Settings) -> T:
    if not name:
        return standard
    kind, base = registered[name], type(standard)
    if not issubclass(kind, base):
        raise AiemError(f"the module {name!r} must be a subclass of {base.__name__}")
    names = {entry.name for entry in dataclasses.fields(base)} - {"parent", "name"}  # type: ignore[arg-type]
    values = {name: getattr(standard, name) for name in names}
    if any(entry.name == "settings" for entry in dataclasses.fields(kind)):
        values["settings"] = settings
    return kind(**values)
