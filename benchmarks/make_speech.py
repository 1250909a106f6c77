"""Makes the speech benchmark: YouCook2's steps, with transcripts of its videos.

    .venv/bin/python benchmarks/make_speech.py OUT YOUCOOK2_JSON TRANSCRIPTS_CLONE CLIPS_CLONE

docs/speech.md names the sources.
"""

import argparse
import csv
import difflib
import json
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from aiem_jax.annotations.clock import parse_seconds
from aiem_jax.events import Event
from aiem_jax.platform import files
from aiem_jax.render.formats import to_vtt

CLIPS = "shared_datasets/Youcook2/value_ann/videoid_2_subtitle_yc2c.json"
SLOW_WORDS_A_SECOND = 2.0  # no cue lasts longer than this takes, and a second
SHORTEST_MATCH = 4  # words

Timed = list[tuple[float, str]]  # each sentence's start, and its text


def words_in(text: str) -> list[str]:
    return re.findall(r"[a-z0-9]+", text.lower())


def really_timed(folder: Path) -> dict[str, Timed]:
    found = defaultdict(list)
    for _, url, start, text, _ in csv.reader(
        (folder / "tolabel_azure.csv").read_text().splitlines()
    ):
        found[url[-11:]].append((parse_seconds(start), text))
    return found


def estimated(
    sentences: Sequence[str], steps: Sequence[tuple[float, float, str]], duration: float
) -> Timed:
    """Each step has a start, an end and what is said in it, which pins some words to a time."""
    spoken = [word for sentence in sentences for word in words_in(sentence)]
    places, times = [0.0], [0.0]
    for start, end, text in steps:
        inside = words_in(text)
        matcher = difflib.SequenceMatcher(None, spoken, inside, autojunk=False)
        for match in (own for own in matcher.get_matching_blocks() if own.size >= SHORTEST_MATCH):
            place = match.a + match.size / 2
            time = start + (end - start) * (match.b + match.size / 2) / len(inside)
            if place > places[-1] and times[-1] < time < duration:
                places, times = [*places, place], [*times, time]
    firsts = np.cumsum([0, *(len(words_in(sentence)) for sentence in sentences)])[:-1]
    starts = np.interp(firsts, [*places, len(spoken) + 1], [*times, duration])
    return list(zip(starts.tolist(), sentences, strict=True))


def cues_of(sentences: Timed, duration: float) -> list[Event]:
    nexts = [*(start for start, _ in sentences), duration][1:]
    cues = []
    for (start, text), latest in zip(sentences, nexts, strict=True):
        end = min(latest, start + 1 + len(words_in(text)) / SLOW_WORDS_A_SECOND)
        cues.append(Event(round(start, 2), round(end, 2), text.strip()))
    return [cue for cue in cues if cue.end > cue.start and cue.sentence]


def write(out: Path, videos: Mapping[str, Any], source: Path, clips: Mapping[str, Any]) -> None:
    timed = really_timed(source)
    untimed = {path.stem: path for path in (source / "transcript").glob("*.txt")}
    training = {name for name, video in videos.items() if video["subset"] == "training"}
    dev = sorted(timed.keys() & training)[::2]
    splits: dict[str, dict[str, Any]] = defaultdict(dict)
    with files.replacing(out) as scratch:
        for name in sorted(videos.keys() & {*timed, *untimed}):
            duration, steps = videos[name]["duration"], videos[name]["annotations"]
            # The clips are cut at the true steps, so they must never time a validation video.
            heard = [
                (
                    step["segment"][0],
                    step["segment"][1],
                    " ".join(clips.get(f"{name}_{step['id']}", [])),
                )
                for step in (steps if name in training else ())
            ]
            own = timed.get(name) or estimated(
                untimed[name].read_text().splitlines(), heard, duration
            )
            files.write_text(scratch / f"speech/{name}.vtt", to_vtt(cues_of(own, duration)))
            chosen = ["dev" if name in dev else "train"] if name in training else ["val"]
            for split in chosen + ["val_timed"] * (name not in training and name in timed):
                splits[split][name] = {
                    "duration": duration,
                    "timestamps": [step["segment"] for step in steps],
                    "sentences": [step["sentence"] for step in steps],
                }
        for split, entries in splits.items():
            files.write_text(scratch / f"{split}.json", json.dumps(entries))
            print(f"{out / split}.json: {len(entries)} videos")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    for name in ("out", "annotations", "transcripts", "clips"):
        parser.add_argument(name, type=Path)
    args = parser.parse_args()
    if args.out.exists():
        parser.error(f"{args.out} exists already")
    videos = json.loads(args.annotations.read_text())["database"]
    write(
        args.out,
        videos,
        args.transcripts / "youcook2",
        json.loads((args.clips / CLIPS).read_text()),
    )


if __name__ == "__main__":
    main()
