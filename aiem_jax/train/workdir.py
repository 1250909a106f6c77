"""A run's folder: what it holds, and what may change when it resumes."""

import dataclasses
import logging
import os
import re
from collections.abc import Mapping
from typing import Any

from etils import epath

from aiem_jax import extensions
from aiem_jax.data.prepare import LEFT_OUT, Dataset, Images
from aiem_jax.data.splits import AnnotationFile
from aiem_jax.errors import AiemError, some_of
from aiem_jax.migrations.manifests import upgraded
from aiem_jax.platform import files, own_folders
from aiem_jax.settings import CHECKPOINTS as FIXED
from aiem_jax.settings import NOTHING, Settings
from aiem_jax.train import logs, model_folder
from aiem_jax.train.lock import LEASE, LOCK

CHECKPOINTS, ASSETS, MODEL, RUN = "checkpoints", "assets", "model", "run.json"
SUMMARY, STARTED_FROM, SECOND_STAGE = "summary.json", "started_from.txt", "writer"
FORMAT, VERSION = "training run", 3
_LOOP = (CHECKPOINTS, logs.METRICS, logs.VALIDATION)  # what each training loop writes
_OF_LOOPS = (*_LOOP, *(f"{SECOND_STAGE}/{name}" for name in (*_LOOP, "spans.json")))
_REPORTS = (RUN, SUMMARY, STARTED_FROM, LEFT_OUT)
_ASSET = r"(model|tokenizer)\.json|\w+\.npy|phrases/(phrases\.json|embeddings\.npy)"
# What earlier releases wrote in the files that a user may well have taken over.
_AS_RELEASED = {
    SUMMARY: rb'(?s)\{\n "model": \{.*\n\}\n',
    STARTED_FROM: rb"(?s)Starting from .* are new\n",
    LEFT_OUT: rb"(.+?: .*\n)++",
}
log = logging.getLogger(__name__)


def require_own(
    workdir: epath.Path, settings: Settings, dataset: Dataset | Images, trains: bool
) -> None:
    """Raises if the run would replace an input or a user's file. Other files may lie beside it."""
    inputs = _inputs(settings, dataset)
    for name in (*_REPORTS, *_OF_LOOPS, ASSETS, MODEL) if trains else (LEFT_OUT,):
        own_folders.require_no_input(workdir / name, inputs)
    if (lock := workdir / LOCK).exists() and not re.fullmatch(LEASE, lock.read_bytes()):
        raise AiemError(f"{lock} is no lock of aiem: move it away, or choose another --workdir")
    _adopt_released(workdir)
    own_folders.require_own(workdir, _REPORTS if trains else (LEFT_OUT,))
    if not trains:
        return
    own_folders.require_own(workdir / ASSETS, _assets(workdir))
    if not (workdir / RUN).exists():
        taken = [name for name in _OF_LOOPS if (workdir / name).exists()]
        taken += [MODEL] * any(files.below(workdir / MODEL))
        if taken:
            raise AiemError(
                f"{workdir} holds no run of aiem, and its {' and '.join(taken)} would be "
                "overwritten: choose another --workdir"
            )
    for folder in (workdir, workdir / SECOND_STAGE):
        logs.read_rows(folder / logs.METRICS)
        logs.read_rows(folder / logs.VALIDATION)
    model_folder.require_replaceable(workdir / MODEL)


def _inputs(settings: Settings, dataset: Dataset | Images) -> list[str | None]:
    named = list(model_folder.named_folders(settings).values())
    if settings.start.model:
        named.append(f"{settings.start.model}/{MODEL}")  # it may name a run
    named = [name for name in named if _is_there(name)]
    if isinstance(dataset, Images):
        return [*named, *dataset.paths]
    return [*named, *dataset.inputs.paths, *dataset.train, *dataset.validation]


def _is_there(name: str) -> bool:
    """Whether it is a path, and not a name on the Hugging Face hub."""
    return name.startswith("gs://") or os.path.exists(os.path.expanduser(name))


def _assets(workdir: epath.Path) -> list[str]:
    return [n for n in own_folders.names_below(workdir / ASSETS) if re.fullmatch(_ASSET, n)]


