"""Gets each video's transcript: from the user's files, or from Whisper."""

import functools
import logging
import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from etils import epath

from aiem_jax.annotations.folders import annotation_files
from aiem_jax.annotations.ids import match_ids
from aiem_jax.backbones import hub
from aiem_jax.data.annotations import read_annotations
from aiem_jax.data.store import checksums
from aiem_jax.errors import AiemError, some_of
from aiem_jax.events import Event
from aiem_jax.media import contents
from aiem_jax.media.samples import SoundTap
from aiem_jax.media.sound import NoSoundError, Sound
from aiem_jax.platform import files
from aiem_jax.settings import Speech
from aiem_jax.speech.live import LiveSpeech
from aiem_jax.speech.words import Words

if TYPE_CHECKING:
    from aiem_jax.speech.transcriber import Transcriber

WHISPER, NONE = "whisper", "none"  # the values of --speech that are no paths
VERSION = 1  # of the way that Whisper's cues are made
# Subtitles often outlast their video a little. This much more belongs to another video.
LONGER_SHARE, LONGER_SECONDS = 0.25, 10
FASTEST_WORDS_A_SECOND = 40  # Thai counts each letter as a word, and speaks about 15 a second
log = logging.getLogger(__name__)


class Transcript(NamedTuple):
    cues: Sequence[Event] = ()
    source: str = "the transcript"  # the file or folder that it was read from
    id: str = ""  # its video's, there

    @property
    def end(self) -> float:
        """When its last word has been spoken."""
        return float(Words.of(self.cues).times.max(initial=0))

    def words(self, duration: float) -> Words:
        """It raises if they cannot be those of a video of so many seconds."""
        words = Words.of(self.cues)
        if not len(words.times):
            return words
        first, last = min(cue.start for cue in self.cues), words.times.max()
        if last > (1 + LONGER_SHARE) * duration + LONGER_SECONDS:
            raise AiemError(
                f"{self._named()} runs to {last:g} s, and its video lasts {duration:g} s: it is "
                "of another video, or its times are not in seconds"
            )
        if len(words.times) > FASTEST_WORDS_A_SECOND * max(last - first, 0.5):
            raise AiemError(
                f"{self._named()} has {len(words.times):,} words in {last - first:.3g} s: its "
                "times must be in seconds"
            )
        return words

    def _named(self) -> str:
        if not self.id:
            return self.source
        listed = annotation_files(place) if (place := files.as_path(self.source)).is_dir() else []
        own = (path for path in listed if f"/{self.id}." in f"/{path}")
        return os.fspath(next(own, f"the transcript of {self.id} in {self.source}"))


def is_whisper(speech: str | None) -> bool:
    return (speech or "").partition(":")[0] == WHISPER


def path_of(speech: str | None) -> str | None:
    """The file or folder that --speech names, if it names one."""
    return None if is_whisper(speech) or speech == NONE else speech


def whisper_model(speech: str | None, keys: Speech) -> str:
    """The one that `whisper:NAME` names, or else the config's."""
    return (speech.partition(":")[2] if speech and is_whisper(speech) else "") or keys.model


def read_all(path: files.PathLike, videos: str | None = None) -> dict[str, Transcript]:
    """By the ids that a file or a folder has for them. `videos` is their folder, if known."""
    [found, *_] = read_annotations(path, "train", None, videos)
    return {id: Transcript(video.events, os.fspath(path), id) for id, video in found.items()}


def read_some(
    path: files.PathLike, ids: Collection[str], videos: str | None = None, lone: bool = False
) -> dict[str, Transcript]:
    """Of those videos that have one. A `lone` video takes a file of one transcript, of any name."""
    found = read_all(path, videos)
    if lone and len(found) == 1 and not files.as_path(path).is_dir():
        return dict(zip(ids, found.values(), strict=True))
    if not (matches := match_ids(ids, found)):
        raise AiemError(
            f"{path} has no transcript of {some_of(ids, 3)}. It has those of {some_of(found, 3)}"
        )
    return {name: found[id] for name, id in matches.items()}


def report_lacking(names: Collection[str], total: int, transcribes: bool = False) -> None:
    if names:
        fate = "are transcribed" if transcribes else "count as silent"
        listed = some_of(sorted(names))
        log.info("%d of %d videos have no transcript, and %s: %s", len(names), total, fate, listed)


class Whisper:
    """Transcribes videos. The model is loaded once a video with sound needs it."""

    def __init__(self, speech: str | None, keys: Speech, store: epath.Path | None = None) -> None:
        """Transcripts are kept in the `store`, by their videos' content."""
        self.name, self.language = whisper_model(speech, keys), keys.language or None
        self.store = store

    @functools.cached_property
    def _transcriber(self) -> "Transcriber":
        from aiem_jax.speech.transcriber import Transcriber

        log.info("Transcribing with %s", self.name)
        return Transcriber.load(self.name, self.language)

    @functools.cached_property
    def _identity(self) -> str:
        weights = map(files.remembered_digest, hub.weight_files(self.name))
        return files.digest(VERSION, self.language, *weights)

    def transcript(self, path: str) -> Transcript | None:
        """None for a video without sound that can be decoded."""
        [file, *more] = contents.files_of(path)
        if more:  # a folder of frames
            return None
        try:
            sound = Sound(file)
        except AiemError as error:  # its pictures may still be of use
            if not isinstance(error, NoSoundError):
                log.warning("%s", error)
            return None
        with sound, suppress(NoSoundError):
            cues = self._stored(sound, file) if self.store else self._heard(sound)
            return Transcript([Event(*cue) for cue in cues], f"the sound of {file}")
        return None

    def live(self, sound: SoundTap) -> LiveSpeech:
        from aiem_jax.speech.transcriber import overhear

        return overhear(self._transcriber, sound)

    def _heard(self, sound: Sound) -> list[tuple[float, float, str]]:
        cues = self._transcriber.events(sound, reconnect=False)
        return [(float(cue.start), float(cue.end), cue.sentence) for cue in cues]

    def _stored(self, sound: Sound, file: str) -> list[tuple[float, float, str]]:
        assert self.store
        name = files.digest(self._identity, files.remembered_digest(file))
        note = self.store / "transcripts" / f"{name}.json"
        if (cues := checksums.read_note(note)) is None:
            checksums.write_note(note, cues := self._heard(sound))
        return cues
