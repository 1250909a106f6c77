"""The vocabulary, shape and first weights of the text decoder that `decoder.*` describes."""

import dataclasses
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import jax
import numpy as np

from aiem_jax.backbones import pretrained
from aiem_jax.errors import AiemError
from aiem_jax.nn.layers import Params, StackSpec
from aiem_jax.nn.text import TextSpec
from aiem_jax.settings import Settings
from aiem_jax.text.tokens import TokenIds
from aiem_jax.train.mesh import place

if TYPE_CHECKING:  # `aiem check` sizes a decoder where `tokenizers` is not installed
    from aiem_jax.text.vocabulary import Vocabulary

# Paths in the parameters: the text transformer, and the adapters of one that stays frozen.
TEXT, ADAPTERS = "decoder/text", "decoder_adapters"
WHOLE_SENTENCES = 0.95  # this share fits; a span's decoder learns only the beginning of the others
ASSUMED_SENTENCE_TOKENS = 24  # where there is no data


def fetch_text_models(settings: Settings) -> None:
    """The decoder's tower and the phrases' embedder, so that a wrong name stops a run at once."""
    embedder = settings.retrieval.embedder if settings.for_stage().retrieval.k else ""
    for name in filter(None, (embedder, settings.decoder.name)):
        pretrained.text_spec(name)
        pretrained.fetch(name)
        tokenizer_of(name)


def tokenizer_of(name: str) -> str:
    return pretrained.model_file(name, "tokenizer.json").read_bytes().decode()


def vocabulary_for(
    settings: Settings, texts: Sequence[str], bins: int, tokenizer: str | None
) -> "Vocabulary":
    """With an earlier stage's `tokenizer`, or the tower's, or one that is learned from `texts`."""
    from aiem_jax.text.vocabulary import Vocabulary

    if tokenizer is None and settings.decoder.name:
        tokenizer = tokenizer_of(settings.decoder.name)
    if tokenizer is None:
        return Vocabulary.learn(texts, settings.decoder.vocabulary_size, bins)
    return Vocabulary(tokenizer, bins)


def assumed_ids(settings: Settings, bins: int) -> TokenIds:
    """Without any data: those of the largest vocabulary that the settings allow."""
    decoder = settings.decoder
    tower = pretrained.text_spec(decoder.name) if decoder.name else decoder
    return TokenIds(tower.vocabulary_size, bins)


def sentence_length(sentences: Sequence[Sequence[int]], settings: Settings) -> int:
    """The tokens that a span's decoder learns of each sentence, and the most that it writes."""
    length = math.ceil(np.quantile([len(own) for own in sentences], WHOLE_SENTENCES))
    return min(length + -length % 8, settings.decoder.max_tokens)


def decoder_spec(settings: Settings, ids: TokenIds, target_length: int) -> TextSpec:
    decoder, model = settings.decoder, settings.model
    positions = max(target_length, settings.retrieval.phrase_tokens)
    if not decoder.name:
        stack = StackSpec(model.width, decoder.layers, model.heads, model.mlp_width)
        return TextSpec("fresh", stack, ids.size, positions)
    tower = pretrained.text_spec(decoder.name)
    if tower.stack.post_norm or decoder.layers > tower.stack.layers:
        raise AiemError(
            f"decoder.name must be a CLIP, SigLIP or Llama model of at least {decoder.layers} "
            f"layers (decoder.layers); {decoder.name} is a {tower.family} model of "
            f"{tower.stack.layers}"
        )
    if tower.family == "llama" and model.head == "time_tokens":
        raise AiemError(f"{decoder.name} can describe spans only: set model.head=spans")
    stack = dataclasses.replace(tower.stack, layers=decoder.layers)
    positions = max(positions, tower.positions) if tower.positions else 0  # rotary ones need none
    return TextSpec(tower.family, stack, ids.size, positions)


def pretrained_decoder(settings: Settings, spec: TextSpec, ids: TokenIds) -> Params:
    """The text tower as the decoder's `TextTransformer`, with rows for new tokens and positions."""
    text = pretrained.load_text(settings.decoder.name)[1]["text"]
    random = np.random.default_rng(settings.seed)

    def extended(table: np.ndarray, rows: int) -> np.ndarray:
        extra = (max(0, rows - len(table)), table.shape[1])
        new = table.mean(0) + random.normal(size=extra) * table.std(0)
        return np.concatenate([table[:rows], new], dtype=np.float32)

    embedding = extended(text["embedding"], spec.vocabulary_size)
    # A language model already knows when to stop, so EOS takes over the row of its own end token.
    own_end = pretrained.read_json(settings.decoder.name, pretrained.CONFIG).get("eos_token_id")
    if spec.family == "llama" and isinstance(own_end, int):
        embedding[[own_end, ids.eos]] = embedding[[ids.eos, own_end]]
    return {
        "embedding": embedding,
        **({"positions": extended(text["positions"], spec.positions)} if spec.positions else {}),
        "stack": {f"block_{n}": text["stack"][f"block_{n}"] for n in range(spec.stack.layers)},
        "norm": text["norm"],
    }


def with_pretrained_decoder(
    fresh: Params, settings: Settings, spec: TextSpec, ids: TokenIds
) -> Params:
    """With the tower that `decoder.name` names, if any, where the fresh "decoder/text" lay."""
    if not settings.decoder.name or "text" not in fresh["decoder"]:
        return fresh
    layout = jax.tree.map(lambda array: array.sharding, fresh["decoder"]["text"])
    tower = place(pretrained_decoder(settings, spec, ids), layout)
    return {**fresh, "decoder": {**fresh["decoder"], "text": tower}}
