"""The keys of the online captioner that the paper's model does not have, and its parts in use."""

import dataclasses
import math
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from aiem_jax.keys import key, within
from aiem_jax.settings import (
    NAMING,
    PRETRAINED_DECODER,
    QUERIES,
    RESULT,
    RETRIEVAL,
    SCORES,
    SPANS,
    TIME_TOKENS,
    WRITER,
    Settings,
)

MOST_WRITER_WARMUP_STEPS = 100


@dataclass(frozen=True)
class Spans:
    """The trunk's convolutions, the head that scores spans, and their losses."""

    needs: ClassVar = SPANS

    # An event is given out at most this long after its end
    delay_seconds: float = within(8.0, 0, 86400, fitted=True)
    components: int = within(384, 1)  # the principal components that an embedding is reduced to
    stream_components: int = within(96, 1)  # those of each further stream, such as motion
    stream_dropout: float = within(0.3, 0, 1)  # the share of training crops that lack one stream
    # If nearly all training events repeat at most this many sentences, frames learn to name them
    most_labels: int = within(256, 0)
    width: int = within(64, 8)  # of each frame's state
    layers: int = within(3, 0, 6)  # causal convolutions; each reaches twice as far back
    lengths: int = within(32, 2, 256)  # of the spans that are scored at each frame
    span_width: int = within(24, 2)  # of each span's state
    dropout: float = within(0.2, 0, 0.9)  # in the trunk
    sentences: int = within(4, 1, 256)  # that the decoder learns beside each training crop
    span_weight: float = within(5.0, 0)  # of the spans' loss, beside 1 for that of the ends
    word_weight: float = within(0.5, 0)  # of the words' loss
    end_blur: float = within(0.8, 0.01)  # the standard deviation of an end's target, in frames
    # train.steps is fitted so that training sees this many crops times the root of the events
    crops: float = within(160.0, 1)


@dataclass(frozen=True)
class Ranking:
    """How retrieved sentences are ranked for a span, and how they vote."""

    needs: ClassVar = SPANS

    shortlist: int = within(256, 1)  # the nearest sentences, which are ranked again
    topics: int = within(256, 1)  # the frequent sentences that each frame is compared with
    topic_width: int = within(64, 1)  # of a topic's embedding
    topic_sharpness: float = within(25.0, 0)  # turns a frame's cosine to a topic into a logit
    # the weight of a sentence's frequency, beside how often it followed the one before
    frequency: float = within(0.05, 0)
    repeat_penalty: float = within(0.7, 0, 1)  # a sentence that was said loses this share
    forgetting: float = within(0.03, 0, 1)  # the share of that penalty that fades with each event
    # the share of the belief about the last event that outlasts a span, which may be a false one
    carried: float = within(0.3, 0, 1)
    # the votes of the decoder's sentences, beside 1 for the retrieved ones
    decoder_votes: float = within(0.5, 0, invalidates=SCORES)
    # Where sentences seldom recur, this evens out the retrieved ones' votes; 1 makes them equal
    evenness: float = within(0.5, 0, 1, invalidates=SCORES)
    # A decoder's sentence that has a run of so many words twice is its last resort; 0 allows any
    repeated_words: int = within(3, 0, 64, invalidates=SCORES)


@dataclass(frozen=True)
class Writer:
    """A vision-language model as a second decoder of spans. It is fine-tuned after the rest."""

    needs: ClassVar = WRITER

    name: str = key("", needs=SPANS)  # a Hugging Face name or a folder; "" is none
    question: str = "Describe the event in one sentence."  # that is asked about each span
    frames: int = within(1, 0, 8)  # of each span, from as many equal parts of it
    # With speech, it reads so many tokens of its last sentence, the phrases and the span's words
    text_tokens: int = within(96, 16, 2048)
    phrases: int = within(2, 0, 16)  # the retrieved phrases among that text
    rank: int = within(16, 1, 256)  # of the adapters, on every matrix of the decoder's blocks
    # Updates of the adapters, each on train.batch_size events
    steps: int = within(1000, 1, fitted=True, invalidates=RESULT)
    learning_rate: float = within(5e-4, 0, fitted=True, invalidates=RESULT)  # at its peak
    # The share of the votes that its sentences get. The rest goes to the first decoder's
    trust: float = within(0.7, 0, 1, fitted=True, invalidates=SCORES)


