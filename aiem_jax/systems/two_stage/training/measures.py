"""The paper's three evaluations on the validation videos (section 4). Scores are x100."""

import functools
import statistics
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from aiem_jax.decode.calibration import calibrate
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.platform import hosts
from aiem_jax.systems.evaluation import Captions, caption_each
from aiem_jax.systems.two_stage.assets import Switches
from aiem_jax.systems.two_stage.pipeline import Pipeline
from aiem_jax.systems.two_stage.training.corpus import Corpus, last_fifth, names_in
from aiem_jax.train.logs import Validation

KEEP = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 26, 32, 48, 64, 128, 256, 1024)  # proposals a video
Measures = dict[str, float]
Stop = Callable[[], bool]


def _each(
    names: Sequence[str], caption: Callable[[str], list[Event]], stop: Stop = lambda: False
) -> Captions:
    """Without the videos that a stop cut off."""
    predictions, problems = caption_each(names, caption, stop)
    if problems:  # these videos were all prepared, so the store is damaged
        raise AiemError(next(iter(problems.values())))
    return predictions


def _joined(sets: Sequence[Captions]) -> dict[str, list[Event]]:
    names = sorted({name for videos in sets for name in videos})
    return {name: [event for videos in sets for event in videos.get(name, ())] for name in names}


def _count(predictions: Captions) -> float:
    return statistics.fmean(map(len, predictions.values()))


def true_proposals(
    pipeline: Pipeline,
    corpus: Corpus,
    scorer: Scorer,
    switches: Switches,
    stop: Stop = lambda: False,
) -> Measures | None:
    """Tables 1 and 3: a captioner on each reference set's own spans. None if it was stopped."""

    @functools.cache  # sets may share their spans
    def describe(name: str, spans: tuple[tuple[float, float], ...]) -> list[Event]:
        captions = pipeline.captions(switches, corpus.segments(name), np.array(spans))
        return [Event(*span, one.sentence) for span, one in zip(spans, captions, strict=True)]

    def caption(videos: Captions, name: str) -> list[Event]:
        return describe(name, tuple(sorted((e.start, max(e.start, e.end)) for e in videos[name])))

    references = corpus.references
    sets = [_each(sorted(own), functools.partial(caption, own), stop) for own in references]
    if list(map(len, sets)) != list(map(len, references)):
        return None

    def score() -> Measures:
        rows: list[Mapping[str, float]] = []
        for predictions in sets:
            theirs = [{n: own[n] for n in own if n in predictions} for own in references]
            scores = scorer.score(predictions, [own for own in theirs if own])
            rows.append(scores.per_threshold[0.9] | scores.diversity)
        names = [n for n in ("bleu4", "meteor", "cider", "self_bleu", "re") if n in rows[0]]
        means = {n: statistics.fmean(row[n] for row in rows if n in row) for n in names}
        combined = Scorer(meteor=False).score(_joined(sets), references).diversity
        return means | {f"{name}_combined": value for name, value in combined.items()}

    return hosts.from_first(score)


def proposals(pipeline: Pipeline, corpus: Corpus) -> Measures:
    """Table 2: precision and recall against the union of the reference sets."""

    def propose(name: str) -> list[Event]:
        spans = pipeline.proposals(corpus.segments(name))[0]
        return [Event(start, end, "event") for start, end in spans.tolist()]

    predictions = _each(names_in(corpus.references), propose)
    scores = Scorer(meteor=False).score(predictions, [_joined(corpus.references)])
    return {"proposals": _count(predictions)} | {
        f"{name}_{threshold}": row[name]
        for name in ("precision", "recall")
        for threshold, row in scores.per_threshold.items()
    }


def whole_system(pipeline: Pipeline, corpus: Corpus, scorer: Scorer) -> Validation:
    """Table 4: sets the number of proposals, and gives the usual scores at it.

    Two more are on the videos that the enlarged split holds out.
    """
    names, settings = names_in(corpus.references), pipeline.settings
    ranked = {name: pipeline.ranked(corpus.segments(name)) for name in hosts.share(names)}

    def spans_at(tried: Any) -> dict[str, np.ndarray]:
        return {name: spans[: tried.two_stage.rerank.keep] for name, spans in ranked.items()}

    point = calibrate(settings, {"two_stage.rerank.keep": KEEP}, spans_at, corpus.references)
    kept = spans_at(settings.fit(point))
    predictions = _each(names, lambda name: pipeline.describe(corpus.segments(name), kept[name]))

    def score() -> Any:
        fifth = last_fifth(corpus.data.references)
        overall = scorer.score(predictions, corpus.references).overall
        held_out = scorer.score({n: predictions[n] for n in names_in(fifth)}, fifth).overall
        own = {f"{name}_fifth": held_out[name] for name in ("meteor", "cider") if name in held_out}
        return overall | own | {"proposals": _count(predictions)}

    return Validation(hosts.from_first(score), point)
