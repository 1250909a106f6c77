"""The motion stream, on a textured scene in which a patch or the camera moves."""

import jax.numpy as jnp
import numpy as np
import pytest
from scipy import ndimage

from aiem_jax import load_settings
from aiem_jax.data.motion import GRID, Motion
from aiem_jax.data.streams import StreamReader
from aiem_jax.media.video import Video

SETTINGS = load_settings("small")
MOTION = Motion(SETTINGS)
SCENE, PATCH, OTHER = (
    128 + 500 * ndimage.gaussian_filter(np.random.default_rng(n).normal(size=(96, 96)), 3)
    for n in range(3)
)


def picture(patch=0.0, camera=0.0, scene=SCENE):
    """The patch fills the top left quarter. Both move across by so many pixels."""
    grey = ndimage.shift(scene, (0, camera), mode="wrap")
    grey[:36, :36] = ndimage.shift(PATCH, (0, patch + camera), mode="wrap")[:36, :36]
    return np.repeat(grey.clip(0, 255).astype(np.uint8)[..., None], 3, -1)


def parts(pictures):
    """Each cell's flow across [GRID, GRID], and the camera's."""
    row = MOTION(np.stack(pictures))
    return row[:-2].reshape(GRID, GRID, 3)[..., 0], row[-2]


@pytest.mark.parametrize("camera", [0.0, -0.8])
@pytest.mark.parametrize("direction", [-1, 1])
def test_it_tells_a_things_motion_from_the_cameras(direction, camera):
    across, seen = parts([picture(direction * n / 2, camera * n) for n in range(5)])
    assert (direction * across[:2, :2]).min() > 0.8
    assert np.abs(across[4:7, 4:7]).mean() < 0.3
    assert np.sinh(seen) / 5 == pytest.approx(camera, abs=0.2)


def test_a_still_picture_gives_zeros_and_a_cut_stays_bounded():
    assert not MOTION(np.stack([picture()] * 5)).any()
    assert np.abs(MOTION(np.stack([picture()] * 4 + [picture(scene=OTHER)]))).max() < 4


def test_the_frame_rate_hardly_matters():
    def row(fps):
        frames = ((n / fps, picture(2 * n / fps)) for n in range(2 * fps))
        reader = StreamReader(SETTINGS)
        with Video(frames) as video:
            list(reader.pictures(video, [0.5, 1.0, 1.5], []))
        return reader.rows[-1].astype(np.float32)

    for fps in (4, 25):
        assert np.corrcoef(row(fps), row(8))[0, 1] > 0.95


def test_each_random_number_varies_the_rows_unless_it_is_a_half():
    rows = jnp.asarray(np.random.default_rng(0).normal(size=(3, MOTION.width)))
    np.testing.assert_allclose(MOTION.augment(rows, jnp.full(4, 0.5)), rows, atol=1e-6)
    for changed in 0.5 + 0.4 * np.eye(4):
        assert np.abs(MOTION.augment(rows, jnp.asarray(changed)) - rows).max() > 0.3
