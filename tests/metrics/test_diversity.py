import math

import pytest

from aiem_jax.metrics.diversity import repetition, self_bleu


def test_repetition_counts_4grams_within_sentences_and_keeps_case():
    assert repetition(["a b, c d.", "a b c d e", "A b c d", ""]) == pytest.approx(1 / 4)
    assert repetition(["a b", "c d", "a b", "c d"]) == 0


def test_self_bleu_runs_from_unrelated_to_identical():
    assert self_bleu(["a b c d", "e f g h", ""]) == 0
    assert self_bleu(["a b c d"] * 3) == 1
    assert math.isnan(self_bleu(["a b c d"]))


def test_self_bleu_clips_smooths_and_penalises_brevity():
    longer = (3 / 5 * 2 / 4 * 1 / 3 * 0.1 / 2) ** 0.25
    shorter = (1 * 1 * 1 * 0.1) ** 0.25 * math.exp(1 - 5 / 3)
    assert self_bleu(["a b c a a", "a b c"]) == pytest.approx((longer + shorter) / 2)
