"""A trained span model whose events are the runs of frames that it names alike."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from aiem_jax.decode.calibration import timing
from aiem_jax.decode.runs import Run, RunChooser
from aiem_jax.errors import AiemError
from aiem_jax.events import Event, spans_of
from aiem_jax.nn.layers import Params
from aiem_jax.online.composition import Part
from aiem_jax.online.spans.composition import SpanComposition
from aiem_jax.online.spans.describing import SHOWN_PHRASES
from aiem_jax.online.spans.networks import Networks
from aiem_jax.online.spans.scoring import Scanned, ScoringSearch
from aiem_jax.settings import Decode

# Validation keeps the first of each unless another is better.
SILENCES = 0.5, 0.65, 0.35, 0.8, 0.2, 0.9, 0.1, 0.97
APPEARANCES = 0.3, 0.0, 0.15, 0.5, 0.75, 1.0


@dataclass(frozen=True)
class _Naming:
    networks: Networks
    count: int

    def __call__(self, weights: Any, reduced: Any, valid: jax.Array) -> jax.Array:
        """Chances [B, count, waits, streams, C] as of the last frames, or 0 outside the video."""
        (params, frozen), namer, length = weights, self.networks.namer, valid.shape[1]
        assert namer is not None
        frames = self.networks.reduced_frames(frozen, reduced, valid)
        logits: Any = namer.apply({"params": params["namer"]}, frames)
        named = np.arange(length)[-self.count :, None] - np.arange(namer.waits)
        return jax.nn.softmax(logits[:, -self.count :]) * valid[:, named, None, None]


class NamingSearch(ScoringSearch):
    def __init__(self, model: SpanComposition, params: Params) -> None:
        if model.labels is None:
            raise AiemError("decode.naming needs a model whose training events repeat their labels")
        super().__init__(model, params, _Naming)
        self.labels = model.labels
        # Silence is not the first key, whose ties go to saying least: that leaves gaps.
        self.operating_points = {"decode.naming": (True,), "decode.silence": SILENCES}
        if model.streams:
            self.operating_points["decode.appearance"] = APPEARANCES

    def live(self, parts: Iterable[Part], duration: float) -> Iterator[Event]:
        decode = self.settings.decode
        chooser = self._chooser(decode)
        for scores, recent, forgotten, end, _ in self.live_scores(parts):
            runs = chooser.add(_joined(scores, decode.appearance))
            yield from self._events(runs, forgotten + len(recent.pooled), end)

    def times(self, scanned: Scanned, decode: Decode) -> np.ndarray:
        """With a third column, for the label."""
        runs, video = self._runs(scanned, decode), scanned.video
        seconds = self.seconds(runs, len(video.visual_tokens.pooled), video.duration)
        return np.c_[seconds, [run.label for run in runs]]

    def timing(self, found: np.ndarray, true: Sequence[Event]) -> float:
        """Each label is moved to a time of its own, so that only events of one label overlap."""
        spans = spans_of(true)
        apart = max(spans.max(initial=0), found[:, 1].max(initial=0)) + 1
        spans = spans + apart * self.labels.of_events(true)[:, None]
        return timing(found[:, :2] + apart * found[:, 2:], spans)

    def events(
        self, videos: Iterable[tuple[str, Scanned]], decode: Decode
    ) -> Iterator[tuple[str, list[Event]]]:
        for name, scanned in videos:
            count, duration = len(scanned.video.visual_tokens.pooled), scanned.video.duration
            yield name, self._events(self._runs(scanned, decode), count, duration)

    def _chooser(self, decode: Decode) -> RunChooser:
        """Each part of the video ends with a stride, so strides do not delay any event."""
        lookahead, wait = self.settings.lookahead, self.settings.wait
        stride = max(n for n in range(1, lookahead + 1) if self.frames_a_part % n == 0)
        return RunChooser(self.labels.transitions, decode.silence, wait - 1, stride)

    def _runs(self, scanned: Scanned, decode: Decode) -> list[Run]:
        return self._chooser(decode).add(_joined(scanned.scores, decode.appearance))

    def _events(self, runs: Sequence[Run], count: int, duration: float) -> list[Event]:
        events, sentences = [], self.labels.sentences
        for run, (start, end) in zip(
            runs, self.seconds(runs, count, duration).tolist(), strict=True
        ):
            likely = np.argsort(-run.chances[1:], kind="stable")[:SHOWN_PHRASES]
            phrases, score = tuple(sentences[n] for n in likely), float(run.chances[run.label])
            sentence, given_at = sentences[run.label - 1], self.given_at(run.after, count, duration)
            events.append(Event(start, end, sentence, score, phrases, given_at=given_at))
        return events


def _joined(chances: np.ndarray, appearance: float) -> np.ndarray:
    """[..., streams, C] -> [..., C]: a geometric mean, of which the first stream has this share."""
    others = chances.shape[-2] - 1
    shares = [appearance, *[(1 - appearance) / others] * others] if others else [1]
    joined = np.prod((chances + 1e-9) ** np.array(shares)[:, None], -2)
    inside = np.asarray(chances.any((-2, -1)))
    return joined / joined.sum(-1, keepdims=True) * inside[..., None]
