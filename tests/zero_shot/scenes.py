"""Generated footage of a fixed camera, and stand-ins for the models that know three colors."""

import numpy as np
from PIL import Image, ImageDraw

from aiem_jax.backbones.towers import unit

COLORS = {"red": (255, 0, 0), "green": (0, 255, 0), "blue": (0, 0, 255)}
HEIGHT, WIDTH = 96, 128


def backdrop(seed=0, low=70, high=150):
    """Gray, with soft patches."""
    patches = np.random.default_rng(seed).integers(low, high, (6, 8), np.uint8)
    gray = Image.fromarray(patches).resize((WIDTH, HEIGHT), Image.Resampling.BICUBIC)
    return np.array(gray.convert("RGB"))


def footage(*stretches, rate=8, side=12):
    """(seconds, picture) pairs. A stretch is its seconds, the color of a square that moves to and
    fro (or None), and optionally its backdrop."""
    number = 0
    for seconds, color, *behind in stretches:
        empty = behind[0] if behind else backdrop()
        for _ in range(round(seconds * rate)):
            picture, time = empty.copy(), number / rate
            if color:
                left = round(abs(time * 23 % 200 - 100))
                picture[40 : 40 + side, left : left + side] = COLORS[color]
            yield time, picture
            number += 1


def slide(*lines):
    picture = Image.new("RGB", (2 * WIDTH, 2 * HEIGHT), "white")
    ImageDraw.Draw(picture).text((10, 10), "\n".join(lines), "black", font_size=24)
    return np.array(picture)


def embed_color(picture):
    """A unit vector of the strongest red, green and blue, and a fourth part for gray."""
    picture = picture.astype(int)
    strongest = (picture - picture.min(-1, keepdims=True)).max((0, 1))
    return unit(np.append(strongest, 20.0))
