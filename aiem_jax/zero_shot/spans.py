"""Divides a video into spans, online: at stillness, at cuts, and where the movement changes."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from aiem_jax.backbones.towers import unit
from aiem_jax.data.motion import Motion
from aiem_jax.settings import Settings
from aiem_jax.zero_shot.looks import PLENTY_MOVING, Look
from aiem_jax.zero_shot.screens import has_new_content

PAUSE = 2.0  # seconds of stillness that end a span
SHORTEST = 1.0  # seconds
SHORTEST_PART = 5  # looks on each side of a change
LONGEST = 13  # looks; then the span is divided at its clearest change, however faint
CLEAR_CHANGE = 4.0  # in units of this video's usual change from one second to the next
SHARED = 1.0  # seconds; a change within a shot is gradual, so both spans reach this far past it
MOTION_WEIGHT = 0.1  # of the logarithm of the moving share, beside a unit embedding
SAME_SHOT = 0.9  # a cosine; between looks so alike, what seemed a cut was a jolt or a flash
USUAL_MEMORY = 60  # looks
SHORTEST_SCREEN, LONGEST_SCREEN = 3.0, 60.0  # seconds

Embed = Callable[[Look], np.ndarray]  # -> a unit vector
_MOTION = Motion(Settings())


@dataclass(frozen=True, eq=False)
class Span:
    start: float
    end: float
    looks: list[Look]  # those in which something moves, or all of a screen's
    embeddings: np.ndarray | None = None  # [looks, E], unit rows. A screen has none

    def pictures(self, count: int) -> list[np.ndarray]:
        """At most so many, spread over the span, and closer together where more moves."""
        if len(self.looks) <= count:
            return [look.picture for look in self.looks]
        weights = np.sqrt([min(look.motion / PLENTY_MOVING, 1) + 0.1 for look in self.looks])
        middles = (np.arange(count) + 0.5) / count * weights.sum()
        return [self.looks[at].picture for at in np.unique(weights.cumsum().searchsorted(middles))]


def motion_and_layout(look: Look) -> np.ndarray:
    """A unit vector of the motion stream's row and the picture's coarse colors."""
    pictures = look.thumbnails if len(look.thumbnails) > 1 else look.thumbnails.repeat(2, 0)
    side = pictures.shape[1] // 8
    layout = pictures[-1].reshape(8, side, 8, side, 3).mean((1, 3)).ravel()
    return unit(np.r_[unit(layout - layout.mean()), 0.5 * unit(_MOTION(pictures))])


def spans(looks: Iterable[Look], embed: Embed, shortest_shot: float = 0) -> Iterator[Span | None]:
    """Each span once it has ended, and None for each second of stillness after one.

    `embed` never sees a second in which nothing moves. A cut does not end a span that has lasted
    less than `shortest_shot` seconds.
    """
    for screen, run in itertools.groupby(looks, lambda look: look.screen):
        if screen:
            yield from _screens(run)
        else:
            yield from _movements(run, embed, shortest_shot)


def _screens(looks: Iterable[Look]) -> Iterator[Span]:
    """A slide or a screen is an event for as long as it stays the same, though nothing moves."""
    held: list[Look] = []
    for look in looks:
        lasted = look.start - held[0].start if held else 0
        if lasted >= LONGEST_SCREEN or (
            lasted >= SHORTEST_SCREEN
            and has_new_content(held[0].thumbnails[-1], look.thumbnails[-1])
        ):
            yield Span(held[0].start, look.start, held)
            held = []
        held.append(look)
    if held[-1].end - held[0].start >= SHORTEST:
        yield Span(held[0].start, held[-1].end, held)


def _movements(looks: Iterable[Look], embed: Embed, shortest_shot: float) -> Iterator[Span | None]:
    held: list[Look] = []
    embeddings: list[np.ndarray] = []
    start = end = 0.0
    shot_start = None
    usual, steps = 0.0, 0

    def take(count: int, until: float) -> Iterator[Span]:
        span = Span(start, until, held[:count], np.array(embeddings[:count]))
        del held[:count], embeddings[:count]
        slight = all(look.stirring for look in span.looks)
        if until - start >= SHORTEST and not (slight and count < SHORTEST_PART):
            yield span

    for look in looks:
        embedding = embed(look) if look.active else None
        jolt = held and embedding is not None and embedding @ embeddings[-1] > SAME_SHOT
        too_soon = held and look.active and look.start - start < shortest_shot
        if shot_start is None or (look.cut and not jolt and not too_soon):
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
