"""Speech to timed cues, from a file or a live source.

1. The sound is cut into windows of at most 30 s. A window ends at a pause, where the level stays
   within 5 dB for 2 s, or else at a quiet place. Pauses never reach the model.
2. Whisper decodes the windows greedily and independently, so a file's windows go in batches.
3. A window is dropped if Whisper is unsure of all three: whether it holds speech, its language and
   its words.
4. A window whose text loops is heard again in halves. So is any stretch of over 3 s that got no
   words.
5. Each word gets the time that the decoder's alignment heads attend to. Words are grouped into
   sentences, and a sentence that lasts more than 8 s is split.
"""

import itertools
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from aiem_jax.backbones.tensors import Tensors
from aiem_jax.backbones.whisper import WhisperTokens, whisper_params, whisper_spec
from aiem_jax.errors import AiemError
from aiem_jax.events import Event
from aiem_jax.media.cameras import timed_events
from aiem_jax.media.samples import SoundTap
from aiem_jax.media.sound import Sound
from aiem_jax.media.sources import Source
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.nn.runtime import Runtime, for_inference
from aiem_jax.nn.whisper import SAMPLE_RATE
from aiem_jax.settings import WHISPER
from aiem_jax.speech.cues import cues_of, words_of
from aiem_jax.speech.live import LIVE_WINDOW_SECONDS, LiveSpeech
from aiem_jax.speech.recognizer import Heard, Recognizer, Written
from aiem_jax.speech.windows import FRAME_RATE, Cutter, Window, halves, windows

LEAST_CERTAINTY = 0.12
MANY_TOKENS = 20
SURE_OF_LANGUAGE = 0.9
LOOP_COMPRESSION = 2.4  # OpenAI's test: text that compresses better than this repeats itself
SHORTEST_RETRY_SECONDS = 3.0


