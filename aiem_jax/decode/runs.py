"""Turns the labels of frames into events as a video plays. Plain NumPy. Shapes: C labels."""

from typing import NamedTuple

import numpy as np

NOTHING = 0  # the label of a frame that belongs to no event


class Run(NamedTuple):
    first: int
    after: int  # the frame after its last
    label: int
    chances: np.ndarray  # [C]: the mean over its frames


class RunChooser:
    """Fixes each frame's label a few frames later, and gives out each run of equal labels."""

    def __init__(self, transitions: np.ndarray, silence: float) -> None:
        """`transitions` [C, C] lead from one label to the next. Higher `silence` says more."""
        self.transitions, self.now = transitions, 0
        self.bias = np.r_[1 - silence, np.full(len(transitions) - 1, silence)] + 1e-6
        self.label, self.first, self.sums = NOTHING, 0, np.zeros(len(transitions))

    def add(self, chances: np.ndarray) -> list[Run]:
        """The runs that have now ended.

        chances [frames, waits, C] holds, as of each new frame, those of the frames 0, 1, ... before
        it. They are all zero for a frame outside the video.
        """
        inside = chances.any(-1, keepdims=True)
        evidence = np.where(inside, (chances + 1e-9) * self.bias, 1)
        # How well each label of the oldest frame explains it, and the frames since.
        support = evidence[:, 0]
        for wait in range(1, chances.shape[1]):
            support = evidence[:, wait] * (support @ self.transitions.T)
            support /= support.sum(-1, keepdims=True)

        runs = []
        for frame, own, seen in zip(
            range(self.now + 1 - chances.shape[1], self.now + len(chances)),
            support,
            chances[:, -1],
            strict=False,
        ):
            chance = own if frame == 0 else own * self.transitions[self.label]
            label = int(chance.argmax()) if seen.any() else NOTHING
            if label != self.label:
                if self.label != NOTHING:
                    runs.append(
                        Run(self.first, frame, self.label, self.sums / (frame - self.first))
                    )
                self.label, self.first, self.sums = label, frame, np.zeros(len(own))
            self.sums += seen
        self.now += len(chances)
        return runs
