"""Carries out a sweep's runs, and keeps their scores."""

import gc
import logging
from collections.abc import Sequence
from typing import Any

import jax
from etils import epath

from aiem_jax.errors import AiemError
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.platform import files, hosts, own_folders
from aiem_jax.render.formats import to_json
from aiem_jax.sweep import scoring
from aiem_jax.sweep.file import WHOLE, parts_of
from aiem_jax.sweep.folds import Split
from aiem_jax.sweep.inputs import modified_at
from aiem_jax.sweep.plan import WITH, WITHOUT, Plan, Run
from aiem_jax.systems.runs import driver
from aiem_jax.train import logs, workdir
from aiem_jax.train.checkpoints import Checkpoints
from aiem_jax.train.system import System

# Version 1 did not note its inputs, and version 2 had no scores by video.
FORMAT, VERSION = "sweep result", 3
RESULT, FAILURE = "result.json", "failure.txt"
FINISHED, BLIND = "finished", "blind"
log = logging.getLogger(__name__)

Scores = dict[str, dict[str, float]]  # by mode, then by metric


def _result(run: Run) -> dict[str, Any]:
    path = run.folder / RESULT
    return files.read_manifest(path, FORMAT, VERSION) if path.exists() else {}


def result_of(run: Run) -> dict[str, Any]:
    """Empty until it has been trained, and while its data may have changed since."""
    if not (result := _result(run)):
        return {}
    if "inputs" in result:
        current = not run.stamps or result["inputs"] == files.digest(run.stamps)
    else:
        finished = modified_at(run.folder / RESULT)
        current = all(changed <= finished for _, _, changed in run.stamps)
    return result if current else {}


def predictions_of(run: Run, mode: str) -> epath.Path:
    name = "predictions" + "_without_retrieval" * (mode == WITHOUT and _retrieves(run))
    return run.folder / scoring.SCORED / f"{name}.json"


def _retrieves(run: Run) -> bool:
    return bool(run.settings.retrieval.k and run.settings.retrieval.chance)


def is_finished(run: Run) -> bool:
    result = result_of(run)
    return bool(result) and run.modes <= result["scores"].keys()


def state(run: Run) -> str:
    if is_finished(run):
        return FINISHED
    if (run.folder / FAILURE).exists():
        return f"failed: {(run.folder / FAILURE).read_text().strip()}"
    if _result(run) and not result_of(run):
        return "its input files have changed since it finished"
    return "started" if (run.folder / workdir.RUN).exists() else "not started"


def carry_out(plan: Plan, runs: Sequence[Run]) -> list[Run]:
    """Skips those that are finished, and returns those that failed."""
    with Scorer() as scorer:  # one for all, since METEOR takes seconds to start
        return [run for run in runs if not _carried_out(plan, run, scorer)]


def _carried_out(plan: Plan, run: Run, scorer: Scorer) -> bool:
    heading = f"Run {plan.runs.index(run)} of 0-{len(plan.runs) - 1} ({run.label})"
    if hosts.from_first(lambda: is_finished(run)):
        log.info("%s is finished", heading)
        return True
    log.info("%s, in %s", heading, run.folder)
    succeeded = True
    try:
        _train_and_score(plan, run, scorer)
    except Exception as error:  # whatever it is, the other runs may still work
        if jax.process_count() > 1:  # the other hosts may not have failed, and would wait
            raise
        expected = isinstance(error, AiemError | OSError)
        cause = str(error) if expected else f"{type(error).__name__}: {error}"
        cause = cause.strip().partition("\n")[0]
        log.error("%s failed: %s", heading, cause, exc_info=not expected)
        _note_failure(run, cause)
        succeeded = False
    jax.clear_caches()  # each run compiles its own step, which would pile up
    gc.collect()
    return succeeded


def _note_failure(run: Run, cause: str) -> None:
    try:
        own_folders.write_text(run.folder / FAILURE, cause + "\n")
    except (AiemError, OSError) as error:  # such as a full disk, which may be the cause too
        log.error("That could not be noted: %s", error)


