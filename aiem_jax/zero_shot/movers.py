"""Follows the patches that move, to tell what travels through the picture."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy import ndimage

from aiem_jax.zero_shot.looks import LEAST_MOVING, Look
from aiem_jax.zero_shot.motion import CELLS, RATE

JOINED = 5  # cells; nearer ones than this are of one patch
LEAST_OVERLAP = 0.2  # of a patch's box and the one where a mover was expected
LOST = 1.5  # seconds for which a mover may be hidden
SURE = 5  # sightings, after which a mover is taken to keep its speed
IN_A_ROW = 0.9  # the share of a traveller's sightings
TRAVELLING, CROSSING = 0.25, 0.6  # ways, as shares of the picture
STRAIGHT = 0.85  # its way, as a share of the path that it took
LARGE = 0.08  # the share of the picture in its box
CLOSE_UP = 1.2  # times a mover's size


@dataclass(frozen=True, eq=False)
class Mover:
    boxes: dict[float, np.ndarray]  # by time: [[top, left], [bottom, right]], as shares of a side

    @property
    def start(self) -> float:
        return min(self.boxes)

    @property
    def end(self) -> float:
        return max(self.boxes)

    @property
    def way(self) -> float:
        """From where it was first seen to where it was last."""
        return float(np.hypot(*(self.boxes[self.end] - self.boxes[self.start]).mean(0)))

    @property
    def straightness(self) -> float:
        steps = np.diff(np.mean(list(self.boxes.values()), 1), axis=0)
        return self.way / max(np.hypot(*steps.T).sum(), 1 / CELLS)

    @property
    def travels(self) -> bool:
        """The patches of a shaken picture come and go, and so are seldom seen in a row."""
        in_a_row = np.diff(list(self.boxes)) < 1.5 / RATE
        return len(self.boxes) > RATE and in_a_row.mean() > IN_A_ROW and self.way > TRAVELLING

    @property
    def crosses(self) -> bool:
        """And is large enough to be made out in a close-up."""
        large = max(map(_area, self.boxes.values())) > LARGE
        return self.travels and large and self.way > CROSSING and self.straightness > STRAIGHT

    def expected(self, time: float) -> np.ndarray:
        box = self.boxes[self.end]
        if len(self.boxes) < SURE:
            return box
        earlier = list(self.boxes)[-SURE]
        return box + (box - self.boxes[earlier]).mean(0) * (time - self.end) / (self.end - earlier)


def movers(masks: Mapping[float, np.ndarray]) -> list[Mover]:
    """`masks` are bool [CELLS, CELLS], by time. Two that pass each other stay two."""
    found: list[Mover] = []
    for time, moving in masks.items():
        boxes = list(_patches(moving))
        claims: list[list[Mover]] = [[] for _ in boxes]
        for mover in found:
            if boxes and time - mover.end <= LOST:
                overlaps = [_overlap(mover.expected(time), box) for box in boxes]
                if max(overlaps) > LEAST_OVERLAP:
                    claims[np.argmax(overlaps)].append(mover)
        for box, rivals in zip(boxes, claims, strict=True):
            steady = [len(m.boxes) >= SURE and m.straightness > STRAIGHT for m in rivals]
            if not rivals:
                found.append(Mover({time: box}))
            elif sum(steady) < 2:  # or else the patch is both
                max(rivals, key=lambda mover: len(mover.boxes)).boxes[time] = box
    return found


def close_up(mover: Mover, looks: Sequence[Look]) -> np.ndarray:
    """A square around it, from the picture in which most of it is seen by itself."""
    look = max(looks, key=lambda look: _area(mover.boxes.get(look.time, np.zeros((2, 2)))))
    shape = np.array(look.picture.shape[:2])
    box = mover.boxes.get(look.time, np.array([[0, 0], [1, 1]])) * shape
    size = np.minimum(CLOSE_UP * (box[1] - box[0]).max(), shape)
    corner = np.clip(box.mean(0) - size / 2, 0, shape - size)
    (top, left), (bottom, right) = np.ceil([corner, corner + size]).astype(int)
    return look.picture[top:bottom, left:right]


def _patches(moving: np.ndarray) -> Iterator[np.ndarray]:
    labels, _ = ndimage.label(ndimage.maximum_filter(moving, JOINED))
    for label, (rows, columns) in enumerate(ndimage.find_objects(labels), 1):
        if (moving & (labels == label)).sum() >= LEAST_MOVING:
            yield np.array([[rows.start, columns.start], [rows.stop, columns.stop]]) / CELLS


def _overlap(one: np.ndarray, other: np.ndarray) -> float:
    shared = _area(np.array([np.maximum(one[0], other[0]), np.minimum(one[1], other[1])]))
    return shared / (_area(one) + _area(other) - shared)


def _area(box: np.ndarray) -> float:
    return np.maximum(box[1] - box[0], 0).prod()
