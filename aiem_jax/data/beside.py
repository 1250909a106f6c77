"""The columns that follow a frame's picture in its row: its feature files', and then its speech."""

from typing import NamedTuple

import numpy as np

from aiem_jax.data import feature_rows
from aiem_jax.media import features
from aiem_jax.settings import Settings
from aiem_jax.speech.live import LiveSpeech
from aiem_jax.speech.stream import SpeechStream
from aiem_jax.speech.words import NO_WORDS, Words


class Beside(NamedTuple):
    """What one video has beside its pictures, or in their place."""

    streams: feature_rows.Streams | None = None
    speech: SpeechStream | None = None
    words: Words = NO_WORDS
    live: LiveSpeech | None = None  # which gives the words as they come

    def of_frames(self, first: int, count: int, settings: Settings) -> np.ndarray:
        """float16 [count, columns], for the pictures that come after the `first` so many."""
        earlier = min(first, 1)  # a feature row is the mean since the frame before
        frames = np.arange(first - earlier, first + count)
        return self._rows((frames + 1) * settings.time.frame_seconds, settings)[earlier:]

    def of_shares(self, duration: float, settings: Settings) -> np.ndarray:
        """float16 [rows, columns] of a whole video, for a model that reads no pictures."""
        return self._rows(feature_rows.row_times(settings, duration), settings)

    def _rows(self, times: np.ndarray, settings: Settings) -> np.ndarray:
        parts = [np.zeros((len(times), 0), np.float16)]
        if self.streams:
            parts.append(features.resample(self.streams.rows, self.streams.duration, list(times)))
        if self.speech:
            parts.append(self.speech.rows(self.words, times, settings.time.frame_seconds))
        return np.concatenate(parts, 1)


NOTHING = Beside()
