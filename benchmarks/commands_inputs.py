"""What `commands.py` runs on. Each input is generated at its first use, and then kept.

A `size` is 1 or 10, and multiplies the number of videos, or a video's length.
"""

import json
import random
import shutil
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np
from sample_video import write_repeated

from aiem_jax.data.demo_videos import write_demo_videos
from aiem_jax.events import Event
from aiem_jax.media.video import Video
from aiem_jax.platform import files
from aiem_jax.render.formats import to_vtt

CLIP_SECONDS, CLIP_FPS, CLIP_SIZE = 10, 25, (640, 360)
FEATURE_WIDTH, EVENTS_A_VIDEO, KINDS_OF_EVENT = 768, 10, 100
VERBS = ("slice", "stir", "rinse", "peel", "pour", "mash", "season", "fry", "grate", "drain")
THINGS = ("onion", "soup", "rice", "carrot", "milk", "potato", "fish", "egg", "cheese", "pasta")
PLACES = ("in a bowl", "on the board", "in the pan", "over the sink", "on a plate", "in the pot")
MANNERS = ("", "slowly", "with care", "for a minute", "until it is ready", "once more", "by hand")


class Labelled(NamedTuple):
    flag: str  # --features, --speech or --videos
    folder: Path
    train: Path
    val: Path

    @property
    def arguments(self) -> list[Any]:
        return [self.flag, self.folder, "--train", self.train, "--val", self.val]


class Inputs:
    """The user's `features`, `videos` and `clip` stand in for those of size 1."""

    def __init__(
        self,
        folder: Path,
        features: Labelled | None = None,
        videos: Labelled | None = None,
        clip: Path | None = None,
    ) -> None:
        self.folder, self._features, self._videos, self._clip = folder, features, videos, clip

    def _made(self, name: str, write: Callable[[Path], object]) -> Path:
        if not (path := self.folder / name).exists():
            with files.replacing(path) as scratch:
                write(Path(scratch))
        return path

    def features(self, size: int) -> Labelled:
        """20 videos to train on and 10 to validate on, of five minutes and a row a second."""
        if self._features and size == 1:
            return self._features
        root = self._made(f"features_{size}", lambda path: _write_features(path, size))
        return Labelled("--features", root / "features", root / "train.json", root / "val.json")

    def speech(self, size: int) -> Labelled:
        """Transcripts of videos like those, with a sentence every 4 s."""
        root = self._made(f"speech_{size}", lambda path: _write_speech(path, size))
        return Labelled("--speech", root / "speech", root / "train.json", root / "val.json")

    def sound(self, size: int) -> Path:
        """About half a minute of espeak-ng's voice."""
        chance = random.Random(0)
        lines = [line for _ in range(size) for line in _annotation(chance)[0]["sentences"]]
        return self._made(
            f"sound_{size}.wav",
            lambda path: subprocess.run(["espeak-ng", "-w", path, ". ".join(lines)], check=True),
        )

    def videos(self, size: int) -> Labelled:
        """4 and 1 of the demo's drawn videos, of about 20 s."""
        if self._videos and size == 1:
            return self._videos
        demo = self._made("demo", write_demo_videos)

        def first(split: str, count: int) -> Path:
            some = dict(list(json.loads((demo / f"{split}.json").read_text()).items())[:count])
            return self._made(f"videos_{split}_{size}.json", lambda path: _dump(some, path))

        return Labelled("--videos", demo / "videos", first("train", 4 * size), first("val", size))

    def clip(self, times: int = 1) -> Path:
        """Ten seconds of 360p H.264, so many times over."""
        clip = self._clip or self._made(
            "clip.mp4", lambda path: _write_clip(self.videos(10).folder / "val_00.mp4", path)
        )
        name = f"{clip.stem}_x{times}.mp4"
        return self._made(name, lambda p: write_repeated(clip, times, p)) if times > 1 else clip

    def clips(self, count: int) -> Path:
        """A folder of copies of the clip."""

        def write(folder: Path) -> None:
            folder.mkdir()
            for number in range(count):
                shutil.copy(self.clip(), folder / f"{number}{self.clip().suffix}")

        return self._made(f"{self.clip().stem}_folder_{count}", write)

    def labels(self, size: int, seed: int) -> Path:
        """Those annotations, with each sentence cut to one of 100 labels."""
        videos = json.loads(self.captions(size, seed).read_text())
        for video in videos.values():
            video["sentences"] = [" ".join(line.split()[:3]) for line in video["sentences"]]
        return self._made(f"labels_{size}_{seed}.json", lambda path: _dump(videos, path))

    def captions(self, size: int, seed: int) -> Path:
        """Annotations of 100 videos. Those of another `seed` serve as predictions."""
        chance = random.Random(seed)
        videos = {f"video_{number}": _annotation(chance)[0] for number in range(100 * size)}
        return self._made(f"captions_{size}_{seed}.json", lambda path: _dump(videos, path))


