"""The loss of detecting and describing: the head's own, and the words' cross-entropy."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from aiem_jax.nn.adapters import new_adapters
from aiem_jax.nn.layers import Params, log_probs_of
from aiem_jax.nn.sharding import off_mesh
from aiem_jax.online.reducer import Array
from aiem_jax.online.spans.decoder import Prompt
from aiem_jax.online.spans.frames import Frozen
from aiem_jax.online.spans.head import Targets, row_means
from aiem_jax.online.spans.namer import naming_loss
from aiem_jax.online.spans.networks import Networks, decoder_variables, reducer_inputs
from aiem_jax.online.streams import FurtherStream, augmented, kept_streams, without
from aiem_jax.online.text_decoder import ADAPTERS
from aiem_jax.online.trunk import Frames
from aiem_jax.train.step import Loss


class Sentences(NamedTuple):
    """S events beside each crop, which may come from any video. Each is shown by N frames."""

    summary: Array  # [B, S, 3, P]
    fused: Array  # [B, S, E]
    phrases: Array  # int32 [B, S, prefix_k x phrase_tokens], padded with -1
    words: Array  # int32 [B, S, L]: the sentence and EOS, padded with -1
    pooled: Array  # float16 [B, S, N, E]
    tokens: Array = None  # float16 [B, S, N, M, D]
    spoken: Array = None  # int32 [B, S, J]: the tokens of its speech, padded with -1


class Batch(NamedTuple):
    """B crops of T frames."""

    folds: Array  # int32 [B]
    targets: Targets
    sentences: Sentences
    noise: Array  # [B, NOISE]: from 0 to 1, to vary and drop streams
    pooled: Array  # float16 [B, T, E]
    tokens: Array = None  # float16 [B, T, M, D], where patches are kept


class Widths(NamedTuple):
    """What the data and the pretrained parts decide about the networks' inputs."""

    pooled: int
    features: int
    patches: tuple[int, ...]  # the shape of a frame's, or () where they are not kept
    topic_count: int = 0  # these three are those of a model without retrieval
    topics: int = 0
    fused: int = 1
    streams: tuple[FurtherStream, ...] = ()
    labels: int = 0
    spoken: int = 0  # the tokens of a span's speech


