"""The trained networks at work on a group of videos: features, proposals, captions, re-ranking."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np

from aiem_jax.decode.beam_search import Beams
from aiem_jax.events import Event
from aiem_jax.nn.layers import Params
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.two_stage import rerank
from aiem_jax.two_stage.assets import MAKERS, Assets, Switches, captioner_name
from aiem_jax.two_stage.fusion import fuse
from aiem_jax.two_stage.networks import Method, Networks
from aiem_jax.two_stage.pointer import Choices
from aiem_jax.two_stage.ranking import Candidates, best_windows, sliding_windows
from aiem_jax.two_stage.segments import Segments, padded

BATCHES_A_GROUP = 4  # of videos; more would leave fewer batches part empty, and take more memory

Videos = Sequence[Segments]
Spans = Sequence[np.ndarray]  # [N, 2] for each video


class Caption(NamedTuple):
    tokens: np.ndarray  # without EOS
    sentence: str
    probability: float  # the geometric mean over its tokens


class Pipeline:
    """`weights` are by network. Only those that a method uses need be there.

    Each method gives a result for each of its videos, which does not depend on the others.
    """

    def __init__(self, assets: Assets, weights: Mapping[str, Params]) -> None:
        self.assets, self.settings, self.own = assets, assets.settings, assets.settings.two_stage
        self.networks = Networks(weights, LocalDevices())
        self.words = self.networks.devices.replicate(assets.vocabulary.words())
        self.group_size = BATCHES_A_GROUP * self.networks.videos  # to give a method at once

    def _on_whole_videos(
        self, name: str, model: nn.Module, videos: Videos, example: Callable[[Segments, int], Any]
    ) -> Iterator[tuple[Segments, Any]]:
        """In any order. Videos are padded to a few lengths, since each is compiled anew."""

        def length(video: Segments) -> int:
            return min(max(64, 1 << (video.count - 1).bit_length()), self.settings.time.segments)

        for size in sorted(set(map(length, videos))):
            alike = [video for video in videos if length(video) == size]
            examples = map(example, alike, itertools.repeat(size))
            outputs = self.networks.run(name, Method(model), examples, self.networks.videos)
            yield from zip(alike, outputs, strict=True)

    def with_sets(self, videos: Videos, names: Iterable[str]) -> list[Segments]:
        """With those learned feature sets among `names` that they lack."""
        done = {video: video for video in videos}
        for name in sorted(MAKERS.keys() & set(names)):
            lacking = [video for video in videos if name not in video.sets]
            model = self.assets.feature_model(MAKERS[name])
            for video, rows in self._on_whole_videos(MAKERS[name], model, lacking, _padded_rows):
                done[video] = done[video].adding({name: rows[: video.count].astype(np.float16)})
        return [done[video] for video in videos]

    def candidates(self, videos: Videos) -> list[Candidates]:
        keys, found = self.own.ranking, {}
        outputs = self._on_whole_videos("ranking", self.assets.ranker(), videos, every_window)
        for video, (logits, features) in outputs:
            spans = video.edges[sliding_windows(video.count)]
            scores = np.exp(-np.logaddexp(0, -logits[: len(spans)].astype(np.float64)))
            kept = best_windows(spans, scores, keys.candidates, keys.nms)
            found[video] = Candidates(spans[kept], scores[kept], features[kept])
        return [found[video] for video in videos]

    def proposals(self, videos: Videos) -> list[tuple[np.ndarray, np.ndarray]]:
        """Spans [N, 2] in the order of their starts, and their quality [N]."""
        found, wanted = self.candidates(videos), self.own.proposals
        if wanted.method == "ranking":
            good = [own.scores >= min(wanted.threshold, own.scores.max()) for own in found]
            return [(own.spans[at], own.scores[at]) for own, at in zip(found, good, strict=True)]
        most, slots = self.own.pointer.most_events, self.own.ranking.candidates
        choices = [Choices.of(*pair, slots) for pair in zip(found, videos, strict=True)]

        def next_picks(picked: Mapping[int, Sequence[int]]) -> list[np.ndarray]:
            examples = ((choices[n], padded(np.array(picked[n], "i4"), most, -1)) for n in picked)
            method, size = Method(self.assets.pointer()), self.networks.videos
            outputs = zip(picked, self.networks.run("pointer", method, examples, size), strict=True)
            logs = (
                steps[len(picked[n]), [*range(len(found[n].spans)), -1]] for n, steps in outputs
            )
            return [np.exp(own.astype(np.float64)) for own in logs]

        if wanted.method == "pointer":
            selected = fuse([np.ones_like(own.scores) for own in found], next_picks, 1, most)
        else:
            selected = fuse([own.scores for own in found], next_picks, wanted.k, most)
        return [
            (own.spans[sorted(quality)], np.array([quality[index] for index in sorted(quality)]))
            for own, quality in zip(found, selected, strict=True)
        ]

    def captions(self, switches: Switches, videos: Videos, spans: Spans) -> list[list[Caption]]:
        """One captioner's, for spans in the order of their starts."""
        viewer, videos = self.assets.viewer(switches), self.with_sets(videos, switches)
        sizes = self.settings.decode.beams, self.settings.decoder.max_tokens, self.own.no_repeats
        search = Method(self.assets.captioner(switches), "best", sizes)
        done: list[list[Caption]] = [[] for _ in videos]

        def caption(targets: Sequence[tuple[int, int]], size: int) -> None:
            said = [[one.tokens for one in own] for own in done]
            views = ((viewer.view(videos[n], spans[n], at, said[n]),) for n, at in targets)
            found = self.networks.run(captioner_name(switches), search, views, size, self.words)
            for (number, _), beams in zip(targets, found, strict=True):
                done[number].append(self._best(beams))

        every = [(number, at) for number, own in enumerate(spans) for at in range(len(own))]
        if "sentence" in switches:  # each waits for the one before it in its video
            for turn in range(max(map(len, spans), default=0)):
                caption([(number, at) for number, at in every if at == turn], self.networks.videos)
        else:
            caption(every, self.networks.events)
        return done

    def _best(self, beams: Beams) -> Caption:
        vocabulary, row = self.assets.vocabulary, np.asarray(beams.tokens[0])
        tokens = row[row != vocabulary.ids.eos]
        probability = float(np.exp(beams.log_probs[0, : len(tokens) + 1].mean()))
        return Caption(tokens, vocabulary.decode(tokens.tolist()), probability)

    def ranked(self, videos: Videos, keep: int | None = None) -> list[np.ndarray]:
        """Their proposals [N, 2], best first; or the best `keep`, perhaps in no order."""
        proposals, priors = self.proposals(videos), self.assets.facts.priors
        ranked = [spans for spans, _ in proposals]
        many = [number for number, spans in enumerate(ranked) if len(spans) > (keep or 0)]
        captions = self.captions(
            self.own.ensemble[0], [videos[n] for n in many], [ranked[n] for n in many]
        )
        for number, own in zip(many, captions, strict=True):
            (spans, quality), ease = proposals[number], np.array([one.probability for one in own])
            weights = dataclasses.replace(self.own.rerank, keep=keep or len(spans))
            shares = spans / videos[number].duration
            ranked[number] = spans[rerank.best_proposals(shares, quality, ease, priors, weights)]
        return ranked

    def events(self, videos: Videos) -> list[list[Event]]:
        """The whole system. Events come in the order of their ends."""
        videos = self._with_all_sets(videos)
        return self.describe(videos, self.ranked(videos, self.own.rerank.keep))

    def describe(self, videos: Videos, spans: Spans) -> list[list[Event]]:
        videos, spans = self._with_all_sets(videos), [own[np.lexsort(own.T[::-1])] for own in spans]
        offers = [self.captions(switches, videos, spans) for switches in self.own.ensemble]
        return list(map(self._chosen, videos, spans, *offers))

    def _chosen(self, video: Segments, spans: np.ndarray, *offers: list[Caption]) -> list[Event]:
        """One video's events, each with the best of the captioners' sentences."""
        events = []
        for (start, end), *offered in zip(spans.round(6).tolist(), *offers, strict=True):
            best = offered[0]
            if len(offered) > 1:
                sentences = [caption.sentence for caption in offered]
                predicted = self._concepts(video, (start, end))
                best = offered[rerank.best_caption(sentences, predicted, self.own.rerank)]
            if best.sentence:
                events.append(Event(start, end, best.sentence, best.probability))
        return sorted(events, key=lambda event: (event.end, event.start))

    def _with_all_sets(self, videos: Videos) -> list[Segments]:
        ensemble = self.own.ensemble
        needed = {name for switches in ensemble for name in switches}
        return self.with_sets(videos, needed | ({"semantic"} if len(ensemble) > 1 else set()))

    def _concepts(self, video: Segments, span: tuple[float, float]) -> dict[str, float]:
        """An event's, max-pooled as in training."""
        chances = video.sets["semantic"][video.spread(span, self.own.concepts.instances)].max(0)
        return dict(zip(self.assets.facts.concepts, chances.tolist(), strict=True))


def _padded_rows(video: Segments, length: int) -> tuple[np.ndarray]:
    return (padded(video.rows(), length),)


def every_window(video: Segments, length: int) -> tuple[np.ndarray, ...]:
    """The ranking model's arguments, padded as for a video of `length` segments."""
    windows, most = sliding_windows(video.count), most_windows(length)
    places = video.places(video.edges[windows])
    return padded(video.rows(), length), padded(windows, most), padded(places, most)


@functools.cache
def most_windows(length: int) -> int:
    return len(sliding_windows(length)) + length  # a shorter video may have a few more at its end
