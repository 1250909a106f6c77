"""Two untrained baselines, as predictions for `aiem score`.

    .venv/bin/python benchmarks/baselines.py blind|cuts BENCHMARK -o FILE

blind never sees a frame. cuts sees the whole video at once. docs/benchmarks.md describes both.
"""

import argparse
import itertools
import json
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from etils import epath

from aiem_jax.backbones.towers import unit
from aiem_jax.data.annotations import Annotations, read_annotations
from aiem_jax.data.store.token_store import TokenStore
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.library import find_videos
from aiem_jax.media.video import Source, Video
from aiem_jax.metrics.blind import blind, typical_sentence
from aiem_jax.metrics.ngrams import Cider
from aiem_jax.metrics.submission import submission
from aiem_jax.metrics.tokenizer import tokenize
from aiem_jax.platform import files
from aiem_jax.settings import Settings, Time, Vision

SETTINGS = Settings(
    vision=Vision("facebook/dinov2-small", frame_size=112, grid=1, tokens="pooled"),
    time=Time("stream", segment_seconds=2.0, frames_per_segment=4),
)
STEP = SETTINGS.time.frame_seconds
CUT_BELOW = 0.5  # the cosine between neighbouring frames
# Stillness is judged on pixels: a codec's noise moves the embeddings of a blurred still too much.
STILL_BELOW, THUMBNAIL = 1.5, 32  # grey levels from a span's first frame to its last; pixels a side
SHORTEST = 1.5  # seconds
NEIGHBOURS = 10

Predictions = dict[str, list[Event]]


class Seen(NamedTuple):
    frames: np.ndarray  # unit rows [frames, E], at STEP, 2 STEP, ...
    duration: float
    source: Source

    def look(self, start: float, end: float) -> np.ndarray:
        """[E]: the mean direction of a span's frames, or zeros if it has none."""
        times = STEP * np.arange(1, len(self.frames) + 1)
        return unit(self.frames[(start <= times) & (times < end)].sum(0))


def moving_spans(video: Seen) -> Iterator[tuple[float, float]]:
    cosines = np.sum(video.frames[1:] * video.frames[:-1], axis=1)
    firsts = (np.flatnonzero(cosines < CUT_BELOW) + 1).tolist()  # the frames that follow a cut
    spans, times = [], []
    for first, stop in itertools.pairwise([0, *firsts, len(video.frames)]):
        start = (first + 0.5) * STEP if first else 0.0  # halfway between two frames
        end = (stop + 0.5) * STEP if stop < len(video.frames) else video.duration
        if end - start >= SHORTEST:
            spans.append((start, end))
            times += [(first + 1) * STEP, stop * STEP]
    with Video(video.source) as source:
        pictures = np.array(list(source.frames(times, THUMBNAIL)), np.float32)
    for span, opening, closing in zip(spans, pictures[::2], pictures[1::2], strict=True):
        if np.abs(closing - opening).mean() >= STILL_BELOW:
            yield span


def cuts(train: Annotations, ids: Sequence[str], see: Callable[[str], Seen]) -> Predictions:
    corpus, looks = [], []
    for id, annotated in train.items():
        video = see(id)
        corpus += [event.sentence for event in annotated.events]
        looks += [video.look(event.start, event.end) for event in annotated.events]
    known, weights = np.array(looks), Cider(map(tokenize, corpus))

    def events(video: Seen) -> Iterator[Event]:
        for start, end in moving_spans(video):
            nearest = np.argsort(-known @ video.look(start, end), kind="stable")[:NEIGHBOURS]
            yield Event(start, end, typical_sentence([corpus[row] for row in nearest], weights))

    return {id: list(events(see(id))) for id in ids}


def encoded(folder: epath.Path, ids: Sequence[str], root: epath.Path) -> Callable[[str], Seen]:
    """Encodes the videos that the store lacks."""
    store, found = TokenStore(root, SETTINGS, from_features=False), find_videos(folder, ids)
    entries, unreadable = store.inspect(found.files, dict.fromkeys(ids))
    for id, cause in (found.problems or unreadable or store.fill(entries)).items():
        raise AiemError(f"video {id}: {cause}")

    def see(id: str) -> Seen:
        entry = entries[id]
        frames = unit(store.array(entry, "pooled").astype(np.float32))
        return Seen(frames, entry.duration, entry.files[0])

    return see


def predict(args: argparse.Namespace) -> Predictions:
    folder = files.absolute(args.benchmark)
    sources = folder / "train.json", folder / f"{args.split}.json"
    if files.absolute(args.output).parent == folder:
        raise AiemError(f"write the predictions outside {folder}, which holds the references")
    train, held_out = (read_annotations(path, "train")[0] for path in sources)
    if args.baseline == "blind":
        if unknown := [id for id, video in held_out.items() if not video.duration]:
            raise AiemError(f"{sources[1]} gives no duration for {unknown[0]}")
        events = [event for video in train.values() for event in video.events]
        return blind(events, {id: video.duration or 0 for id, video in held_out.items()})
    store = files.absolute(args.store or folder / "store")
    return cuts(train, list(held_out), encoded(folder / "videos", [*train, *held_out], store))


def main(argv: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("baseline", choices=["blind", "cuts"])
    parser.add_argument("benchmark", help="a folder with videos/, train.json and val.json")
    parser.add_argument("-o", "--output", required=True, metavar="FILE")
    parser.add_argument("--split", choices=["val", "test"], default="val")
    parser.add_argument(
        "--store", metavar="DIR", help="a token store, as in data.store (default: BENCHMARK/store)"
    )
    args = parser.parse_args(argv)
    try:
        files.write_text(args.output, json.dumps(submission(predict(args)), indent=1) + "\n")
    except (AiemError, OSError) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
