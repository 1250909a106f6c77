"""Whisper (Radford et al., 2022): an encoder of 30 s of sound, and a decoder of its words."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.nn.layers import (
    ACTIVATIONS,
    Attention,
    Dense,
    KeyValues,
    Mlp,
    Norm,
    Params,
    StackSpec,
    weight,
)
from aiem_jax.nn.products import matmul, product
from aiem_jax.nn.runtime import Runtime

SAMPLE_RATE = 16_000
FFT_SAMPLES, HOP_SAMPLES = 400, 160
STATE_SAMPLES = 2 * HOP_SAMPLES  # the encoder gives one state for so many samples


@dataclass(frozen=True)
class WhisperSpec:
    encoder: StackSpec
    decoder: StackSpec
    mel_bands: int
    states: int  # that the encoder gives
    positions: int  # the most tokens that the decoder reads
    vocabulary_size: int
    alignment_heads: tuple[tuple[int, int], ...]  # (layer, head) that attend where a word is said

    @property
    def samples(self) -> int:
        return self.states * STATE_SAMPLES


def log_mel(samples: jax.Array, bands: int) -> jax.Array:
    """Samples [B, N] -> Whisper's log-mel spectrogram [B, N / HOP_SAMPLES, bands]."""
    padded = jnp.pad(samples, [(0, 0), (FFT_SAMPLES // 2,) * 2], "reflect")
    starts = jnp.arange(0, samples.shape[1], HOP_SAMPLES)
    frames = padded[:, starts[:, None] + jnp.arange(FFT_SAMPLES)]
    hann = np.hanning(FFT_SAMPLES + 1)[:-1].astype(np.float32)
    power = jnp.abs(jnp.fft.rfft(frames * hann)) ** 2
    levels = jnp.log10(jnp.maximum(matmul(power, jnp.asarray(_mel_filters(bands))), 1e-10))
    return (jnp.maximum(levels, levels.max((1, 2), keepdims=True) - 8) + 4) / 4


def _mel_filters(bands: int) -> np.ndarray:
    """[frequencies, bands]: triangles of equal area on Slaney's scale, linear up to 1 kHz."""
    mels_per_log = 27 / np.log(6.4)
    mels = np.linspace(0, 15 + np.log(SAMPLE_RATE / 2 / 1000) * mels_per_log, bands + 2)
    edges = np.where(mels < 15, mels * 1000 / 15, 1000 * np.exp((mels - 15) / mels_per_log))
    low, middle, high = edges[:-2], edges[1:-1], edges[2:]
    hertz = np.fft.rfftfreq(FFT_SAMPLES, 1 / SAMPLE_RATE)[:, None]
    triangles = np.minimum((hertz - low) / (middle - low), (high - hertz) / (high - middle))
    return (triangles.clip(0) * 2 / (high - low)).astype(np.float32)


class Encoder(nn.Module):
    """Samples [B, spec.samples] -> states [B, spec.states, D]."""

    spec: WhisperSpec
    runtime: Runtime = Runtime()

    @nn.compact
    def __call__(self, samples: jax.Array) -> jax.Array:
        stack = self.spec.encoder
        x = log_mel(samples, self.spec.mel_bands).astype(self.runtime.dtype)
        for stride in (1, 2):  # convolutions over three neighbours
            padded, length = jnp.pad(x, [(0, 0), (1, 1), (0, 0)]), x.shape[1]
            taps = jnp.concatenate([padded[:, at : at + length : stride] for at in range(3)], -1)
            x = ACTIVATIONS["gelu"](Dense(stack.width, name=f"convolution_{stride}")(taps))
        x += weight(self, "positions", (self.spec.states, stack.width))
        x, _ = stack.build(self.runtime, name="stack")(x)
        return Norm(stack.norm_eps, name="norm")(x)


class DecoderBlock(nn.Module):
    """Self-attention, cross-attention to the encoder's states, and an MLP."""

    spec: StackSpec
    alignment_heads: tuple[int, ...]

    @nn.compact
    def __call__(
        self, x: jax.Array, states: jax.Array, **attention_inputs: Any
    ) -> tuple[jax.Array, KeyValues, jax.Array]:
        """x [B, 1, D] -> the same, the cache, and the alignment heads' attention [B, heads, K]."""
        spec = self.spec
        first, second, third = (Norm(spec.norm_eps, name=f"norm_{n}") for n in (1, "cross", 2))
        attended, cache = Attention(spec.heads, name="attention")(first(x), **attention_inputs)
        x += attended
        cross, asking = Attention(spec.heads, name="cross_attention"), second(x)
        x += cross(asking, context=states)[0]
        x += Mlp(spec.mlp_width, spec.activation, name="mlp")(third(x))
        return x, cache, self._alignment(nn.unbox(cross.variables["params"]), asking[:, 0], states)

    def _alignment(self, cross: Params, x: jax.Array, states: jax.Array) -> jax.Array:
        """`Attention` keeps its weights to itself, so those of a few heads are computed again."""
        width, heads = self.spec.width, np.array(self.alignment_heads, int)
        if not len(heads):
            return jnp.zeros((len(x), 0, states.shape[1]))
        depth = width // self.spec.heads
        to_queries = cross["q"]["kernel"].reshape(width, -1, depth)[:, heads]
        to_keys = cross["kv"]["kernel"].reshape(width, -1, 2, depth)[:, heads, 0]
        queries = (
            product("bi,ihd->bhd", x, to_queries) + cross["q"]["bias"].reshape(-1, depth)[heads]
        )
        wide = product("bhd,ihd->bhi", queries * depth**-0.5, to_keys, states.dtype)
        return jax.nn.softmax(product("bhi,bki->bhk", wide, states))


class Decoder(nn.Module):
    """Reads one token at a time."""

    spec: WhisperSpec

    @nn.nowrap
    def empty_cache(self, states: jax.Array, length: int) -> list[KeyValues]:
        stack = self.spec.decoder
        zeros = jnp.zeros(
            (len(states), stack.heads, length, stack.width // stack.heads), states.dtype
        )
        return [KeyValues(zeros, zeros)] * stack.layers

    @nn.compact
    def __call__(
        self, tokens: jax.Array, position: jax.Array, cache: Sequence[KeyValues], states: jax.Array
    ) -> tuple[jax.Array, list[KeyValues], jax.Array]:
        """Tokens [B] at one position -> logits [B, vocabulary] of the next, the cache, and where
        in the states [B, K, D] that next token is heard, as weights [B, K]."""
        spec, stack = self.spec, self.spec.decoder
        embedding = jnp.asarray(weight(self, "embedding", (spec.vocabulary_size, stack.width)))
        positions = jnp.asarray(weight(self, "positions", (spec.positions, stack.width)))
        x = (embedding[tokens] + positions[position]).astype(states.dtype)[:, None]
        mask = (jnp.arange(cache[0].keys.shape[2]) <= position)[None, None]
        written, alignments = [], []
        for index, past in enumerate(cache):
            heads = tuple(head for layer, head in spec.alignment_heads if layer == index)
            block = DecoderBlock(stack, heads, name=f"block_{index}")
            x, past, alignment = block(x, states, past=past, write_at=position, mask=mask)
            written.append(past)
            alignments.append(alignment)
        logits = product("nd,vd->nv", Norm(stack.norm_eps, name="norm")(x)[:, 0], embedding)
        return logits, written, jnp.concatenate(alignments, 1).mean(1)
