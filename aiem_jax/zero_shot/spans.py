"""Divides a video into spans, online: at stillness, at cuts, and where the meaning changes."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from aiem_jax.backbones.towers import unit
from aiem_jax.zero_shot.looks import Look

PAUSE = 2.0  # seconds of stillness that end a span
SHORTEST = 1.0  # seconds
SHORTEST_PART = 4  # looks on each side of a change
LONGEST = 12  # looks; then the span is divided at its clearest change, however faint
CLEAR_CHANGE = 4.0  # in units of this video's usual change from one second to the next
SHARED = 1.0  # seconds; a change within a shot is gradual, so both spans reach this far past it
MOTION_WEIGHT = 0.1  # of the logarithm of the moving share, beside a unit embedding
SAME_SHOT = 0.9  # a cosine; between looks so alike, what seemed a cut was a jolt or a flash
USUAL_MEMORY = 60  # looks


@dataclass(frozen=True, eq=False)
class Span:
    start: float
    end: float
    looks: list[Look]  # those in which something moves
    embeddings: np.ndarray  # [looks, E], unit rows

    @property
    def embedding(self) -> np.ndarray:
        return unit(self.embeddings.sum(0))


def spans(
    looks: Iterable[Look], embed: Callable[[np.ndarray], np.ndarray]
) -> Iterator[Span | None]:
    """Each span once it has ended, and None for each second of stillness after one.

    `embed` takes a picture to a unit vector. It never sees a second in which nothing moves.
    """
    held: list[Look] = []
    embeddings: list[np.ndarray] = []
    start = end = shot_start = 0.0
    usual, steps = 0.0, 0

    def take(count: int, until: float) -> Iterator[Span]:
        span = Span(start, until, held[:count], np.array(embeddings[:count]))
        del held[:count], embeddings[:count]
        slight = all(look.stirring for look in span.looks)
        if until - start >= SHORTEST and not (slight and count < SHORTEST_PART):
            yield span

    for look in looks:
        embedding = embed(look.picture) if look.active else None
        jolt = held and embedding is not None and embedding @ embeddings[-1] > SAME_SHOT
        if look.cut and not jolt:
            shot_start = look.start
            if held:
                yield from take(len(held), look.start if look.start - end < 1 else end)
        if not look.active or embedding is None:
            if look.end - end >= PAUSE or not held:
                if held:
                    yield from take(len(held), end)
                yield None
            continue
        if not held:
            start = shot_start if look.active[0] - shot_start < PAUSE / 2 else look.active[0]
        end = look.active[1]
        held.append(look)
        embeddings.append(embedding)
        motion = np.log([look.motion + 1e-3 for look in held])
        features = np.column_stack([embeddings, MOTION_WEIGHT * motion])
        if len(held) > 1:
            steps = min(steps + 1, USUAL_MEMORY)
            usual += (np.square(features[-1] - features[-2]).sum() / 2 - usual) / steps
        if len(held) >= 2 * SHORTEST_PART:
            count, change = clearest_change(features)
            lasts = len(held) - count >= SHORTEST_PART
            if (lasts and change > CLEAR_CHANGE * usual) or len(held) >= LONGEST:
                boundary = held[count].start
                yield from take(count, min(boundary + SHARED, end))
                start = boundary - SHARED
    if held:
        yield from take(len(held), end)


def clearest_change(features: np.ndarray) -> tuple[int, float]:
    """The count of rows before the split that explains most of their variance, and how much."""
    total = len(features)
    counts = np.arange(SHORTEST_PART, total)
    sums = np.cumsum(features - features.mean(0), 0)[counts - 1]
    explained = np.square(sums).sum(1) * total / (counts * (total - counts))
    return int(counts[explained.argmax()]), float(explained.max())
