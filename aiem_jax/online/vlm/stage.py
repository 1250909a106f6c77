"""The writer's training step: an event's words, given its prompt. Only the adapters learn."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.sharding import AbstractMesh, Mesh

from aiem_jax.backbones import pretrained
from aiem_jax.backbones.smolvlm import Chat
from aiem_jax.decode import sentences
from aiem_jax.nn.adapters import new_adapters
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.sharding import off_mesh
from aiem_jax.nn.vision_language import Decoder, ImageEncoder, VisionLanguageSpec
from aiem_jax.online.settings import OnlineSettings
from aiem_jax.online.text_decoder import ASSUMED_SENTENCE_TOKENS
from aiem_jax.online.time_tokens.flops import vit_flops
from aiem_jax.online.vlm.prompts import Prompts, Text
from aiem_jax.train.mesh import shardings
from aiem_jax.train.stage import FurtherEncoder, Stage
from aiem_jax.train.step import Loss

EVENT_SECONDS = 10  # from one event to the next, where there is no data


class Batch(NamedTuple):
    prompt: Any  # int32 [B, P]: see `Prompts.ids`
    image_tokens: Any  # float16 [B, frames x M, D]
    tokens: Any  # int32 [B, L]: the words and their end, padded with -1


@dataclass(frozen=True)
class AdapterObjective:
    decoder: Decoder
    end: int  # the token that ends a sentence
    rank: int

    @functools.cached_property
    def abstract_frozen(self) -> Params:
        """The pretrained decoder's shapes, boxed with their logical axes."""
        init = functools.partial(self.decoder.init, method="teacher_forced")
        with off_mesh():
            return jax.eval_shape(lambda: init(jax.random.key(0), jnp.zeros((1, 1), int)))["params"]

    def initial_params(self, key: jax.Array) -> Params:
        return {"adapters": new_adapters(key, nn.unbox(self.abstract_frozen), self.rank)}

    def loss(self, params: Params, frozen: Params, batch: Batch, key: jax.Array) -> Loss:
        # Adapters act only on the sentence, so no gradient goes through the prompt.
        inputs = batch.prompt, batch.image_tokens
        prompt = sentences.read_prompt(self.decoder, {"params": frozen}, *inputs)
        offsets = jnp.broadcast_to(jnp.arange(batch.tokens.shape[1]), batch.tokens.shape)
        variables, real = {"params": frozen, **params}, batch.tokens >= 0
        words = sentences.score(self.decoder, variables, prompt, (self.end,), batch.tokens, offsets)
        return Loss(-jnp.where(real, words, 0).sum(), real.sum())


@dataclass(frozen=True)
class WriterStage(Stage):
    settings: OnlineSettings  # with the writer's schedule
    spec: VisionLanguageSpec
    prompts: Prompts
    sentence_length: int

    @classmethod
    def assumed(cls, settings: OnlineSettings, target_tokens: int = 0) -> Self:
        spec = pretrained.writer_spec(settings.writer.name)
        prompts = Prompts(Chat.load(settings.writer.name, spec), settings.writer, hears=False)
        return cls(settings.for_writer(), spec, prompts, target_tokens or ASSUMED_SENTENCE_TOKENS)

    def objective(self, runtime: Runtime) -> AdapterObjective:
        end, rank = self.prompts.chat.end, self.settings.writer.rank
        return AdapterObjective(Decoder(self.spec, runtime), end, rank)

    def batch_shapes(self, rows: int) -> Batch:
        seen = self.settings.writer.frames * self.spec.tokens_per_image
        return Batch(
            jax.ShapeDtypeStruct((rows, len(self.prompts.ids(Text()))), jnp.int32),
            jax.ShapeDtypeStruct((rows, seen, self.spec.decoder.width), jnp.float16),
            jax.ShapeDtypeStruct((rows, self.sentence_length), jnp.int32),
        )

    def frozen_shapes(self) -> Params:
        return _as_loaded(self.objective(Runtime()).abstract_frozen)

    def frozen_networks(self) -> Params:
        return self.frozen_shapes()

    def arrange(self, frozen: Params, mesh: Mesh | AbstractMesh) -> tuple[Params, Params]:
        return frozen, shardings(self.objective(Runtime()).abstract_frozen, mesh)

    def divided_sizes(self) -> tuple[list[int], list[int]]:
        stack = self.spec.decoder
        return [stack.width], [stack.key_heads, stack.mlp_width, self.spec.vocabulary_size]

    def encoder(self, seconds: float) -> FurtherEncoder:
        vit, frames = self.spec.vit, round(seconds / EVENT_SECONDS) * self.settings.writer.frames
        image = jax.ShapeDtypeStruct((1, vit.image_size, vit.image_size, 3), jnp.uint8)
        params = _as_loaded(jax.eval_shape(ImageEncoder(self.spec).init, jax.random.key(0), image))
        size = 2 * self.spec.tokens_per_image * self.spec.decoder.width
        return FurtherEncoder(params, frames * size, frames * vit_flops(vit))


def _as_loaded(boxed: Any) -> Any:
    """Matrices are bfloat16."""
    return jax.tree.map(
        lambda a: a.update(dtype=jnp.bfloat16 if a.ndim > 1 else a.dtype), nn.unbox(boxed)
    )
