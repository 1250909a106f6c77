"""Runs Whisper on the devices: what a window sounds like, and then its most likely tokens."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.backbones.whisper import WhisperTokens
from aiem_jax.nn.layers import Params, log_probs_of
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.whisper import Decoder, Encoder, WhisperSpec
from aiem_jax.speech.windows import Window

CPU_ROWS, ACCELERATOR_ROWS = 4, 16  # windows that each device decodes at once
TOKENS_PER_SECOND = 30  # more than any language needs; it ends a loop early


class Heard(NamedTuple):
    """One window, encoded."""

    window: Window
    states: np.ndarray  # [spec.states, D]
    no_speech: float  # Whisper's probability that nothing is said
    languages: np.ndarray  # probabilities, in the order of `WhisperTokens.languages`


class Written(NamedTuple):
    """One window's text, without the prompt and the end."""

    tokens: np.ndarray  # [T]
    log_probs: np.ndarray  # [T]
    alignment: np.ndarray  # [T, frames]: where each token is heard
    finished: bool  # false if it ran into the limit of tokens


@dataclass(frozen=True)
class _Listen:
    """Samples [B, N] -> states [B, K, D], and the first token's probabilities [B, vocabulary]."""

    spec: WhisperSpec
    runtime: Runtime
    start: int

    def __call__(self, params: Params, samples: jax.Array) -> tuple[jax.Array, jax.Array]:
        states: Any = Encoder(self.spec, self.runtime).apply({"params": params["encoder"]}, samples)
        decoder, starts = Decoder(self.spec), jnp.full(len(samples), self.start)
        cache = decoder.empty_cache(states, 1)
        outputs: Any = decoder.apply({"params": params["decoder"]}, starts, 0, cache, states)
        return states, jax.nn.softmax(outputs[0])


class _Progress(NamedTuple):
    position: jax.Array  # of the token that is read next
    tokens: jax.Array  # [B, positions]
    log_probs: jax.Array  # [B, positions]
    alignment: jax.Array  # [B, positions, K]
    lengths: jax.Array  # [B]: the limit, until a row has written its end
    cache: Any


@dataclass(frozen=True)
class _Greedy:
    """Continues prompts [B, P] until each row ends, or holds `limits` [B] tokens."""

    spec: WhisperSpec
    end: int

    def __call__(
        self, params: Params, states: jax.Array, prompts: jax.Array, limits: jax.Array
    ) -> tuple[jax.Array, ...]:
        decoder, (rows, given) = Decoder(self.spec), prompts.shape

        def step(now: _Progress) -> _Progress:
            outputs: Any = decoder.apply(
                {"params": params["decoder"]},
                now.tokens[:, now.position],
                now.position,
                now.cache,
                states,
            )
            logits, cache, alignment = outputs
            logits, at = jnp.where(params["banned"], -1e30, logits), now.position + 1
            chosen = jnp.where(at < given, now.tokens[:, at], logits.argmax(-1))
            return _Progress(
                at,
                now.tokens.at[:, at].set(chosen),
                now.log_probs.at[:, at].set(log_probs_of(chosen, logits)),
                now.alignment.at[:, at].set(alignment),
                jnp.where(chosen == self.end, jnp.minimum(now.lengths, at), now.lengths),
                cache,
            )

        shape = (rows, self.spec.positions)
        first = _Progress(
            jnp.int32(0),
            jnp.zeros(shape, jnp.int32).at[:, :given].set(prompts),
            jnp.zeros(shape),
            jnp.zeros((*shape, self.spec.states)),
            limits,
            decoder.empty_cache(states, self.spec.positions),
        )
        last = jax.lax.while_loop(lambda now: now.position + 1 < now.lengths.max(), step, first)
        return last.tokens, last.log_probs, last.alignment, last.lengths


class Recognizer:
    def __init__(
        self,
        spec: WhisperSpec,
        params: Params,
        tokens: WhisperTokens,
        runtime: Runtime,
        devices: LocalDevices,
    ) -> None:
        self.spec, self.tokens, self.devices = spec, tokens, devices
        self._params = devices.replicate(params | {"banned": tokens.banned})
        self._listen, self._greedy = _Listen(spec, runtime, tokens.start), _Greedy(spec, tokens.end)

    @property
    def batch_size(self) -> int:
        rows = CPU_ROWS if jax.default_backend() == "cpu" else ACCELERATOR_ROWS
        return rows * len(self.devices)

    def listen(self, windows: Sequence[Window]) -> list[Heard]:
        """One window is work enough for a device, so each takes one at a time."""
        count, running = len(self.devices), []
        for first in range(0, len(windows), count):
            samples = np.zeros((count, self.spec.samples), np.float32)
            for row, window in zip(samples, windows[first:], strict=False):
                row[: window.frames.size] = window.frames.ravel()
            running.append(self.devices.map(self._listen, self._params, samples))
        rows = (row for outputs in jax.device_get(running) for row in zip(*outputs, strict=True))
        no_speech, languages = self.tokens.no_speech, self.tokens.language_ids
        return [
            Heard(window, states, float(probs[no_speech]), probs[languages])
            for window, (states, probs) in zip(windows, rows, strict=False)
        ]

    def write(self, heard: Sequence[Heard], languages: Sequence[str]) -> list[Written]:
        """Of at most `batch_size` windows."""
        if not heard:
            return []
        prompts = np.array([self.tokens.prompt(language) for language in languages], np.int32)
        given = prompts.shape[1]
        wanted = [given + TOKENS_PER_SECOND * (1 + one.window.seconds) for one in heard]
        limits = np.minimum(wanted, self.spec.positions).astype(np.int32)
        # Only two sizes are compiled. A row of padding has a limit of 0, and so delays no other.
        size = len(self.devices) if len(heard) <= len(self.devices) else self.batch_size
        rows = [
            np.concatenate([array, np.zeros((size - len(array), *array.shape[1:]), array.dtype)])
            for array in (np.stack([one.states for one in heard]), prompts, limits)
        ]
        outputs = self.devices.map(self._greedy, self._params, *rows)
        tokens, log_probs, alignment, lengths = jax.device_get(outputs)
        return [
            Written(
                tokens[row, given:length],
                log_probs[row, given:length],
                alignment[row, given:length, : len(one.window.frames)],
                finished=bool(length < limits[row]),
            )
            for row, (one, length) in enumerate(zip(heard, lengths, strict=False))
        ]
