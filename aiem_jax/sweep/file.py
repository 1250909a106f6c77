"""Reads a sweep: a Python file whose `get_sweep(config)` gives a title and rows."""

import dataclasses
import runpy
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from aiem_jax import config
from aiem_jax.errors import AiemError
from aiem_jax.platform.users_code import users_code
from aiem_jax.settings import Settings
from aiem_jax.systems import registry

STAGES = ("captions", "simulated")
DEFAULT_CONFIG = "ablation"
MOST_ROWS = 1000
WHOLE = "system"  # the measure of a whole system that also has parts
USUAL_COLUMNS = {"soda_c": "SODA_c", "cider": "CIDEr", "meteor": "METEOR", "f1": "F1"}


@dataclass(frozen=True)
class Row:
    name: str
    values: Mapping[str, Any] = field(default_factory=dict)  # by dotted config key
    pretrain: Sequence[str] = ()  # the stages that come first
    retrieve: bool = True  # False scores the model without its phrases
    table: str = ""  # a folder below --tables, for retrieval.table
    paper: Sequence[float] = ()  # published figures of the sweep's columns, or of the first ones


@dataclass(frozen=True)
class Sweep:
    name: str
    title: str
    config: str  # the preset or file that the rows change
    overrides: Mapping[str, str]  # of that config, from the command line
    rows: Sequence[Row]
    measure: str = ""  # what is scored of a system that has parts; "" for any other
    columns: Mapping[str, str] = field(default_factory=USUAL_COLUMNS.copy)  # headings, by score

    @property
    def base(self) -> Settings:
        return config.with_values(config.load_settings(self.config), self.overrides)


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
            overrides = sweep.base.papers_model() | dict(sweep.overrides)
            sweep = dataclasses.replace(sweep, overrides=overrides)
        given = defined["get_sweep"](config.as_config(sweep.base).unlock())
        if not isinstance(given, Mapping | ConfigDict) or not given.get("rows"):
            raise AiemError(f"{path}: get_sweep() must return a ConfigDict with rows")
        rows = [_row(entry, path) for entry in given["rows"]]
        measure = given.get("measure", WHOLE if parts_of(sweep.base) else "")
        columns = {str(key): str(text) for key, text in given.get("columns", USUAL_COLUMNS.items())}
    if (parts := parts_of(sweep.base)) and measure not in (*parts, WHOLE):
        raise AiemError(f"{path}: measure must be one of {', '.join((*parts, WHOLE))}")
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
    if list(row.pretrain) != [stage for stage in STAGES if stage in row.pretrain]:
        raise AiemError(
            f"{path}, row {row.name!r}: pretrain must be a list from {STAGES}, in order"
        )
    paper = [float(score) for score in row.paper]
    return dataclasses.replace(row, name=str(row.name), values=dict(row.values), paper=paper)
