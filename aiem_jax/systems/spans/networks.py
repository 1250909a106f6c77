"""The two networks that a config describes."""

from aiem_jax.extensions import configured_module
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.text import TextSpec
from aiem_jax.systems.spans.finder import SpanFinder
from aiem_jax.systems.spans.settings import SpansSettings
from aiem_jax.systems.spans.writer import SentenceWriter
from aiem_jax.text.tokens import TokenIds


def finder(settings: SpansSettings) -> SpanFinder:
    own, longest = settings.spans, settings.time.window_frames
    sizes = own.width, own.layers, own.span_width, own.dropout
    return configured_module(SpanFinder(longest, own.lengths, settings.lookahead, *sizes), settings)


def writer(
    settings: SpansSettings, decoder: TextSpec, ids: TokenIds, runtime: Runtime
) -> SentenceWriter:
    return SentenceWriter(
        decoder, ids, settings.model.dropout, settings.model.input_dropout, runtime
    )


def divided_sizes(settings: SpansSettings) -> tuple[list[int], list[int]]:
    """What `mesh.fsdp` must divide, and what `mesh.tensor` must."""
    model, own = settings.model, settings.spans
    return [model.width, own.width, own.span_width], [model.heads, model.mlp_width]
