"""Captions with no training: motion finds spans and a writer words them, or speech does both.

A span ends at a cut, after 2 s of stillness or 12 s of movement, or where the movement changes. A
still slide or screen is a span too. The writer sees four of the span's frames as a short video, and
names the main action. It then checks its sentence against the frames, and drops doubtful details.
Touching events with the same sentence become one, of up to 30 s.

An event is given out about 3 s after stillness begins, or when a span with another sentence has
ended. It is never withdrawn, and memory does not grow with the video.
"""

import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np

from aiem_jax.backbones.smolvlm import LARGE
from aiem_jax.data.transcripts import NONE, Transcript
from aiem_jax.decode.local_writer import LocalWriter
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.video import Video, duration
from aiem_jax.nn.runtime import Runtime
from aiem_jax.platform import files
from aiem_jax.settings import Settings
from aiem_jax.speech.live import LiveSpeech
from aiem_jax.systems import registry
from aiem_jax.systems.joining import Hearing, Spoken, file_of, has_cues
from aiem_jax.systems.overrides import with_values
from aiem_jax.zero_shot import motion
from aiem_jax.zero_shot.chapters import Chapters, is_talk, slide_changes
from aiem_jax.zero_shot.clips import Clip, chapter_clips, once_heard, span_clips
from aiem_jax.zero_shot.looks import Look, looks
from aiem_jax.zero_shot.matching import Matcher
from aiem_jax.zero_shot.merging import merged
from aiem_jax.zero_shot.picking import Picker
from aiem_jax.zero_shot.spans import spans
from aiem_jax.zero_shot.tally import Tally
from aiem_jax.zero_shot.wording import LocalWording

log = logging.getLogger(__name__)

KEYS = ("decode.silence", "speech.model", "speech.language", "speech.embedder", "compute.")
# Clips, and whether each answer is wanted at once -> an event, or None, for each.
Wording = Callable[[Iterable[Clip | None], bool], Iterator[Event | None]]


