"""Simulated videos: a few captioned images, each shown for a while, as functions of a position.

In a simulated video, an image lasts two frames or more. Its last frame is blended with the next
image at a ratio from 0.1 to 0.9, so that the model can see the event end. A frame is a random crop
of 75% or more of each side, with its colours changed by up to 20%. It is never mirrored. Image
captioning is the case of one image and one frame.
"""

import logging
import threading
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from aiem_jax.data.images.image_text import ImageText
from aiem_jax.data.images.views import Camera, Frame, Views
from aiem_jax.data.order import Positions, random_at
from aiem_jax.data.read_ahead import read_ahead
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.grids import chunks, grids
from aiem_jax.media.images import BrokenImageError
from aiem_jax.online.time_tokens.batch import Batch
from aiem_jax.online.time_tokens.composition import TimeTokenComposition
from aiem_jax.online.time_tokens.examples import Examples, Timeline
from aiem_jax.phrases.retrieval import NO_VIDEO
from aiem_jax.text.time_tokens import time_format

BLEND = (0.1, 0.9)  # the earlier image's share of a frame at a boundary
MOST_REPLACEMENTS = 100  # in a row
NAMED_IN_LOG = 5
log = logging.getLogger(__name__)


class Shot(NamedTuple):
    camera: Camera
    caption: str


def boundaries(frames: int, images: int, random: np.random.Generator) -> np.ndarray:
    """[images + 1]: each image's first frame, then the number of frames."""
    least = max(min(2, frames // images), frames // (3 * images))
    spare = frames - least * images
    # Every way of sharing out the spare frames is as likely as any other.
    cuts = np.sort(random.choice(spare + images - 1, images - 1, replace=False))
    return np.r_[0, cuts - np.arange(images - 1), spare] + least * np.arange(images + 1)


def stitch(
    cameras: Sequence[Camera], edges: np.ndarray, random: np.random.Generator
) -> list[Frame]:
    """An image's last frame is blended with the next image, so its end is seen when it comes."""
    frames: list[Frame] = []
    for number, camera in enumerate(cameras):
        if number:
            frames[-1] = _blend(frames[-1], camera(random), random.uniform(*BLEND))
        frames += [camera(random) for _ in range(edges[number], edges[number + 1])]
    return frames


def _blend(earlier: Frame, later: Frame, share: float) -> Frame:
    def mix(a: np.ndarray, b: np.ndarray) -> np.ndarray:
        mixed = share * a.astype(np.float32) + (1 - share) * b.astype(np.float32)
        return (mixed.round() if a.dtype == np.uint8 else mixed).astype(a.dtype)

    return {part: mix(earlier[part], later[part]) for part in earlier}


class SimulatedVideos:
    def __init__(self, source: ImageText, views: Views, model: TimeTokenComposition) -> None:
        self.source, self.views, self.model = source, views, model
        self.settings = model.settings
        self.examples = Examples(model.settings, model.vocabulary)
        self.replaced = 0  # broken samples that this host has met
        self._counting = threading.Lock()

    def batches(self, positions: Positions, spare_bytes: int = 0) -> Iterator[Batch]:
        made = read_ahead(self.row, positions, self.settings.data.readers)
        for chunk in chunks(made, len(positions.slots)):
            yield jax.tree.map(lambda *rows: np.stack(rows), *chunk)

    def video(self, position: int, random: np.random.Generator) -> tuple[list[Frame], list[Event]]:
        time, pretrain = self.settings.time, self.settings.pretrain
        count = int(random.integers(pretrain.fewest_images, pretrain.most_images + 1))
        shots = [self._shot(position * pretrain.most_images + n, random) for n in range(count)]
        edges = boundaries(time.segments * time.frames_per_segment, count, random)
        # Frame n is on display at (n + 1) x frame_seconds, as in a real video.
        seconds = (edges * time.frame_seconds).tolist()
        events = [Event(seconds[n], seconds[n + 1], shot.caption) for n, shot in enumerate(shots)]
        return stitch([shot.camera for shot in shots], edges, random), events

    def row(self, position: int) -> Batch:
        """One example: a `Batch` without its first axis."""
        settings, random = self.settings, random_at(self.settings.seed, position)
        frames, events = self.video(position, random)
        duration = events[-1].end
        example = self.examples.make(
            Timeline(events, duration), self.model.sizes.packed_length, random
        )
        # A stream has no frame at its very end.
        frames = frames[: time_format(settings.time).frame_count(duration)]
        shown = example.images.reshape(settings.time.segments, settings.images_per_segment)
        seen = {}
        for part in frames[0]:
            rows = (frame[part] for frame in frames)
            images = list(grids(rows, settings.vision.grid) if part == "pixels" else rows)
            seen[part] = np.stack([*images, np.zeros_like(images[0])])[shown]  # -1 takes the zeros
        return Batch(shown >= 0, np.int32(NO_VIDEO), np.False_, example.targets, **seen)

    def _shot(self, position: int, random: np.random.Generator) -> Shot:
        """A broken sample gives way to one drawn by the example's own randomness.

        A file that cannot be read stops the run instead: the next attempt might read it, and the
        batches would then differ.
        """
        index, most = self.source.index_at(position), self.settings.pretrain.caption_tokens
        for _ in range(MOST_REPLACEMENTS):
            sample = self.source.read(index)
            encode = self.model.vocabulary.encode
            captions = [text for text in sample.captions if 0 < len(encode(text)) <= most]
            cause = f"it has no caption of 1 to {most} tokens"
            try:
                if captions:
                    caption = captions[random.integers(len(captions))]
                    return Shot(self.views.of(index, sample), caption)
            except BrokenImageError as error:
                cause = str(error)
            self._count(sample.name, cause)
            index = int(random.integers(len(self.source)))
        raise AiemError(
            f"{MOST_REPLACEMENTS} samples in a row are unusable. The last is {sample.name}: {cause}"
        )

    def _count(self, name: str, cause: str) -> None:
        with self._counting:
            self.replaced += 1
            if self.replaced <= NAMED_IN_LOG:
                log.warning("Replacing %s: %s", name, cause)
