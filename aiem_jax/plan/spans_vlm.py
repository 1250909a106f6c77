"""The plan of `base`. It is of the writer's stage, which needs far more than the span model's."""

import functools
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.backbones import pretrained
from aiem_jax.backbones.smolvlm import Chat
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.vision_language import Decoder, ImageEncoder
from aiem_jax.plan.estimate import Array
from aiem_jax.plan.spans import SENTENCE_TOKENS, SpansPlan
from aiem_jax.plan.topology import Topology
from aiem_jax.systems.aiem.flops import vit_flops
from aiem_jax.systems.spans import networks
from aiem_jax.systems.spans_vlm.objective import AdapterObjective, Batch, divided_sizes
from aiem_jax.train.mesh import Shape, mesh_shape, shardings

EVENT_SECONDS = 10  # from one event to the next


class SpansVlmPlan(SpansPlan):
    def __init__(
        self, settings: Any, topology: Topology, target_tokens: int = 0, here: bool = False
    ) -> None:
        self.spec = pretrained.writer_spec(settings.writer.name)
        self.sentence_tokens = target_tokens or SENTENCE_TOKENS
        super().__init__(settings.for_adapters(), topology, 0, here)
        self.spans = SpansPlan(settings, topology, 0, here)

    def _objective(self, runtime: Runtime) -> Any:
        own = self.settings.writer
        chat = Chat.load(own.name, self.spec)
        prompt = tuple(chat.prompt(own.question, own.frames))
        return AdapterObjective(Decoder(self.spec, runtime), prompt, chat.end, own.rank)

    def _mesh_shape(self, settings: Any) -> Shape:
        sizes = zip(networks.divided_sizes(settings), divided_sizes(self.spec), strict=True)
        return mesh_shape(settings, self.topology.devices, *(a + b for a, b in sizes))

    @property
    def parameters(self) -> dict[str, int]:
        return self.spans.parameters | super().parameters

    @property
    def frozen_parameters(self) -> int:
        return super().frozen_parameters + sum(a.size for a in jax.tree.leaves(self.frozen))

    @functools.cached_property
    def vit(self) -> Any:
        """The span model's and the writer's."""
        image = Array((1, self.spec.vit.image_size, self.spec.vit.image_size, 3), np.uint8)
        own = jax.eval_shape(ImageEncoder(self.spec).init, jax.random.key(0), image)
        return self.spans.vit, _as_loaded(own)

    @functools.cached_property
    def frozen(self) -> Any:
        boxed = self.objective.abstract_frozen
        layout = shardings(boxed, self.mesh)
        return jax.tree.map(lambda a, own: a.update(sharding=own), _as_loaded(boxed), layout)

    def batch(self, rows: int) -> Any:
        seen = self.settings.writer.frames * self.spec.tokens_per_image
        return Batch(
            Array((rows, seen, self.spec.decoder.width), np.float16),
            Array((rows, self.sentence_tokens), np.int32),
        )

    def further_store(self, seconds: float) -> tuple[int, float]:
        frames = round(seconds / EVENT_SECONDS) * self.settings.writer.frames
        size = 2 * self.spec.tokens_per_image * self.spec.decoder.width
        return frames * size, frames * vit_flops(self.spec.vit)


def _as_loaded(boxed: Any) -> Any:
    """Matrices are bfloat16."""
    return jax.tree.map(
        lambda a: Array(a.shape, jnp.bfloat16 if a.ndim > 1 else a.dtype), nn.unbox(boxed)
    )