class ZeroShot:
    def __init__(
        self,
        config: Mapping[str, Any],
        phrases: files.PathLike | None = None,
        writer: files.PathLike | None = None,
        server: str | None = None,
        api_key: str | None = None,
        prompt: str | None = None,
        language: str | None = None,
    ) -> None:
        """With `phrases` it picks from them. Otherwise `writer` writes, here or at `server`."""
        if phrases is not None and (writer or server or prompt or language):
            raise AiemError(
                "with --phrases, zero-shot picks from the list and writes nothing, so it cannot "
                "also take --writer, --server, --prompt or --language"
            )
        if language and server is None:
            raise AiemError("--language needs --server, since the local writer knows only English")
        self.settings = _settings(config)
        self.writer, self.prompt = None if writer is None else str(writer), prompt
        self.hearing, self.divide = Hearing(self.settings), Chapters(self.settings.speech.embedder)
        self.runtime = Runtime.of(self.settings.compute)
        self.picker = None if phrases is None else Picker(Matcher(self.runtime), phrases)
        self.served: Wording | None = None
        if server is not None:
            from aiem_jax.decode.server_writer import ServerWriter  # its client is slow to import
            from aiem_jax.zero_shot.serving import ServerWording

            self.served = ServerWording(
                ServerWriter(server, self.writer, api_key), prompt, language
            )

    def load_writer(self) -> None:
        """Now, and not while a live source waits."""
        if not self.picker:
            _ = self._word

    @functools.cached_property
    def _word(self) -> Wording:
        if self.served:
            return self.served
        chosen = any(key.startswith("compute.") for key in self.settings.explicit)
        writer = LocalWriter.load(self.writer or LARGE, self.runtime if chosen else None)
        return LocalWording(writer, self.prompt)

    def events(self, video: Video, speech: Spoken = None) -> Iterator[Event]:
        """A talk's chapters. Or each event, once stillness or a different event has followed it."""
        path = file_of(video)
        heard = self._heard(path, speech)
        seconds = duration(path) if path and heard.cues else math.inf
        words = heard.words(seconds)
        # The local writer takes no part in titles, so with a prompt it describes even a talk.
        if is_talk(heard.cues, seconds) and (self.served or not self.prompt):
            slides = slide_changes(looks(motion.track(motion.pictures(video))))
            yield from self._chapters(heard, seconds, video, slides)
            return

        failures: list[BaseException] = []
        seen, tally = _looks_until_failure(video, failures), Tally(self.settings.decode.silence)
        worded: Iterator[Event | None]
        if self.picker:
            worded = map(self.picker, tally.counted(spans(seen, self.picker.embed)))
        else:
            live = self._live_speech(video, speech)
            seen = once_heard(seen, live) if live else seen
            clips = span_clips(video, seen, lambda: live.words if live else words)
            worded = self._word(tally.counted(clips), video.urgent)
        for event in merged(map(tally.passed, worded)):
            end = min(event.end, video.end or event.end)
            yield dataclasses.replace(event, end=end, given_at=video.end or video.position)
        if failures:
            raise failures.pop()
        if not tally.spans and words.text and not self.prompt:
            yield from self._chapters(heard, video.end or video.position)
        elif not tally.events:
            log.warning("%s gave no event: %s", video.name, tally.reason(bool(self.picker)))

    def chapters(self, speech: Spoken, seconds: float | None) -> list[Event]:
        """From a transcript alone. Without `seconds`, the last chapter ends with the last word."""
        heard = self._heard(None, speech)
        if self.prompt and not self.served:
            raise AiemError("--prompt needs a video or --server")
        if not heard.words(seconds or math.inf).text:
            log.warning("%s gave no event: no word is spoken", heard.id or heard.source)
        return list(self._chapters(heard, seconds or heard.end))

    def caption_features(self, paths: object, duration: float | None) -> list[Event]:
        raise AiemError("only a model trained on feature files can read them")

    def _heard(self, path: str | None, speech: Spoken) -> Transcript:
        if self.picker and speech not in (None, NONE):
            raise AiemError("with --phrases, zero-shot hears nothing, so it takes no --speech")
        return self.hearing.transcript(path, NONE if self.picker else speech) or Transcript()

    def _live_speech(self, video: Video, speech: Spoken) -> LiveSpeech | None:
        """Events wait for a live source's words, so it is transcribed only on request."""
        if file_of(video) or speech in (None, NONE) or has_cues(speech):
            return None
        if video.sound is None:
            log.info("%s has no sound, so it is captioned without speech", video.name)
            return None
        return self.hearing.whisper(speech).live(video.sound)

    def _chapters(
        self,
        heard: Transcript,
        seconds: float,
        video: Video | None = None,
        slides: Iterable[float] = (),
    ) -> Iterator[Event]:
        chapters = self.divide(heard.cues, seconds, list(slides))
        if not self.served:
            yield from chapters
            return
        tally = Tally(self.settings.decode.silence)
        clips = tally.counted(chapter_clips(video, chapters, heard.words(seconds)))
        yield from filter(None, map(tally.passed, self.served(clips, False)))
        if chapters and not tally.events:
            name = video.name if video else heard.id or heard.source
            log.warning("%s gave no event: %s", name, tally.reason(picks=False))


def _looks_until_failure(video: Video, failures: list[BaseException]) -> Iterator[Look]:
    """So that the event in progress is still worded."""

    def pictures() -> Iterator[tuple[float, np.ndarray]]:
        try:
            yield from motion.pictures(video)
        except (AiemError, KeyboardInterrupt) as error:
            failures.append(error)

    return looks(motion.track(pictures()))


def _settings(config: Mapping[str, Any]) -> Settings:
    for key in config:
        if not key.startswith(KEYS):
            raise AiemError(f"zero-shot takes {', '.join(KEYS)}*, and not {key}")
    # The keys of speech are in use only beside this head.
    head = {"model": {"head": "spans"}, "time": {"format": "stream"}, "vision": {"grid": 1}}
    return with_values(registry.settings_from(head), config)
