"""A run's folder: what it holds, and what may change when it resumes."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from etils import epath

from aiem_jax import files
from aiem_jax.errors import AiemError
from aiem_jax.settings import Settings, from_dict

CHECKPOINTS, ASSETS, MODEL, RUN = "checkpoints", "assets", "model", "run.json"
FORMAT, VERSION = "training run", 1

# These change neither the model's shape, nor the data, nor its order. The names of pretrained
# models and tables may change too, since their content is compared instead.
MAY_CHANGE = ("train.", "mesh.", "compute.", "decode.", "data.store", "data.readers")
MAY_NOT_CHANGE = ("train.batch_size",)


def record_run(workdir: epath.Path, settings: Settings, fingerprint: Mapping[str, str]) -> None:
    content = {"settings": dataclasses.asdict(settings), "data": fingerprint}
    files.write_manifest(workdir / RUN, FORMAT, VERSION, content)


def require_same_settings(workdir: epath.Path, settings: Settings) -> None:
    """Of a run that has checkpoints. This is quick, so it comes before any preparation."""
    saved, now = from_dict(Settings, _recorded(workdir)["settings"]).flat(), settings.flat()
    by_content = _recorded(workdir)["data"]
    fixed = [
        key
        for key in now
        if key in MAY_NOT_CHANGE or not (key.startswith(MAY_CHANGE) or key in by_content)
    ]
    _refuse(
        workdir,
        [
            f"{key} (was {saved[key]!r}, now {now[key]!r})"
            for key in fixed
            if saved[key] != now[key]
        ],
    )


def require_same_data(workdir: epath.Path, fingerprint: Mapping[str, str]) -> None:
    saved = _recorded(workdir)["data"]
    changed = [key for key in {**saved, **fingerprint} if saved.get(key) != fingerprint.get(key)]
    arguments = [key for key in changed if key.startswith("--")]  # the rest follows from these
    _refuse(workdir, [f"the content of {key}" for key in arguments or changed])


def _recorded(workdir: epath.Path) -> dict[str, Any]:
    return files.read_manifest(workdir / RUN, FORMAT, VERSION)


def _refuse(workdir: epath.Path, changes: list[str]) -> None:
    if changes:
        raise AiemError(
            f"{workdir} holds a run that differs in {', '.join(changes)}. Undo that to resume it, "
            "or choose another --workdir"
        )