def _dump(content: Any, path: Path) -> None:
    path.write_text(json.dumps(content))


def _step(kind: int) -> str:
    return f"{VERBS[kind % 10]} the {THINGS[kind // 10]}"


def _annotation(chance: random.Random) -> tuple[dict[str, Any], np.ndarray]:
    """One video's, and the kind of event at each second. Most of its sentences occur only once."""
    kinds = chance.sample(range(KINDS_OF_EVENT), EVENTS_A_VIDEO)
    lengths = [chance.randint(10, 50) for _ in kinds]
    edges = np.cumsum([0, *lengths]).tolist()
    sentences = [
        f"{_step(kind)} {chance.choice(PLACES)} and "
        f"{chance.choice(VERBS)} it {chance.choice(MANNERS)}".strip()
        for kind in kinds
    ]
    spans = [edges[number : number + 2] for number in range(len(kinds))]
    annotation = {"duration": edges[-1], "timestamps": spans, "sentences": sentences}
    return annotation, np.repeat(kinds, lengths)


def _write_features(root: Path, size: int) -> None:
    chance, noise = random.Random(0), np.random.default_rng(0)
    looks = noise.normal(size=(KINDS_OF_EVENT, FEATURE_WIDTH))
    (root / "features").mkdir(parents=True)
    for split, count in ("train", 20 * size), ("val", 10 * size):
        videos = {}
        for name in (f"{split}_{number}" for number in range(count)):
            videos[name], kinds = _annotation(chance)
            rows = looks[kinds] + 2 * noise.normal(size=(len(kinds), FEATURE_WIDTH))
            np.save(root / "features" / f"{name}.npy", rows.astype(np.float16))
        _dump(videos, root / f"{split}.json")


def _write_speech(root: Path, size: int) -> None:
    chance = random.Random(0)
    (root / "speech").mkdir(parents=True)
    for split, count in ("train", 20 * size), ("val", 10 * size):
        videos = {}
        for name in (f"{split}_{number}" for number in range(count)):
            videos[name], kinds = _annotation(chance)
            cues = [
                Event(at, at + 3, f"We {_step(kinds[at])} {chance.choice(PLACES)}.")
                for at in range(0, len(kinds) - 3, 4)
            ]
            (root / "speech" / f"{name}.vtt").write_text(to_vtt(cues))
        _dump(videos, root / f"{split}.json")


def _write_clip(source: Path, path: Path) -> None:
    width, height = CLIP_SIZE
    with Video(source) as video, av.open(str(path), "w", "mp4") as out:
        options = {"preset": "veryfast", "b": "1M"}
        stream = out.add_stream("libx264", CLIP_FPS, options, width=width, height=height)
        for picture in video.frames(np.arange(CLIP_SECONDS * CLIP_FPS) / CLIP_FPS, None):
            out.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        out.mux(stream.encode())
