"""Algorithm 1: proposals from the ranking model and the pointer network together."""

from collections.abc import Callable, Sequence

import numpy as np

# The candidates picked so far -> probabilities [M + 1] of the next; the last one ends the sequence.
NextPick = Callable[[Sequence[int]], np.ndarray]


def fuse(scores: np.ndarray, next_pick: NextPick, k: int, most_steps: int) -> dict[int, float]:
    """The selected candidates, each with the best product of the two models that it reached."""
    selected: dict[int, float] = {}
    picked: list[int] = []
    while len(picked) < most_steps:
        chances = next_pick(picked)
        if chances.argmax() == len(scores):
            break
        products = scores * chances[:-1]
        best = np.argsort(-products, kind="stable")[:k].tolist()
        picked.append(best[0])
        for index in best:
            if products[index] > selected.get(index, 0):
                selected[index] = float(products[index])
    return selected
