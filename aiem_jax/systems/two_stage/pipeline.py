"""The trained networks at work on one video: features, proposals, captions, re-ranking."""

import dataclasses
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import numpy as np

from aiem_jax.events import Event
from aiem_jax.media.grids import chunks
from aiem_jax.nn.layers import Params
from aiem_jax.nn.sharding import to_device
from aiem_jax.systems.two_stage import rerank
from aiem_jax.systems.two_stage.assets import MAKERS, Assets, Switches, captioner_name
from aiem_jax.systems.two_stage.contexts import View
from aiem_jax.systems.two_stage.fusion import fuse
from aiem_jax.systems.two_stage.pointer import Choices
from aiem_jax.systems.two_stage.ranking import Candidates, best_windows, sliding_windows
from aiem_jax.systems.two_stage.segments import Segments, padded

EVENTS_A_BATCH = 8


class Caption(NamedTuple):
    tokens: np.ndarray  # without EOS
    sentence: str
    probability: float  # the geometric mean over its tokens


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _apply(model: nn.Module, method: str, sizes: tuple[int, ...], params: Params, *x: Any) -> Any:
    return model.apply({"params": params}, *x, *sizes, method=method)


def stack(rows: Sequence[Any]) -> Any:
    """From like trees of arrays to one batch."""
    return jax.tree.map(lambda *arrays: np.stack(arrays), *rows)


