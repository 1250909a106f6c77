"""What the two compositions of the parts give the one job, captioner, warm start and plan.

In `time_tokens/` the decoder writes times and words together, as in the paper. In `spans/` a head
detects the events, and a decoder then describes each.
"""

import abc
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, Self

import numpy as np

from aiem_jax.data.input_spec import InputSpec
from aiem_jax.data.order import Positions
from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.decode.calibration import timing_against
from aiem_jax.events import Event
from aiem_jax.nn.layers import Params
from aiem_jax.nn.text import TextSpec
from aiem_jax.online.settings import OnlineSettings
from aiem_jax.online.text_decoder import TEXT, with_pretrained_decoder
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.platform import files
from aiem_jax.settings import Decode
from aiem_jax.speech.stream import SpeechStream
from aiem_jax.speech.words import NO_WORDS, Words
from aiem_jax.systems.encoded import Encoded
from aiem_jax.text.vocabulary import Vocabulary
from aiem_jax.train.model_folder import StoredAssets
from aiem_jax.train.stage import Stage


class Rows(NamedTuple):
    """What each row of a table of weights stands for. None marks a row that stands for nothing."""

    meanings: Sequence[Hashable]
    new: str  # what the rows that find no match are called
    axis: int = 0


class Learner(abc.ABC):
    """What one training loop trains."""

    settings: OnlineSettings
    stage: Stage

    @abc.abstractmethod
    def frozen(self) -> Any:
        """The arrays of `stage.frozen_shapes`, on the host."""

    def pretrained_params(self, fresh: Params) -> Params:
        """With any pretrained weights in place of fresh ones."""
        return fresh

    @abc.abstractmethod
    def weight_inputs(self) -> dict[str, tuple[str, Any]]:
        """By the path of some weights: why they would be new, and the identity of their input."""

    def weight_tables(self) -> dict[str, Rows]:
        """By their paths, the weights that can be taken over row by row."""
        return {}


class Composition(Learner):
    """Everything about a model but its weights."""

    reads: InputSpec
    vocabulary: Vocabulary
    decoder: TextSpec
    table: PhraseTable | None
    speech: SpeechStream | None = None

    @classmethod
    @abc.abstractmethod
    def of(cls, stored: StoredAssets) -> Self: ...

    @abc.abstractmethod
    def stored(self) -> StoredAssets: ...

    @abc.abstractmethod
    def with_table(self, table: PhraseTable) -> Self: ...

    @property
    @abc.abstractmethod
    def reads_patches(self) -> bool: ...

    @property
    def fingerprint(self) -> dict[str, str]:
        """See `Prepared.fingerprint`."""
        return {
            "retrieval.embedder": self.table.embedder_identity if self.table else "",
            "retrieval.table": files.digest(self.table.texts if self.table else None),
        }

    def pretrained_params(self, fresh: Params) -> Params:
        return with_pretrained_decoder(fresh, self.settings, self.decoder, self.vocabulary.ids)

    def whole_params(self, params: Params) -> Params:
        """Those that were trained, with the frozen ones that captioning needs too."""
        return params

    def text_tables(self, times: Sequence[Hashable]) -> dict[str, Rows]:
        """The decoder's, given what its time tokens mean. An id below BOS keeps its meaning."""
        tokens = [*range(self.vocabulary.ids.bos), "BOS", "EOS", *times]
        return {
            f"{TEXT}/embedding": Rows(tokens, "time tokens and unused ids"),
            f"{TEXT}/positions": Rows(range(self.decoder.positions), "later positions"),
        }


class Examples(Protocol):
    def batches(self, positions: Positions, spare_bytes: int = 0, /) -> Iterator[Any]:
        """`spare_bytes` of each device's memory may hold stored tokens."""


class Part(NamedTuple):
    """The next few frames of a video."""

    visual_tokens: VisualTokens  # short at the video's end
    first: int  # the number of frames before them
    duration: float  # of the whole video; infinite while its end has not been seen
    pictures: Sequence[np.ndarray] = ()  # of `Search.picture_size`
    words: Words = NO_WORDS  # of the whole video, so later ones too


class Search(abc.ABC):
    """A composition with its weights. A video is scanned once, for any operating point."""

    operating_points: Mapping[str, Sequence[Any]]  # see `calibrate`
    frames_a_part: int  # of a live video
    picture_size = 0  # at which it looks at some frames again; 0 if it does not

    def warm_up(self) -> None:  # noqa: B027
        """Starts to compile what `live` needs, so that no event waits for that."""

    @abc.abstractmethod
    def live(self, parts: Iterable[Part], duration: float) -> Iterator[Event]:
        """Each event of one video, as soon as it is final."""

    @abc.abstractmethod
    def scan(
        self, videos: Iterable[tuple[str, Encoded]], any_point: bool = False
    ) -> Iterator[tuple[str, Any]]:
        """By name, in any order. Unless it is for `any_point`, it serves only the model's own."""

    @abc.abstractmethod
    def times(self, scanned: Any, decode: Decode) -> np.ndarray:
        """[events, 2] of one video, in seconds."""

    def timing(self, found: np.ndarray, true: Sequence[Event]) -> float:
        """How good the `times` of one video are, from 0 to 1."""
        return timing_against(found, true)

    @abc.abstractmethod
    def events(
        self, videos: Iterable[tuple[str, Any]], decode: Decode
    ) -> Iterator[tuple[str, list[Event]]]:
        """Of scanned videos: those that `live` gives."""
