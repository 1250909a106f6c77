import pytest
from hypothesis import given
from hypothesis import strategies as st
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider as CocoCider

from aiem_jax.metrics.ngrams import Cider, bleu4, cider


def sentences(least):
    return st.lists(st.sampled_from("abcd"), min_size=least, max_size=9).map(" ".join)


@given(st.lists(st.tuples(sentences(0), sentences(1)), min_size=1, max_size=6))
def test_bleu_and_cider_equal_pycocoevalcaps(pairs):
    sides = [{n: [pair[side]] for n, pair in enumerate(pairs)} for side in (1, 0)]
    assert bleu4(pairs) == pytest.approx(Bleu(4).compute_score(*sides, verbose=0)[0][3], abs=1e-12)
    assert cider(pairs) == pytest.approx(CocoCider().compute_score(*sides)[0], abs=1e-9)


def test_one_pair_scores_only_with_a_corpus():
    sentence = "a dog runs fast"
    assert cider([(sentence, sentence)]) == 0
    assert Cider([sentence, "a cat sleeps"]).score(sentence, sentence) == pytest.approx(10)


def test_nothing_scores_zero():
    assert cider([]) == bleu4([]) == cider([("a", ""), ("b", "")]) == 0
