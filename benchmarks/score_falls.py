"""Counts the falls that were found, and the daily activities that got a false one.

python benchmarks/score_falls.py falls/all.json PREDICTIONS.json ...
"""

import json
import sys
from pathlib import Path

LEAST_TIOU = 0.3


def tiou(first: list[float], second: list[float]) -> float:
    starts, ends = zip(first, second, strict=True)
    return max(0, min(ends) - max(starts)) / (max(ends) - min(starts))


def main(references: Path, *predictions: Path) -> None:
    truth, found, false = json.loads(references.read_text()), [], []
    for path in predictions:
        for name, events in json.loads(path.read_text())["results"].items():
            for fall in truth[name]["timestamps"]:
                found.append(any(tiou(fall, event["timestamp"]) >= LEAST_TIOU for event in events))
            if not truth[name]["timestamps"]:
                false.append(bool(events))
    print(f"Falls found: {sum(found)} of {len(found)}")
    print(f"Daily activities with a false fall: {sum(false)} of {len(false)}")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
