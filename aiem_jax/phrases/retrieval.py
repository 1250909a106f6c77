"""Top-k cosine retrieval over a phrase table that stays on the device."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from flax import struct

from aiem_jax.nn.sharding import MESH_AXES, RULES, is_on_mesh, spec
from aiem_jax.settings import Retrieval

SHARED = -1  # the owner of a phrase that comes from several videos, or from none
PADDING = -2  # the owner of a row that only evens out the shards
NO_VIDEO = -3  # the video of an example that is not a training video


@struct.dataclass
class PhraseIndex:
    embeddings: jax.Array  # [P, E], unit rows
    tokens: jax.Array  # [P, phrase_tokens], padded with -1
    owners: jax.Array  # [P]: the only training video that a phrase comes from, or SHARED
    # [folds + 1, D + 1, E]: affine maps from features to phrases. Map f was fitted without the
    # videos of fold f, and the last on all. None where vision and text share a space.
    maps: jax.Array | None = None
    sharded: bool = struct.field(pytree_node=False, default=False)


class Retrieved(NamedTuple):
    rows: jax.Array  # [B, S, k], best first
    tokens: jax.Array  # [B, S, prefix_k, phrase_tokens], -1 where there is none
    fused: jax.Array | None  # [B, S, E]: the mean of the top fusion_k, or zeros; None if that is 0


def normalize(x: jax.Array) -> jax.Array:
    x = x.astype(jnp.float32)
    return x * jax.lax.rsqrt(jnp.square(x).sum(-1, keepdims=True) + 1e-12)


def top_k(
    queries: jax.Array, embeddings: jax.Array, k: int, allowed: jax.Array | None = None
) -> tuple[jax.Array, jax.Array]:
    """Cosines and rows [..., k] of the unit `embeddings` [P, E] nearest to `queries` [..., E]."""
    cosines = jnp.einsum("...e,pe->...p", normalize(queries), embeddings, precision="highest")
    if allowed is not None:
        cosines = jnp.where(allowed, cosines, -jnp.inf)
    # With more than two axes, XLA on a CPU sorts each whole row.
    best, rows = jax.lax.top_k(cosines.reshape(-1, len(embeddings)), min(k, len(embeddings)))
    return best.reshape(*queries.shape[:-1], -1), rows.reshape(*queries.shape[:-1], -1)


compiled_top_k = jax.jit(top_k, static_argnums=2)


def _search(
    index: PhraseIndex, queries: jax.Array, videos: jax.Array, k: int
) -> tuple[jax.Array, jax.Array]:
    def search(
        queries: jax.Array, videos: jax.Array, embeddings: jax.Array, owners: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        # A video never retrieves a phrase that only its own captions put in the table.
        allowed = (owners != videos[:, None, None]) & (owners != PADDING)
        return top_k(queries, embeddings, k, allowed)

    def search_shard(*arguments: jax.Array) -> tuple[jax.Array, jax.Array]:
        """Each device searches its own rows, and sends the few that it found to their videos'."""
        cosines, rows = search(*arguments)
        rows += jax.lax.axis_index(MESH_AXES) * len(arguments[-1])
        found = jax.lax.all_gather((cosines, rows), "tensor", axis=2, tiled=True)
        cosines, rows = jax.lax.all_to_all(found, RULES["batch"], 0, 2, tiled=True)
        cosines, best = jax.lax.top_k(cosines, min(k, cosines.shape[-1]))
        return cosines, jnp.take_along_axis(rows, best, -1)

    arguments = queries, videos, index.embeddings, index.owners
    if not is_on_mesh():
        return search(*arguments)
    # Left to the compiler, top-k would gather the whole batch's cosines onto every device.
    whole, by_video, by_rows = spec(), spec("batch"), spec("phrases")
    local = search_shard if index.sharded else search
    specs = (
        (whole, whole, by_rows, by_rows) if index.sharded else (by_video, by_video, whole, whole)
    )
    return jax.shard_map(local, in_specs=specs, out_specs=by_video, check_vma=False)(*arguments)


def retrieve(
    index: PhraseIndex,
    settings: Retrieval,
    pooled: jax.Array,
    videos: jax.Array,
    enabled: jax.Array,
) -> Retrieved:
    """Phrases for each segment.

    pooled [B, S, I, D] embeds each segment's images, with zeros past the video's end; videos [B]
    numbers the training videos; examples whose `enabled` [B] is false get no phrases.
    """
    queries = normalize(normalize(pooled).sum(2))
    if index.maps is not None:
        folds = len(index.maps) - 1
        maps = index.maps[jnp.where(videos >= 0, videos % folds, folds)]
        affine = jnp.pad(queries, [(0, 0), (0, 0), (0, 1)], constant_values=1)
        queries = jnp.einsum("bsd,bde->bse", affine, maps, precision="highest")
    cosines, rows = _search(index, queries, videos, settings.k)
    short = [(0, 0), (0, 0), (0, settings.k - rows.shape[-1])]  # a table may hold fewer than k
    found = jnp.pad(jnp.isfinite(cosines) & enabled[:, None, None], short)
    rows = jnp.pad(rows, short)

    fusing, prefixing = slice(settings.fusion_k), slice(settings.prefix_k)
    shares = found[..., fusing] / jnp.maximum(found[..., fusing].sum(-1, keepdims=True), 1)
    fused = (index.embeddings[rows[..., fusing]] * shares[..., None]).sum(2)
    tokens = jnp.where(found[..., prefixing, None], index.tokens[rows[..., prefixing]], -1)
    return Retrieved(jnp.where(found, rows, -1), tokens, fused if settings.fusion_k else None)
