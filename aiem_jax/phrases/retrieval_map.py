"""A linear map from visual features to phrase embeddings, for towers with no common space.

A map that has seen a video retrieves far better for it than for a new one, and the captioner would
learn to trust it. So each training video is served by a map fitted without its fold.
"""

from collections.abc import Iterable

import numpy as np

RIDGES = 10.0 ** np.arange(-2, 3.5, 0.5)  # relative to the features' mean variance


def fit_maps(
    videos: Iterable[tuple[int, np.ndarray, np.ndarray]], folds: int, width: int, phrase_width: int
) -> np.ndarray:
    """[folds + 1, D + 1, E], from each video's number, features [N, D] and embeddings [N, E].

    Video n is in fold n % folds. The last map is fitted on all, and a map's last row is its bias.
    The ridge is the one with the least error on the held-out folds.
    """
    grams = np.zeros((folds, width + 1, width + 1))
    crosses = np.zeros((folds, width + 1, phrase_width))
    for number, features, embeddings in videos:
        inputs = np.c_[features, np.ones(len(features))]
        grams[number % folds] += inputs.T @ inputs
        crosses[number % folds] += inputs.T @ embeddings
    gram, cross = grams.sum(0), crosses.sum(0)
    solvers = [_Ridge(gram - g, cross - c) for g, c in zip(grams, crosses, strict=True)]

    def held_out_error(ridge: float) -> float:  # less a constant
        maps = (solver.solve(ridge) for solver in solvers)
        return sum(
            (m * (g @ m - 2 * c)).sum() for m, g, c in zip(maps, grams, crosses, strict=True)
        )

    best = min(RIDGES, key=held_out_error)
    return np.array([solver.solve(best) for solver in [*solvers, _Ridge(gram, cross)]], np.float32)


class _Ridge:
    """Least squares with an unpenalised bias, decomposed once for every ridge."""

    def __init__(self, gram: np.ndarray, cross: np.ndarray) -> None:
        count = max(gram[-1, -1], 1)
        self.mean, self.target_mean = gram[-1, :-1] / count, cross[-1] / count
        covariance = gram[:-1, :-1] - count * np.outer(self.mean, self.mean)
        self.values, self.vectors = np.linalg.eigh(covariance)
        self.projected = self.vectors.T @ (
            cross[:-1] - count * np.outer(self.mean, self.target_mean)
        )

    def solve(self, ridge: float) -> np.ndarray:
        shrunk = self.values + ridge * self.values.mean() + 1e-6
        kernel = self.vectors @ (self.projected / shrunk[:, None])
        return np.vstack([kernel, self.target_mean - self.mean @ kernel])
