"""metrics.jsonl, validation.jsonl and the metric writers. Only the first host writes."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

from etils import epath

from aiem_jax.errors import AiemError
from aiem_jax.extensions import MetricWriter
from aiem_jax.platform import files, hosts
from aiem_jax.settings import Settings
from aiem_jax.train.growing_file import GrowingFile
from aiem_jax.train.writers import TensorBoard, named_writers

METRICS, VALIDATION, TENSORBOARD = "metrics.jsonl", "validation.jsonl", "tensorboard"
# Of wording, the best first. Two need Java, and CIDEr needs videos with several sentences.
JUDGES = ("soda_c", "meteor", "cider", "bleu4")

_ROW_START = b'{"step": '

Row = dict[str, Any]


class Validation(NamedTuple):
    """What validating a checkpoint gives. It is stored as a row of validation.jsonl."""

    scores: Mapping[str, float]
    # The operating point that gave those scores, by config key. It goes into the export.
    calibrated: Mapping[str, Any] = {}
    labels: Mapping[str, Any] = {}  # from `verdict.by_label`

    def row(self, step: int) -> Row:
        parts = {"calibrated": self.calibrated, "labels": self.labels}
        return {"step": step, **self.scores, **{k: dict(part) for k, part in parts.items() if part}}

    @classmethod
    def of(cls, row: Row) -> "Validation":
        scores = {name: row[name] for name in row if name not in ("step", "calibrated", "labels")}
        return cls(scores, row.get("calibrated", {}), row.get("labels", {}))

    def __str__(self) -> str:
        scores = ", ".join(f"{name} {value:.1f}" for name, value in self.scores.items())
        point = ", ".join(f"{name}={value}" for name, value in self.calibrated.items())
        return f"{scores}, with {point}" if point else scores


def read_rows(path: epath.Path) -> list[Row]:
    """Without a last line that a kill or a full disk cut short."""
    return [row for row, _ in _rows_and_lines(path)]


def _rows_and_lines(path: epath.Path) -> list[tuple[Row, bytes]]:
    lines = path.read_bytes().split(b"\n") if path.exists() else [b""]
    if _ROW_START.startswith(lines[-1][: len(_ROW_START)]):
        lines.pop()
    rows = []
    for number, line in enumerate(lines, 1):
        try:
            # A machine that lost power may have left zeros where the newest rows were.
            if line.strip() and b"\0" not in line:
                int((row := json.loads(line))["step"])
                rows.append((row, line + b"\n"))
        except (ValueError, TypeError, KeyError):
            raise AiemError(f"{path}, line {number}: not a JSON object with a step") from None
    return rows


def best_step(validation: Iterable[Row], saved: Collection[int]) -> int | None:
    """By the first of `JUDGES` that all have. Ties go to F1, then to the later."""
    rows = [row for row in validation if row["step"] in saved]
    score = next((name for name in JUDGES if all(name in row for row in rows)), "f1")
    ranked = [(row.get(score, 0), row.get("f1", 0), row["step"]) for row in rows]
    return max(ranked)[2] if ranked else None


class Logs:
    """They start without the steps that a resumed run will take again."""

    def __init__(self, workdir: epath.Path, resumed_at: int) -> None:
        self.files: dict[str, GrowingFile] = {}
        self.writers: list[MetricWriter] = []
        self.on_metrics: Callable[[Row], None] | None = None  # an observer on the first host
        rows = hosts.from_first(lambda: self._open(workdir, resumed_at))
        self.validated = {row["step"]: row for row in rows}  # on every host

    def _open(self, workdir: epath.Path, resumed_at: int) -> list[Row]:
        kept = {}
        for name in (METRICS, VALIDATION):
            read = [own for own in _rows_and_lines(workdir / name) if own[0]["step"] <= resumed_at]
            kept[name], content = [row for row, _ in read], b"".join(line for _, line in read)
            if (workdir / name).exists():
                with files.whole_file(workdir / name) as file:
                    file.write(content)
            self.files[name] = GrowingFile(workdir / name, content)
        self.writers.append(TensorBoard(workdir / TENSORBOARD, resumed_at))
        return kept[VALIDATION]

    @contextmanager
    def writing_to(self, workdir: epath.Path, settings: Settings) -> Iterator[None]:
        """Adds the writers that `train.writers` names, and closes them at the end."""

        def start() -> None:
            for make in named_writers(settings):
                self.writers.append(writer := make(workdir, settings))
                stack.callback(writer.close)
                writer.write_hparams(settings.flat())

        with ExitStack() as stack:
            hosts.on_first(start)
            yield

    def add_metrics(self, row: Row) -> None:
        self._add(METRICS, "train", row)
        if self.on_metrics and hosts.is_first():
            self.on_metrics(row)

    def add_validation(self, row: Row) -> None:
        self.validated[row["step"]] = row
        self._add(VALIDATION, "validation", row)
        self.flush()

    def _add(self, name: str, group: str, row: Row) -> None:
        if hosts.is_first():
            self.files[name].write(json.dumps(row).encode() + b"\n")
            scalars = {f"{group}/{key}": value for key, value in Validation.of(row).scores.items()}
            for writer in self.writers:
                writer.write_scalars(row["step"], scalars)

    def flush(self) -> None:
        for file in self.files.values():
            file.flush()
        for writer in self.writers:
            writer.flush()
