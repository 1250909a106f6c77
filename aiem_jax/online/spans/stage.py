"""The training step of a span model, and the shapes of what it reads."""

from dataclasses import dataclass
from typing import Any, Self

import flax.linen as nn
import jax
import numpy as np
from jax.sharding import AbstractMesh, Mesh

from aiem_jax.backbones import pretrained
from aiem_jax.data.input_spec import InputSpec
from aiem_jax.data.streams import image_shapes
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.text import TextSpec
from aiem_jax.online import text_decoder
from aiem_jax.online.reducer import Projection
from aiem_jax.online.retrieval.topics import Topics
from aiem_jax.online.settings import OnlineSettings
from aiem_jax.online.spans.frames import Frozen
from aiem_jax.online.spans.head import Targets
from aiem_jax.online.spans.networks import Networks
from aiem_jax.online.spans.objective import Batch, Sentences, SpanObjective, Widths
from aiem_jax.online.streams import NOISE, further_streams
from aiem_jax.text.tokens import TokenIds
from aiem_jax.train.mesh import shardings
from aiem_jax.train.stage import Stage

ASSUMED_EVENTS = 32  # of a crop
_shape: Any = jax.ShapeDtypeStruct


@dataclass(frozen=True)
class SpanStage(Stage):
    settings: OnlineSettings
    decoder: TextSpec
    ids: TokenIds
    sentence_length: int
    widths: Widths

    @classmethod
    def assumed(cls, settings: OnlineSettings, target_tokens: int = 0) -> Self:
        """Without any data: as large as the settings allow, with so many tokens a sentence."""
        shapes = image_shapes(settings, settings.vision.tokens == "patches")
        [pooled], keys = shapes["pooled"], settings.ranking
        further = further_streams(settings, InputSpec(settings.vision.name))
        features = min(pooled - sum(own.stored for own in further), settings.spans.components)
        features += sum(own.reduced for own in further)
        labels = settings.spans.most_labels + 1 if settings.may_name_frames else 0
        widths = Widths(pooled, features, shapes.get("tokens", ()), streams=further, labels=labels)
        if settings.retrieval.k:
            text = pretrained.text_spec(settings.retrieval.embedder).pooled_width
            topics = min(text, keys.topic_width)
            widths = widths._replace(topic_count=keys.topics, topics=topics, fused=text)
        ids = text_decoder.assumed_ids(settings, 0)
        decoder = text_decoder.decoder_spec(settings, ids, settings.decoder.max_tokens)
        length = target_tokens or text_decoder.ASSUMED_SENTENCE_TOKENS
        return cls(settings, decoder, ids, length, widths)

    def objective(self, runtime: Runtime) -> SpanObjective:
        added = self.widths.streams, self.widths.labels
        networks = Networks(self.settings, self.decoder, self.ids, runtime, *added)
        return SpanObjective(networks, self.widths)

    def batch_shapes(self, rows: int) -> Batch:
        settings, widths = self.settings, self.widths
        crops, events = (rows, settings.crop_frames), (rows, settings.spans.sentences)

        def frames(*lead: int) -> tuple[Any, Any]:
            tokens = _shape((*lead, *widths.patches), np.float16) if widths.patches else None
            return _shape((*lead, widths.pooled), np.float16), tokens

        phrase_tokens = settings.retrieval.prefix_k * settings.retrieval.phrase_tokens
        sentences = Sentences(
            _shape((*events, 3, widths.features), np.float32),
            _shape((*events, widths.fused), np.float32),
            _shape((*events, phrase_tokens), np.int32),
            _shape((*events, self.sentence_length), np.int32),
            *frames(*events, settings.decoder.span_frames),
            spoken=_shape((*events, widths.spoken), np.int32) if widths.spoken else None,
        )
        times = _shape((rows, ASSUMED_EVENTS, 2), np.float32)
        labels = _shape(crops, np.int32) if widths.labels else None
        targets = Targets(times, _shape(crops, bool), _shape(crops, np.int32), labels)
        folds, noise = _shape((rows,), np.int32), _shape((rows, NOISE), np.float32)
        return Batch(folds, targets, sentences, noise, *frames(*crops))

    def frozen_shapes(self) -> Frozen:
        def arrays(*shapes: tuple[int, ...]) -> list[Any]:
            return [_shape(shape, np.float32) for shape in shapes]

        pooled, width, _, count, topic_width, *_ = self.widths
        maps, topics = self.settings.retrieval.folds + 1, None
        if topic_width:
            by_fold = (maps, width), (maps, width, width), (maps, count, width)
            topics = Topics(*arrays((), *by_fold, (count, topic_width)))
        projection = Projection(*arrays((pooled,), (pooled, width)))
        return Frozen(projection, topics, self.frozen_networks())

    def frozen_networks(self) -> Params | None:
        return nn.unbox(self._language_model())

    def arrange(self, frozen: Frozen, mesh: Mesh | AbstractMesh) -> tuple[Frozen, Frozen]:
        layout = super().arrange(frozen, mesh)[1]
        if boxed := self._language_model():
            layout = layout._replace(language_model=shardings(boxed, mesh))
        return frozen, layout

    def _language_model(self) -> Params | None:
        """The shapes of a decoder that stays frozen, boxed with their logical axes."""
        if not self.settings.decoder.rank:
            return None
        params = jax.eval_shape(self.objective(Runtime()).all_params, jax.random.key(0))
        return params["decoder"]["text"]

    def divided_sizes(self) -> tuple[list[int], list[int]]:
        model, spans, stack = self.settings.model, self.settings.spans, self.decoder.stack
        widths = [model.width, stack.width, spans.width, spans.span_width]
        key_heads = getattr(stack, "key_heads", 0) or stack.heads
        return widths, [model.heads, model.mlp_width, key_heads, stack.mlp_width]
