"""The streams that lie side by side in a frame's stored row. Each is reduced on its own.

The first is the ViT's embedding, or else the feature files' row, or else speech.
"""

import itertools
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.data.input_spec import InputSpec
from aiem_jax.data.streams import streams_of
from aiem_jax.online.reducer import Array, Projection
from aiem_jax.online.settings import OnlineSettings

SPEECH, FEATURES = "speech", "features"
NOISE = 6  # random numbers of a crop: whether a stream is dropped, which, and four to augment


class FurtherStream(NamedTuple):
    name: str
    stored: int  # its columns in a stored row
    reduced: int  # and in the projection's result


def further_streams(settings: OnlineSettings, reads: InputSpec) -> tuple[FurtherStream, ...]:
    """Those after the first."""
    widths = [(FEATURES, sum(reads.stream_widths)), (SPEECH, reads.speech_width)]
    widths = [(name, width) for name, width in widths if width]
    if reads.vit_identity:
        own = zip(settings.model.stream_names, streams_of(settings), strict=True)
        widths = [(name, stream.width) for name, stream in own] + widths
    else:
        widths = widths[1:]
    most = settings.spans.stream_components
    return tuple(FurtherStream(name, width, min(width, most)) for name, width in widths)


def split(rows: Array, further: Sequence[int]) -> list[Array]:
    """[..., E] -> each stream's columns, given the widths of those after the first."""
    edges = [0, *itertools.accumulate(further, initial=rows.shape[-1] - sum(further))]
    return [rows[..., start:end] for start, end in itertools.pairwise(edges)]


def fit_projection(rows: np.ndarray, further: Sequence[FurtherStream], first: int) -> Projection:
    """From a sample [N, E] of frames. The first stream keeps at most `first` components."""
    parts = split(rows, [stream.stored for stream in further])
    counts = [first, *(stream.reduced for stream in further)]
    means, bases = zip(*map(Projection.fit, parts, counts), strict=True)
    return Projection(np.concatenate(means), np.asarray(jax.scipy.linalg.block_diag(*bases)))


def augmented(
    pooled: jax.Array, noise: jax.Array, further: Sequence[FurtherStream], settings: OnlineSettings
) -> jax.Array:
    """pooled [B, T, E] and noise [B, NOISE] -> [B, T, E], as each stream varies its own rows."""
    known = dict(zip(settings.model.stream_names, streams_of(settings), strict=True))
    first, *parts = split(pooled.astype(np.float32), [stream.stored for stream in further])
    for number, stream in enumerate(further):
        if stream.name in known:
            parts[number] = jax.vmap(known[stream.name].augment)(parts[number], noise[:, 2:])
    return jnp.concatenate([first, *parts], -1)


def kept_streams(noise: Array, count: int, share: float) -> Array:
    """bool [B, count]: this share of the crops lacks one stream, so that none is relied on."""
    is_chosen = (noise[:, 1:2] * count).astype(int) == np.arange(count)
    return ~(is_chosen & (noise[:, :1] < share))


def without(
    pooled: jax.Array, kept: jax.Array, further: Sequence[FurtherStream], mean: jax.Array
) -> jax.Array:
    """pooled [B, T, E]. A dropped stream has its `mean`, and speech is as with no transcript."""
    widths = [own.shape[-1] for own in split(pooled, [stream.stored for stream in further])]
    is_speech = np.array([False, *(stream.name == SPEECH for stream in further)])
    streams = np.repeat(np.arange(len(widths)), widths)
    return jnp.where(kept[:, None, streams], pooled, mean * ~is_speech[streams])
