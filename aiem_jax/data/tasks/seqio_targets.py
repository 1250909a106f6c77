"""For seqio: events to Vid2Seq targets, back again, and their scores."""

import collections
import html
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from aiem_jax.data.annotations import AnnotatedVideo
from aiem_jax.data.tasks.builders import Record, events_of
from aiem_jax.data.tasks.seqio_vocabulary import EOS, SeqioVocabulary
from aiem_jax.data.tasks.tensorflow_setup import tf
from aiem_jax.events import Event
from aiem_jax.metrics.scorer import score
from aiem_jax.settings import Settings
from aiem_jax.text.targets import segment_targets, tokenized, usable
from aiem_jax.text.time_tokens import time_format


class Reference(list[Event]):
    """One annotator's events, which know their video."""

    def __init__(self, example: Record) -> None:
        self.id, self.annotator = example["id"].decode(), int(example["annotator"])
        video = AnnotatedVideo(self.id, None, events_of(example))
        super().__init__(video.events_within(float(example["duration"])))


class Vid2Seq:
    """The preprocessor that adds "targets", and in "segments" the segment of each of its tokens."""

    def __init__(self, settings: Callable[[], Settings], vocabulary: SeqioVocabulary) -> None:
        self.settings, self.vocabulary = settings, vocabulary

    def by_segment(self, events: Iterable[Event], duration: float) -> list[list[int]]:
        settings, vocabulary = self.settings(), self.vocabulary.load()
        spans, times = tokenized(usable(events, duration), vocabulary), time_format(settings.time)
        most = settings.decoder.max_tokens
        return segment_targets(spans, duration, times, vocabulary.ids, most)[0]

    def __call__(self, dataset: tf.data.Dataset) -> tf.data.Dataset:
        self.vocabulary.load()  # here its errors are short; TensorFlow would bury them

        def make(duration: float, spans: np.ndarray, sentences: np.ndarray) -> list[np.ndarray]:
            events = events_of({"spans": spans, "sentences": sentences})
            targets = self.by_segment(events, float(duration))
            segments = np.repeat(np.arange(len(targets)), [len(target) for target in targets])
            return [np.concatenate(targets, dtype=np.int32), segments.astype(np.int32)]

        def add(record: Record) -> Record:
            given = [record[name] for name in ("duration", "spans", "sentences")]
            made = tf.numpy_function(make, given, [tf.int32, tf.int32])
            targets, segments = (tf.ensure_shape(array, [None]) for array in made)
            return {**record, "targets": targets, "segments": segments}

        return dataset.map(add)

    def postprocess(self, text: str, example: Record, is_target: bool = False) -> list[Event]:
        """The events that a decoded text spells. Whatever is not `start end words` is passed over.

        For a target they are the annotated ones, whose times are not rounded.
        """
        if is_target:
            return Reference(example)
        times, duration = time_format(self.settings().time), float(example["duration"])
        events = []
        for segment, target in enumerate(text.split(EOS)[: times.segment_count(duration)]):
            for first, last, words in re.findall(r"<(\d+)> <(\d+)> ([^<]+)", target):
                start, end = times.decode(int(first), int(last), segment, duration)
                if int(first) <= int(last) and words.strip():
                    events.append(Event(start, end, html.unescape(words.strip())))
        return events


def scores(targets: Sequence[Reference], predictions: Sequence[list[Event]]) -> dict[str, float]:
    """Those of `aiem score`. A video with several annotators counts once, by its first example."""
    references: dict[int, dict[str, Sequence[Event]]] = collections.defaultdict(dict)
    predicted: dict[str, Sequence[Event]] = {}
    for target, events in zip(targets, predictions, strict=True):
        references[target.annotator][target.id] = target
        predicted.setdefault(target.id, events)
    return score(predicted, [references[annotator] for annotator in sorted(references)]).overall
