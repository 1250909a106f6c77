"""Tells slides and screen recordings from a camera's pictures, and notices when they change."""

import numpy as np
from PIL import Image

SHARP = 48  # grey levels between neighbouring pixels, as at the edge of a letter
LEAST_SHARP = 0.002  # of the picture: about one line of text
LEAST_FLAT = 0.5  # of the area that has any content
LEAST_CRISP = 0.2  # of all edges, the share that is sharp
LEEWAY = 0.85  # on those limits once a screen has begun, so that the answer does not flicker
NEW_CONTENT = 0.02  # of a thumbnail; a pointer or one more short line changes less


def is_screen(picture: np.ndarray, was: bool = False) -> bool:
    """True for sharp print on flat colors. `was` is the answer for the second before."""
    grey = np.asarray(Image.fromarray(picture).convert("L"), np.int16)
    steps = np.abs(np.diff(grey, axis=1))
    # Black bars around a camera's picture are flat too, so the margins are left out.
    rows, columns = (np.flatnonzero((steps > 3).any(axis)) for axis in (1, 0))
    if not len(rows):
        return False
    content = steps[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    sharp = (content > SHARP).sum()
    measures = sharp / steps.size, (content <= 1).mean(), sharp / (content > 3).sum()
    limits = np.array([LEAST_SHARP, LEAST_FLAT, LEAST_CRISP]) * (LEEWAY if was else 1)
    return bool((measures > limits).all())


def has_new_content(before: np.ndarray, after: np.ndarray) -> bool:
    """Of two thumbnails, uint8 [H, W, 3]."""
    return bool((np.abs(after.astype(int) - before).max(-1) > 24).mean() > NEW_CONTENT)
