"""A trained model, and the ways to feed it: frames as they come, stored tokens, feature files."""

import dataclasses
import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.data import feature_rows, footage
from aiem_jax.data.footage import Footage
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media import video
from aiem_jax.media.grids import grids
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import for_inference
from aiem_jax.nn.sharding import to_device
from aiem_jax.phrases.swapping import table_for
from aiem_jax.platform import files
from aiem_jax.systems.aiem.assets import Assets
from aiem_jax.systems.aiem.decoding import Decoding, Weights
from aiem_jax.systems.aiem.reading import Reading
from aiem_jax.text.time_tokens import time_format
from aiem_jax.train import model_folder

STORED_SEGMENTS = 16  # of a stream that are read at once, when its tokens are all there


class TrainedModel:
    def __init__(
        self,
        assets: Assets,
        params: Params,
        encoder: VisionEncoder | None = None,
        retrieves: bool = True,
    ) -> None:
        self.assets, self.settings, self.encoder = assets, assets.settings, encoder
        self.times = time_format(self.settings.time)
        self.decoding = Decoding(assets.model(), assets.vocabulary.ids, retrieves)
        params = for_inference(params, self.decoding.model.runtime)
        self.weights = to_device(Weights(params, assets.vocabulary.words(), assets.phrase_index()))

    @classmethod
    def load(
        cls, path: files.PathLike, phrases: files.PathLike | None = None, retrieve: bool = True
    ) -> "TrainedModel":
        assets, params, vit = model_folder.load(files.absolute(path))
        retrieval = assets.settings.retrieval
        if phrases is not None:
            if assets.table is None or not retrieval.chance or not retrieve:
                raise AiemError(f"{path} is run without retrieval, so phrases would change nothing")
            assets = dataclasses.replace(assets, table=table_for(phrases, assets.table))
        encoder = VisionEncoder(*vit, assets.settings.compute) if vit else None
        return cls(assets, params, encoder, retrieve and retrieval.chance > 0)

    def events(self, source: video.Video) -> Iterator[Event]:
        """Each event, as soon as the last frame of its segment has come."""
        if self.encoder is None:
            raise AiemError("this model was trained on feature files, and cannot read videos")
        time, settings = self.settings.time, self.settings
        duration = math.inf if time.format == "stream" else _duration(source)
        frames = source.frames(self.times.frame_times(duration), settings.vision.frame_size)
        reading = Reading(self, 1 if time.online else time.segments)
        wanted, count = reading.segments * time.frames_per_segment, 0

        def encode(frames: Sequence[np.ndarray]) -> Footage:
            assert self.encoder is not None
            images = list(grids(frames, settings.vision.grid))
            return footage.encode(
                self.encoder, images, reading.images, self.assets.sizes.patches > 0
            )

        chunk: list[np.ndarray] = []
        stall = None
        try:
            for frame in frames:
                chunk.append(frame)
                count += 1
                if len(chunk) == wanted:
                    yield from reading.take(encode(chunk), duration)
                    chunk = []
        except video.StalledError as error:  # some streams end no other way
            stall = error
        if time.format == "stream":
            # The last segment always lacks a frame, which is how the model sees the end.
            end = max(source.end or 0, count * time.frame_seconds + 1e-3)
            yield from reading.take(encode(chunk), end) if count else []
        if stall:
            raise stall

    def caption_footage(self, whole: Footage, duration: float) -> list[Event]:
        """The events that `events` gives, from tokens that are already encoded."""
        if not len(whole.pooled):  # shorter than one frame interval
            return []
        time = self.settings.time
        segments = self.times.segment_count(duration) if time.format == "stream" else time.segments
        reading = Reading(self, STORED_SEGMENTS if time.format == "stream" else segments)
        starts = range(0, segments * self.settings.images_per_segment, reading.images)
        parts = (whole.take(slice(start, start + reading.images)) for start in starts)
        return [event for part in parts for event in reading.take(part, duration)]

    def caption_features(
        self, paths: Iterable[files.PathLike], duration: float | None
    ) -> list[Event]:
        whole, duration = feature_rows.features_for(
            self.assets.reads, paths, duration, self.settings
        )
        return self.caption_footage(whole, duration)


def _duration(source: video.Video) -> float:
    if source.live:
        raise AiemError(
            f"{source.name} is live, and this model needs a video's duration in advance: give it a "
            "file, or train with time.format=stream"
        )
    return video.duration(source.source)  # type: ignore[arg-type]