@dataclass(frozen=True)
class SpanObjective:
    networks: Networks
    widths: Widths

    def initial_params(self, key: jax.Array) -> Params:
        """Fresh ones, boxed with their logical axes."""
        params = self.all_params(key)
        if rank := self.networks.settings.decoder.rank:
            frozen = {"text": nn.unbox(params["decoder"].pop("text"))}
            params[ADAPTERS] = new_adapters(jax.random.fold_in(key, 2), frozen, rank)
        return params

    @off_mesh()
    def all_params(self, key: jax.Array) -> Params:
        """With a language model's that stay frozen, and without adapters."""
        networks, widths, params = self.networks, self.widths, {}
        shown = networks.settings.decoder.span_frames
        features, tokens = jnp.zeros((1, max(shown, 4), widths.features)), None
        if reducer := networks.reducer:
            patches = jnp.zeros((*features.shape[:2], *widths.patches)) if widths.patches else None
            inputs = reducer_inputs(features, patches)
            tokens, variables = reducer.init_with_output(jax.random.fold_in(key, 1), *inputs)
            params["reducer"] = variables["params"]
        topics = jnp.zeros((*features.shape[:2], widths.topics)) if widths.topics else None
        valid = jnp.ones(features.shape[:2], bool)
        frames = Frames(features, topics, valid, tokens, networks.further_features)
        if namer := networks.namer:
            params["namer"] = namer.init(jax.random.fold_in(key, 3), frames)["params"]
        prompt = Prompt(
            jnp.zeros((1, 3, widths.features)),
            jnp.zeros((1, widths.fused)),
            jnp.zeros((1, 0), int),
            *jax.tree.map(lambda array: array[:, :shown], (features, tokens)),
        )._replace(spoken=jnp.zeros((1, 4), int) if widths.spoken else None)
        first, second = jax.random.split(key)
        return params | {
            "finder": networks.finder.init(first, frames, jnp.zeros((1, 1, 1), int))["params"],
            "decoder": networks.decoder.init(second, prompt, jnp.zeros((1, 1), int))["params"],
        }

    def loss(self, params: Params, frozen: Frozen, batch: Batch, key: jax.Array) -> Loss:
        """Summed over the crops, each with its sentences."""
        networks, targets, rows = self.networks, batch.targets, len(batch.folds)
        for_reducer, for_finder, for_decoder = jax.random.split(key, 3)
        whole, frames = self._frames(params, frozen, batch, for_reducer)
        outputs: Any = networks.finder.apply(
            {"params": params["finder"]},
            frames,
            targets.seen[..., None],
            rngs={"dropout": for_finder},
        )
        finding, parts = networks.finder.make_head().loss(outputs, targets)
        if namer := networks.namer:
            rngs = {"dropout": jax.random.fold_in(key, 3)}
            named: Any = namer.apply({"params": params["namer"]}, whole, rngs=rngs)
            naming = naming_loss(named, targets.labels)
            finding, parts = finding + naming, {**parts, "naming_loss": naming}

        logits, labels, mask = self.predict(params, frozen, batch, for_decoder)
        entropy = -log_probs_of(labels, logits)
        words = row_means(entropy.reshape(rows, -1), mask.reshape(rows, -1))
        total = finding + networks.settings.spans.word_weight * words
        metrics = {name: part.mean() for name, part in {**parts, "word_loss": words}.items()}
        return Loss(total.sum(), jnp.float32(rows), metrics)

    def _frames(
        self, params: Params, frozen: Frozen, batch: Batch, key: jax.Array
    ) -> tuple[Frames, Frames]:
        """The crops with all their streams, and with one stream dropped from some of them."""
        networks, settings, further = self.networks, self.networks.settings, self.networks.streams

        def frames_of(pooled: jax.Array) -> Frames:
            return networks.frames(frozen, pooled, batch.targets.valid, batch.folds)

        pooled = augmented(batch.pooled, batch.noise, further, settings)
        whole = frames_of(pooled)
        tokens = networks.reduce(params, whole.features, batch.tokens, dropout=key)
        whole = whole._replace(tokens=tokens)
        if not further:
            return whole, whole
        kept = kept_streams(batch.noise, len(further) + 1, settings.spans.stream_dropout)
        fewer = frames_of(without(pooled, kept, further, frozen.projection.mean))
        if tokens is not None:  # they show the first stream, or else all streams at once
            has_tokens = kept[:, 0] if self.widths.patches else kept.all(1)
            fewer = fewer._replace(tokens=tokens * has_tokens[:, None, None, None])
        return whole, fewer

    def predict(
        self, params: Params, frozen: Frozen, batch: Batch, key: jax.Array
    ) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The decoder's logits [B x S, L, vocabulary], the true tokens, and which of them count."""
        networks, (for_reducer, for_decoder) = self.networks, jax.random.split(key)
        said = jax.tree.map(lambda array: jax.lax.collapse(array, 0, 2), batch.sentences)
        features = frozen.projection(said.pooled.astype(np.float32))
        tokens = networks.reduce(params, features, said.tokens, dropout=for_reducer)
        prompt = Prompt(said.summary, said.fused, said.phrases, features, tokens, said.spoken)
        labels = jnp.maximum(said.words, 0)
        inputs = jnp.pad(labels[:, :-1], [(0, 0), (1, 0)], constant_values=networks.ids.bos)
        variables = decoder_variables(params, frozen.language_model)
        logits: Any = networks.decoder.apply(
            variables, prompt, inputs, rngs={"dropout": for_decoder}
        )
        return logits, labels, said.words >= 0
