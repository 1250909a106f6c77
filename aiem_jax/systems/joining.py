"""Gives a trained model what it reads beside a video's pictures: speech, and feature files."""

import functools
import logging
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Protocol

from aiem_jax.data import transcripts
from aiem_jax.data.beside import Beside
from aiem_jax.data.input_spec import InputSpec
from aiem_jax.data.transcripts import Transcript, Whisper
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media import video
from aiem_jax.media.sources import is_path, stem_of
from aiem_jax.platform import files
from aiem_jax.settings import Settings
from aiem_jax.systems.encoded import CaptionsInBatches, Encoded

# One video's: what --speech takes, or the cues themselves.
Spoken = files.PathLike | Transcript | Iterable[Event] | None
log = logging.getLogger(__name__)


class JoinsInputs(CaptionsInBatches, Protocol):
    """See `OnlineCaptioner`."""

    settings: Settings
    reads: InputSpec

    def beside(
        self, features: Sequence[str], transcript: Transcript | None, duration: float | None
    ) -> tuple[Beside, float]: ...

    def joined(self, pictures: Encoded | None, beside: Beside, duration: float) -> Encoded: ...

    def events(self, source: video.Video, beside: Beside) -> Iterator[Event]: ...


def require_read(reads: InputSpec, speech: Spoken, has_features: bool) -> None:
    if speech not in (None, transcripts.NONE) and not reads.speech_width:
        raise AiemError("this model was not trained with speech, so it takes no --speech")
    if has_features and not reads.stream_widths:
        raise AiemError("this model was not trained on feature files, so it takes no --features")


def has_cues(speech: Spoken) -> bool:
    return bool(transcripts.path_of(speech)) if isinstance(speech, str) else speech is not None


def file_of(source: video.Video) -> str | None:
    """Its path, unless it is live."""
    return os.fspath(source.source) if is_path(source.source) and not source.live else None  # type: ignore[arg-type]


class Hearing:
    """Gives a video's transcript, from what the user gave or else from its file's sound."""

    def __init__(self, settings: Settings) -> None:
        store = files.absolute(settings.data.store) if settings.data.store else None
        self._whisper = functools.cache(lambda speech: Whisper(speech, settings.speech, store))

    def whisper(self, speech: Spoken) -> Whisper:
        return self._whisper(str(speech or transcripts.WHISPER))

    def transcript(self, path: str | None, speech: Spoken) -> Transcript | None:
        if isinstance(speech, Transcript):
            return speech
        if not isinstance(speech, str | os.PathLike | None):
            return Transcript(list(speech))
        if speech is not None and has_cues(speech):
            name = stem_of(path) if path else "the video"
            return transcripts.read_some(speech, [name], lone=True)[name]
        if speech == transcripts.NONE or path is None:
            return None
        if (heard := self.whisper(speech).transcript(path)) is None:
            log.info("%s has no sound, so it is captioned without speech", path)
        return heard


class Joining:
    def __init__(self, model: JoinsInputs) -> None:
        self.model, self.reads, self._transcripts = model, model.reads, Hearing(model.settings)

    def events_of(
        self, source: video.Video, speech: Spoken, features: Sequence[str]
    ) -> Callable[[video.Video], Iterator[Event]]:
        """The function that captions an open video."""
        path = file_of(source)
        if path is None and (self.reads.stream_widths or features):
            raise AiemError(f"{source.name} is no file, and this model needs a video's duration")
        duration = video.duration(path) if path else math.inf
        beside, _ = self._beside(path, speech, features, duration)
        if path is None and self.reads.speech_width and not has_cues(speech):
            return lambda own: self.model.events(own, self._hearing(own, beside, speech))
        if path is None or not self.reads.features:
            return lambda own: self.model.events(own, beside)
        source.end = duration
        return lambda _: iter(self._caption(self.model.joined(None, beside, duration)))

    def _hearing(self, source: video.Video, beside: Beside, speech: Spoken) -> Beside:
        """For one connection to a source that can be read only once."""
        if speech == transcripts.NONE:
            return beside
        if source.sound is None:
            log.info("%s has no sound, so it is captioned without speech", source.name)
            return beside
        return beside._replace(live=self._transcripts.whisper(speech).live(source.sound))

    def without_pictures(
        self, speech: Spoken, features: Sequence[str], duration: float | None
    ) -> list[Event]:
        if not self.reads.features:
            raise AiemError("this model was trained on videos, and needs one")
        return self._caption(self.encoded(None, None, speech, features, duration))

    def encoded(
        self,
        path: str | None,
        pictures: Encoded | None,
        speech: Spoken,
        features: Sequence[str],
        duration: float | None,
    ) -> Encoded:
        """One whole video, from whichever it has of a file, encoded pictures and feature files."""
        return self.model.joined(pictures, *self._beside(path, speech, features, duration))

    def _beside(
        self, path: str | None, speech: Spoken, features: Sequence[str], duration: float | None
    ) -> tuple[Beside, float]:
        require_read(self.reads, speech, bool(features))
        if self.reads.stream_widths and not features:
            raise AiemError("this model needs --features")
        transcript = self._transcripts.transcript(path, speech) if self.reads.speech_width else None
        return self.model.beside(features, transcript, duration)

    def _caption(self, encoded: Encoded) -> list[Event]:
        [(_, events)] = self.model.caption_encoded([("", encoded)])
        return events
