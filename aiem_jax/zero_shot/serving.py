"""Words clips with a large model on a server: one request each, and the answer as it is."""

import math
import re
from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from multiprocessing.pool import AsyncResult, ThreadPool

from aiem_jax.decode.server_writer import ServerWriter
from aiem_jax.events import Event
from aiem_jax.zero_shot.clips import Clip

AT_ONCE = 4  # requests, for a file
REMEMBERED = 5  # earlier sentences in a request
MOST_TOKENS = 200  # of an answer; other languages and a user's prompt may need many
MOST_LETTERS = 12_000  # of a clip's speech
NOTHING = "NOTHING"  # the answer that gives no event

TASKS = {
    "action": "Say who does what in this part, in one short sentence. Say only what is shown.",
    "screen": "Say what the slide or the screen shows, or what is done on it, in one sentence.",
    "chapter": "This part is one chapter. Give it a title of a few words.",
}


class ServerWording:
    def __init__(self, writer: ServerWriter, prompt: str | None, language: str | None) -> None:
        self.writer, self.prompt, self.language = writer, prompt, language

    def __call__(self, clips: Iterable[Clip | None], urgent: bool) -> Iterator[Event | None]:
        """In order. None is a gap, or a clip in which the model found nothing.

        Unless it is `urgent`, several requests are under way. Each then lacks the others' answers.
        """
        before: deque[Event] = deque(maxlen=REMEMBERED)
        waiting: deque[AsyncResult[Event | None] | None] = deque()
        at_once = 1  # the first answer gives the others a style, and shows what the server refuses

        def answered() -> Event | None:
            asked = waiting.popleft()
            if event := asked.get() if asked else None:
                before.append(event)
            return event

        with ThreadPool(AT_ONCE) as pool:  # unlike an executor's, these do not hold up Ctrl-C
            for clip in clips:
                waiting.append(clip and pool.apply_async(self._event, (clip, list(before))))
                while waiting and (not waiting[0] or sum(map(bool, waiting)) >= at_once):
                    yield answered()
                if clip and not urgent:
                    at_once = AT_ONCE
            while waiting:
                yield answered()

    def _event(self, clip: Clip, before: Sequence[Event]) -> Event | None:
        answer = self.writer.ask(clip.pictures, self._request(clip, before), MOST_TOKENS)
        if re.fullmatch(rf"\W*{NOTHING}\W*", answer.text, re.I):
            return None
        # A large model is trusted: its least score passes the default decode.silence.
        log_probs = [log_prob for _, log_prob in answer.tokens]
        sure = math.exp(sum(log_probs) / max(len(log_probs), 1))
        return Event(clip.start, clip.end, " ".join(answer.text.split()), 0.55 + 0.45 * sure)

    def _request(self, clip: Clip, before: Sequence[Event]) -> str:
        lines = [f"This is the part of a video from {clip.start:.0f} s to {clip.end:.0f} s."]
        if clip.pictures:
            lines.append("The pictures are its frames, in order.")
        if clip.speech:
            lines.append(f"These words are spoken in it: {clip.speech[:MOST_LETTERS]}")
        if before:
            lines.append("Earlier parts were captioned as follows.")
            lines += [f"{event.start:.0f} s: {event.sentence}" for event in before]
        lines.append(TASKS[clip.kind])
        if self.prompt:
            lines.append(f"The user asks you to look for this: {self.prompt}")
            lines.append(f"If this part has none of that, answer only {NOTHING}.")
        elif clip.kind == "action":
            lines.append(f"If nothing happens in it, answer only {NOTHING}.")
        lines.append(f"Write in {self.language or 'English'}, with no preamble and no markup.")
        return "\n".join(lines)
