"""The rows of `commands.py`: what Python is asked to run in each."""

import json
import statistics
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from commands_inputs import Inputs, Labelled

AIEM = ("-m", "aiem_jax")
PYTHON_CALLS = Path(__file__).resolve().with_name("commands_python.py")
STEPS, BATCH_SIZE = 20, 8
ZERO_SHOT = "zero-shot"
SWEEP = """from ml_collections import ConfigDict


def get_sweep(config):
    return ConfigDict({"title": "Two runs", "rows": [{"name": "small", "values": {}}]})
"""


@dataclass(frozen=True)
class Case:
    """One run of a row."""

    inputs: Inputs
    size: int
    store: Path  # kept from one run to the next
    out: Path  # empty
    trained: Callable[[str], Path]  # the checkout's finished run on "features" or on "videos"

    def training(self, data: Labelled, steps: int = STEPS) -> list[Any]:
        keys = {"data.store": self.store, "train.steps": steps, "train.log_every": 1}
        keys["train.batch_size"] = BATCH_SIZE
        values = [f"--config.{key}={value}" for key, value in keys.items()]
        return ["--config", "small", *data.arguments, "--workdir", self.out, *values]

    def model(self, kind: str) -> Path | str:
        return kind if kind == ZERO_SHOT else self.trained(kind) / "model"


class Row(NamedTuple):
    arguments: Callable[[Case], list[Any]]
    # More figures, from what it printed and from the time at which it started.
    details: Callable[[Case, str, float], dict[str, float]] = lambda *_: {}
    repeats_large: bool = False  # whether a second run at size 10 would find its work done


def caption(model: str, video: Callable[[Case], Path]) -> Row:
    return Row(lambda case: [*AIEM, "caption", case.model(model), video(case)])


def python(call: str, model: str, times: int) -> Row:
    def arguments(case: Case) -> list[Any]:
        return [PYTHON_CALLS, call, case.model(model), case.inputs.clip(), times * case.size]

    return Row(arguments, lambda case, printed, started: json.loads(printed))


def prepare(data: Callable[[Inputs, int], Labelled]) -> Row:
    def arguments(case: Case) -> list[Any]:
        return [*AIEM, "prepare", *case.training(data(case.inputs, case.size))]

    return Row(arguments, repeats_large=True)


def train(data: Callable[[Inputs, int], Labelled]) -> Row:
    def arguments(case: Case) -> list[Any]:
        return [*AIEM, "train", *case.training(data(case.inputs, case.size))]

    return Row(arguments, step_times)


def step_times(case: Case, printed: str, started: float) -> dict[str, float]:
    """The log was last written at the last step, and holds the speed of each one."""
    log = case.out / "metrics.jsonl"
    rows = [json.loads(line) for line in log.read_text().splitlines()]
    later = [BATCH_SIZE / row["examples_per_second"] for row in rows[1:]]
    first = log.stat().st_mtime - started - sum(later)
    return {"first_step": first, "step": statistics.median(later)}


def evaluate(case: Case) -> list[Any]:
    data = case.inputs.features(case.size)
    return [
        *AIEM,
        "evaluate",
        case.model("features"),
        *("--features", data.folder, "--references", data.val),
    ]


def score(case: Case) -> list[Any]:
    return [*AIEM, "score", *(case.inputs.captions(case.size, seed) for seed in (1, 0))]


def score_by_label(case: Case) -> list[Any]:
    return [*AIEM, "score", *(case.inputs.labels(case.size, seed) for seed in (1, 0)), "--by-label"]


def transcribe(case: Case) -> list[Any]:
    return [*AIEM, "transcribe", case.inputs.sound(case.size)]


def chapters(case: Case) -> list[Any]:
    return [*AIEM, "caption", ZERO_SHOT, "--speech", case.inputs.speech(case.size).folder]


def pages(case: Case) -> list[Any]:
    videos = case.inputs.clips(3 * case.size)
    return [*AIEM, "caption", case.model("videos"), videos, "--format", "html", "-o", case.out]


def phrases(case: Case) -> list[Any]:
    captions = case.inputs.captions(case.size, 0)
    return [*AIEM, "phrases", "--captions", captions, "--out", case.out / "table"]


def sweep(case: Case, option: str) -> list[Any]:
    (file := case.out.with_name("two_runs.py")).write_text(SWEEP)
    return [*AIEM, "sweep", file, option, 2, *case.training(case.inputs.features(case.size))]


def export(case: Case) -> list[Any]:
    """The larger model is the one that holds a ViT."""
    run = case.trained("features" if case.size == 1 else "videos")
    return [*AIEM, "export", run, "--out", case.out / "model"]


ROWS = {
    "caption": caption("videos", lambda case: case.inputs.clip(case.size)),
    "caption_folder": caption("videos", lambda case: case.inputs.clips(3 * case.size)),
    "caption_long": caption("videos", lambda case: case.inputs.clip(6 * case.size)),
    "caption_pages": Row(pages),
    "python_caption": python("caption", "videos", 2),
    "python_stream": python("stream", "videos", 6),
    "prepare": prepare(Inputs.features),
    "prepare_videos": prepare(Inputs.videos),
    "prepare_speech": prepare(Inputs.speech),
    "train": train(Inputs.features),
    "train_speech": train(Inputs.speech),
    "evaluate": Row(evaluate),
    "plot_delay": Row(lambda case: [*evaluate(case), "--plot-delay", case.out / "delay.svg"]),
    "score": Row(score),
    "score_by_label": Row(score_by_label),
    "score_show": Row(lambda case: [*score(case), "--show", "video_0"]),
    "transcribe": Row(transcribe),
    "phrases": Row(phrases),
    "sweep": Row(lambda case: sweep(case, "--seeds")),
    "sweep_folds": Row(lambda case: sweep(case, "--folds")),
    "export": Row(export),
    "zero_shot": caption(ZERO_SHOT, lambda case: case.inputs.clip(case.size)),
    "zero_shot_folder": caption(ZERO_SHOT, lambda case: case.inputs.clips(2 * case.size)),
    "zero_shot_chapters": Row(chapters),
    "zero_shot_stream": python("stream", ZERO_SHOT, 2),
}
