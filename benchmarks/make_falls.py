"""Makes the falls set from your clones of its sources, which docs/own-task.md names.

.venv/bin/python benchmarks/make_falls.py OUT VIDEOS_CLONE LABELS_CLONE
"""

import argparse
import csv
import json
import shutil
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from aiem_jax.media.video import duration

FPS = 30
FALLING = "0"  # URFD's label between upright and lying
# Each group has one person's falls and one room's daily activities. URFD names neither, so the
# groups are model-labelled from the pictures.
GROUPS: dict[str, dict[str, Sequence[int]]] = {
    "a": {"fall": range(1, 7), "adl": range(1, 12)},
    "b": {"fall": range(7, 13), "adl": range(31, 36)},
    "c": {"fall": range(13, 19), "adl": range(12, 24)},
    "d": {"fall": range(19, 25), "adl": range(24, 30)},
    "e": {"fall": range(25, 31), "adl": (30, *range(36, 41))},
}
FOLDERS = {"fall": "dataset/fall", "adl": "dataset/normal"}


def falls(labels: Path) -> dict[str, list[float]]:
    """The start and end of each clip's fall, in seconds. URFD counts frames from 1."""
    frames = defaultdict(list)
    with (labels / "data/raw/urfall-cam0-falls.csv").open() as file:
        for row in csv.DictReader(file):
            if row["label"] == FALLING:
                frames[row["name"]].append(int(row["frame"]))
    return {name: [(min(own) - 1) / FPS, max(own) / FPS] for name, own in frames.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("out", "videos", "labels"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    spans, entries = falls(args.labels), {}
    (args.out / "videos").mkdir(parents=True, exist_ok=True)
    for group, kinds in GROUPS.items():
        for kind, numbers in kinds.items():
            for name in (f"{kind}-{number:02d}" for number in numbers):
                video = args.out / f"videos/{name}.mp4"
                shutil.copy(args.videos / FOLDERS[kind] / f"{name}-cam0.mp4", video)
                own = [spans[name]] if kind == "fall" else []
                entries[name] = {
                    "duration": duration(str(video)),
                    "group": group,
                    "timestamps": own,
                    "sentences": ["a person falls"] * len(own),
                }
    (args.out / "all.json").write_text(json.dumps(entries))


if __name__ == "__main__":
    main()
