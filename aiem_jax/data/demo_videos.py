"""Draws the demo's videos: a few cartoon scenes each, with a sentence for every scene."""

import io
import json
import math
import random
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import av
from PIL import Image, ImageDraw

from aiem_jax.platform import files, own_folders

WIDTH, HEIGHT, FPS = 256, 160, 8
COLOURS = {"red": "#e03131", "yellow": "#fcc419", "purple": "#9c36b5"}
SPLITS = {"train": 40, "val": 10}

Pen = ImageDraw.ImageDraw
# Each scene draws its setting, and its subject in a colour at x, t seconds in.
Scene = Callable[[Pen, str, float, float], None]


def _ground(pen: Pen, sky: str, ground: str, horizon: int) -> None:
    pen.rectangle((0, 0, WIDTH, HEIGHT), sky)
    pen.rectangle((0, horizon, WIDTH, HEIGHT), ground)


def _ball(pen: Pen, colour: str, x: float, t: float) -> None:
    _ground(pen, "#a5d8ff", "#2f9e44", 115)
    pen.circle((x, 100 - 55 * abs(math.sin(2.5 * t))), 34, colour, "black", 2)


def _car(pen: Pen, colour: str, x: float, t: float) -> None:
    _ground(pen, "#dee2e6", "#495057", 100)
    for dash in range(0, WIDTH, 50):
        pen.line((dash, 145, dash + 25, 145), "white", 4)
    pen.rounded_rectangle((x - 40, 50, x + 35, 90), 14, colour)
    pen.rounded_rectangle((x - 70, 78, x + 70, 115), 10, colour)
    pen.rectangle((x - 28, 58, x + 24, 78), "#d0ebff")
    for wheel in (x - 40, x + 40):
        pen.circle((wheel, 116), 15, "black", "gray", 3)


def _fish(pen: Pen, colour: str, x: float, t: float) -> None:
    _ground(pen, "#1971c2", "#e9d8a6", 142)
    y = 75 + 14 * math.sin(2 * t)
    pen.polygon([(x - 35, y), (x - 78, y - 32), (x - 78, y + 32)], colour)
    pen.ellipse((x - 52, y - 32, x + 56, y + 32), colour)
    pen.circle((x + 32, y - 8), 6, "black", "white", 2)
    for bubble in range(3):
        pen.circle((x + 66 + 6 * bubble, y - (25 * t + 22 * bubble) % 70), 5, None, "white", 2)


def _rocket(pen: Pen, colour: str, x: float, t: float) -> None:
    pen.rectangle((0, 0, WIDTH, HEIGHT), "#0b1437")
    for star in range(40):
        pen.circle((star * 97 % WIDTH, (star * 61 + 40 * t) % HEIGHT), 1.5, "white")
    pen.polygon([(x - 12, 120), (x + 12, 120), (x, 148 + 6 * math.sin(20 * t))], "orange")
    pen.polygon(
        [
            (x - 46, 128),
            (x + 46, 128),
            (x + 24, 88),
            (x + 24, 46),
            (x, 8),
            (x - 24, 46),
            (x - 24, 88),
        ],
        colour,
    )
    pen.circle((x, 62), 11, "#d0ebff", "white", 3)


def _boat(pen: Pen, colour: str, x: float, t: float) -> None:
    _ground(pen, "#ffe8cc", "#1098ad", 112)
    y = 104 + 4 * math.sin(3 * t)
    pen.polygon([(x - 62, y), (x + 62, y), (x + 42, y + 28), (x - 42, y + 28)], colour)
    pen.polygon([(x - 6, y - 92), (x - 6, y - 6), (x + 56, y - 6)], colour, "black")
    pen.line((x - 6, y - 96, x - 6, y), "black", 3)


SCENES: dict[str, Scene] = {
    "a {} ball bounces on the grass": _ball,
    "a {} car drives down the road": _car,
    "a {} fish swims in the sea": _fish,
    "a {} rocket flies past the stars": _rocket,
    "a {} boat sails on the water": _boat,
}


def _shots(chance: random.Random) -> Iterator[tuple[list[Image.Image], str | None]]:
    """Each shot's frames and sentence. The blank ones between them have none."""
    for template in chance.sample(sorted(SCENES), chance.randint(3, 4)):
        if chance.random() < 0.25:
            yield (
                [Image.new("RGB", (WIDTH, HEIGHT), "#343a40")] * chance.randint(FPS, 2 * FPS),
                None,
            )
        colour, count = chance.choice(sorted(COLOURS)), chance.randint(3 * FPS, 7 * FPS)
        first, last = chance.uniform(60, 110), chance.uniform(150, 200)
        frames = [Image.new("RGB", (WIDTH, HEIGHT)) for _ in range(count)]
        for index, frame in enumerate(frames):
            x = first + (last - first) * index / count
            SCENES[template](ImageDraw.Draw(frame), COLOURS[colour], x, index / FPS)
        yield frames, template.format(colour)


def _write_video(path: Path, chance: random.Random) -> dict[str, Any]:
    spans, sentences, count, mp4 = [], [], 0, io.BytesIO()
    with av.open(mp4, "w", "mp4") as container:
        options = {"preset": "veryfast", "threads": "1"}
        stream = container.add_stream("libx264", FPS, options, width=WIDTH, height=HEIGHT)
        for frames, sentence in _shots(chance):
            if sentence:
                spans.append([count / FPS, (count + len(frames)) / FPS])
                sentences.append(sentence)
            count += len(frames)
            for frame in frames:
                container.mux(stream.encode(av.VideoFrame.from_image(frame)))
        container.mux(stream.encode())
    if not (path.exists() and path.read_bytes() == mp4.getvalue()):
        own_folders.write(files.absolute(path.parent), {path.name: mp4.getvalue()})
    return {"duration": count / FPS, "timestamps": spans, "sentences": sentences}


def write_demo_videos(folder: Path) -> None:
    """Leaves videos/, train.json and val.json, the same every time."""
    for split, count in SPLITS.items():
        if not (folder / f"{split}.json").exists():
            names = [f"{split}_{number:02d}" for number in range(count)]
            videos = {
                name: _write_video(folder / "videos" / f"{name}.mp4", random.Random(name))
                for name in names
            }
            files.write_text(folder / f"{split}.json", json.dumps(videos, indent=1) + "\n")