@dataclass(frozen=True)
class OnlineSettings(Settings):
    system: str = "online"  # online, two_stage, or a name from `register_system`
    spans: Spans = Spans()
    ranking: Ranking = Ranking()
    writer: Writer = Writer()

    @property
    def scores_spans(self) -> bool:
        return self.model.head != "time_tokens"

    @property
    def has_writer(self) -> bool:
        return self.scores_spans and bool(self.writer.name)

    @property
    def may_name_frames(self) -> bool:
        """A run of frames is known to have ended only once a later frame has been seen."""
        wanted = self.spans.most_labels > 0 and self.scores_spans and not self.has_writer
        return wanted and self.lookahead > 0

    @property
    def rows_are_shares(self) -> bool:
        return self.scores_spans

    @property
    def lookahead(self) -> int:
        """The most frames after a span that the networks can read."""
        return self._frames_within(self.spans.delay_seconds)

    @property
    def wait(self) -> int:
        """The frames after a span that are seen before it is given out or dropped."""
        return self._frames_within(self.decode.delay_seconds or self.spans.delay_seconds)

    @property
    def shortest_delay(self) -> float:
        """In seconds. It lets a model see one frame after an event."""
        return self.time.segment_seconds

    def _frames_within(self, delay_seconds: float) -> int:
        frames = math.floor(delay_seconds / self.time.frame_seconds + 1e-6)
        return frames - (self.time.frames_per_segment - 1)

    @property
    def shortlist(self) -> int:
        return max(self.ranking.shortlist, self.retrieval.k)

    @property
    def read_phrases(self) -> int:
        """The most retrieved phrases that a decoder reads as text."""
        return max(self.retrieval.prefix_k, self.writer.phrases * self.has_writer)

    @property
    def crop_frames(self) -> int:
        return self.time.segments * self.time.frames_per_segment

    def unmet_needs(self) -> set[str]:
        met = {
            TIME_TOKENS: not self.scores_spans,
            SPANS: self.scores_spans,
            QUERIES: self.model.queries > 0,
            RETRIEVAL: self.retrieval.k > 0,
            PRETRAINED_DECODER: bool(self.decoder.name) and not self.decoder.rank,
            NAMING: self.may_name_frames,
            WRITER: self.has_writer,
        }
        return {need for need in met if not met[need]}

    def papers_model(self) -> dict[str, Any]:
        if not self.scores_spans:
            return {}
        return {
            "model.head": "time_tokens",
            "model.streams": "",
            "model.segment_layers": self.model.segment_layers or 2,
            "retrieval.prefix_k": 1,
        }

    def for_writer(self) -> Self:
        """With the writer's schedule as `train`. Its search is slow, so only the end validates."""
        steps = self.writer.steps
        train = dataclasses.replace(
            self.train,
            steps=steps,
            learning_rate=self.writer.learning_rate,
            warmup_steps=min(steps // 10, MOST_WRITER_WARMUP_STEPS),
            checkpoint_every=min(self.train.checkpoint_every, max(steps // 10, 25)),
            validate_every=steps,
            loss="",
        )
        return dataclasses.replace(self, train=train)

    def _conflicts(self) -> list[tuple[bool, str]]:
        spans = self.scores_spans
        return [
            *super()._conflicts(),
            (
                spans and (self.time.format, self.vision.grid) != ("stream", 1),
                f"model.head={self.model.head} needs time.format=stream and vision.grid=1",
            ),
            (
                spans and self.lookahead < 0,
                "spans.delay_seconds must be at least time.segment_seconds less one frame",
            ),
            (
                spans and self.decode.delay_seconds > self.spans.delay_seconds,
                "decode.delay_seconds can only shorten the delay of training, which is "
                f"{self.spans.delay_seconds:g} s (spans.delay_seconds)",
            ),
            (
                spans and 0 < self.decode.delay_seconds < self.shortest_delay,
                f"decode.delay_seconds must be at least {self.shortest_delay:g} for this model",
            ),
            (
                spans and self.decoder.rank > 0 and not self.decoder.name,
                "decoder.rank needs a pretrained decoder in decoder.name",
            ),
        ]
