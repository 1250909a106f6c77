"""Reads a sweep: a Python file whose `get_sweep(config)` gives a title and rows."""

import dataclasses
import runpy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from aiem_jax import config
from aiem_jax.data.splits import Inputs
from aiem_jax.errors import AiemError
from aiem_jax.platform.users_code import users_code
from aiem_jax.settings import Settings
from aiem_jax.sweep.changes import changed
from aiem_jax.systems import registry

STAGES = ("captions", "simulated")
DEFAULT_CONFIG = "ablation"
MOST_ROWS = 1000  # rows of a sweep
WHOLE = "system"  # the measure of a whole system, as opposed to one of its parts
USUAL_COLUMNS = {"soda_c": "SODA_c", "cider": "CIDEr", "meteor": "METEOR", "f1": "F1"}


@dataclass(frozen=True)
class Row:
    name: str
    values: Mapping[str, Any] = field(default_factory=dict)  # by dotted config key
    pretrain: Sequence[str] = ()  # the stages that come first
    retrieve: bool = True  # False scores the model without its phrases
    table: str = ""  # a folder below --tables, for retrieval.table
    paper: Sequence[float] = ()  # published figures of the sweep's columns, or of the first ones
    inputs: Mapping[str, Any] = field(default_factory=dict)  # fields of `Inputs`, such as features
    train: Sequence[str] = ()  # annotation files, in place of --train
    train_share: float = 1.0  # of the training videos


@dataclass(frozen=True)
class Sweep:
    name: str
    title: str
    config: str  # the preset or file that the rows change
    overrides: Mapping[str, str]  # of that config, from the command line
    rows: Sequence[Row]
    # The system's own score of itself or of a part, on --val, which then also tunes it. With "",
    # the sweep scores the exported model on videos that training never saw.
    measure: str = ""
    columns: Mapping[str, str] = field(default_factory=USUAL_COLUMNS.copy)  # headings, by score
    implied: Mapping[str, Any] = field(default_factory=dict)  # values that the overrides come after

    @property
    def values(self) -> dict[str, Any]:
        """All that is set over the config before a row's own values."""
        return {**self.implied, **self.overrides}

    @property
    def base(self) -> Settings:
        return changed(config.load_settings(self.config), self.values)


def parts_of(settings: Settings) -> tuple[str, ...]:
    return registry.system_class(settings.system).parts


def sweep_names() -> list[str]:
    names = [path.stem for path in (config.presets_folder() / "sweeps").glob("[!_]*.py")]
    return sorted(names, key=lambda name: (name.startswith("table"), len(name), name))


def load_sweep(
    name: str, preset: str | None = None, overrides: Mapping[str, str] | None = None
) -> Sweep:
    """`name` is a shipped sweep or a file. `preset` replaces the config that it was written for."""
    shipped = name in sweep_names()
    path = config.presets_folder() / "sweeps" / f"{name}.py" if shipped else Path(name)
    if not path.is_file():
        raise AiemError(f"{name} is neither a file nor a sweep ({', '.join(sweep_names())})")
    with users_code(path, "get_sweep"):
        defined = runpy.run_path(str(path))
        preset = preset or defined.get("CONFIG", DEFAULT_CONFIG)
        sweep = Sweep(path.stem, path.stem, preset, overrides or {}, [])
        if shipped:  # they compare forms of the papers' models
            sweep = dataclasses.replace(sweep, implied=sweep.base.papers_model())
        given = defined["get_sweep"](config.as_config(sweep.base).unlock())
        if not isinstance(given, Mapping | ConfigDict) or not given.get("rows"):
            raise AiemError(f"{path}: get_sweep() must return a ConfigDict with rows")
        rows = [_row(entry, path) for entry in given["rows"]]
        measure = given.get("measure", "")
        columns = {str(key): str(text) for key, text in given.get("columns", USUAL_COLUMNS.items())}
    if measure and measure not in (measures := (*parts_of(sweep.base), WHOLE)):
        raise AiemError(
            f"{sweep.name} does not apply to system={sweep.base.system}: its measure is "
            f"{measure!r}, and that system has {', '.join(measures)}"
        )
    if len(rows) > MOST_ROWS:
        raise AiemError(f"{path} has {len(rows):,} rows, and the limit is {MOST_ROWS:,}")
    names = [row.name for row in rows]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise AiemError(f"{path} has two rows called {repeated[0]!r}")
    title = str(given.get("title", path.stem))
    return dataclasses.replace(sweep, title=title, rows=rows, measure=measure, columns=columns)


def _row(entry: Mapping[str, Any], path: Path) -> Row:
    known = [key.name for key in dataclasses.fields(Row)]
    if not isinstance(entry, Mapping) or "name" not in entry or set(entry) - set(known):
        raise AiemError(
            f"{path}: a row is a dict with a name and any of {', '.join(known[1:])}, not {entry}"
        )
    row = Row(**entry)
    place, inputs = f"{path}, row {row.name!r}", [key.name for key in dataclasses.fields(Inputs)]
    if list(row.pretrain) != [stage for stage in STAGES if stage in row.pretrain]:
        raise AiemError(f"{place}: pretrain must be a list from {STAGES}, in order")
    if not isinstance(row.train_share, int | float) or not 0 < row.train_share <= 1:
        raise AiemError(f"{place}: train_share must be a number above 0 and at most 1")
    if not isinstance(row.inputs, Mapping) or set(row.inputs) - set(inputs):
        raise AiemError(f"{place}: inputs must be a dict with any of {', '.join(inputs)}")
    given = {key: _paths(own) if key == "features" else own for key, own in row.inputs.items()}
    return dataclasses.replace(
        row,
        name=str(row.name),
        values=dict(row.values),
        paper=[float(score) for score in row.paper],
        inputs={key: str(own) if isinstance(own, Path) else own for key, own in given.items()},
        train=_paths(row.train),
    )


def _paths(given: Any) -> list[str]:
    """From one, or from a list."""
    return [str(given)] if isinstance(given, str | Path) else list(map(str, given))
