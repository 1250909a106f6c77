"""Declares config keys: the values that each allows, and what a change of it invalidates."""

import dataclasses
import enum
import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeVar

T = TypeVar("T")
# A section may give these for all of its keys.
SECTION_TRAITS = ("invalidates", "pretraining", "some_stages", "needs")


class Invalidates(enum.IntEnum):
    """What no longer holds once a key has another value. Each level includes those before it."""

    NOTHING = 0  # it says where or how a run is computed, and an export does not keep it
    SCORES = 1  # it changes decoding, so it can also be set when a model is loaded
    RESULT = 2  # it changes what is learned from here on, and may change when a run resumes
    CHECKPOINTS = 3  # a run cannot resume with another value


@dataclass(frozen=True)
class Key:
    """One config key, with its value."""

    value: Any
    default: Any
    invalidates: Invalidates
    fitted: bool = False  # training may set it from the data, unless the user has set it
    shared: str = ""  # for a folder that runs can share: its name in the folder of a sweep
    pretraining: str = ""  # the first stage of pretraining that a sweep's row passes it on to
    some_stages: bool = False  # of a system that trains in stages, it does not shape them all
    needs: str = ""  # what must hold for the part that reads it to be in use
    choices: tuple[str, ...] = ()
    bounds: tuple[float, float] | None = None

    @property
    def allowed(self) -> str:
        if self.bounds is None:
            return ", ".join(self.choices)
        least, most = self.bounds
        return f"at least {least}" if most == math.inf else f"from {least} to {most}"

    @property
    def problem(self) -> str:
        """What is wrong with the value, if anything."""
        if self.choices and self.value not in self.choices:
            return f"{self.value!r}: choose from {self.allowed}"
        if self.bounds and not self.bounds[0] <= self.value <= self.bounds[1]:
            return f"{self.value}: it must be {self.allowed}"
        return ""


def key(default: T, **traits: Any) -> T:
    """`traits` are fields of `Key`, such as `invalidates` and `fitted`."""
    return dataclasses.field(default=default, metadata=traits)


def one_of(*choices: str, **traits: Any) -> Any:
    """A key with a few allowed values; the first is the default."""
    return key(choices[0], choices=choices, **traits)


def within(default: float, least: float, most: float = math.inf, **traits: Any) -> Any:
    return key(default, bounds=(least, most), **traits)


def keys_of(
    section: Any, prefix: str = "", inherited: Mapping[str, Any] | None = None
) -> Iterator[tuple[str, Key]]:
    """The keys of a dataclass and of those inside it, by dotted name."""
    shared: dict[str, Any] = {"invalidates": Invalidates.CHECKPOINTS, **(inherited or {})}
    shared |= {name: getattr(section, name) for name in SECTION_TRAITS if hasattr(section, name)}
    for entry in dataclasses.fields(section):
        value, traits = getattr(section, entry.name), {**shared, **entry.metadata}
        if dataclasses.is_dataclass(value):
            yield from keys_of(value, f"{prefix}{entry.name}.", traits)
        elif entry.compare:  # the other fields say where the values came from
            yield prefix + entry.name, Key(value, entry.default, **traits)


def from_dict(cls: type[T], values: Mapping[str, Any]) -> T:
    """Undoes `dataclasses.asdict`, also after a trip through JSON.

    Values with further fields were those of a subclass, as a `LlamaStackSpec` is of a `StackSpec`.
    """
    for kind in (cls, *cls.__subclasses__()):
        if values.keys() == {entry.name for entry in dataclasses.fields(kind)}:  # type: ignore[arg-type]
            cls = kind
            break
    types = {entry.name: entry.type for entry in dataclasses.fields(cls)}  # type: ignore[arg-type]
    built = dict(values)
    for name, value in values.items():
        if isinstance(value, Mapping):
            built[name] = from_dict(types[name], value)  # type: ignore[arg-type]
        elif isinstance(value, list):
            built[name] = tuple(value)
    return cls(**built)


def flattened(nested: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """By dotted name."""
    flat: dict[str, Any] = {}
    for name, value in nested.items():
        inner = isinstance(value, Mapping)
        flat |= flattened(value, f"{prefix}{name}.") if inner else {prefix + name: value}
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """Undoes `flattened`."""
    tree: dict[str, Any] = {}
    for dotted, value in flat.items():
        *sections, name = dotted.split(".")
        branch = tree
        for section in sections:
            branch = branch.setdefault(section, {})
        branch[name] = value
    return tree
