"""A trained model of the paper's composition: it searches segments, and chooses among events."""

import itertools
from collections.abc import Iterable, Iterator, Sized
from typing import Any

import numpy as np

from aiem_jax.decode import choosing
from aiem_jax.events import Event, spans_of
from aiem_jax.nn.layers import Params
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.nn.runtime import for_search
from aiem_jax.online.composition import Part, Search
from aiem_jax.online.time_tokens.composition import TimeTokenComposition
from aiem_jax.online.time_tokens.decoding import Decoding, Weights
from aiem_jax.online.time_tokens.shown_phrases import ShownPhrases
from aiem_jax.online.time_tokens.slots import Found, Slots
from aiem_jax.settings import Decode
from aiem_jax.systems.encoded import Encoded

OPERATING_POINTS: dict[str, tuple[Any, ...]] = {
    "decode.silence": (0.0, 0.2, 0.35, 0.5, 0.6, 0.7, 0.8, 0.9),
    "decode.start_quantile": (1.0, 0.5, 0.3, 0.15),
    "decode.accumulate": (False, True),
    "decode.pool_beams": (False, True),
    "decode.nms": (0.4, 0.1, 0.7),
}


class TimeTokenSearch(Search):
    def __init__(self, model: TimeTokenComposition, params: Params, retrieves: bool) -> None:
        self.model, self.settings = model, model.settings
        time, decode = self.settings.time, self.settings.decode
        self.frames_a_part = time.frames_per_segment * (1 if time.online else time.segments)
        self.operating_points = OPERATING_POINTS
        if not (decode.pool_beams or decode.length_penalty):  # only the best beam is finished
            self.operating_points = OPERATING_POINTS | {"decode.pool_beams": (False,)}
        self.decoding = Decoding(model.model(), model.vocabulary.ids, retrieves)
        params = for_search(params, self.decoding.model.runtime)
        weights = Weights(params, model.vocabulary.words(), model.phrase_index(), None)
        self.weights = LocalDevices(1).replicate(weights)

    def live(self, parts: Iterable[Part], duration: float) -> Iterator[Event]:
        decode = self.settings.decode
        slots = self._slots(LocalDevices(1), choosing.floor(decode), live=True)
        reader = _Reader(self.model, decode, duration)
        for part in parts:
            yield from reader.events(slots.start([part])()[0])

    def scan(
        self, videos: Iterable[tuple[str, Encoded]], any_point: bool = False
    ) -> Iterator[tuple[str, tuple[Found, float]]]:
        """Only segments whose probability of speaking is above a floor get hypotheses."""
        floor, durations = choosing.floor(self.settings.decode), {}
        floor = min(floor, choosing.LEAST_EVIDENCE) if any_point else floor

        def noted() -> Iterator[tuple[str, Encoded]]:
            for name, video in videos:
                durations[name] = video.duration
                yield name, video

        alone = isinstance(videos, Sized) and len(videos) == 1
        slots = self._slots(LocalDevices(1 if alone else None), floor, batched=not alone)
        return ((name, (found, durations.pop(name))) for name, found in slots.videos(noted()))

    def times(self, scanned: tuple[Found, float], decode: Decode) -> np.ndarray:
        return spans_of(choosing.choose(scanned[0].segments, decode))

    def events(
        self, videos: Iterable[tuple[str, tuple[Found, float]]], decode: Decode
    ) -> Iterator[tuple[str, list[Event]]]:
        for name, (found, duration) in videos:
            yield name, _Reader(self.model, decode, duration).events(found)

    def _slots(self, devices: LocalDevices, floor: float, **how: bool) -> Slots:
        weights = self.weights._replace(floor=np.float32(floor))
        return Slots(self.decoding, weights, self.model.vocabulary, devices, **how)


class _Reader:
    """Turns what is found in one video into events with their phrases."""

    def __init__(self, model: TimeTokenComposition, decode: Decode, duration: float) -> None:
        self.chooser = choosing.Chooser(decode)
        self.phrases = ShownPhrases(model.table, model.settings.time.seconds_a_segment(duration))

    def events(self, found: Found) -> list[Event]:
        events: list[Event] = []
        for segment, retrieved in itertools.zip_longest(
            found.segments, found.phrases, fillvalue=()
        ):
            self.phrases.add(retrieved)
            events += map(self.phrases.attach, self.chooser.add(segment))  # type: ignore[arg-type]
        return events
