"""A run's folder: what it holds, and what may change when it resumes."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from etils import epath

from aiem_jax.errors import AiemError, some_of
from aiem_jax.platform import files
from aiem_jax.settings import CHECKPOINTS as FIXED
from aiem_jax.settings import NOTHING, Settings
from aiem_jax.train import logs

CHECKPOINTS, ASSETS, MODEL, RUN = "checkpoints", "assets", "model", "run.json"
FORMAT, VERSION = "training run", 2
log = logging.getLogger(__name__)


def require_free(workdir: epath.Path) -> None:
    """For a run that starts from the beginning, which must replace nothing of value."""
    if not (workdir / RUN).exists():
        ours = (CHECKPOINTS, logs.METRICS, logs.VALIDATION)
        if foreign := [name for name in ours if (workdir / name).exists()]:
            raise AiemError(
                f"{workdir} holds no run of aiem, and its {' and '.join(foreign)} would be "
                "overwritten: choose another --workdir"
            )
    elif (workdir / MODEL).exists():
        raise AiemError(
            f"{workdir} holds a finished run without its checkpoints, and training from the start "
            f"would replace {workdir / MODEL}: move that away, or choose another --workdir"
        )


def record_run(workdir: epath.Path, settings: Settings, fingerprint: Mapping[str, str]) -> None:
    """Comes before anything of the run is written. The caller holds the lock."""
    files.remove_scratch(workdir / ASSETS)
    for folder in files.children(workdir / ASSETS) if (workdir / ASSETS).is_dir() else []:
        files.remove_if_half_moved(folder)
    content = {"settings": dataclasses.asdict(settings), "data": fingerprint}
    files.write_manifest(workdir / RUN, FORMAT, VERSION, content)


def on_this_machine(saved: Settings, now: Settings) -> Settings:
    """A run's settings, with the present values of the keys that only say how it is computed."""
    keys, values = saved.described(), now.flat()
    local = [name for name in keys if keys[name].invalidates == NOTHING and name in values]
    return saved.override({name: values[name] for name in local})


def resumed_settings(workdir: epath.Path, saved: Settings, now: Settings) -> Settings:
    """Those that the run started with, and the changes that the user asks for, if they are allowed.

    A preset's own values may change between releases, so they ask for nothing.
    """
    before, keys = saved.described(), now.described()
    same_preset = saved.preset in (None, now.preset)
    asked = {
        name: key.value
        for name, key in keys.items()
        if name in now.explicit or not (same_preset or key.fitted)
    }
    was = {name: repr(before[name].value) if name in before else "not set" for name in asked}
    changes = {
        name: f"{name} (was {was[name]}, now {value!r})"
        for name, value in asked.items()
        if name not in before or before[name].value != value
    }
    by_content = recorded(workdir)["data"]  # names of pretrained models and tables, which may move
    fixed = [
        name
        for name in changes
        if name not in before or (keys[name].invalidates == FIXED and name not in by_content)
    ]
    _refuse(workdir, [changes[name] for name in (["system"] if "system" in fixed else fixed)])
    settings = dataclasses.replace(
        on_this_machine(saved, now).override(asked),
        preset=now.preset,
        explicit=tuple(sorted({*saved.explicit, *now.explicit})),
    )
    if changes:
        log.info("Changed since the last start: %s", ", ".join(changes.values()))
    values = settings.flat()
    if kept := [n for n in keys if n in values and values[n] != keys[n].value]:
        log.info("The run keeps its own %s", some_of(f"{n}={values[n]}" for n in kept))
    return settings


def require_same_data(workdir: epath.Path, fingerprint: Mapping[str, str]) -> None:
    saved = recorded(workdir)["data"]
    changed = [key for key in {**saved, **fingerprint} if saved.get(key) != fingerprint.get(key)]
    arguments = [key for key in changed if key.startswith("--")]  # the rest follows from these
    _refuse(workdir, [f"the content of {key}" for key in arguments or changed])


def recorded(workdir: epath.Path) -> dict[str, Any]:
    return files.read_manifest(workdir / RUN, FORMAT, VERSION)


def _refuse(workdir: epath.Path, changes: list[str]) -> None:
    if changes:
        raise AiemError(
            f"{workdir} holds a run that differs in {', '.join(changes)}. Undo that to resume it, "
            "or choose another --workdir"
        )
