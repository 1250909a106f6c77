import itertools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aiem_jax.decode.beam_search import BLOCK, IMPOSSIBLE, beam_search, largest
from aiem_jax.decode.grammar import Rules, allowed_tokens
from aiem_jax.online.time_tokens.decoding import Decoding, Weights
from aiem_jax.phrases.retrieval import NO_VIDEO, retrieve
from aiem_jax.text.tokens import Packed, TokenIds, pack
from tests.tiny_model import clip_of, random_batch, random_index, random_params, tiny_model

pytestmark = pytest.mark.usefixtures("exact_products")
allowed = jax.jit(allowed_tokens, static_argnums=0)


def rules_for(rows, ids, shortest=1, longest=10):
    return Rules(*np.tile(np.array([1, 4, ids.bins - 2, shortest, longest], np.int32), (rows, 1)).T)


def uncached_search(next_log_probs, ids, words, rules, beams):
    """Textbook beam search, which runs the whole model again for every hypothesis."""
    found = [(0.0, [ids.bos, ids.bos])]
    for position in range(rules.longest[0]):
        offers = []
        for score, tokens in found:
            if tokens[-1] == ids.eos:
                offers.append((score, tokens))
                continue
            before, last = np.reshape(tokens[-2:], (2, 1, 1))
            may = np.flatnonzero(allowed(ids, words, rules, before, last, position))
            log_probs = next_log_probs(tokens[2:])
            offers += [(score + log_probs[token], [*tokens, token]) for token in may]
        found = sorted(offers, reverse=True)[:beams]
    return [(score, tokens[2:]) for score, tokens in found]


@pytest.mark.parametrize("variant", ["video", "stream"])
def test_cached_decoding_equals_uncached(variant, monkeypatch):
    monkeypatch.setattr("aiem_jax.decode.beam_search.EARLY_STOPS", (3, 5))
    monkeypatch.setattr(Decoding, "group", 4)
    model, ids = tiny_model(variant)
    batch, words = random_batch(model, ids, size=1), np.arange(ids.size) < ids.text
    weights = jax.device_put(Weights(random_params(model), words, random_index(model), 0.0))
    memory = model.empty_memory(1, cached=False)
    beams = jax.device_get(
        Decoding(model, ids)(weights, clip_of(batch), memory, rules_for(6, ids))[0].beams
    )

    @jax.jit
    def log_probs(targets):
        found = retrieve(
            weights.phrases,
            model.settings.retrieval,
            batch.pooled,
            jnp.array([NO_VIDEO]),
            batch.retrieves,
        )
        return jax.nn.log_softmax(
            model.module.apply({"params": weights.params}, clip_of(batch), found, targets)
        )

    for segment in (0, 2, 5):  # in the first and in the second group of rows

        def next_log_probs(tokens, segment=segment):
            targets = Packed(*np.array(pack([[]] * segment + [[*tokens, 0]], ids, 16))[:, None])
            return np.asarray(log_probs(targets))[0, len(tokens)]

        for beam, (score, tokens) in enumerate(
            uncached_search(next_log_probs, ids, words, rules_for(1, ids), 3)
        ):
            assert beams.tokens[segment, beam, : len(tokens)].tolist() == tokens
            assert beams.scores[segment, beam] == pytest.approx(score, abs=1e-3)
            assert beams.log_probs[segment, beam].sum() == pytest.approx(score, abs=1e-3)


def test_silent_rows_stay_silent_and_forced_lengths_are_met():
    model, ids = tiny_model(retrieval__prefix_k=0, retrieval__fusion_k=0)
    weights = Weights(random_params(model), np.arange(ids.size) < ids.text, None, floor=1.0)
    lengths = np.array([1, 7, 1, 4, 10, 1], np.int32)
    rules = rules_for(6, ids)._replace(shortest=lengths)
    rules = rules._replace(longest=np.where(lengths > 1, lengths, 10))
    clip, memory = clip_of(random_batch(model, ids, size=1)), model.empty_memory(1, cached=False)
    tokens = Decoding(model, ids)(weights, clip, memory, rules)[0].beams.tokens
    assert ((tokens[:, 0] != ids.eos).sum(-1) + 1).tolist() == lengths.tolist()


@given(st.integers(0, 10_000), st.sampled_from([3, 30, 10_000]))
def test_the_search_by_blocks_finds_what_top_k_does(seed, distinct):
    values = np.random.default_rng(seed).integers(distinct, size=(3, 16 * BLOCK)).astype("f4")
    np.testing.assert_array_equal(
        jax.jit(largest, static_argnums=1)(values, 4), jax.lax.top_k(values, 4)
    )


IDS = TokenIds(5, 8)


@jax.jit
def search_table(table, rules):
    """Searches a model whose logits depend on the position and the last token alone."""
    words = jnp.arange(IDS.size) < IDS.text
    return beam_search(
        lambda cache, last, position, _: (table[position][last], cache),
        (),
        lambda *state: allowed_tokens(IDS, words, *state),
        jnp.ones(1, bool),
        bos=IDS.bos,
        eos=IDS.eos,
        beams=4,
        length=14,
        finish_all=True,
        rules=rules,
    )


@given(
    st.integers(0, 10_000), st.integers(4, 14), st.lists(st.integers(0, 7), min_size=3, max_size=3)
)
def test_whatever_the_model_says_the_output_follows_the_grammar(seed, longest, limits):
    random = np.random.default_rng(seed)
    table = 3 * random.standard_normal((14, IDS.size, IDS.size), np.float32)
    table[..., IDS.eos] += random.normal(0, 8)
    first_start, first_end, last_end = sorted(limits)
    beams = jax.device_get(
        search_table(table, Rules(*np.array([[first_start, first_end, last_end, 1, longest]]).T))
    )
    assert beams.scores[0, 0] > IMPOSSIBLE / 2
    for tokens in itertools.compress(beams.tokens[0], beams.scores[0] > IMPOSSIBLE / 2):
        kinds = "".join(
            "w" if t < IDS.text else "t" if t >= IDS.first_time else "e" if t == IDS.eos else "?"
            for t in tokens
        )
        assert re.fullmatch("(ttw+)+e+", kinds)
        assert kinds.index("e") < longest
        for start, end in (tokens[tokens >= IDS.first_time] - IDS.first_time).reshape(-1, 2):
            assert first_start <= start <= end
            assert first_end <= end <= last_end
