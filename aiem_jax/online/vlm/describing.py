"""The writer's sentences for spans, and their votes beside those of the span model."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np

from aiem_jax.decode.beam_search import IMPOSSIBLE, Beams
from aiem_jax.decode.sentences import read_prompt, search
from aiem_jax.nn.layers import Params
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.nn.vision_language import Decoder
from aiem_jax.online.spans.composition import SpanComposition
from aiem_jax.online.spans.describing import Candidates, in_rows
from aiem_jax.online.vlm.assets import WriterAssets, writer_runtime
from aiem_jax.online.vlm.image_tokens import joined
from aiem_jax.online.vlm.prompts import Prompts, Text
from aiem_jax.text.vocabulary import one_line


@dataclass(frozen=True)
class BeamSearch:
    decoder: Decoder
    end: int
    beams: int
    length: int
    length_penalty: float

    def __call__(self, variables: Params, prompt: jax.Array, image_tokens: jax.Array) -> Any:
        return search(
            self.decoder,
            variables,
            read_prompt(self.decoder, {"params": variables["params"]}, prompt, image_tokens),
            (self.end,),
            beams=self.beams,
            length=self.length,
            length_penalty=self.length_penalty,
        )


class SpanWriter:
    def __init__(
        self, assets: WriterAssets, model: SpanComposition, decoder: Params, adapters: Params
    ) -> None:
        self.chat, settings, decode = assets.chat, model.settings, model.settings.decode
        self.prompts = Prompts(self.chat, settings.writer, hears=model.speech is not None)
        self.search = BeamSearch(
            Decoder(assets.spec, writer_runtime(settings.compute)),
            self.chat.end,
            decode.beams,
            assets.sentence_length,
            decode.length_penalty,
        )
        # Merged into bfloat16 weights, much of the adapters' small change would be rounded away.
        variables = {"params": decoder, "adapters": adapters}
        self.variables = functools.cache(lambda count: LocalDevices(count).replicate(variables))

    def candidates(
        self, spans: Iterable[tuple[Text, Sequence[np.ndarray]]], live: bool
    ) -> Iterator[Candidates]:
        """One for each span, from its text and its frames' tokens [M, D]."""
        spec = self.search.decoder.spec
        inputs = ((self.prompts.ids(text), joined(frames, spec)) for text, frames in spans)
        for devices, group, active in in_rows(inputs, live):
            batch = map(np.stack, zip(*group, strict=True))
            found = devices.map(self.search, self.variables(len(devices)), *batch)
            rows = list(zip(*jax.device_get(found), strict=True))
            yield from (self._candidates(Beams(*row)) for row in rows[: active.sum()])

    def _candidates(self, beams: Beams) -> Candidates:
        tokens, scores = np.asarray(beams.tokens), np.asarray(beams.scores)
        used = scores > IMPOSSIBLE / 2
        shares = np.exp(scores[used] - scores.max())
        sentences = [one_line(self.chat.text(row)) for row in tokens[used]]
        return Candidates(sentences, shares / shares.sum(), shares / shares.sum())


def pooled(written: Candidates, own: Candidates, trust: float) -> Candidates:
    """The writer gets the share `trust` of the votes, and the span model's `own` the rest."""
    if trust in (0, 1):
        return written if trust else own
    first, second = trust / written.votes.sum(), (1 - trust) / own.votes.sum()
    return Candidates(
        written.sentences + own.sentences,
        np.r_[first * written.votes, second * own.votes],
        np.r_[first * written.exact, second * own.exact],
    )