def _train_and_score(plan: Plan, run: Run, scorer: Scorer) -> None:
    if run.after and not is_finished(run.after):
        raise AiemError(f"it starts from run {plan.runs.index(run.after)}, which has not finished")
    if run.settings.retrieval.table:  # or a faulty one would be found only after the encoding
        scored = run.split.scored if run.split else []
        table = PhraseTable.load(run.settings.retrieval.table)
        table.require_without(name for file in scored for name in file.ids)
    inputs = hosts.from_first(lambda: files.digest(run.stamps))  # as they are before training
    if run.split:
        _score_apart(run, run.split, scorer, inputs)
        return
    measure = plan.sweep.measure
    part = "" if measure == WHOLE else measure
    with driver.started(run.settings, run.data, run.folder, part=part, scorer=scorer) as started:
        hosts.on_first(lambda: _begin(run))
        if part:
            scores = {part: dict(started.system.measure())}
        else:
            scores = _own_scores(started.system, run) if driver.finish(started) else {}
        hosts.on_first(lambda: _keep(run, inputs, {"scores": scores}))


def _score_apart(run: Run, split: Split, scorer: Scorer, inputs: str) -> None:
    """As `aiem train` without --val, and then `aiem evaluate` on the scored videos."""
    training = scoring.training_files(split, run.settings)
    with driver.started(run.settings, split.subset(training, []), run.folder, scorer=scorer) as own:
        hosts.on_first(lambda: _begin(run))
        trained = own.data
        assert trained is not None
        scored = scoring.gather_scored(split, training, trained, run.folder)
        driver.finish(own)
        said = {m: scoring.predict(run.folder, scored, m != WITHOUT) for m in sorted(run.modes)}

        def keep() -> None:
            for mode, events in said.items():  # first, so that a failure below does not lose them
                own_folders.write_text(predictions_of(run, mode), to_json(events))
            said[BLIND] = scoring.blind_predictions(trained, scored)
            rows = {mode: scoring.by_video(scorer, said[mode], scored.references) for mode in said}
            groups = split.folds.groups
            content = {
                "scores": {mode: scoring.overall(rows[mode]) for mode in rows},
                "held_out": len(scoring.names_in(trained.references)),
                "labels_repeat": scoring.labels_repeat(trained, scored),
                "groups": {name: groups[name] for name in rows[BLIND] if name in groups},
                "by_video": rows,
            }
            _keep(run, inputs, content)

        hosts.on_first(keep)


def _begin(run: Run) -> None:
    own_folders.remove(run.folder / FAILURE)
    own_folders.require_own(run.folder, [RESULT])
    names = [predictions_of(run, mode).name for mode in run.modes]
    own_folders.require_own(run.folder / scoring.SCORED, names)


def _keep(run: Run, inputs: str, content: dict[str, Any]) -> None:
    """Beside the scores of other modes, if those still hold."""
    before = result_of(run)
    for name in content.keys() & {"scores", "by_video"}:
        content[name] = before.get(name, {}) | content[name]
    text = files.manifest_text(FORMAT, VERSION, {"inputs": inputs, **content})
    own_folders.write_text(run.folder / RESULT, text)


def _own_scores(system: System, run: Run) -> Scores:
    """At the last step. The best one was chosen on these videos, so its score would flatter."""
    folder = system.last_stage
    last = hosts.from_first(lambda: logs.read_rows(folder / logs.VALIDATION)[-1])
    mode = WHOLE if parts_of(run.settings) else WITH if _retrieves(run) else WITHOUT
    scores = {mode: dict(logs.Validation.of(last).scores)}
    if run.modes - scores.keys():
        params = Checkpoints(folder / workdir.CHECKPOINTS).read_params(last["step"])
        scores[WITHOUT] = dict(system.score_without_retrieval(params))
    return scores
