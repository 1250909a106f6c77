"""Decoders with Llama's options, from a language model or a registered backbone."""

import dataclasses
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from aiem_jax.backbones import pretrained
from aiem_jax.keys import from_dict
from aiem_jax.nn.layers import LlamaStackSpec, StackSpec
from aiem_jax.nn.text import TextSpec, TextTransformer
from aiem_jax.online.spans.decoder import Prompt, SpanDecoder
from aiem_jax.online.time_tokens.model import TextDecoder
from aiem_jax.text.tokens import TokenIds, pack

pytestmark = pytest.mark.usefixtures("exact_products")
IDS = TokenIds(20, 0)
RANDOM = np.random.default_rng(0)


def llama(**options):
    return TextSpec("mine", LlamaStackSpec(16, 1, 2, 24, **options), IDS.size, 8)


def third_step(step, cache, words, past_of):
    """Logits after BOS and two words, which are read one at a time by one beam of each row."""
    room = [(0, 0), (0, 0), (0, 3), (0, 0)]
    cache = past_of(jax.tree.map(lambda array: jnp.pad(array, room), cache))
    for position, tokens in enumerate(words.T):
        seen = jnp.broadcast_to(jnp.arange(3) <= position, (len(words), 1, 3))
        logits, cache = step(cache, tokens[:, None], position, seen)
    return logits[:, 0]


@pytest.mark.parametrize("spec", [llama(key_heads=1), TextSpec("mine", StackSpec(16, 1, 2, 24))])
def test_a_stored_spec_comes_back_as_it_was(spec):
    assert from_dict(TextSpec, json.loads(json.dumps(dataclasses.asdict(spec)))) == spec


@pytest.mark.parametrize("spoken", [None, np.array([[7, 9, 7, -1]])])
def test_the_span_decoder_searches_as_it_was_trained(spoken):
    words = jnp.array([[IDS.bos, 3, 7]])
    summary, fused, features = (
        RANDOM.random(s, np.float32) for s in [(1, 3, 4), (1, 4), (1, 2, 4)]
    )
    prompt = Prompt(summary, fused, jnp.array([[5, -1, 6]]), features, spoken=spoken)

    def both(decoder):
        forced, prefix = decoder(prompt, words)[:, 2], decoder.prefix(prompt)
        causal = np.tri(prefix.visible.shape[1], dtype=bool)
        _, past = decoder.text(prefix.embedded, mask=causal & prefix.visible[:, None])
        return forced, third_step(decoder._step, past, words, lambda past: (prefix, past))

    decoder = SpanDecoder(llama(key_heads=1), IDS, span_frames=2)
    results = jax.jit(lambda key: decoder.init_with_output(key, method=both)[0])(jax.random.key(0))
    np.testing.assert_allclose(*results, atol=1e-5)


@pytest.mark.parametrize(("family", "reads"), [("fresh", False), ("llama", True)])
def test_spoken_words_become_likelier_and_a_language_model_reads_them_too(family, reads):
    decoder, words = SpanDecoder(dataclasses.replace(llama(), family=family), IDS), np.array([[3]])
    silent = Prompt(np.ones((1, 3, 4)), np.ones((1, 4)), np.zeros((1, 0), int), None)

    def gains(decoder):
        prompts = (silent._replace(spoken=np.array([own])) for own in ([9, -1, 4], [-1, -1, -1]))
        return jnp.subtract(*(decoder(prompt, words)[0, 0] for prompt in prompts))

    gained = jax.jit(lambda key: decoder.init_with_output(key, method=gains)[0])(jax.random.key(0))
    if reads:
        assert np.abs(np.delete(gained, [4, 9])).max() > 1e-3
    else:
        assert np.flatnonzero(gained).tolist() == np.flatnonzero(gained > 0).tolist() == [4, 9]


def test_the_time_token_decoder_searches_as_it_was_trained():
    words = jnp.array([[IDS.bos, 3, 7], [IDS.bos, 5, 2]])
    targets = jax.tree.map(lambda array: array[None], pack([[3, 7, 1], [5, 2, 1]], IDS, 6))

    def both(decoder):
        prefix = decoder.prefix(RANDOM.random((2, 4, 8), np.float32))
        forced, cache = decoder(prefix, targets)[0, 2::3], decoder.start(prefix)
        return forced, third_step(decoder.step, cache.past, words, lambda p: cache._replace(past=p))

    decoder = TextDecoder(llama())
    results = jax.jit(lambda key: decoder.init_with_output(key, method=both)[0])(jax.random.key(0))
    np.testing.assert_allclose(*results, atol=1e-5)


@pytest.mark.parametrize(
    "name", ["llama", pytest.param("HuggingFaceTB/SmolLM2-135M-Instruct", marks=pytest.mark.slow)]
)
def test_a_language_model_gives_the_logits_of_transformers(towers, name):
    import torch
    import transformers

    name, words = towers.get(name, name), np.array([[5, 40, 7, 200, 41, 9]])
    spec, params = pretrained.load_text(name)

    def logits(text):
        x, _ = text(text.embed(words, jnp.arange(6)), mask=np.tri(6, dtype=bool)[None])
        return text.logits(x)

    ours = jax.jit(lambda p: TextTransformer(spec).apply({"params": p}, method=logits))
    theirs = transformers.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    expected = theirs(torch.tensor(words)).logits.detach().numpy()
    np.testing.assert_allclose(ours(params["text"]), expected, atol=2e-3)
