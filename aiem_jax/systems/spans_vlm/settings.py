"""The keys below `writer`."""

import dataclasses
from dataclasses import dataclass
from typing import Self

from aiem_jax.keys import within
from aiem_jax.settings import RESULT, SCORES
from aiem_jax.systems.spans.settings import SpansSettings

MOST_WARMUP_STEPS = 100


@dataclass(frozen=True)
class Writer:
    """The vision-language model that words spans. `train.*` is the span model's schedule."""

    name: str = "HuggingFaceTB/SmolVLM2-500M-Video-Instruct"  # a Hugging Face name or a folder
    question: str = "Describe the event in one sentence."  # that is asked about each span
    frames: int = within(1, 1, 8)  # of each span, from as many equal parts of it
    rank: int = within(16, 1, 256)  # of the adapters, on every matrix of the decoder's blocks
    # Updates of the adapters, each on train.batch_size events
    steps: int = within(1000, 1, fitted=True, invalidates=RESULT)
    learning_rate: float = within(5e-4, 0, invalidates=RESULT)  # at its peak
    # The share of the votes that its sentences get. The rest goes to the span model's
    trust: float = within(0.7, 0, 1, fitted=True, invalidates=SCORES)


@dataclass(frozen=True)
class SpansVlmSettings(SpansSettings):
    writer: Writer = Writer()

    def for_adapters(self) -> Self:
        """With the adapters' schedule as `train`. Wording is dear, so only the end is validated."""
        steps = self.writer.steps
        train = dataclasses.replace(
            self.train,
            steps=steps,
            learning_rate=self.writer.learning_rate,
            warmup_steps=min(steps // 10, MOST_WARMUP_STEPS),
            checkpoint_every=min(self.train.checkpoint_every, max(steps // 10, 25)),
            validate_every=steps,
            loss="",
        )
        return dataclasses.replace(self, train=train)


SETTINGS = SpansVlmSettings
