"""What a captioner is shown of one event (section 2). A context that is off is None.

A local region is half as long as the event. Event context is an LSTM over up to 8 events on a side.
Earlier sentences enter as bags of words: the true ones in training, and the model's own afterwards.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aiem_jax.two_stage.segments import INSTANT, Segments, mean_of, padded
from aiem_jax.two_stage.settings import FEATURE_SETS, Captioner


class Chain(NamedTuple):
    """Events that lead up to the target, which is the last valid one."""

    events: np.ndarray  # [R + 1, D]: each one's mean
    valid: np.ndarray  # [R + 1]
    places: np.ndarray | None  # [R + 1, 4]
    said: np.ndarray | None  # [R + 1, L]: the tokens of the sentence before each; -1 is none


class View(NamedTuple):
    inside: np.ndarray  # [K, D]: segments of the event
    place: np.ndarray | None  # [4]
    local: np.ndarray | None  # [2 D]: the means just before and just after it
    rest: np.ndarray | None  # [D]: the mean of everything outside it
    earlier: Chain | None
    later: Chain | None  # from the last event back to the target


@dataclass(frozen=True)
class Viewer:
    switches: tuple[str, ...]
    sizes: Captioner
    length: int  # of a sentence, in tokens

    @property
    def sets(self) -> tuple[str, ...]:
        return tuple(name for name in FEATURE_SETS if name in self.switches)

    @property
    def inter_event(self) -> bool:
        return "uni" in self.switches or "bi" in self.switches

    def view(
        self, video: Segments, spans: np.ndarray, target: int, said: Sequence[np.ndarray] = ()
    ) -> View:
        """Of one of `spans` [N, 2], which are in order. `said` are the earlier ones' tokens."""
        rows, on, (start, end) = video.rows(self.sets), self.switches, spans[target]
        local = rest = earlier = later = None
        if "local" in on:
            reach = max((end - start) / 2, video.duration / video.count)
            sides = video.overlaps([(start - reach, start), (end, end + reach)])
            local = mean_of(sides, rows).ravel()
        if "global" in on:
            outside = video.overlaps([(0, start), (end, video.duration)]).sum(0, keepdims=True)
            rest = mean_of(outside, rows)[0]
        if self.inter_event:
            first = max(0, target - self.sizes.neighbours)
            sentences = [np.zeros(0, np.int32), *said][first : target + 1]
            earlier = self._chain(video, spans[first : target + 1], sentences)
        if "bi" in on:
            later = self._chain(video, spans[target:][: self.sizes.neighbours + 1][::-1], None)
        place = video.places(spans[target])[0] if "location" in on else None
        inside = rows[video.spread((start, end), self.sizes.attended)]
        return View(inside, place, local, rest, earlier, later)

    def _chain(self, video: Segments, spans: np.ndarray, said: list[np.ndarray] | None) -> Chain:
        slots, tokens, places = self.sizes.neighbours + 1, None, None
        means = mean_of(video.overlaps(spans + np.array([0, INSTANT])), video.rows(self.sets))
        if "location" in self.switches:
            places = padded(video.places(spans), slots)
        if "sentence" in self.switches and said is not None:
            tokens = padded(np.stack([padded(one, self.length, -1) for one in said]), slots, -1)
        return Chain(padded(means, slots), np.arange(slots) < len(spans), places, tokens)
