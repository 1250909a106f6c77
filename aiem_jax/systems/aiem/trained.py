"""A trained model, and the ways to feed it: frames as they come, stored tokens, feature files."""

import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from aiem_jax.backbones.towers import VisionEncoder
from aiem_jax.data import visual_tokens
from aiem_jax.decode import choosing
from aiem_jax.decode.choosing import Chooser, Segment
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media import video
from aiem_jax.media.grids import grids
from aiem_jax.nn.layers import Params
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.nn.runtime import for_search
from aiem_jax.platform import files
from aiem_jax.systems.aiem.assets import Assets
from aiem_jax.systems.aiem.decoding import Decoding, Weights
from aiem_jax.systems.aiem.search import Found, Part, Search
from aiem_jax.systems.aiem.shown_phrases import ShownPhrases
from aiem_jax.systems.encoded import Encoded, ReadsVideos, arrivals
from aiem_jax.text.time_tokens import time_format


class TrainedModel(ReadsVideos):
    def __init__(
        self,
        assets: Assets,
        params: Params,
        encoder: VisionEncoder | None = None,
        retrieves: bool = True,
    ) -> None:
        super().__init__(assets.settings, assets.reads, encoder, assets.sizes.patches > 0)
        self.assets, self.times = assets, time_format(self.settings.time)
        self.decoding = Decoding(assets.model(), assets.vocabulary.ids, retrieves)
        params = for_search(params, self.decoding.model.runtime)
        self.device = LocalDevices(1)
        weights = Weights(params, assets.vocabulary.words(), assets.phrase_index())
        self.weights = self.device.replicate(weights._replace(floor=None))

    def events(self, source: video.Video) -> Iterator[Event]:
        """Each event, as soon as the last frame of its segment has come."""
        encoder = self.require_encoder()
        time, settings = self.settings.time, self.settings
        duration = math.inf if time.format == "stream" else _duration(source)
        frames = source.frames(self.times.frame_times(duration), settings.vision.frame_size)
        search, reader = self._search(self.device, live=True), _Reader(self, duration)
        wanted = search.segments * time.frames_per_segment
        for new, first, end in arrivals(source, frames, wanted, time):
            if time.format == "stream" or end == math.inf:  # a known duration leaves no rest
                images = list(grids(new, settings.vision.grid))
                encoded = visual_tokens.encode(encoder, images, search.images, self.patches)
                part = Part(encoded, first // time.frames_per_segment, min(duration, end))
                yield from reader.events(search.start([part])()[0])

    def caption_visual_tokens(
        self, whole: visual_tokens.VisualTokens, duration: float
    ) -> list[Event]:
        """From tokens that are already encoded."""
        [(_, found)] = self._search(self.device).videos([("", Encoded(whole, duration))])
        return _Reader(self, duration).events(found)

    def caption_features(
        self, paths: Iterable[files.PathLike], duration: float | None
    ) -> list[Event]:
        """With their phrases, which `caption_encoded` leaves out."""
        encoded = self.encode_features(paths, duration)
        return self.caption_visual_tokens(encoded.visual_tokens, encoded.duration)

    def search(
        self, videos: Iterable[tuple[str, Encoded]], floor: float | None = None
    ) -> Iterator[tuple[str, list[Segment]]]:
        """Each video's segments, searched on all of this host's devices.

        Those whose probability is above the `floor` have hypotheses. `choosing.choose` can then try
        any setting that needs no lower one. The default floor is what the model's own need.
        """
        search = self._search(LocalDevices(), floor, batched=True)
        return ((name, found.segments) for name, found in search.videos(videos))

    def caption_encoded(
        self, videos: Iterable[tuple[str, Encoded]]
    ) -> Iterator[tuple[str, list[Event]]]:
        """The events that `events` gives, without their phrases."""
        for name, segments in self.search(videos):
            yield name, choosing.choose(segments, self.settings.decode)

    def _search(self, devices: LocalDevices, floor: float | None = None, **how: bool) -> Search:
        floor = choosing.floor(self.settings.decode) if floor is None else floor
        weights = self.weights._replace(floor=np.float32(floor))
        return Search(self.decoding, weights, self.assets.vocabulary, devices, **how)


class _Reader:
    """Turns what is found in one video into events with their phrases."""

    def __init__(self, model: TrainedModel, duration: float) -> None:
        self.chooser = Chooser(model.settings.decode)
        seconds = model.settings.time.seconds_a_segment(duration)
        self.phrases = ShownPhrases(model.assets.table, seconds)

    def events(self, found: Found) -> list[Event]:
        events: list[Event] = []
        for segment, retrieved in itertools.zip_longest(*found, fillvalue=()):
            self.phrases.add(retrieved)
            events += map(self.phrases.attach, self.chooser.add(segment))  # type: ignore[arg-type]
        return events


def _duration(source: video.Video) -> float:
    if source.live:
        raise AiemError(
            f"{source.name} is live, and this model needs a video's duration in advance: give it a "
            "file, or train with time.format=stream"
        )
    return video.duration(source.source)  # type: ignore[arg-type]