class Pipeline:
    """`weights` are by network. Only those that a method uses need be there."""

    def __init__(self, assets: Assets, weights: Mapping[str, Params]) -> None:
        self.assets, self.settings = assets, assets.settings
        self.own, self.weights = assets.settings.two_stage, to_device(dict(weights))
        self.words = to_device(assets.vocabulary.words())

    def _run(self, model: nn.Module, name: str, *inputs: Any) -> Any:
        """On one example."""
        outputs = _apply(model, "__call__", (), self.weights[name], *stack([inputs]))
        return jax.tree.map(lambda array: np.asarray(array)[0], outputs)

    def _length(self, video: Segments) -> int:
        """Videos are padded to a few lengths, since each is compiled anew."""
        return min(max(64, 1 << (video.count - 1).bit_length()), self.settings.time.segments)

    def with_sets(self, video: Segments, names: Iterable[str]) -> Segments:
        """With those learned feature sets among `names` that it lacks."""
        made = {}
        for name in MAKERS.keys() & set(names) - video.sets.keys():
            rows = padded(video.rows(), self._length(video))
            outputs = self._run(self.assets.feature_model(MAKERS[name]), MAKERS[name], rows)
            made[name] = outputs[: video.count].astype(np.float16)
        return video.adding(made) if made else video

    def candidates(self, video: Segments) -> Candidates:
        length, windows = self._length(video), sliding_windows(video.count)
        spans, most = video.edges[windows], most_windows(length)
        inputs = (
            padded(video.rows(), length),
            *(padded(a, most) for a in (windows, video.places(spans))),
        )
        logits, features = self._run(self.assets.ranker(), "ranking", *inputs)
        scores = np.exp(-np.logaddexp(0, -logits[: len(windows)].astype(np.float64)))
        kept = best_windows(spans, scores, self.own.ranking.candidates, self.own.ranking.nms)
        return Candidates(spans[kept], scores[kept], features[kept])

    def proposals(self, video: Segments) -> tuple[np.ndarray, np.ndarray]:
        """Spans [N, 2] in the order of their starts, and their quality [N]."""
        found, wanted, most = (
            self.candidates(video),
            self.own.proposals,
            self.own.pointer.most_events,
        )
        if wanted.method == "ranking":
            kept = found.scores >= min(wanted.threshold, found.scores.max())
            return found.spans[kept], found.scores[kept]
        choices = Choices.of(found, video, self.own.ranking.candidates)

        def next_pick(picked: Sequence[int]) -> np.ndarray:
            so_far = padded(np.array(picked, np.int32), most, -1)
            logs = self._run(self.assets.pointer(), "pointer", choices, so_far)[len(picked)]
            return np.exp(np.r_[logs[: len(found.spans)], logs[-1]].astype(np.float64))

        if wanted.method == "pointer":
            selected = fuse(np.ones_like(found.scores), next_pick, 1, most)
        else:
            selected = fuse(found.scores, next_pick, wanted.k, most)
        order = sorted(selected)
        return found.spans[order], np.array([selected[index] for index in order])

    def captions(self, switches: Switches, video: Segments, spans: np.ndarray) -> list[Caption]:
        """One captioner's, for spans [N, 2] in the order of their starts."""
        viewer, video = self.assets.viewer(switches), self.with_sets(video, switches)
        size = 1 if "sentence" in switches else EVENTS_A_BATCH  # each waits for the one before
        done: list[Caption] = []
        for targets in chunks(range(len(spans)), size):
            said = [caption.tokens for caption in done] if "sentence" in switches else []
            views = [viewer.view(video, spans, target, said) for target in targets]
            done += self._decode(switches, views + views[-1:] * (size - len(views)))[: len(views)]
        return done

    def _decode(self, switches: Switches, views: Sequence[View]) -> list[Caption]:
        model, vocabulary = self.assets.captioner(switches), self.assets.vocabulary
        sizes = self.settings.decode.beams, self.settings.decoder.max_tokens, self.own.no_repeats
        params = self.weights[captioner_name(switches)]
        beams = jax.device_get(_apply(model, "best", sizes, params, stack(views), self.words))
        found = []
        for row, log_probs in zip(beams.tokens[:, 0], beams.log_probs[:, 0], strict=True):
            tokens = row[row != vocabulary.ids.eos]
            probability = float(np.exp(log_probs[: len(tokens) + 1].mean()))
            found.append(Caption(tokens, vocabulary.decode(tokens.tolist()), probability))
        return found

    def ranked(self, video: Segments, keep: int | None = None) -> np.ndarray:
        """Its proposals [N, 2], best first; or the best `keep`, perhaps in no order."""
        spans, quality = self.proposals(video)
        if len(spans) <= (keep or 0):
            return spans
        captions = self.captions(self.own.ensemble[0], video, spans)
        ease, priors = np.array([one.probability for one in captions]), self.assets.facts.priors
        weights = dataclasses.replace(self.own.rerank, keep=keep or len(spans))
        return spans[rerank.best_proposals(spans / video.duration, quality, ease, priors, weights)]

    def events(self, video: Segments) -> list[Event]:
        """The whole system. Events come in the order of their ends."""
        video = self._with_all_sets(video)
        return self.describe(video, self.ranked(video, self.own.rerank.keep))

    def describe(self, video: Segments, spans: np.ndarray) -> list[Event]:
        ensemble, weights = self.own.ensemble, self.own.rerank
        video = self._with_all_sets(video)
        spans = spans[np.lexsort(spans.T[::-1])]
        offers = [self.captions(switches, video, spans) for switches in ensemble]
        events = []
        for (start, end), *offered in zip(spans.round(6).tolist(), *offers, strict=True):
            best = offered[0]
            if len(offered) > 1:
                sentences = [caption.sentence for caption in offered]
                predicted = self._concepts(video, (start, end))
                best = offered[rerank.best_caption(sentences, predicted, weights)]
            if best.sentence:
                events.append(Event(start, end, best.sentence, best.probability))
        return sorted(events, key=lambda event: (event.end, event.start))

    def _with_all_sets(self, video: Segments) -> Segments:
        ensemble = self.own.ensemble
        needed = {name for switches in ensemble for name in switches}
        return self.with_sets(video, needed | ({"semantic"} if len(ensemble) > 1 else set()))

    def _concepts(self, video: Segments, span: tuple[float, float]) -> dict[str, float]:
        """An event's, max-pooled as in training."""
        chances = video.sets["semantic"][video.spread(span, self.own.concepts.instances)].max(0)
        return dict(zip(self.assets.facts.concepts, chances.tolist(), strict=True))


@functools.cache
def most_windows(length: int) -> int:
    return len(sliding_windows(length)) + length  # a shorter video may have a few more at its end
