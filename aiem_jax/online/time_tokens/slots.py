"""Feeds videos to the compiled search, several at a time, and reads what it found."""

import functools
import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.decode.beam_search import IMPOSSIBLE, Beams
from aiem_jax.decode.choosing import Hypothesis, Segment
from aiem_jax.decode.grammar import Rules
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.online.composition import Part
from aiem_jax.online.time_tokens.decoding import Decoded, Decoding, Weights
from aiem_jax.online.time_tokens.model import Clip
from aiem_jax.systems.encoded import Encoded
from aiem_jax.text.targets import read_events
from aiem_jax.text.time_tokens import time_format
from aiem_jax.text.vocabulary import Vocabulary

STORED_SEGMENTS = 16  # of a stream that are read at once, when its tokens are all there


def segments_a_device() -> int:
    """In one turn of a batched search. A CPU is kept busy by one video."""
    return 1 if jax.default_backend() == "cpu" else 128


class Found(NamedTuple):
    segments: list[Segment]
    phrases: list[np.ndarray]  # [1, k] each, or [S, k] of the global model: table rows, or -1


_Slot = tuple[str | None, Part | None, bool]  # a video's name, its part, and if that is its last


class Slots:
    """A batch of slots. Each holds the memory of one video, and takes its parts in order."""

    def __init__(
        self,
        decoding: Decoding,
        weights: Weights,
        vocabulary: Vocabulary,
        devices: LocalDevices,
        *,
        live: bool = False,
        batched: bool = False,
    ) -> None:
        """A `live` search takes one segment at a time. A `batched` one fills its devices."""
        self.decoding, self.vocabulary, self.devices = decoding, vocabulary, devices
        self.model, self.time = decoding.model, decoding.model.settings.time
        self.weights, self.times = devices.replicate(weights), time_format(self.time)
        streams = self.time.format == "stream"
        stored = STORED_SEGMENTS if streams else self.time.segments
        self.segments = 1 if live and self.time.online else stored  # of a part
        self.images = self.segments * self.model.settings.images_per_segment
        each = math.ceil(segments_a_device() / self.segments) if batched else 1
        self.slots = each * len(devices)
        cached = streams or self.segments < self.time.segments
        self.memory = self.empty = devices.split(self.model.empty_memory(self.slots, cached))

    def videos(self, videos: Iterable[tuple[str, Encoded]]) -> Iterator[tuple[str, Found]]:
        """Each video once it is done. Its slot then goes to the next one."""
        found: dict[str, Found] = {}
        for turn, results in self._ahead(self._turns(videos)):
            for (name, _, last), result in zip(turn, results, strict=False):
                if name is not None:
                    so_far = found.setdefault(name, Found([], []))
                    so_far.segments.extend(result.segments)
                    so_far.phrases.extend(result.phrases)
                    if last:
                        yield name, found.pop(name)

    def _turns(self, videos: Iterable[tuple[str, Encoded]]) -> Iterator[list[_Slot]]:
        """Every slot's next part, until no video is left."""
        waiting, per_segment = iter(videos), self.time.frames_per_segment

        def one_after_another() -> Iterator[_Slot]:
            for name, (visual_tokens, duration, *_) in waiting:
                firsts = range(0, self.times.segment_count(duration), self.segments)
                for number, first in enumerate(firsts):
                    rows = slice(number * self.images, (number + 1) * self.images)
                    part = Part(visual_tokens.take(rows), first * per_segment, duration)
                    yield name, part, first == firsts[-1]

        slots = [one_after_another() for _ in range(self.slots)]
        while True:
            turn = [next(slot, (None, None, False)) for slot in slots]
            if all(part is None for _, part, _ in turn):
                return
            yield turn

    def _ahead(self, turns: Iterable[list[_Slot]]) -> Iterator[tuple[list[_Slot], list[Found]]]:
        """The devices search one turn while the host reads the turn before."""
        before = None
        for turn in turns:
            now = turn, self.start([part for _, part, _ in turn])
            if before:
                yield before[0], before[1]()
            before = now
        if before:
            yield before[0], before[1]()

    def start(self, parts: Sequence[Part | None]) -> Callable[[], list[Found]]:
        """Sets the devices going on a part for each slot. Call the result to wait for them."""
        shapes = self.model.clip_shapes(self.slots, self.segments)
        clip = jax.tree.map(lambda array: np.zeros(array.shape, array.dtype), shapes)
        rules = np.zeros((self.slots, self.segments if self.time.online else 1, 5), np.int32)
        for slot, part in enumerate(parts):
            if part is not None:  # other rows keep a longest of 0, and so stay silent
                self._fill(clip, slot, part.visual_tokens)
                for row, segment in enumerate(self._numbers(part)):
                    limits = self.times.limits(segment, part.duration)
                    rules[slot, row] = *limits, 1, self.model.sizes.target_length
        begins = np.array([part is None or part.first == 0 for part in parts])
        if begins.all():
            self.memory = self.empty
        elif begins.any():
            self.memory = self.devices.map(_chosen, (), begins, self.empty, self.memory)
        decoded, self.memory = self.devices.map(
            self.decoding, self.weights, clip, self.memory, Rules(*rules.reshape(-1, 5).T)
        )
        return functools.partial(self._read, parts, decoded)

    def _fill(self, clip: Clip, slot: int, visual_tokens: VisualTokens) -> None:
        images = len(visual_tokens.pooled)
        for array, rows in zip(clip, (*visual_tokens, True), strict=True):
            if array is not None:
                array[slot].reshape(self.images, *array.shape[3:])[:images] = rows

    def _numbers(self, part: Part) -> range:
        """The part's segments that are inside the video, and have a target."""
        if not (part.first or len(part.visual_tokens.pooled)):  # shorter than one frame interval
            return range(0)
        count = math.inf if part.duration == math.inf else self.times.segment_count(part.duration)
        first = part.first // self.time.frames_per_segment
        return range(first, int(min(first + self.segments, count)))

    def _read(self, parts: Sequence[Part | None], decoded: Decoded) -> list[Found]:
        probabilities, starts, beams, phrases = jax.device_get(decoded)
        results, rows = [], len(probabilities) // self.slots
        for slot, part in enumerate(parts):
            results.append(Found([], []))
            if part is None:
                continue
            seconds = self.time.seconds_a_segment(part.duration)
            seconds = seconds if self.time.online else part.duration
            for row, number in enumerate(self._numbers(part), slot * rows):
                own = Beams(*(array[row] for array in beams))
                span = number * seconds, min((number + 1) * seconds, part.duration)
                hypotheses = list(self._hypotheses(own, number, part.duration))
                place = self.times.bins - 1, number, part.duration
                begun = [round(self.times.decode(n, *place)[0], 6) for n in starts[row].tolist()]
                results[-1].segments.append(
                    Segment(*span, float(probabilities[row]), hypotheses, begun)
                )
                if phrases is not None:
                    retrieved = phrases[slot].reshape(rows, -1, phrases.shape[-1])
                    results[-1].phrases.append(retrieved[row % rows])
        return results

    def _hypotheses(self, beams: Beams, segment: int, duration: float) -> Iterator[Hypothesis]:
        eos = self.vocabulary.ids.eos
        decode = self.model.settings.decode
        if not (decode.pool_beams or decode.length_penalty):  # the others were left unfinished
            beams = Beams(*(array[:1] for array in beams))
        for tokens, log_probs, score in zip(*(array.tolist() for array in beams), strict=True):
            if score > IMPOSSIBLE / 2 and tokens[0] != eos:
                read = segment, duration, self.times, self.vocabulary
                yield Hypothesis(
                    read_events(tokens, log_probs, *read), score, tokens.index(eos) + 1
                )


def _chosen(_: object, rows: jax.Array, these: object, others: object) -> object:
    return jax.tree.map(lambda a, b: jax.vmap(jnp.where)(rows, a, b), these, others)
