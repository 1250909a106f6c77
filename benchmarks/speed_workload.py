"""The inputs that both sides of the speed benchmark get: the paper's sizes, random values."""

from dataclasses import dataclass

import numpy as np

from aiem_jax.online.time_tokens.configured import Sizes
from aiem_jax.online.time_tokens.stage import sizes_of
from aiem_jax.settings import Settings
from aiem_jax.text.tokens import TokenIds

# How many of the 16 segments of YouCook2's training videos (Zhou, Xu and Corso, 2018) have a target
# of 1, 2, 3, ... tokens, counting a word as one token.
TARGET_LENGTH_COUNTS = (
    *(12351, 0, 0, 0, 16, 311, 253, 739, 1122, 869, 797, 693, 655, 547, 457, 415, 352, 292, 269),
    *(237, 193, 167, 161, 77, 43, 42, 45, 38, 27, 25, 25, 18, 16, 8, 15, 10, 3, 7, 4, 4, 1, 3, 3),
    *(6, 4, 3, 1, 0, 2, 0, 1, 0, 0, 0, 0, 1),
)
# By batch size, the length that training packs YouCook2's rows to. A test holds these to its own.
ROW_LENGTHS = {1: 304, 16: 160}
PHRASES = 30_000
PHRASE_TOKENS = 3  # "cutting onion" and the like
IDS = TokenIds(49_408, Settings().time.bins + 1)


@dataclass(frozen=True)
class Workload:
    videos: int
    segments: int
    dtype: str

    @property
    def settings(self) -> Settings:
        values = {"train.batch_size": self.videos, "time.segments": self.segments}
        return Settings().override({**values, "compute.dtype": self.dtype})

    @property
    def sizes(self) -> Sizes:
        whole = self.segments == Settings().time.segments
        packed = ROW_LENGTHS[self.videos] if whole else int(self.lengths().sum())
        return sizes_of(self.settings, IDS, len(TARGET_LENGTH_COUNTS), packed)

    def lengths(self) -> np.ndarray:
        """[videos, segments]: evenly spaced quantiles of the real lengths, in a random order."""
        count = self.videos * self.segments
        shares = np.cumsum(TARGET_LENGTH_COUNTS) / sum(TARGET_LENGTH_COUNTS)
        lengths = 1 + np.searchsorted(shares, (np.arange(count) + 0.5) / count)
        return np.random.default_rng(0).permutation(lengths).reshape(self.videos, self.segments)

    def targets(self) -> list[list[list[int]]]:
        random = np.random.default_rng(1)

        def target(length: int) -> list[int]:
            event = [IDS.first_time, IDS.size - 1, *random.integers(IDS.text, size=length).tolist()]
            return [*event[: length - 1], IDS.eos]

        return [[target(length) for length in video] for video in self.lengths()]

    def pixels(self) -> np.ndarray:
        """uint8 [videos x segments, H, W, 3]."""
        side = self.settings.image_size
        return np.random.default_rng(2).integers(
            256, size=(self.videos * self.segments, side, side, 3), dtype=np.uint8
        )

    def tokens(self) -> tuple[np.ndarray, np.ndarray]:
        """As stored: float16 [videos, segments, 1, patches, D] and [videos, segments, 1, E]."""
        random, sizes, lead = np.random.default_rng(3), self.sizes, (self.videos, self.segments, 1)
        tokens = random.standard_normal((*lead, sizes.patches, sizes.token_width), np.float32)
        pooled = random.standard_normal((*lead, sizes.pooled_width), np.float32)
        return tokens.astype(np.float16), pooled.astype(np.float16)

    def phrases(self) -> tuple[np.ndarray, np.ndarray]:
        """Unit rows [PHRASES, E] and their tokens [PHRASES, PHRASE_TOKENS]."""
        random = np.random.default_rng(4)
        rows = random.standard_normal((PHRASES, self.sizes.phrase_width), np.float32)
        tokens = random.integers(IDS.text, size=(PHRASES, PHRASE_TOKENS), dtype=np.int32)
        return rows / np.linalg.norm(rows, axis=1, keepdims=True), tokens


def typical_spoken_length() -> int:
    """The median length of the targets that hold an event."""
    counts = np.cumsum(TARGET_LENGTH_COUNTS[1:])
    return 2 + int(np.searchsorted(counts, counts[-1] / 2))