class Transcriber:
    """Whisper, which turns speech into `Event`s: one cue for each sentence."""

    def __init__(self, recognizer: Recognizer, language: str | None = None) -> None:
        self._recognizer, self._tokens, self._language = recognizer, recognizer.tokens, language

    @classmethod
    def load(
        cls, name: str = WHISPER, language: str | None = None, runtime: Runtime | None = None
    ) -> "Transcriber":
        """From a Hugging Face name or a folder. A `language` such as "de" turns off detection."""
        spec, runtime = whisper_spec(name), runtime or Runtime.fastest()
        tokens = WhisperTokens(name, spec.vocabulary_size)
        code = language and re.split("[-_]", language.strip().lower())[0]  # pt-BR is pt
        if language and code not in tokens.languages:
            codes = ", ".join(tokens.languages)
            raise AiemError(f"{name} knows no language {language!r}. Its codes are {codes}")
        params = for_inference(whisper_params(Tensors(name), spec), runtime)
        return cls(Recognizer(spec, params, tokens, runtime, LocalDevices()), code)

    def transcribe(self, source: Source, timeout: float = 30.0) -> list[Event]:
        """All the cues of a video or a sound file. One with no sound track is an `AiemError`."""
        with Sound(source, timeout) as sound:
            return list(self.events(sound, reconnect=False))

    def stream(self, source: Source, timeout: float = 30.0) -> Iterator[Event]:
        """The cues of a path, a URL, "-" or a binary file, in order and as they are ready."""
        with Sound(source, timeout) as sound:
            yield from self.events(sound)

    def events(self, sound: Sound, reconnect: bool = True) -> Iterator[Event]:
        """As `stream`, from a source that is open. A camera that drops is opened again."""

        def cues(part: Sound) -> Iterator[Event]:
            return self.hear(part.samples(SAMPLE_RATE), part.live and not part.recorded)

        return timed_events(sound, cues, reconnect)

    def hear(self, samples: Iterable[np.ndarray], live: bool = True) -> Iterator[Event]:
        """The cues in pieces of 16 kHz mono sound, float [N] from -1 to 1, as from a microphone.

        If they are not `live`, it reads minutes ahead to fill a batch, which is faster.
        """
        size, cues_in = 1 if live else self._recognizer.batch_size, self._listener()
        failure: list[AiemError] = []
        coming = windows(_until_error(samples, failure), self._most_frames(live))
        while batch := list(itertools.islice(coming, size)):
            yield from cues_in(batch)
        if failure:
            raise failure[0]

    def _most_frames(self, live: bool) -> int:
        states = self._recognizer.spec.states
        return min(states, LIVE_WINDOW_SECONDS * FRAME_RATE) if live else states

    def _listener(self) -> Callable[[Sequence[Window]], list[Event]]:
        """For the windows of one source, whose language it remembers."""
        votes = np.zeros(len(self._tokens.languages))

        def cues_in(batch: Sequence[Window]) -> list[Event]:
            heard = self._recognizer.listen(batch)
            return self._cues(heard, [self._language_of(one, votes) for one in heard])

        return cues_in

    def _language_of(self, heard: Heard, votes: np.ndarray) -> str:
        """The window's own if that is clear, else the source's so far. This adds to the votes."""
        if self._language:
            return self._language
        own = heard.languages / heard.languages.sum()
        votes += heard.window.seconds * (own * (1 - heard.no_speech)) ** 4
        return self._tokens.languages[(own if own.max() > SURE_OF_LANGUAGE else votes).argmax()]

    def _cues(self, heard: Sequence[Heard], languages: Sequence[str]) -> list[Event]:
        cues: list[Event] = []
        again: list[tuple[Window, str]] = []
        for one, language, written in zip(
            heard, languages, self._recognizer.write(heard, languages), strict=True
        ):
            found, parts = self._read(one, written)
            cues += found
            again += [(part, language) for part in parts]
        for first in range(0, len(again), size := self._recognizer.batch_size):
            parts_again, their_languages = zip(*again[first : first + size], strict=True)
            cues += self._cues(self._recognizer.listen(parts_again), their_languages)
        return sorted(cues, key=lambda cue: cue.start)

    def _read(self, heard: Heard, written: Written) -> tuple[list[Event], list[Window]]:
        """A window's cues, and the parts of it that have to be heard again on their own."""
        window = heard.window
        if not _is_speech(heard, written):
            return [], []
        if not written.finished or _is_loop(self._tokens.text(written.tokens.tolist())):
            return [], halves(window) if window.seconds > SHORTEST_RETRY_SECONDS else []
        cues = cues_of(words_of(written, window, self._tokens.text), window)
        if not cues:
            return [], []
        # A window has no long pause, so a long stretch with no words may be a skipped sentence.
        ends = [window.start, *(cue.end for cue in cues)]
        starts = [*(cue.start for cue in cues), window.start + window.seconds]
        gaps = [window.between(end, start) for end, start in zip(ends, starts, strict=True)]
        return cues, [gap for gap in gaps if gap.seconds > SHORTEST_RETRY_SECONDS]


def overhear(transcriber: Transcriber, sound: SoundTap) -> LiveSpeech:
    """Transcribes a live video's sound while a captioning model reads its pictures."""
    return LiveSpeech(sound, Cutter(transcriber._most_frames(live=True)), transcriber._listener())


def _is_speech(heard: Heard, written: Written) -> bool:
    """For music and noise Whisper makes up a few words, and is then unsure in three ways."""
    if not len(written.tokens):
        return False
    if len(written.tokens) >= MANY_TOKENS and heard.no_speech < 0.2:  # speech, however unclear
        return True
    language = heard.languages.max() / heard.languages.sum()
    certainty = (1 - heard.no_speech) * language * np.exp(written.log_probs.mean())
    return bool(certainty >= LEAST_CERTAINTY)


def _is_loop(text: str) -> bool:
    return len(text.encode()) > LOOP_COMPRESSION * len(zlib.compress(text.encode()))


def _until_error(samples: Iterable[np.ndarray], failure: list[AiemError]) -> Iterator[np.ndarray]:
    """So that what came before a stall or a break is still transcribed."""
    try:
        yield from samples
    except AiemError as error:
        failure.append(error)
