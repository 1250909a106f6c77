"""Scores dense captions as the ActivityNet challenge's evaluators and SODA do.

Scores that use matches are averaged over videos, and over the tIoU thresholds 0.3, 0.5, 0.7 and
0.9. Precision and recall each take their best reference file, and SODA_c is averaged over the
reference files. For CIDEr, METEOR and BLEU-4, a sentence with no match is compared with a garbage
word.

SODA_c is the F-measure of the best one-to-one, ordered matching by tIoU x METEOR. It is the
original SODA_c. Scenic's differs from it on unsorted events, and on videos with over 10
predictions.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Self

import numpy as np
from tqdm import tqdm

from aiem_jax.events import Event
from aiem_jax.metrics.comparison import Comparison, compare
from aiem_jax.metrics.diversity import repetition, self_bleu
from aiem_jax.metrics.java import HOW_TO_INSTALL, has_java
from aiem_jax.metrics.matching import Overlaps, Story, caption_pairs, detection, overlaps
from aiem_jax.metrics.meteor import Meteor, Pair
from aiem_jax.metrics.ngrams import bleu4, cider, ngrams
from aiem_jax.metrics.protocols import THRESHOLDS, Protocol, protocol_named
from aiem_jax.metrics.scores import Scores
from aiem_jax.metrics.scripts import in_ascii, is_english, spelt_in_ascii
from aiem_jax.metrics.tokenizer import tokenize
from aiem_jax.metrics.videos import Captions, Lineup, Video, line_up, note

Measures = dict[str, list[float]]  # one video's row of each of Scores.measures, before x100


class Scorer:
    """Keeps one Java process, started at the first use, until it is closed.

    `meteor` says whether to give METEOR and SODA_c; by default, whenever Java is installed.
    """

    def __init__(self, meteor: bool | None = None) -> None:
        self.has_meteor = has_java() if meteor is None else meteor
        self.meteor = Meteor() if self.has_meteor else None
        self._lacks_java = meteor is None and not self.has_meteor

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        if self.meteor:
            self.meteor.close()

    def expect(self, sentences: Iterable[str]) -> None:
        """Announces words that later predictions may use, such as the training sentences'.

        This only saves time: a call that brings new words reads the paraphrase table again.
        """
        if self.meteor:
            self.meteor.expect(map(tokenize, set(sentences)))

    def score(
        self, predictions: Captions, references: Sequence[Captions], protocol: str = "default"
    ) -> Scores:
        """`references` holds one mapping from video id to events per set of annotators."""
        return self._score([line_up(predictions, references)], protocol_named(protocol))[0]

    def compare(
        self,
        first: Captions,
        second: Captions,
        references: Sequence[Captions],
        protocol: str = "default",
    ) -> Comparison:
        lineups = [line_up(first, references), line_up(second, references)]
        ours, theirs = self._score(lineups, protocol_named(protocol))
        return compare(ours, theirs)

    def _score(self, lineups: list[Lineup], protocol: Protocol) -> list[Scores]:
        lineups = [_in_ascii(lineup) for lineup in lineups]
        self.expect([protocol.garbage])
        self.expect(
            event.sentence
            for lineup in lineups
            for video in lineup.videos
            for events in (video.predictions or (), *video.references)
            for event in events
        )
        return [self._score_lineup(lineup, protocol) for lineup in lineups]

    def _score_lineup(self, lineup: Lineup, protocol: Protocol) -> Scores:
        rows: list[Measures] = []
        one_pair = []
        videos = tqdm(lineup.videos, "Scoring", unit="video", delay=2, leave=False, disable=None)
        for video in videos:
            predictions = video.predictions or ()
            sets = [overlaps(predictions, events, video.id) for events in video.references]
            read = [found.of_first(protocol.most_predictions) for found in sets]
            pools = [caption_pairs(read, threshold, protocol.garbage) for threshold in THRESHOLDS]
            rows.append(_python_measures(predictions, read, pools))
            if self.meteor:
                counts = video.predictions is not None or protocol.soda_counts_missing
                rows[-1]["meteor"] = self.meteor.pooled_scores(pools)
                rows[-1]["soda_c"] = [
                    _soda(found, self.meteor) if counts and found.references else math.nan
                    for found in sets
                ]
            ngrams.cache_clear()  # so that memory follows the longest video, and not the corpus
            if 1 in map(len, pools):
                one_pair.append(video.id)
        measures = {name: 100 * np.array([row[name] for row in rows]) for name in rows[0]}
        measures |= _delays(lineup)
        notes = [*lineup.notes, *self._notes(lineup, protocol, one_pair)]
        return Scores(protocol.name, [v.id for v in lineup.videos], measures, lineup.counts, notes)

    def _notes(self, lineup: Lineup, protocol: Protocol, one_pair: list[str]) -> Iterator[str]:
        if lineup.counts["missing"] and self.meteor and not protocol.soda_counts_missing:
            yield f"Under {protocol.name}, SODA_c skips the missing videos instead."
        if one_pair:
            yield note(
                "With one caption pair at some threshold, where CIDEr is 0 even for a perfect "
                "sentence, since it weighs words by their rarity among that video's pairs",
                one_pair,
            )
        most = protocol.most_predictions or math.inf
        if cut := [video.id for video in lineup.videos if len(video.predictions or ()) > most]:
            yield note(
                f"With over {most:,} predictions, of which {protocol.name} reads the first "
                f"{most:,}, and its SODA_c all",
                cut,
            )
        if self._lacks_java:
            yield f"METEOR and SODA_c are left out. To get them, {HOW_TO_INSTALL}."


def _delays(lineup: Lineup) -> dict[str, np.ndarray]:
    """Each video's mean and longest [videos, 1], in seconds, if all predictions tell theirs."""
    rows = []
    for video in lineup.videos:
        events = video.predictions or ()
        delays = [event.given_at - event.end for event in events if event.given_at is not None]
        if len(delays) < len(events):
            return {}
        rows.append([np.mean(delays), max(delays)] if delays else [math.nan, math.nan])
    means, longest = np.array(rows).T[..., None]
    return {} if np.isnan(means).all() else {"delay": means, "longest_delay": longest}