def _adopt_released(workdir: epath.Path) -> None:
    """Earlier releases kept no list of what they wrote, so their files are known by their names."""
    known, lock = own_folders.listed(workdir), workdir / LOCK
    if RUN not in known and (workdir / RUN).exists():
        recorded(workdir)
        own_folders.adopt(workdir / ASSETS, _assets(workdir))
        paths = [path for path in files.children(workdir) if path.suffix in (".json", ".txt")]
    elif not known and (lock.exists() or any(workdir.glob("store/tokens/*/store.json"))):
        paths = [workdir / LEFT_OUT]  # of `aiem prepare`
    else:
        return
    own_folders.adopt(workdir, [path.name for path in paths if _is_as_released(path)])


def _is_as_released(path: epath.Path) -> bool:
    if not path.exists() or path.is_dir():
        return False
    pattern = _AS_RELEASED.get(path.name)
    return pattern is None or bool(re.fullmatch(pattern, path.read_bytes()))


def require_free(workdir: epath.Path) -> None:
    """For a run that starts from the beginning, which must replace nothing of value."""
    if any(files.below(workdir / MODEL)):
        raise AiemError(
            f"{workdir} holds a finished run without its checkpoints, and training from the start "
            f"would replace {workdir / MODEL}: move that away, or choose another --workdir"
        )


def record_run(
    workdir: epath.Path,
    settings: Settings,
    fingerprint: Mapping[str, str],
    annotations: Mapping[str, str] | None = None,
) -> None:
    """Comes before anything of the run is written. The caller holds the lock."""
    files.remove_scratch(workdir / ASSETS, depth=1)
    content = {
        "settings": dataclasses.asdict(settings),
        "data": fingerprint,
        "annotations": annotations or {},
        "code": extensions.code_digests(settings),
    }
    own_folders.write_text(workdir / RUN, files.manifest_text(FORMAT, VERSION, content))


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


def warn_of_changed_code(workdir: epath.Path, settings: Settings) -> None:
    """It is no error, since the edit may be to a comment, or to a key that may change."""
    was, now = recorded(workdir).get("code", {}), extensions.code_digests(settings)
    if changed := [name for name in now if was.get(name, now[name]) != now[name]]:
        log.warning(
            "The file that registers %s has changed since this run last started. Its checkpoints "
            "are from the earlier code: to train with only the new, choose another --workdir",
            some_of(changed),
        )


def annotation_digests(dataset: Dataset | Images) -> dict[str, str]:
    """Of the events in --train and --val. They are known without reading any video."""
    if isinstance(dataset, Images):
        return {}

    def digest(read: list[AnnotationFile]) -> str:
        sets = [sorted(videos.items()) for file in read for videos in file.sets]
        return files.digest(
            [[(id, [(e.start, e.end, e.sentence) for e in v.events]) for id, v in s] for s in sets]
        )

    before = logging.root.manager.disable
    logging.disable(logging.WARNING)  # preparing reads them again, and reports on them
    try:
        train, validation = dataset.annotations()
    finally:
        logging.disable(before)
    return {"--train": digest(train), "--val": digest(validation)}


def require_same_annotations(
    workdir: epath.Path, dataset: Dataset | Images, digests: Mapping[str, str]
) -> None:
    saved = recorded(workdir).get("annotations", {})
    changed = [key for key in saved if saved[key] != digests.get(key)]
    given = (
        {}
        if isinstance(dataset, Images)
        else {"--train": dataset.train, "--val": dataset.validation}
    )
    paths = some_of(dict.fromkeys(str(path) for key in changed for path in given.get(key, ())))
    what = f"the change to {paths}" if paths else "that"
    _refuse(workdir, [f"the content of {key}" for key in changed], what)


def require_same_data(workdir: epath.Path, fingerprint: Mapping[str, str]) -> None:
    run = recorded(workdir)
    saved = run["data"]
    changed = [key for key in {**saved, **fingerprint} if saved.get(key) != fingerprint.get(key)]
    arguments = [key for key in changed if key.startswith("--")]  # the rest follows from these
    # Annotations that were found the same differ here only through their videos.
    causes = [key for key in arguments if key not in run.get("annotations", {})]
    _refuse(workdir, [f"the content of {key}" for key in causes or arguments or changed])


def recorded(workdir: epath.Path) -> dict[str, Any]:
    return files.read_manifest(workdir / RUN, FORMAT, VERSION, upgraded)


def _refuse(workdir: epath.Path, changes: list[str], what: str = "that") -> None:
    if changes:
        raise AiemError(
            f"{workdir} holds a run that differs in {', '.join(changes)}. Undo {what} to resume "
            "it, or choose another --workdir"
        )
