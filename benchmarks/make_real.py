"""Makes the cooking and surveillance benchmarks from your clones of their sources.

    .venv/bin/python benchmarks/make_real.py OUT --cooking CLONE
    .venv/bin/python benchmarks/make_real.py OUT --surveillance FEATURES_CLONE CAPTIONS_CLONE

docs/benchmarks.md names the sources.
"""

import argparse
import hashlib
import json
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from aiem_jax.platform import files

# Recordings by recipe.
COOKING = {
    "train": {
        1: (10, 14, 19, 28, 30, 32, 33, 34, 36),
        10: (6, 7, 16, 26, 31, 42),
        12: (2, 5, 6, 9, 10, 12, 13, 26, 38, 41),
        13: (5, 9, 12, 14, 24, 31, 32, 36),
        15: (4, 17, 28, 29, 30, 33),
        16: (1, 2, 10, 18, 26, 27, 28, 35),
        17: (3, 5, 8, 10, 11, 14, 15, 28, 29, 36, 37),
        18: (2, 3, 8, 11, 12, 27, 28, 31),
    },
    "val": {
        **{1: (20,), 10: (46,), 12: (15, 16, 43), 13: (18, 38)},
        **{15: (37, 39), 16: (39,), 17: (16, 19, 40), 18: (33, 41)},
    },
}
LONGEST_SURVEILLANCE = 120  # seconds; every video has only 32 rows

# Its split, its id, its entry in the ActivityNet layout, and its arrays by their names' endings.
Video = tuple[str, str, dict[str, Any], dict[str, np.ndarray]]


def cooking(clone: Path) -> Iterator[Video]:
    annotations = clone / "extension_localization/data/step_annotations.json"
    recordings = json.loads(annotations.read_text())
    for split, recipes in COOKING.items():
        for name in sorted(f"{recipe}_{n}" for recipe, numbers in recipes.items() for n in numbers):
            with np.load(clone / f"data/step3/features/{name}_360p_224.mp4_1s_1s.npz") as stored:
                rows = stored[stored.files[0]]
            # A skipped step has the time -1. A description begins with its verb and a dash.
            done = [step for step in recordings[name]["steps"] if step["start_time"] >= 0]
            done.sort(key=lambda step: (step["start_time"], step["end_time"], step["description"]))
            spans = np.array([(step["start_time"], step["end_time"]) for step in done])
            entry = {
                "duration": float(len(rows)),
                "timestamps": [[round(t, 2) for t in s] for s in spans.clip(0, len(rows)).tolist()],
                "sentences": [step["description"].partition("-")[2].strip() for step in done],
            }
            yield split, name, entry, {"": rows}


def surveillance(features: Path, captions: Path) -> Iterator[Video]:
    paths = {
        (path.name.partition(".")[0], stream): path
        for stream in ("rgb", "flow")
        for path in (features / f"UCF-Crime/all_{stream}s").glob("*/*.npy")
    }
    digests = set()
    for split in ("train", "val"):
        file = captions / f"UCF Annotation/json/UCFCrime_{split.capitalize()}.json"
        for name, entry in json.loads(file.read_text()).items():
            arrays = {f"_{stream}": np.load(paths[name, stream]) for stream in ("rgb", "flow")}
            digest = hashlib.sha256(arrays["_rgb"].tobytes()).digest()  # some are there twice
            if digest not in digests and entry["duration"] <= LONGEST_SURVEILLANCE:
                yield split, name, entry, arrays
            digests.add(digest)


def write(videos: Iterator[Video], folder: Path) -> None:
    if folder.exists():
        raise FileExistsError(f"{folder} exists already")
    splits: dict[str, dict[str, Any]] = {}
    with files.replacing(folder) as scratch:
        for split, name, entry, arrays in videos:
            splits.setdefault(split, {})[name] = entry
            for ending, rows in arrays.items():
                files.save_array(scratch / f"features/{name}{ending}.npy", rows.astype(np.float16))
        for split, entries in splits.items():
            files.write_text(scratch / f"{split}.json", json.dumps(entries))
            print(f"{folder / split}.json: {len(entries)} videos")


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("out", type=Path)
    parser.add_argument("--cooking", type=Path, metavar="CLONE")
    parser.add_argument("--surveillance", type=Path, nargs=2, metavar=("FEATURES", "CAPTIONS"))
    args = parser.parse_args(argv)
    if not (args.cooking or args.surveillance):
        parser.error("give --cooking, --surveillance or both")
    try:
        if args.cooking:
            write(cooking(args.cooking), args.out / "cooking")
        if args.surveillance:
            write(surveillance(*args.surveillance), args.out / "surveillance")
    except (OSError, KeyError, ValueError) as error:
        sys.exit(f"error: {type(error).__name__}: {error}")


if __name__ == "__main__":
    main()
