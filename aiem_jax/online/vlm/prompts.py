"""The writer's prompt for a span: its frames, any text about it, and the question."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from aiem_jax.backbones.smolvlm import Chat
from aiem_jax.nn.vision_language import PADDING
from aiem_jax.online.settings import Writer


class Text(NamedTuple):
    """What a writer that hears is told about a span."""

    before: str = ""  # the sentence of the event before it
    phrases: Sequence[str] = ()
    said: str = ""


@dataclass(frozen=True, eq=False)
class Prompts:
    chat: Chat
    keys: Writer
    hears: bool  # otherwise, every span has the same prompt

    def ids(self, text: Text) -> np.ndarray:
        """int32 [P], which is one length for every text."""
        prompt = self.chat.prompt(self.keys.question, self.keys.frames)
        if not self.hears:
            return np.array(prompt, np.int32)
        room, line_end = self.keys.text_tokens, self.chat.words("\n")
        # The speech gets the room that the other two leave, which is at least half.
        lines = [
            ("Before", text.before, room // 6),
            ("Similar", "; ".join(text.phrases), room // 3),
            ("Said", text.said, room),
        ]
        ids: list[int] = []
        for label, words, most in lines:
            if words:
                line = self.chat.words(f" {label}: {words}")
                ids += line[: min(most, room - len(ids)) - len(line_end)] + line_end
        place, padding = len(self.chat.opening(self.keys.frames)), [PADDING] * (room - len(ids))
        return np.array([*prompt[:place], *padding, *ids, *prompt[place:]], np.int32)
