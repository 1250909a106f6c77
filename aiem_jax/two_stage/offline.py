"""An exported two-stage model, behind `Captioner`."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.data import visual_tokens
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.grids import chunks
from aiem_jax.media.video import Video
from aiem_jax.systems.encoded import Encoded, ReadsVideos
from aiem_jax.text.time_tokens import time_format
from aiem_jax.two_stage.pipeline import Pipeline


class OfflineModel(ReadsVideos):
    online = False

    def __init__(self, pipeline: Pipeline, encoder: VisionEncoder | None) -> None:
        self.pipeline, self.assets = pipeline, pipeline.assets
        super().__init__(self.assets.settings, self.assets.reads, encoder, patches=False)

    def events(self, source: Video) -> Iterator[Event]:
        """Only once the whole video has been read."""
        encoder = self.require_encoder()
        if source.live:
            raise AiemError(f"{source.name} is live, and this model is offline: give it a file")
        images = visual_tokens.images_of(
            source, self.settings, time_format(self.settings.time).frame_times(math.inf)
        )
        batch = visual_tokens.batch_size(encoder)
        parts = [
            visual_tokens.encode(encoder, chunk, batch, False) for chunk in chunks(images, batch)
        ]
        if parts and source.end:
            pooled = np.concatenate([part.pooled for part in parts])
            yield from self.pipeline.events([self.assets.segments(pooled, source.end)])[0]

    def caption_encoded(
        self, videos: Iterable[tuple[str, Encoded]]
    ) -> Iterator[tuple[str, list[Event]]]:
        """The events that `events` gives, on all of this host's devices."""
        for group in chunks(videos, self.pipeline.group_size):
            seen = {
                name: self.assets.segments(own.visual_tokens.pooled, own.duration)
                for name, own in group
                if len(own.visual_tokens.pooled)
            }
            events = dict(zip(seen, self.pipeline.events(list(seen.values())), strict=True))
            yield from ((name, events.get(name, [])) for name, _ in group)
