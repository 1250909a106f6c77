"""The keys below `spans`, and the sizes in frames that follow from them."""

import math
from dataclasses import dataclass
from typing import ClassVar

from aiem_jax.keys import within
from aiem_jax.settings import Settings

MOST_LOOKAHEAD = 16  # frames


@dataclass(frozen=True)
class Spans:
    """The network that scores spans. The decoder's size is in `model` and `decoder`."""

    # An event is given out at most this long after its end
    delay_seconds: float = within(8.0, 0, 86400, fitted=True)
    lengths: int = within(32, 2, 256)  # of the spans that are scored at each frame
    width: int = within(64, 8)  # of each frame's state
    layers: int = within(3, 1, 6)  # causal convolutions; each reaches twice as far back
    span_width: int = within(24, 2)  # of each span's state
    dropout: float = within(0.2, 0, 0.9)
    sentences: int = within(4, 1, 256)  # that the decoder learns beside each training crop


@dataclass(frozen=True)
class SpansSettings(Settings):
    rows_are_shares: ClassVar[bool] = True
    papers_system: ClassVar[str] = "aiem"

    spans: Spans = Spans()

    def _conflicts(self) -> list[tuple[bool, str]]:
        time, vision = self.time, self.vision
        return [
            *super()._conflicts(),
            (
                (time.format, vision.grid, vision.tokens) != ("stream", 1, "pooled"),
                "system=spans needs time.format=stream, vision.grid=1 and vision.tokens=pooled",
            ),
            (
                self.lookahead < 0,
                "spans.delay_seconds must be at least time.segment_seconds less one frame",
            ),
        ]

    @property
    def lookahead(self) -> int:
        """The frames after a span that are seen before it is given out or dropped."""
        time = self.time
        frames = math.floor(self.spans.delay_seconds / time.frame_seconds + 1e-6)
        return min(frames - (time.frames_per_segment - 1), MOST_LOOKAHEAD)

    @property
    def crop_frames(self) -> int:
        return self.time.segments * self.time.frames_per_segment


SETTINGS = SpansSettings
