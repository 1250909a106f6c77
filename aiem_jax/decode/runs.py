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

    def __init__(self, transitions: np.ndarray, silence: float, wait: int, stride: int = 1) -> None:
        """`transitions` [C, C] lead from one label to the next. Higher `silence` says more.

        A frame's label is fixed once at least `wait` later frames have come. That is done for
        `stride` frames at a time, so that the earlier ones gain from waiting longer.
        """
        self.transitions, self.wait, self.stride = transitions, wait, stride
        self.bias = np.r_[1 - silence, np.full(len(transitions) - 1, silence)] + 1e-6
        self.now, self.fixed = 0, 0  # the frames that have come, and those that have a label
        self.label, self.first, self.sums = NOTHING, 0, np.zeros(len(transitions))

    def add(self, chances: np.ndarray) -> list[Run]:
        """The runs that have now ended.

        chances [frames, wait + stride or more, C] holds, as of each new frame, those of the frames
        0, 1, ... before it. They are all zero for a frame outside the video.
        """
        newest = self.now + np.arange(len(chances))
        self.now += len(chances)
        # Past the video's end, nothing is gained by waiting for a whole stride.
        is_due = ((newest + 1) % self.stride == 0) | ~chances[:, 0].any(-1)
        chances = chances[is_due, : self.wait + self.stride]
        runs = []
        for last, support, seen in zip(
            newest[is_due], self._support(chances), chances, strict=True
        ):
            while (back := last - self.fixed) >= self.wait:
                runs += self._fix(support[back], seen[back])
        return runs

    def _support(self, chances: np.ndarray) -> np.ndarray:
        """In the same shape: how well each label of a frame explains it, and the frames since."""
        support = np.where(chances.any(-1, keepdims=True), (chances + 1e-9) * self.bias, 1)
        for back in range(1, support.shape[1]):
            support[:, back] *= support[:, back - 1] @ self.transitions.T
            support[:, back] /= support[:, back].sum(-1, keepdims=True)
        return support

    def _fix(self, support: np.ndarray, chances: np.ndarray) -> list[Run]:
        """Labels the next frame. Gives the run that this ends, if any."""
        frame, ended = self.fixed, []
        belief = support if frame == 0 else support * self.transitions[self.label]
        label = int(belief.argmax()) if chances.any() else NOTHING
        if label != self.label:
            if self.label != NOTHING:
                ended.append(Run(self.first, frame, self.label, self.sums / (frame - self.first)))
            self.label, self.first, self.sums = label, frame, np.zeros(len(support))
        self.sums += chances
        self.fixed += 1
        return ended
