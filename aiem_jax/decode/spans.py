"""Chooses events from scored spans as a video plays. Plain NumPy.

A span is scored again as the next few frames arrive. After `spans.delay_seconds`, it becomes an
event if:

- its score is above 1 minus `decode.silence`,
- its score is at least that of every overlapping span that ends later, and
- it overlaps no earlier event by more than `decode.nms`.

Overlap is the shared time, divided by the shorter span's length or half the longer span's,
whichever is greater. So a short event can lie inside a long one.
"""

import math

import numpy as np


def conflict(starts: np.ndarray, ends: np.ndarray, start: int, end: int) -> np.ndarray:
    """The share of the shorter span that two have in common.

    It falls once the other is over twice as long, so that a short event can lie inside a long one.
    """
    lengths, length = ends - starts, end - start
    size = np.maximum(np.minimum(lengths, length), np.maximum(lengths, length) / 2)
    return (np.minimum(ends, end) - np.maximum(starts, start)) / size


class SpanChooser:
    """A span waits a few frames, and is given out if no later one has beaten it by then."""

    def __init__(self, lengths: np.ndarray, lookahead: int, threshold: float, nms: float) -> None:
        self.lengths, self.lookahead, self.threshold, self.nms = lengths, lookahead, threshold, nms
        self.now = 0  # frames
        # Which spans [ends, K] conflict with none that was given out, from the last one's end on.
        # The last row is out of their reach, and stands for all later ends.
        self.free, self.last_end = np.ones((lengths[-1] + 1, len(lengths)), bool), 0

    def add(self, scores: np.ndarray) -> list[tuple[int, int, float]]:
        """The spans that are now certain: the first frame, the one after the last, and the score.

        scores [frames, lookahead + 1, K] holds, as of each new frame, the scores of the spans that
        ended 0, 1, ... frames before it. Spans outside the video score 0.
        """
        first, self.now = self.now, self.now + len(scores)
        due = np.flatnonzero(scores[:, -1].max(-1, initial=0) > self.threshold)
        return [span for at in due.tolist() for span in self._decide(scores[at], first + at + 1)]

    def _decide(self, scores: np.ndarray, now: int) -> list[tuple[int, int, float]]:
        ends = now - np.arange(self.lookahead + 1)[:, None]
        starts, end = ends - self.lengths, now - self.lookahead
        scores, chosen = scores * self._free_at(ends[:, 0]), []
        while (score := scores[-1].max()) > self.threshold:
            start = end - int(self.lengths[scores[-1].argmax()])
            rivals = conflict(starts, ends, start, end) > min(self.nms, math.nextafter(1, 0))
            if (scores * rivals).max() > score:
                break
            chosen.append((start, end, float(score)))
            self._give_out(start, end)
            scores = scores * ~rivals
        return sorted(chosen)

    def _free_at(self, ends: np.ndarray) -> np.ndarray:
        return self.free.take(ends - self.last_end, 0, mode="clip")

    def _give_out(self, start: int, end: int) -> None:
        ends = end + np.arange(len(self.free))[:, None]
        apart = conflict(ends - self.lengths, ends, start, end) <= self.nms
        self.free, self.last_end = self._free_at(ends[:, 0]) & apart, end
