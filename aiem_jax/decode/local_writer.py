"""A pretrained vision-language model on this machine, ready to call on NumPy arrays."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.backbones import pretrained
from aiem_jax.backbones.smolvlm import Chat
from aiem_jax.decode import sentences
from aiem_jax.decode.beam_search import IMPOSSIBLE, Beams
from aiem_jax.decode.writer import MAX_TOKENS, Question, Sentence, Sight, by_word, squashed
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import FRUGAL, Runtime
from aiem_jax.nn.sharding import to_device
from aiem_jax.nn.vision_language import PADDING, Decoder, ImageEncoder, VisionLanguageSpec

PROMPT_STEP = 32  # prompts are padded to a multiple of it, so that few lengths are compiled
VIDEO_PROMPT_STEP = 128  # the frames and words of a span vary, so its prompt has coarser steps
LONGEST_PROMPT = 8192  # tokens, as SmolVLM2 was trained
SCORED_AT_ONCE = 64  # tokens

_read = jax.jit(sentences.read_prompt, static_argnums=0, compiler_options=FRUGAL)
_score = jax.jit(sentences.score, static_argnums=(0, 3), compiler_options=FRUGAL)
_logits = jax.jit(sentences.packed_logits, static_argnums=0, compiler_options=FRUGAL)


@jax.jit(static_argnums=0, compiler_options=FRUGAL)
def _encode(encoder: ImageEncoder, params: Params, images: jax.Array) -> jax.Array:
    return encoder.apply({"params": params}, images)[0]


@functools.cache
def _search() -> Any:
    options, static = sentences.compiler_options(), ("decoder", "stops", "beams", "length")
    return jax.jit(sentences.search, static_argnames=static, compiler_options=options)


def writing_runtime() -> Runtime:
    """For a token at a time. A CPU then waits for its memory, so bfloat16 is the faster type."""
    fastest = Runtime.fastest()
    on_cpu = jax.default_backend() == "cpu"
    return dataclasses.replace(fastest, dtype="bfloat16") if on_cpu else fastest


class LocalWriter:
    """Writes and scores sentences about frames, and can keep their tokens for more questions."""

    def __init__(
        self, spec: VisionLanguageSpec, params: Params, chat: Chat, runtime: Runtime | None = None
    ) -> None:
        reading, writing = runtime or Runtime.fastest(), runtime or writing_runtime()
        self.spec, self.chat, self.params = spec, chat, to_device(params)
        self.encoder, self.decoder = ImageEncoder(spec, reading), Decoder(spec, reading)
        self.stepping_decoder = Decoder(spec, writing)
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
        asked = Question(question, start, max_tokens)
        _, prompt = self._prompts(tokens, [asked])
        return self._written(prompt, asked, candidates, max_tokens)

    def look(
        self, frames: np.ndarray, questions: Sequence[Question], seconds: float | None = None
    ) -> Sight:
        """Reads frames uint8 [F, H, W, 3] once, for these questions and any of yes or no.

        With `seconds`, the model is told that they come from a video of that length.
        """
        return _LocalSight(self, self.encode(frames)[None], questions, seconds)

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
        _, prompt = self._prompts(tokens[None], [Question(question, start)])
        answers = [self.chat.answer(text.rstrip(" .!"))[: None if ended else -1] for text in texts]
        scored = functools.partial(_score, self.decoder, self.variables, prompt, self.stops)
        sums = [float(log_probs.sum()) for log_probs in _in_packs(scored, answers)]
        return list(map(Sentence, texts, sums, map(len, answers)))

    def _prompts(
        self, tokens: np.ndarray, questions: Sequence[Question], seconds: float | None = None
    ) -> list[sentences.Prompt]:
        """The frames alone, and then each question. One pass reads them all, as branches."""
        rows, frames, each, width = tokens.shape
        asked = [self.chat.prompt(text, frames, start, seconds) for text, start, _ in questions]
        if (longest := max(map(len, asked), default=0)) > LONGEST_PROMPT:
            raise AiemError(
                f"{frames} frames and the question make {longest:,} tokens, "
                f"and a writer reads at most {LONGEST_PROMPT:,}"
            )
        shared = self.chat.opening(frames, seconds)
        parts = [shared, *(ids[len(shared) : -1] for ids in asked)]
        step = PROMPT_STEP if seconds is None else VIDEO_PROMPT_STEP
        parts.append([PADDING] * (step - sum(map(len, parts)) % step))
        ids = np.array([[token for part in parts for token in part]] * rows, np.int32)
        branches = np.repeat(np.arange(len(parts)), [len(part) for part in parts])
        images = tokens.reshape(rows, frames * each, width)
        if seconds is not None:  # so that the program does not depend on the number of frames
            images = np.pad(images, [(0, 0), (0, ids.shape[1] - frames * each), (0, 0)])
        cache = _read(self.decoder, self.variables, ids, images, branches).cache
        return [
            sentences.Prompt(
                cache,
                jnp.asarray(np.tile(np.isin(branches, (0, branch)), (rows, 1))),
                jnp.asarray(np.full(rows, own[-1])),
            )
            for branch, own in enumerate([shared, *asked])
        ]

    def _written(
        self, prompt: sentences.Prompt, question: Question, beams: int, length: int
    ) -> list[list[Sentence]]:
        sizes = {"beams": beams, "length": length, "limit": question.max_tokens}
        found = _search()(self.stepping_decoder, self.variables, prompt, self.stops, **sizes)
        rows = zip(*jax.device_get(found), strict=True)
        return [list(self._sentences(Beams(*row), question)) for row in rows]

    def _sentences(self, beams: Beams, question: Question) -> Iterator[Sentence]:
        begun, end = self.chat.answer(question.start)[:-1], self.chat.end
        for row in np.flatnonzero(beams.scores > IMPOSSIBLE / 2):
            tokens, log_probs = (part[row, : question.max_tokens].tolist() for part in beams[:2])
            count = tokens.index(end) + 1 if end in tokens else len(tokens)
            pieces = map(self.chat.piece, begun + tokens)
            words = by_word(zip(pieces, [0.0] * len(begun) + log_probs, strict=True))
            text = self.chat.text(begun + tokens)
            yield Sentence(text, sum(log_probs), count, end in tokens, words)


class _LocalSight:
    def __init__(
        self,
        writer: LocalWriter,
        tokens: np.ndarray,
        asked: Sequence[Question],
        seconds: float | None,
    ) -> None:
        self.writer, self.frames, self.seconds = writer, tokens.shape[1], seconds
        self.opening, *prompts = writer._prompts(tokens, asked, seconds)
        self.prompts = dict(zip(asked, prompts, strict=True))

    def answer(self, question: Question) -> Sentence:
        length = max(asked.max_tokens for asked in self.prompts)  # so that all share a program
        return self.writer._written(self.prompts[question], question, 1, length)[0][0]

    def odds(self, questions: Sequence[str]) -> list[float]:
        writer, chat = self.writer, self.writer.chat
        words = np.array([chat.answer(word)[0] for word in ("Yes", "No")])
        logits = functools.partial(
            _logits, writer.decoder, writer.variables, self.opening, words=words
        )
        read = len(chat.opening(self.frames, self.seconds))
        rests = [chat.prompt(text, self.frames, "", self.seconds)[read:] for text in questions]
        return [float(yes - no) for *_, (yes, no) in _in_packs(logits, rests)]


def _in_packs(
    function: Callable[[np.ndarray, np.ndarray], jax.Array], texts: Sequence[list[int]]
) -> Iterator[np.ndarray]:
    """Each text's part of what `function` gives for ids [1, N] and their offsets in their texts."""
    for pack in _packs(texts):
        ids = [token for text in pack for token in text]
        offsets = [offset for text in pack for offset in range(len(text))]
        padding = [0] * (-len(ids) % SCORED_AT_ONCE if ids else SCORED_AT_ONCE)
        packed = (np.array([row + padding], np.int32) for row in (ids, offsets))
        [results] = np.asarray(function(*packed))
        yield from np.split(results, np.cumsum([len(text) for text in pack]))[:-1]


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
