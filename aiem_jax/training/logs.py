"""metrics.jsonl, validation.jsonl and TensorBoard. Only the first host writes."""

import json
import os
from collections.abc import Mapping
from typing import Any

from etils import epath

from aiem_jax import files, hosts

METRICS, VALIDATION, TENSORBOARD = "metrics.jsonl", "validation.jsonl", "tensorboard"

Row = dict[str, Any]


def read_rows(path: epath.Path) -> list[Row]:
    """Without a last line that a kill or a full disk cut short."""
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return [json.loads(line) for line in lines if line]


def best_step(validation: list[Row]) -> int | None:
    """By SODA_c, or by CIDEr where there was no Java for it. Ties go to F1, then to the later."""
    score = "soda_c" if all("soda_c" in row for row in validation) else "cider"
    ranked = [(row[score], row["f1"], row["step"]) for row in validation]
    return max(ranked)[2] if ranked else None


class Log:
    """A JSON Lines file that starts without the steps which a resumed run will take again."""

    def __init__(self, path: epath.Path, resumed_at: int) -> None:
        self.path = path
        kept = (
            [row for row in read_rows(path) if row["step"] <= resumed_at]
            if hosts.is_first()
            else []
        )
        self.rows: list[Row] = hosts.gather(kept)[0]
        if hosts.is_first() and path.exists():
            self._rewrite()

    def _rewrite(self) -> None:
        files.write_text(self.path, "".join(json.dumps(row) + "\n" for row in self.rows))

    def add(self, row: Row) -> None:
        self.rows.append(row)
        if hosts.is_first() and files.is_remote(self.path):  # an object cannot be appended to
            self._rewrite()
        elif hosts.is_first():
            with open(self.path, "a") as file:
                file.write(json.dumps(row) + "\n")


class Board:
    def __init__(self, folder: epath.Path) -> None:
        from tensorboard.summary import Writer

        self.writer = Writer(os.fspath(folder)) if hosts.is_first() else None

    def add(self, group: str, row: Mapping[str, Any]) -> None:
        if self.writer:
            for name in row.keys() - {"step"}:
                self.writer.add_scalar(f"{group}/{name}", row[name], row["step"])

    def close(self) -> None:
        if self.writer:
            self.writer.close()
