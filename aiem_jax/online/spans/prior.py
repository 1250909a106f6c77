"""What is usual in the training videos: how many events there are, how long, and where.

A model falls back on this as far as validation shows that the picture tells it little.
"""

from collections.abc import Iterable

import numpy as np

from aiem_jax.online.spans.head import gains

SHRINKAGE = 10  # videos' worth of a length's mean, which steadies its mean at each place


def fit_prior(
    videos: Iterable[tuple[int, np.ndarray]], lengths: np.ndarray, places: int
) -> np.ndarray:
    """[places, K]: the mean gain of the spans that end with each frame of a video.

    Each video is its number of frames, and its events [M, 2] in frames. The last place stands
    for all later frames too.
    """
    sums, counts = np.zeros((2, places, len(lengths)))
    for count, events in videos:
        ends = np.arange(1, count + 1)[:, None]
        best = np.zeros((count, len(lengths)))
        for start, end in events:
            near = slice(int(start), int(end) + lengths[-1])
            gained = gains(ends[near] - lengths, ends[near], np.array(start), np.array(end))
            best[near] = np.maximum(best[near], gained)
        place, inside = np.minimum(ends[:, 0], places) - 1, ends >= lengths
        np.add.at(sums, place, best * inside)
        np.add.at(counts, place, inside)
    usual = sums.sum(0) / np.maximum(counts.sum(0), 1)
    return ((sums + SHRINKAGE * usual) / (counts + SHRINKAGE)).astype(np.float32)


def with_prior(scores: np.ndarray, first: int, prior: np.ndarray, share: float) -> np.ndarray:
    """`scores` are as `SpanChooser.add` takes them, from frame `first` on."""
    frames, waits, _ = scores.shape
    last = first + np.arange(frames)[:, None] - np.arange(waits)
    mixed = (1 - share) * scores + share * prior[last.clip(0, len(prior) - 1)]
    return np.where(scores > 0, mixed, 0)  # spans outside the video stay at 0
