"""A run's folder: what it holds, and what may change when it resumes."""

import dataclasses
import logging
from collections.abc import Mapping
from typing import Any

from etils import epath

from aiem_jax.errors import AiemError
from aiem_jax.platform import files
from aiem_jax.settings import Settings, from_dict
from aiem_jax.train import logs
from aiem_jax.train.checkpoints import Checkpoints

CHECKPOINTS, ASSETS, MODEL, RUN = "checkpoints", "assets", "model", "run.json"
STAGES = "stages"
FORMAT, VERSION = "training run", 1

# These change neither the model's shape, nor the data, nor its order. The names of pretrained
# models and tables may change too, since their content is compared instead.
# A two-stage key trains the stages that it reaches anew, beside the old ones.
MAY_CHANGE = ("train.", "mesh.", "compute.", "decode.", "data.store", "data.readers", "two_stage.")
MAY_NOT_CHANGE = ("train.batch_size",)
log = logging.getLogger(__name__)


def record_run(workdir: epath.Path, settings: Settings, fingerprint: Mapping[str, str]) -> None:
    """Comes before anything of the run is written. The caller holds the lock."""
    if not (workdir / RUN).exists():
        ours = (CHECKPOINTS, logs.METRICS, logs.VALIDATION)
        if foreign := [name for name in ours if (workdir / name).exists()]:
            raise AiemError(
                f"{workdir} holds no run of aiem, and its {' and '.join(foreign)} would be "
                "overwritten: choose another --workdir"
            )
    elif system_of(workdir) != settings.system:
        _refuse(workdir, [f"system (was {system_of(workdir)!r}, now {settings.system!r})"])
    elif (workdir / MODEL).exists() and not _has_checkpoints(workdir, settings):
        raise AiemError(
            f"{workdir} holds a finished run without its checkpoints, and training from the start "
            f"would replace {workdir / MODEL}: move that away, or choose another --workdir"
        )
    files.remove_scratch(workdir / ASSETS)
    for folder in files.children(workdir / ASSETS) if (workdir / ASSETS).is_dir() else []:
        files.remove_if_half_moved(folder)
    content = {"settings": dataclasses.asdict(settings), "data": fingerprint}
    files.write_manifest(workdir / RUN, FORMAT, VERSION, content)


def require_same_settings(workdir: epath.Path, settings: Settings) -> None:
    """Of a run that has checkpoints. This is quick, so it comes before any preparation."""
    run = recorded(workdir)
    saved, now = from_dict(Settings, run["settings"]).flat(), settings.flat()
    by_content = run["data"]
    fixed = [
        key
        for key in now
        if key in MAY_NOT_CHANGE or not (key.startswith(MAY_CHANGE) or key in by_content)
    ]
    changes = {
        key: f"{key} (was {saved[key]!r}, now {now[key]!r})"
        for key in now
        if saved[key] != now[key]
    }
    _refuse(workdir, [changes[key] for key in fixed if key in changes])
    reached = max(Checkpoints(workdir / CHECKPOINTS).steps(), default=0)
    if reached > settings.train.steps:
        raise AiemError(
            f"{workdir} has reached step {reached}, and train.steps is {settings.train.steps}: "
            "raise it, or export an earlier checkpoint with `aiem export --step`"
        )
    if changes:
        log.info("Changed since the last start: %s", ", ".join(changes.values()))


def require_same_data(workdir: epath.Path, fingerprint: Mapping[str, str]) -> None:
    saved = recorded(workdir)["data"]
    changed = [key for key in {**saved, **fingerprint} if saved.get(key) != fingerprint.get(key)]
    arguments = [key for key in changed if key.startswith("--")]  # the rest follows from these
    _refuse(workdir, [f"the content of {key}" for key in arguments or changed])


def recorded(workdir: epath.Path) -> dict[str, Any]:
    return files.read_manifest(workdir / RUN, FORMAT, VERSION)


def system_of(workdir: epath.Path) -> str:
    return from_dict(Settings, recorded(workdir)["settings"]).system


def stages_folder(workdir: epath.Path, settings: Settings) -> epath.Path:
    """Of a two-stage run."""
    return files.absolute(settings.two_stage.stages or workdir / STAGES)


def _has_checkpoints(workdir: epath.Path, settings: Settings) -> bool:
    if settings.system == "two_stage":
        return stages_folder(workdir, settings).exists()
    return bool(Checkpoints(workdir / CHECKPOINTS).steps())


def _refuse(workdir: epath.Path, changes: list[str]) -> None:
    if changes:
        raise AiemError(
            f"{workdir} holds a run that differs in {', '.join(changes)}. Undo that to resume it, "
            "or choose another --workdir"
        )
