"""The words of a live video, for a model that reads them beside its pictures."""

import collections
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TypeVar

import numpy as np

from aiem_jax.events import Event
from aiem_jax.media.samples import SoundTap
from aiem_jax.nn.whisper import SAMPLE_RATE
from aiem_jax.speech.windows import Cutter, Window
from aiem_jax.speech.words import NO_WORDS, Words

T = TypeVar("T")
LIVE_WINDOW_SECONDS = 10  # so long a live cue may wait, if the speaker makes no pause
MOST_WAIT_SECONDS = LIVE_WINDOW_SECONDS + 3  # after which the sound has stopped coming


class LiveSpeech:
    def __init__(
        self, sound: SoundTap, cutter: Cutter, cues_in: Callable[[Sequence[Window]], list[Event]]
    ) -> None:
        self.cutter, self.cues_in, self.words = cutter, cues_in, NO_WORDS
        sound.listen(lambda piece: self._transcribe(cutter.add(piece)), SAMPLE_RATE)

    def once_heard(
        self, parts: Iterable[tuple[T, float]], memory: float
    ) -> Iterator[tuple[T, Words]]:
        """Holds each part of the video back until the sound up to its time has been transcribed.

        The last part's time is infinite. Words are kept for `memory` seconds.
        """
        waiting: collections.deque[tuple[T, float]] = collections.deque()
        for part, now in parts:
            waiting.append((part, now))
            overdue = now - MOST_WAIT_SECONDS
            if overdue > self.cutter.held.start:
                self._transcribe(self.cutter.flush())
            while waiting and waiting[0][1] <= max(self.cutter.held.start, overdue):
                oldest, time = waiting.popleft()
                yield oldest, self.words
                self._forget(time - memory)

    def _transcribe(self, windows: Iterable[Window]) -> None:
        for window in windows:
            self.words = self.words.then(Words.of(self.cues_in([window])))

    def _forget(self, until: float) -> None:
        """The first word stays, since the speech stream counts the time since then."""
        kept = (self.words.times > until) | (np.arange(len(self.words.times)) == 0)
        self.words = Words(self.words.texts[kept], self.words.times[kept])
