"""Tiny models with random weights and random batches. These need no files."""

import flax.linen as nn
import jax
import numpy as np

from aiem_jax.nn.layers import StackSpec
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.text import TextSpec
from aiem_jax.online.settings import OnlineSettings
from aiem_jax.online.time_tokens.batch import Batch
from aiem_jax.online.time_tokens.configured import ConfiguredModel, Sizes
from aiem_jax.online.time_tokens.model import Clip
from aiem_jax.phrases.retrieval import SHARED, PhraseIndex
from aiem_jax.text.time_tokens import time_format
from aiem_jax.text.tokens import Packed, TokenIds, pack

BASE = {
    "vision.grid": 1,
    "vision.frame_size": 8,
    "time.frames_per_segment": 2,
    "time.segments": 6,
    "time.bins": 12,
    "model.width": 32,
    "model.heads": 4,
    "model.mlp_width": 64,
    "model.queries": 3,
    "model.reducer_layers": 1,
    "model.segment_layers": 2,
    "retrieval.fusion_k": 3,
    "retrieval.phrase_tokens": 3,
    "train.batch_size": 8,
    "decode.beams": 3,
    "compute.dtype": "float32",
}
VARIANTS = {
    "video": {},
    "stream": {
        "vision.tokens": "pooled",
        "time.format": "stream",
        "time.window": 3,
        "model.queries": 0,
    },
}


def tiny_model(variant="video", **overrides):
    """The model and its token ids. In `overrides`, __ stands for the dot of a key."""
    values = {key.replace("__", "."): value for key, value in overrides.items()}
    settings = OnlineSettings().override({**BASE, **VARIANTS[variant], **values})
    ids = TokenIds(20, time_format(settings.time).bins)
    decoder = TextSpec("fresh", StackSpec(32, 2, settings.model.heads, 64), ids.size, 10)
    patches = 4 if settings.vision.tokens == "patches" else 0
    sizes = Sizes(12, patches, 16 if patches else 12, 12, decoder, 10, 48)
    return ConfiguredModel(settings, sizes, Runtime.of(settings.compute)), ids


def random_params(model, seed=0):
    """Larger than fresh ones, so that every input visibly moves the output."""
    random = np.random.default_rng(seed)
    shapes = nn.unbox(jax.eval_shape(model.initial_params, jax.random.key(0)))
    return jax.device_put(
        jax.tree.map(lambda a: random.normal(0, 0.3, a.shape).astype("f4"), shapes)
    )


def random_index(model, rows=37, seed=0):
    random = np.random.default_rng(seed)
    tokens = random.integers(0, 20, (rows, model.settings.retrieval.phrase_tokens), np.int32)
    tokens[::2, -1] = -1
    owners = random.integers(SHARED, 4, rows, np.int32)
    embeddings = random.normal(size=(rows, 12)).astype("f4")
    return PhraseIndex(
        embeddings / np.linalg.norm(embeddings, axis=1, keepdims=True), tokens, owners
    )


def random_batch(model, ids, size=2, seed=0):
    random, settings, sizes = np.random.default_rng(seed), model.settings, model.sizes
    lead = (size, settings.time.segments, settings.images_per_segment)

    def target():
        event = [ids.first_time, ids.size - 1, *random.integers(0, 20, random.integers(1, 5))]
        return [*event, ids.eos] if random.random() < 0.5 else [ids.eos]

    outputs = settings.time.segments if settings.time.online else 1
    targets = [
        pack([target() for _ in range(outputs)], ids, sizes.packed_length) for _ in range(size)
    ]
    tokens = random.normal(size=(*lead, sizes.patches, sizes.token_width)).astype("f2")
    return Batch(
        valid=np.ones(lead, bool),
        videos=np.arange(size, dtype=np.int32),
        retrieves=np.arange(size) % 3 != 1,
        targets=Packed(*np.stack(targets, 1)),
        pooled=random.normal(size=(*lead, sizes.pooled_width)).astype("f2"),
        tokens=tokens if sizes.patches else None,
    )


def clip_of(batch, segments=slice(None)):
    return jax.tree.map(
        lambda array: array[:, segments], Clip(batch.pooled, batch.tokens, batch.valid)
    )
