"""The arithmetic that a model needs, counting no padding and no recomputation as work.

A multiply-add is 2 FLOPs. Only matrix products count, and of attention only the visible pairs.
"""

from aiem_jax.nn.layers import StackSpec
from aiem_jax.nn.vit import VitSpec
from aiem_jax.online.time_tokens.configured import Sizes
from aiem_jax.settings import Settings


def _layer(spec: StackSpec, queries: float, keys: float, seen: float) -> float:
    """Multiply-adds of one block: `keys` tokens are projected, and each query sees `seen`."""
    per_query = 2 * spec.width * (spec.width + spec.mlp_width + seen)
    return queries * per_query + keys * 2 * spec.width**2


def vit_flops(spec: VitSpec) -> float:
    """Of one image."""
    tokens = spec.patches + 1  # a class token
    patches = spec.patches * 3 * spec.patch_size**2 * spec.stack.width
    return 2 * (patches + spec.stack.layers * _layer(spec.stack, tokens, tokens, tokens))


def step_flops(
    settings: Settings, sizes: Sizes, target_tokens: float, vit: VitSpec | None = None
) -> float:
    """Of a batch with so many target tokens in all. `vit` is given if it runs in the step."""
    videos, images = settings.train.batch_size, settings.time.segments * settings.images_per_segment
    frozen = images * vit_flops(vit) if vit else 0
    return videos * (_example_flops(settings, sizes, target_tokens / videos) + frozen)


def _example_flops(settings: Settings, sizes: Sizes, target_tokens: float) -> float:
    """Forward and backward, from stored tokens, of one example with so many target tokens.

    Phrase slots and retrieval are left out, since how much of them is used varies.
    """
    model, time, decoder = settings.model, settings.time, sizes.decoder.stack
    stack = StackSpec(model.width, 0, model.heads, model.mlp_width)
    frozen_tokens = settings.images_per_segment * max(sizes.patches, 1)
    slots = settings.segment_tokens
    window = min(time.window, time.segments) if time.format == "stream" else time.segments
    seen = (
        sum(min(n + 1, window) for n in range(time.segments)) / time.segments
        if time.online
        else window
    )
    prefix = slots if time.online else slots * time.segments
    outputs = time.segments if time.online else 1

    reducer = model.reducer_layers * _layer(stack, model.queries, frozen_tokens, frozen_tokens)
    segment = model.segment_layers * _layer(stack, slots, slots, seen * slots)
    projection = slots * model.width * decoder.width
    # Of the decoder's last layer, the prefix needs only keys and values.
    prefixes = (decoder.layers - 1) * _layer(decoder, prefix, prefix, prefix / 2) + _layer(
        decoder, 0, prefix, 0
    )
    targets = decoder.layers * _layer(decoder, target_tokens, target_tokens, prefix)
    logits = target_tokens * decoder.width * sizes.decoder.vocabulary_size
    per_segment = (reducer if model.queries else 0) + segment + projection
    forward = time.segments * per_segment + outputs * prefixes + targets + logits
    # The first layer's input needs no gradient.
    first_layer = time.segments * frozen_tokens * sizes.token_width * model.width
    return 2 * (3 * forward + 2 * first_layer)
