"""The plan of a span model, whose step has other arrays than the paper's."""

import functools
from typing import Any

import jax
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec

from aiem_jax.nn.runtime import Runtime
from aiem_jax.plan.estimate import Array, Plan
from aiem_jax.systems.spans import frames, networks
from aiem_jax.systems.spans.finder import span_lengths
from aiem_jax.systems.spans.objective import Batch, Frozen, SpansObjective
from aiem_jax.systems.spans.retrieval_fit import MOST_TOPICS
from aiem_jax.systems.spans.writer import Prompt
from aiem_jax.systems.text_decoder import decoder_spec
from aiem_jax.text.tokens import TokenIds
from aiem_jax.train.mesh import Shape, mesh_shape

SENTENCE_TOKENS = 24


class SpansPlan(Plan):
    """With the window and the crop of the config, before any data has been seen."""

    settings: Any
    objective: Any

    @property
    def _widths(self) -> tuple[int, int, int]:
        """Of the features, the topics and a retrieved meaning."""
        text = self.sizes.phrase_width
        features = min(self.sizes.pooled_width, frames.FEATURE_WIDTH)
        return features, min(text, frames.TOPIC_WIDTH), text or 1

    def _objective(self, runtime: Runtime) -> Any:
        settings, ids = self.settings, TokenIds(self.ids.text, 0)
        decoder = decoder_spec(settings, ids, settings.decoder.max_tokens)
        writer = networks.writer(settings, decoder, ids, runtime)
        return SpansObjective(networks.finder(settings), writer, *self._widths)

    def _mesh_shape(self, settings: Any) -> Shape:
        return mesh_shape(settings, self.topology.devices, *networks.divided_sizes(settings))

    @property
    def step_flops(self) -> float:
        """By XLA's count."""
        batch, key = self.batch(self.settings.train.batch_size), jax.random.key(0)
        gradient = jax.jit(jax.grad(lambda *x: self._objective(Runtime()).loss(*x)[0]))
        lowered: Any = gradient.lower(*self._unsharded(), batch, key)
        return float(lowered.cost_analysis()["flops"])

    def batch(self, rows: int) -> Any:
        settings, (features, _, meaning) = self.settings, self._widths
        crops, events = (rows, settings.crop_frames), (rows, settings.spans.sentences)
        lengths = span_lengths(settings.spans.lengths, settings.time.window_frames)
        return Batch(
            Array((*crops, self.sizes.pooled_width), np.float16),
            Array(crops, bool),
            Array((rows,), np.int32),
            Array((*crops, len(lengths)), np.float32),
            Array(crops, np.float32),
            Prompt(Array((*events, 3, features), "f4"), Array((*events, meaning), "f4")),
            Array((*events, SENTENCE_TOKENS), np.int32),
        )

    @functools.cached_property
    def frozen(self) -> Any:
        (features, topic, _), width = self._widths, self.sizes.pooled_width
        whole, maps = NamedSharding(self.mesh, PartitionSpec()), self.settings.retrieval.folds + 1

        def arrays(*shapes: tuple[int, ...]) -> list[Any]:
            return [Array(shape, np.float32, sharding=whole) for shape in shapes]

        by_fold = [(maps, *rows, features) for rows in ((), (features,), (MOST_TOPICS,))]
        topics = frames.Topics(*arrays((), *by_fold, (MOST_TOPICS, topic))) if topic else None
        return Frozen(frames.Projection(*arrays((width,), (width, features))), topics)

    def _unsharded(self) -> tuple[Any, Any]:
        arrays = self.train_step.abstract.params, self.frozen
        return jax.tree.map(lambda array: Array(array.shape, array.dtype), arrays)
