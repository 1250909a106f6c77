"""The motion stream: where in the picture things move, in which direction, and how much changes.

The `motion` stream reads eight small grey pictures a second. For each cell of an 8 x 8 grid, it
gives the optical flow and the amount of change. The camera's own motion is subtracted from the
cells and given separately. Flow is clipped, so a cut cannot outweigh real motion.
"""

# The flow is Lucas-Kanade's. Shapes: N pairs of pictures.

import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.data.streams import Stream
from aiem_jax.settings import Settings

PICTURES_A_SECOND = 8
CELLS, GRID = 16, 8  # flow is found for CELLS x CELLS patches, and averaged to GRID x GRID
TEXTURE = 4.0  # a patch whose squared gradients are far below this counts as still
FASTEST = 3.0  # pixels between two pictures; more than this comes from a cut
# The most that training varies a crop by: cells, a share of its size, radians, and a factor.
SHIFT, STRETCH, TURN, GAIN = 1.0, 0.15, 0.25, 1.25
LUMA = np.array([0.299, 0.587, 0.114], np.float32)


class Motion(Stream):
    """A row holds each cell's flow and change, and then the flow of the camera."""

    size, width = 96, GRID * GRID * 3 + 2

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        self.rate = int(np.clip(round(PICTURES_A_SECOND * settings.time.frame_seconds), 2, 16))

    def __call__(self, pictures: np.ndarray) -> np.ndarray:
        grey = _blurred(pictures @ LUMA)
        flow = optical_flow(grey).clip(-FASTEST, FASTEST)
        # Most of the picture moves with the camera.
        camera = np.median(flow, (1, 2), keepdims=True)
        change = np.sqrt(_means(np.square(np.diff(grey, axis=0)), CELLS))
        # A mean over the pairs is the same for a video that repeats pictures at a lower rate.
        parts = [*np.moveaxis(flow - camera, -1, 0), change]
        across, down, changed = (_means(part, GRID).mean(0) for part in parts)
        cells = np.stack([np.arcsinh(5 * across), np.arcsinh(5 * down), np.log1p(changed / 2)], -1)
        return np.r_[cells.ravel(), np.arcsinh(5 * camera.mean(0)).ravel()]

    def augment(self, rows: jax.Array, noise: jax.Array) -> jax.Array:
        """Moves and stretches the picture, and turns all motion and makes it larger or smaller."""
        # The stretches come from the later digits of the shifts' random numbers.
        shift, stretch = 2 * noise[:2, None] - 1, 2 * (noise[:2, None] * 101 % 1) - 1
        places, middle = np.arange(GRID), (GRID - 1) / 2
        sources = middle + (places - middle) * (1 + STRETCH * stretch) + SHIFT * shift
        # [GRID, GRID] each: the share that each cell takes from each other.
        down, across = jnp.maximum(1 - abs(sources.clip(0, GRID - 1)[..., None] - places), 0)
        cells = jnp.einsum(
            "yi,xj,tijc->tyxc", down, across, rows[:, :-2].reshape(-1, GRID, GRID, 3)
        )
        angle = TURN * (2 * noise[3] - 1)
        (x, y, change), cos, sin = jnp.moveaxis(cells, -1, 0), jnp.cos(angle), jnp.sin(angle)
        cells = jnp.stack([cos * x - sin * y, sin * x + cos * y, change], -1)
        return jnp.c_[cells.reshape(len(rows), -1), rows[:, -2:]] * GAIN ** (2 * noise[2] - 1)


def optical_flow(grey: np.ndarray) -> np.ndarray:
    """[N + 1, H, W] -> [N, CELLS, CELLS, 2]: the pixels that each patch moves across and down."""
    dy, dx = np.gradient((grey[1:] + grey[:-1]) / 2, axis=(1, 2))
    dt = np.diff(grey, axis=0)
    xx, xy, yy, xt, yt = (
        _means(own, CELLS) for own in (dx * dx, dx * dy, dy * dy, dx * dt, dy * dt)
    )
    xx, yy = xx + TEXTURE, yy + TEXTURE
    return np.stack([xy * yt - yy * xt, xy * xt - xx * yt], -1) / (xx * yy - xy * xy)[..., None]


def _means(images: np.ndarray, count: int) -> np.ndarray:
    """Square [N, H, H] -> [N, count, count]."""
    each = images.shape[1] // count
    averaging = np.repeat(np.eye(count, dtype=np.float32), each, 1) / each
    return averaging @ images @ averaging.T


def _blurred(images: np.ndarray) -> np.ndarray:
    padded = np.pad(images, [(0, 0), (1, 1), (1, 1)], "edge")
    rows = (padded[:, :-2] + 2 * padded[:, 1:-1] + padded[:, 2:]) / 4
    return (rows[:, :, :-2] + 2 * rows[:, :, 1:-1] + rows[:, :, 2:]) / 4
