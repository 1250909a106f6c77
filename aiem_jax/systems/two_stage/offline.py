"""An exported two-stage model, behind `Captioner`."""

import math
from collections.abc import Iterable, Iterator

import numpy as np

from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.data import feature_rows, visual_tokens
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.grids import chunks
from aiem_jax.media.video import Video
from aiem_jax.platform import files
from aiem_jax.systems.two_stage.pipeline import Pipeline
from aiem_jax.text.time_tokens import time_format


class OfflineModel:
    online = False

    def __init__(self, pipeline: Pipeline, encoder: VisionEncoder | None) -> None:
        self.pipeline, self.assets, self.encoder = pipeline, pipeline.assets, encoder

    def events(self, source: Video) -> Iterator[Event]:
        """Only once the whole video has been read."""
        if self.encoder is None:
            raise AiemError("this model was trained on feature files, and cannot read videos")
        if source.live:
            raise AiemError(f"{source.name} is live, and this model is offline: give it a file")
        settings = self.assets.settings
        images = visual_tokens.images_of(
            source, settings, time_format(settings.time).frame_times(math.inf)
        )
        batch = visual_tokens.batch_size(self.encoder)
        parts = [
            visual_tokens.encode(self.encoder, chunk, batch, False)
            for chunk in chunks(images, batch)
        ]
        if parts and source.end:
            pooled = np.concatenate([part.pooled for part in parts])
            yield from self.pipeline.events(self.assets.segments(pooled, source.end))

    def caption_features(
        self, paths: Iterable[files.PathLike], duration: float | None
    ) -> list[Event]:
        reads, settings = self.assets.reads, self.assets.settings
        whole, duration = feature_rows.features_for(reads, paths, duration, settings)
        return self.pipeline.events(self.assets.segments(whole.pooled, duration))
