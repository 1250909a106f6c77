"""Carries out a sweep's runs, and keeps their scores."""

import gc
import logging
from collections.abc import Sequence
from typing import Any

import jax

from aiem_jax.errors import AiemError
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.platform import files, hosts, own_folders
from aiem_jax.sweep.file import WHOLE
from aiem_jax.sweep.inputs import modified_at
from aiem_jax.sweep.plan import WITH, WITHOUT, Plan, Run
from aiem_jax.systems.runs import driver
from aiem_jax.train import logs, workdir
from aiem_jax.train.checkpoints import Checkpoints
from aiem_jax.train.system import System

FORMAT, VERSION = "sweep result", 2  # version 1 did not note its inputs
RESULT, FAILURE = "result.json", "failure.txt"
FINISHED = "finished"
log = logging.getLogger(__name__)

Scores = dict[str, dict[str, float]]  # by mode, then by metric


def _result(run: Run) -> dict[str, Any]:
    path = run.folder / RESULT
    return files.read_manifest(path, FORMAT, VERSION) if path.exists() else {}


def scores_of(run: Run) -> Scores | None:
    """None until it has been trained, and while its data may have changed since."""
    if not (result := _result(run)):
        return None
    if "inputs" in result:
        current = not run.stamps or result["inputs"] == files.digest(run.stamps)
    else:
        finished = modified_at(run.folder / RESULT)
        current = all(changed <= finished for _, _, changed in run.stamps)
    return result["scores"] if current else None


def is_finished(run: Run) -> bool:
    scores = scores_of(run)
    return scores is not None and run.modes <= scores.keys()


def state(run: Run) -> str:
    if is_finished(run):
        return FINISHED
    if (run.folder / FAILURE).exists():
        return f"failed: {(run.folder / FAILURE).read_text().strip()}"
    if _result(run) and scores_of(run) is None:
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
    if run.settings.retrieval.table:  # or a missing one would be found only after the encoding
        PhraseTable.load(run.settings.retrieval.table)
    inputs = hosts.from_first(lambda: files.digest(run.stamps))  # as they are before training
    measure = plan.sweep.measure
    part = "" if measure == WHOLE else measure
    with driver.started(run.settings, run.data, run.folder, part=part, scorer=scorer) as started:
        hosts.on_first(lambda: own_folders.remove(run.folder / FAILURE))
        hosts.on_first(lambda: own_folders.require_own(run.folder, [RESULT]))
        if part:
            _keep(run, inputs, {part: dict(started.system.measure())})
        elif driver.finish(started) is None:
            _keep(run, inputs, {})
        else:
            _keep(run, inputs, _score(started.system, run, measure))


def _keep(run: Run, inputs: str, scores: Scores) -> None:
    """Beside those of other modes."""

    def write() -> None:
        content = {"scores": _result(run).get("scores", {}) | scores, "inputs": inputs}
        own_folders.write_text(run.folder / RESULT, files.manifest_text(FORMAT, VERSION, content))

    hosts.on_first(write)


def _score(system: System, run: Run, measure: str) -> Scores:
    """At the last step. The best one was chosen on these videos, so its score would flatter."""
    folder = system.last_stage
    last = hosts.from_first(lambda: logs.read_rows(folder / logs.VALIDATION)[-1])
    retrieval = run.settings.retrieval
    mode = measure or (WITH if retrieval.k and retrieval.chance else WITHOUT)
    scores = {mode: dict(logs.Validation.of(last).scores)}
    if run.modes - scores.keys():
        params = Checkpoints(folder / workdir.CHECKPOINTS).read_params(last["step"])
        scores[WITHOUT] = dict(system.score_without_retrieval(params))
    return scores
