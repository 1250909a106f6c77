"""Scores dense captions as the ActivityNet challenge's evaluators and SODA do."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Self

import numpy as np
from tqdm import tqdm

from aiem_jax.events import Event
from aiem_jax.metrics import matching
from aiem_jax.metrics.comparison import Comparison, compare
from aiem_jax.metrics.diversity import repetition, self_bleu
from aiem_jax.metrics.java import HOW_TO_INSTALL, has_java
from aiem_jax.metrics.meteor import Meteor, Pair
from aiem_jax.metrics.ngrams import bleu4, cider
from aiem_jax.metrics.protocols import THRESHOLDS, Protocol, protocol_named
from aiem_jax.metrics.scores import Scores
from aiem_jax.metrics.tokenizer import tokenize
from aiem_jax.metrics.videos import Captions, Lineup, Video, line_up, note

_VIDEOS_AT_ONCE = 256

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
        lineups = [line_up(first, references, [second]), line_up(second, references, [first])]
        ours, theirs = self._score(lineups, protocol_named(protocol))
        return compare(ours, theirs)

    def _score(self, lineups: list[Lineup], protocol: Protocol) -> list[Scores]:
        tokens = {
            sentence: tokenize(sentence)
            for sentence in {
                event.sentence
                for lineup in lineups
                for video in lineup.videos
                for events in (video.predictions or (), *video.references)
                for event in events
            }
        }
        if self.meteor:
            self.meteor.expect([protocol.garbage, *tokens.values()])
        return [self._score_lineup(lineup, tokens, protocol) for lineup in lineups]

    def _score_lineup(self, lineup: Lineup, tokens: dict[str, str], protocol: Protocol) -> Scores:
        rows: list[Measures] = []
        one_pair = []
        videos = lineup.videos
        with tqdm(
            desc="Scoring", total=len(videos), unit="video", delay=2, leave=False, disable=None
        ) as progress:
            for first in range(0, len(videos), _VIDEOS_AT_ONCE):
                batch = videos[first : first + _VIDEOS_AT_ONCE]
                paired = [_PairedVideo(video, tokens, protocol) for video in batch]
                rows += self._measure(paired)
                one_pair += [one.video.id for one in paired if 1 in map(len, one.pools)]
                progress.update(len(batch))
        notes = list(lineup.notes)
        if one_pair:
            finding = (
                "With one caption pair at some threshold, where CIDEr is 0 even for a perfect "
                "sentence, since it weighs words by their rarity among that video's pairs"
            )
            notes.append(note(finding, one_pair))
        if lineup.counts["missing"] and self.meteor and not protocol.soda_counts_missing:
            notes.append(f"Under {protocol.name}, SODA_c skips the missing videos instead.")
        if self._lacks_java:
            notes.append(f"METEOR and SODA_c are left out. To get them, {HOW_TO_INSTALL}.")
        measures = {name: 100 * np.array([row[name] for row in rows]) for name in rows[0]}
        return Scores(protocol.name, [video.id for video in videos], measures, lineup.counts, notes)

    def _measure(self, videos: list["_PairedVideo"]) -> list[Measures]:
        rows = [video.measures() for video in videos]
        if self.meteor:
            pooled = iter(self.meteor.pooled_scores([p for video in videos for p in video.pools]))
            pairs = [p for video in videos for s in video.sets for p in matching.soda_pairs(s)]
            singles = dict(zip(pairs, self.meteor.sentence_scores(pairs), strict=True))
            for video, row in zip(videos, rows, strict=True):
                row["meteor"] = [next(pooled) for _ in THRESHOLDS]
                row["soda_c"] = video.soda(singles)
        return rows


class _PairedVideo:
    def __init__(self, video: Video, tokens: dict[str, str], protocol: Protocol) -> None:
        def tokenised(events: Sequence[Event]) -> list[Event]:
            return [Event(event.start, event.end, tokens[event.sentence]) for event in events]

        self.video, self._protocol = video, protocol
        self._predictions = tokenised(video.predictions or ())
        self.sets = [
            matching.overlaps(self._predictions, tokenised(events), video.id)
            for events in video.references
        ]
        self.pools = [matching.caption_pairs(self.sets, t, protocol.garbage) for t in THRESHOLDS]

    def measures(self) -> Measures:
        """Those that need no Java."""
        row: Measures = defaultdict(list)
        for threshold, pairs in zip(THRESHOLDS, self.pools, strict=True):
            precision, recall = matching.detection(self.sets, threshold)
            row["precision"].append(precision)
            row["recall"].append(recall)
            row["cider"].append(cider(pairs))
            row["bleu4"].append(bleu4(pairs))
        raw = [event.sentence for event in self.video.predictions or ()]
        row["re"] = [repetition(raw) if raw else math.nan]
        row["self_bleu"] = [self_bleu([event.sentence for event in self._predictions])]
        return row

    def soda(self, meteor: dict[Pair, float]) -> list[float]:
        counts = self.video.predictions is not None or self._protocol.soda_counts_missing
        return [
            matching.soda_f(found, meteor) if counts and found.references else math.nan
            for found in self.sets
        ]


def score(
    predictions: Captions,
    references: Sequence[Captions],
    protocol: str = "default",
    meteor: bool | None = None,
) -> Scores:
    """Scores once. For repeated scoring, keep a `Scorer`."""
    with Scorer(meteor) as scorer:
        return scorer.score(predictions, references, protocol)
