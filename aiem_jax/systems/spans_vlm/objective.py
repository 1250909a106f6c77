"""The writer's loss: an event's words, given its frames. Only the adapters learn."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from aiem_jax.decode import sentences
from aiem_jax.nn.adapters import new_adapters
from aiem_jax.nn.layers import Params
from aiem_jax.nn.vision_language import Decoder, VisionLanguageSpec
from aiem_jax.train.step import Loss


class Batch(NamedTuple):
    image_tokens: Any  # float16 [B, frames x M, D]
    tokens: Any  # int32 [B, L]: the words and their end, padded with -1


@dataclass(frozen=True)
class AdapterObjective:
    decoder: Decoder
    prompt: tuple[int, ...]
    end: int  # the token that ends a sentence
    rank: int

    @functools.cached_property
    def abstract_frozen(self) -> Params:
        """The pretrained decoder's shapes, boxed with their logical axes."""
        init = functools.partial(self.decoder.init, method="teacher_forced")
        # No mesh: this one row would not divide among devices.
        with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), ())):
            return jax.eval_shape(lambda: init(jax.random.key(0), jnp.zeros((1, 1), int)))["params"]

    def initial_params(self, key: jax.Array) -> Params:
        return {"adapters": new_adapters(key, nn.unbox(self.abstract_frozen), self.rank)}

    def loss(self, params: Params, frozen: Params, batch: Batch, key: jax.Array) -> Loss:
        prompt = read_frames(self.decoder, frozen, self.prompt, batch.image_tokens)
        offsets = jnp.broadcast_to(jnp.arange(batch.tokens.shape[1]), batch.tokens.shape)
        variables, real = {"params": frozen, **params}, batch.tokens >= 0
        words = sentences.score(self.decoder, variables, prompt, (self.end,), batch.tokens, offsets)
        return Loss(-jnp.where(real, words, 0).sum(), real.sum())


def read_frames(
    decoder: Decoder, frozen: Params, prompt: tuple[int, ...], image_tokens: jax.Array
) -> sentences.Prompt:
    """Without adapters. They act only on the sentence, so no gradient goes through the frames."""
    ids = jnp.tile(jnp.array(prompt), (len(image_tokens), 1))
    return sentences.read_prompt(decoder, {"params": frozen}, ids, image_tokens)


def divided_sizes(spec: VisionLanguageSpec) -> tuple[list[int], list[int]]:
    """What `mesh.fsdp` must divide, and what `mesh.tensor` must."""
    return [spec.decoder.width], [
        spec.decoder.key_heads,
        spec.decoder.mlp_width,
        spec.vocabulary_size,
    ]
