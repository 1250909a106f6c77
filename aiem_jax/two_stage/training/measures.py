"""The paper's three evaluations on the validation videos (section 4). Scores are x100."""

import functools
import statistics
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from aiem_jax.decode.calibration import calibrate
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.grids import chunks
from aiem_jax.metrics.scorer import Scorer
from aiem_jax.platform import hosts
from aiem_jax.systems.evaluation import Captions, merge_captions, share_out
from aiem_jax.train.logs import Validation
from aiem_jax.train.verdict import by_label
from aiem_jax.two_stage.assets import Switches
from aiem_jax.two_stage.pipeline import Pipeline
from aiem_jax.two_stage.training.corpus import Corpus, last_fifth, names_in

KEEP = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 26, 32, 48, 64, 128, 256, 1024)  # proposals a video
T = TypeVar("T")
Measures = dict[str, float]
Stop = Callable[[], bool]


def _in_groups(
    pipeline: Pipeline,
    names: Sequence[str],
    function: Callable[[Sequence[str]], Sequence[T]],
    stop: Stop = lambda: False,
) -> dict[str, T]:
    """The results of this host's share of the videos, without those that a stop cut off."""

    def work(mine: Sequence[str]) -> Iterator[tuple[str, T | AiemError]]:
        for group in chunks(mine, pipeline.group_size):
            try:
                yield from zip(group, function(group), strict=True)
            except AiemError as error:  # so that all hosts hear of it
                yield group[0], error

    done, problems, _ = share_out(names, work, stop)
    if problems:  # these videos were all prepared, so the store is damaged
        raise AiemError(next(iter(problems.values())))
    return done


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

    described: dict[tuple[str, Any], list[Event]] = {}  # sets may share their spans

    def caption(true: Captions, names: Sequence[str]) -> list[list[Event]]:
        keys = [(n, tuple(sorted((e.start, max(e.start, e.end)) for e in true[n]))) for n in names]
        new = [key for key in keys if key not in described]
        videos = [corpus.segments(name) for name, _ in new]
        captions = pipeline.captions(switches, videos, [np.array(spans) for _, spans in new])
        for (name, spans), own in zip(new, captions, strict=True):
            pairs = zip(spans, own, strict=True)
            described[name, spans] = [Event(*span, one.sentence) for span, one in pairs]
        return [described[key] for key in keys]

    references = corpus.references
    sets = [
        merge_captions(_in_groups(pipeline, sorted(own), functools.partial(caption, own), stop))
        for own in references
    ]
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

    def propose(names: Sequence[str]) -> list[list[Event]]:
        found = pipeline.proposals(list(map(corpus.segments, names)))
        return [[Event(start, end, "event") for start, end in own.tolist()] for own, _ in found]

    predictions = merge_captions(_in_groups(pipeline, names_in(corpus.references), propose))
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
    ranked = _in_groups(pipeline, names, lambda own: pipeline.ranked([*map(corpus.segments, own)]))

    def spans_at(tried: Any) -> dict[str, np.ndarray]:
        return {name: spans[: tried.two_stage.rerank.keep] for name, spans in ranked.items()}

    point = calibrate(settings, {"two_stage.rerank.keep": KEEP}, spans_at, corpus.references)
    kept = spans_at(settings.fit(point))

    def describe(group: Sequence[str]) -> list[list[Event]]:
        return pipeline.describe(list(map(corpus.segments, group)), [kept[name] for name in group])

    predictions = merge_captions(_in_groups(pipeline, names, describe))

    def score() -> Any:
        fifth = last_fifth(corpus.data.references)
        overall = scorer.score(predictions, corpus.references).overall
        held_out = scorer.score({n: predictions[n] for n in names_in(fifth)}, fifth).overall
        own = {f"{name}_fifth": held_out[name] for name in ("meteor", "cider") if name in held_out}
        return overall | own | {"proposals": _count(predictions)}

    return Validation(hosts.from_first(score), point, by_label(predictions, corpus.references))
