"""A pretrained vision-language model on this machine, ready to call on NumPy arrays."""

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import jax
import numpy as np

from aiem_jax.backbones import pretrained
from aiem_jax.backbones.smolvlm import Chat
from aiem_jax.decode import sentences
from aiem_jax.decode.beam_search import IMPOSSIBLE, Beams
from aiem_jax.decode.writer import MAX_TOKENS, Sentence, squashed
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.sharding import to_device
from aiem_jax.nn.vision_language import PADDING, Decoder, ImageEncoder, VisionLanguageSpec

PROMPT_STEP = 32  # prompts are padded to a multiple of it, so that few lengths are compiled
LONGEST_PROMPT = 8192  # tokens, as SmolVLM2 was trained
SCORED_AT_ONCE = 64  # tokens

_read = jax.jit(sentences.read_prompt, static_argnums=0)
_score = jax.jit(sentences.score, static_argnums=(0, 3))


@jax.jit(static_argnums=0)
def _encode(encoder: ImageEncoder, params: Params, images: jax.Array) -> jax.Array:
    return encoder.apply({"params": params}, images)[0]


@functools.cache
def _search() -> Any:
    options, static = sentences.compiler_options(), ("decoder", "stops", "beams", "length")
    return jax.jit(sentences.search, static_argnames=static, compiler_options=options)


def writing_runtime() -> Runtime:
    """On a CPU bfloat16 is never the slower type, and it needs no second copy of the weights."""
    fastest = Runtime.fastest()
    on_cpu = jax.default_backend() == "cpu"
    return dataclasses.replace(fastest, dtype="bfloat16") if on_cpu else fastest


class LocalWriter:
    """A `Writer` that can also score sentences, and keep a frame's tokens for more questions."""

    def __init__(
        self, spec: VisionLanguageSpec, params: Params, chat: Chat, runtime: Runtime | None = None
    ) -> None:
        runtime = runtime or writing_runtime()
        self.spec, self.chat, self.params = spec, chat, to_device(params)
        self.encoder, self.decoder = ImageEncoder(spec, runtime), Decoder(spec, runtime)
        self.variables = {"params": self.params["decoder"]}
        self.stops = (chat.end, *chat.stops)

    @classmethod
    def load(cls, name: str, runtime: Runtime | None = None) -> "LocalWriter":
        """From a Hugging Face name or a folder."""
        spec, params = pretrained.load_writer(name)
        _move_to_device(params)
        return cls(spec, params, Chat.load(name, spec), runtime)

    @property
    def image_size(self) -> int:
        return self.spec.vit.image_size

    def encode(self, frames: np.ndarray) -> np.ndarray:
        """uint8 [N, H, W, 3] -> image tokens [N, M, D]. Frames go one by one, as one program."""
        images = (squashed(frame, self.image_size)[None] for frame in frames)
        tokens = [_encode(self.encoder, self.params, image) for image in images]
        shape = len(frames), self.spec.tokens_per_image, self.spec.decoder.width
        return np.array(jax.device_get(tokens), self.decoder.runtime.dtype).reshape(shape)

    def write(
        self,
        frames: np.ndarray,
        question: str,
        *,
        start: str = "",
        candidates: int = 1,
        max_tokens: int = MAX_TOKENS,
    ) -> list[Sentence]:
        """uint8 [F, H, W, 3] -> the likeliest one-sentence answers, best first."""
        return self.write_encoded(
            self.encode(frames)[None],
            question,
            start=start,
            candidates=candidates,
            max_tokens=max_tokens,
        )[0]

    def write_encoded(
        self,
        tokens: np.ndarray,
        question: str,
        *,
        start: str = "",
        candidates: int = 1,
        max_tokens: int = MAX_TOKENS,
    ) -> list[list[Sentence]]:
        """`write` for each row of image tokens [B, F, M, D]."""
        prompt = self._prompt(tokens, question, start)
        found = _search()(
            self.decoder, self.variables, prompt, self.stops, beams=candidates, length=max_tokens
        )
        rows = zip(*jax.device_get(found), strict=True)
        return [list(self._sentences(Beams(*row), start)) for row in rows]

    def score(
        self,
        tokens: np.ndarray,
        question: str,
        texts: Sequence[str],
        *,
        start: str = "",
        ended: bool = False,
    ) -> list[Sentence]:
        """How likely each text is to follow `start` in the answer, given image tokens [F, M, D].

        With `ended`, the sentence must also end there. With no frames, it is the model's prior.
        """
        prompt = self._prompt(tokens[None], question, start)
        answers = [self.chat.answer(text.rstrip(" .!"))[: None if ended else -1] for text in texts]
        sums = []
        for pack in _packs(answers):
            ids = [token for answer in pack for token in answer]
            offsets = [offset for answer in pack for offset in range(len(answer))]
            padding = [0] * (-len(ids) % SCORED_AT_ONCE if ids else SCORED_AT_ONCE)
            packed = (np.array([row + padding], np.int32) for row in (ids, offsets))
            log_probs = np.asarray(
                _score(self.decoder, self.variables, prompt, self.stops, *packed)
            )
            parts = np.split(log_probs[0], np.cumsum([len(answer) for answer in pack]))
            sums += [float(part.sum()) for part in parts[:-1]]
        return list(map(Sentence, texts, sums, map(len, answers)))

    def _prompt(self, tokens: np.ndarray, question: str, start: str) -> sentences.Prompt:
        rows, frames, each, width = tokens.shape
        ids = self.chat.prompt(question, frames, start)
        if len(ids) > LONGEST_PROMPT:
            raise AiemError(
                f"{frames} frames and the question make {len(ids):,} tokens, "
                f"and a writer reads at most {LONGEST_PROMPT:,}"
            )
        padded = np.array([[PADDING] * (-len(ids) % PROMPT_STEP) + ids] * rows, np.int32)
        return _read(
            self.decoder, self.variables, padded, tokens.reshape(rows, frames * each, width)
        )

    def _sentences(self, beams: Beams, start: str) -> Iterator[Sentence]:
        begun = self.chat.answer(start)[:-1]
        for tokens, score in zip(beams.tokens.tolist(), beams.scores.tolist(), strict=True):
            if score > IMPOSSIBLE / 2:
                finished = self.chat.end in tokens
                count = tokens.index(self.chat.end) + 1 if finished else len(tokens)
                yield Sentence(self.chat.text(begun + tokens), score, count, finished)


def _packs(answers: Sequence[list[int]]) -> list[list[list[int]]]:
    """In order, with as many in each as `SCORED_AT_ONCE` holds, and at least one."""
    packs: list[list[list[int]]] = []
    for answer in answers:
        if not packs or sum(map(len, packs[-1])) + len(answer) > SCORED_AT_ONCE:
            packs.append([])
        packs[-1].append(answer)
    return packs


def _move_to_device(params: Params) -> None:
    """In place and an array at a time, so that a CPU never holds the model twice."""
    for name, value in params.items():
        if isinstance(value, dict):
            _move_to_device(value)
        else:
            params[name] = jax.block_until_ready(to_device(value))
