"""The networks that a config describes, and how each is given its inputs."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp

from aiem_jax import extensions
from aiem_jax.nn.layers import Params
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.text import TextSpec
from aiem_jax.online.reducer import TokenReducer
from aiem_jax.online.settings import OnlineSettings
from aiem_jax.online.spans.decoder import SpanDecoder
from aiem_jax.online.spans.finder import SpanFinder
from aiem_jax.online.spans.frames import Frozen, frames_of
from aiem_jax.online.spans.namer import FrameNamer
from aiem_jax.online.streams import FurtherStream
from aiem_jax.online.text_decoder import ADAPTERS
from aiem_jax.online.trunk import Frames, SegmentTransformer
from aiem_jax.text.tokens import TokenIds


@dataclass(frozen=True)
class Networks:
    """Their parameters are stored under "reducer", "finder", "namer" and "decoder"."""

    settings: OnlineSettings
    text: TextSpec
    ids: TokenIds
    runtime: Runtime
    streams: tuple[FurtherStream, ...] = ()
    labels: int = 0  # that frames are named with, "nothing" included; 0 if they are not named

    @property
    def reducer(self) -> TokenReducer | None:
        model = self.settings.model
        if not model.queries:
            return None
        sizes = model.width, model.reducer_layers, model.heads, model.mlp_width, model.queries
        return TokenReducer(*sizes, model.dropout, model.input_dropout, self.runtime)

    @property
    def finder(self) -> SpanFinder:
        settings, spans = self.settings, self.settings.spans
        standard = SpanFinder(
            longest=settings.time.window_frames,
            lengths=spans.lengths,
            lookahead=settings.lookahead,
            width=spans.width,
            layers=spans.layers,
            span_width=spans.span_width,
            dropout=spans.dropout,
            segments=self._segments(),
            head_class=extensions.heads[settings.model.head],
            settings=settings,
        )
        return extensions.configured_module(standard, settings)

    def _segments(self) -> SegmentTransformer | None:
        model = self.settings.model
        if not model.segment_layers:
            return None
        return SegmentTransformer(
            model.width,
            model.segment_layers,
            model.heads,
            model.mlp_width,
            # Together, the layers reach back over the longest span.
            window=1 + math.ceil(self.settings.time.window_frames / model.segment_layers),
            relative=True,
            dropout=self.settings.spans.dropout,
            runtime=self.runtime,
        )

    @property
    def namer(self) -> FrameNamer | None:
        spans, waits = self.settings.spans, self.settings.lookahead
        if not self.labels:
            return None
        return FrameNamer(self.labels, waits, 2 * spans.width, spans.layers + 2, spans.dropout)

    @property
    def further_features(self) -> tuple[int, ...]:
        return tuple(stream.reduced for stream in self.streams)

    @property
    def decoder(self) -> SpanDecoder:
        model, frames = self.settings.model, self.settings.decoder.span_frames
        dropouts = model.dropout, model.input_dropout
        standard = SpanDecoder(self.text, self.ids, *dropouts, self.runtime, frames)
        return extensions.configured_decoder(standard, self.settings)

    def frames(
        self, frozen: Frozen, pooled: jax.Array, valid: jax.Array, folds: jax.Array
    ) -> Frames:
        """pooled [B, T, E], valid [B, T], and the fold [B] whose topics serve each video."""
        window, sharpness = self.settings.time.window_frames, self.settings.ranking.topic_sharpness
        frames = frames_of(frozen, pooled, valid, folds, window, sharpness)
        return frames._replace(further=self.further_features)

    def reduced_frames(self, frozen: Frozen, reduced: Any, valid: jax.Array) -> Frames:
        """For captioning: from reduced `VisualTokens`, with the topics of all training videos."""
        frames = self.frames(frozen, reduced.pooled, valid, jnp.full(len(valid), -1))
        return frames._replace(tokens=reduced.tokens)

    def reduce(
        self, params: Params, features: jax.Array, patches: jax.Array | None, **rngs: jax.Array
    ) -> Any:
        """[B, T, queries, D] or None. Each frame is a segment, and is read alone.

        Its tokens are its patches [B, T, M, D] if those are kept, or else its features [B, T, P].
        """
        if (reducer := self.reducer) is None or not features.size:
            return None
        inputs = reducer_inputs(features, patches)
        return reducer.apply({"params": params["reducer"]}, *inputs, rngs=rngs)


def reducer_inputs(features: jax.Array, patches: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    tokens = features[:, :, None] if patches is None else patches
    return tokens[:, :, None], jnp.ones((*tokens.shape[:2], 1), bool)


def decoder_variables(params: Params, language_model: Params | None = None) -> Params:
    """A frozen `language_model` is not among the parameters that learn, and an export's is."""
    frozen = {} if language_model is None else {"text": language_model}
    return {"params": params["decoder"] | frozen, "adapters": params.get(ADAPTERS, {})}