def _in_ascii(lineup: Lineup) -> Lineup:
    """A video's references decide its language, so that all systems are scored alike."""
    videos = [_video_in_ascii(video) for video in lineup.videos]
    changed = [new.id for new, old in zip(videos, lineup.videos, strict=True) if new is not old]
    finding = (
        "With accented words, another script or emoji, which the official evaluators drop. Here "
        "they count, but only if equal: METEOR and SODA_c have no stems or synonyms for them"
    )
    notes = [*lineup.notes, note(finding, changed)] if changed else lineup.notes
    return replace(lineup, videos=videos, notes=notes)


def _video_in_ascii(video: Video) -> Video:
    """The same object if no sentence changes."""
    true = [event.sentence for events in video.references for event in events]
    spell = in_ascii if is_english(true) else spelt_in_ascii
    sentences = {*true, *(event.sentence for event in video.predictions or ())}
    spelt = {sentence: spell(sentence) for sentence in sentences}
    if all(old == new for old, new in spelt.items()):
        return video

    def respelt(events: Sequence[Event]) -> list[Event]:
        return [replace(event, sentence=spelt[event.sentence]) for event in events]

    predictions = video.predictions and respelt(video.predictions)
    return Video(video.id, predictions, [respelt(events) for events in video.references])


def _python_measures(
    predictions: Sequence[Event], sets: list[Overlaps], pools: list[list[Pair]]
) -> Measures:
    detected = [detection(sets, threshold) for threshold in THRESHOLDS]
    sentences = [event.sentence for event in predictions]
    return {
        "precision": [precision for precision, _ in detected],
        "recall": [recall for _, recall in detected],
        "cider": [cider(pairs) for pairs in pools],
        "bleu4": [bleu4(pairs) for pairs in pools],
        "self_bleu": [self_bleu([tokenize(sentence) for sentence in sentences])],
        "re": [repetition(sentences) if sentences else math.nan],
    }


def _soda(found: Overlaps, meteor: Meteor) -> float:
    story = Story(found)
    return story.f_measure(dict(zip(story.pairs, meteor.sentence_scores(story.pairs), strict=True)))


def score(
    predictions: Captions,
    references: Sequence[Captions],
    protocol: str = "default",
    meteor: bool | None = None,
) -> Scores:
    """Scores once. For repeated scoring, keep a `Scorer`."""
    with Scorer(meteor) as scorer:
        return scorer.score(predictions, references, protocol)
