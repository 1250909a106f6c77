"""Algorithm 1: proposals from the ranking model and the pointer network together.

A proposal's quality is its best product of the two models' scores. K is 10, or 1 in
`two_stage_small`.
"""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

# From the candidates picked so far, by video, to each video's probabilities [M + 1] of the next.
# The last one ends the sequence.
NextPicks = Callable[[Mapping[int, Sequence[int]]], Sequence[np.ndarray]]


def fuse(
    scores: Sequence[np.ndarray], next_picks: NextPicks, k: int, most_steps: int
) -> list[dict[int, float]]:
    """Each video's selected candidates, with the best product of the two models that each reached.

    The videos take their steps together, so that the pointer runs on batches.
    """
    selected: list[dict[int, float]] = [{} for _ in scores]
    picked: dict[int, list[int]] = {video: [] for video in range(len(scores))}  # until it ends
    for _ in range(most_steps):
        for video, chances in zip(list(picked), next_picks(picked), strict=True):
            if chances.argmax() == len(scores[video]):
                del picked[video]
                continue
            products = scores[video] * chances[:-1]
            best = np.argsort(-products, kind="stable")[:k].tolist()
            picked[video].append(best[0])
            for index in best:
                if products[index] > selected[video].get(index, 0):
                    selected[video][index] = float(products[index])
    return selected
