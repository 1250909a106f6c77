"""Algorithm 1 and both re-rankers, on examples that can be followed by hand."""

import numpy as np
import pytest

from aiem_jax.two_stage.concepts import concepts_in, frequent_concepts
from aiem_jax.two_stage.fusion import fuse
from aiem_jax.two_stage.rerank import Priors, best_caption, best_proposals
from aiem_jax.two_stage.settings import Rerank

RANKING = np.array([0.9, 0.2, 0.6, 0.8])
# By the picks so far; the last column is EOS. Any other history is a KeyError.
POINTER = {
    (): [0.3, 0.5, 0.1, 0.05, 0.05],  # products: 0.27, 0.10, 0.06, 0.04
    (0,): [0.0, 0.1, 0.45, 0.35, 0.1],  # 0, 0.02, 0.27, 0.28
    (0, 3): [0.0, 0.0, 0.45, 0.0, 0.55],
    (1,): [0.1, 0.0, 0.1, 0.1, 0.7],
}


def pointer(picked):
    return [np.array(POINTER[tuple(own)]) for own in picked.values()]


@pytest.mark.parametrize(
    ("k", "selected"),
    [
        (1, {0: 0.27, 3: 0.28}),
        (2, {0: 0.27, 1: 0.10, 3: 0.28, 2: 0.27}),  # the runners-up do not enter the history
        (9, {0: 0.27, 1: 0.10, 3: 0.28, 2: 0.27}),  # each keeps its best product
    ],
)
def test_algorithm_1_follows_the_product_until_the_pointer_alone_ends(k, selected):
    assert fuse([RANKING], pointer, k, 10) == [pytest.approx(selected)]


def test_algorithm_1_without_the_ranking_model_and_at_its_limits():
    assert fuse([np.ones(4)], pointer, 1, 10) == [{1: 0.5}]
    assert list(*fuse([RANKING], pointer, 1, 1)) == [0]
    ends = np.array([0.2, 0.2, 0.2, 0.1, 0.3])
    assert fuse([RANKING], lambda picked: [ends] * len(picked), 1, 10) == [{}]


def test_a_video_goes_on_after_another_has_ended():
    selected = fuse([np.ones(4), RANKING], pointer, 1, 10)
    assert selected == [{1: 0.5}, pytest.approx({0: 0.27, 3: 0.28})]


@pytest.mark.parametrize(
    ("factors", "order"),
    [
        ({}, [0, 1, 2, 3]),  # 0.5, 0.4, 0.3, 0.2
        ({"describability": 1}, [1, 0, 2, 3]),  # 0.15, 0.24, 0.12, 0.08
        ({"position": 1}, [2, 3, 0, 1]),  # 0.10, 0.08, 0.24, 0.16
        ({"length": 1}, [3, 0, 1, 2]),  # 0.05, 0.04, 0.03, 0.18
        ({"describability": 1, "position": 1, "length": 1, "keep": 2}, [3, 2]),
    ],
)
def test_proposals_are_reranked_by_each_factor(factors, order):
    shares = np.array([[0.0, 0.2], [0.2, 0.4], [0.6, 0.8], [0.3, 1.0]])
    quality, describability = np.array([0.5, 0.4, 0.3, 0.2]), np.array([0.3, 0.6, 0.4, 0.4])
    priors = Priors(position=(0.2, 0.8), length=(0.1, 0.9))
    weights = Rerank(**{"describability": 0, "position": 0, "length": 0} | factors)
    assert best_proposals(shares, quality, describability, priors, weights) == order


def test_five_proposals_are_kept():
    shares, quality = np.tile([0.0, 0.5], (8, 1)), np.arange(8) / 8
    kept = best_proposals(shares, quality, np.ones(8), Priors.fit(shares), Rerank())
    assert kept == [7, 6, 5, 4, 3]


def test_priors_count_middles_and_lengths():
    priors = Priors.fit(np.array([[0.0, 1.0], [0.0, 0.25]]))
    assert np.multiply(priors.position, 12) == pytest.approx([1, 2, 1, 1, 1, 2, 1, 1, 1, 1])
    assert np.multiply(priors.length, 12) == pytest.approx([1, 1, 2, 1, 1, 1, 1, 1, 1, 2])


@pytest.mark.parametrize(
    ("predicted", "weight", "best"),
    [
        ({}, 0.1, 1),  # 0.3, 0.7, 0.3
        ({"dog": 0.3, "run": 0.2}, 0.1, 2),  # 0.3, 0.7, 0.8
        ({"dog": 0.3, "run": 0.2}, 0.2, 1),  # 0.6, 1.4, 1.1
        ({"man": 0.3}, 0.1, 1),  # 0.6, 0.7, 0.3: a repeated word counts once in both factors
        ({"man": 0.5}, 0.1, 0),
    ],
)
def test_captions_are_reranked_by_unique_words_and_concepts(predicted, weight, best):
    sentences = ["A man and a man and a man.", "A girl sits on the green grass.", "Two dogs run."]
    assert best_caption(sentences, predicted, Rerank(unique_words=weight)) == best


def test_concepts_are_frequent_nouns_and_verbs():
    sentence = "Two small dogs are seen running quickly to the children."
    assert concepts_in(sentence) == {"dog", "run", "child"}
    others = ["A dog runs.", "The dog's ball."]
    assert frequent_concepts([sentence, *others], 3) == ("dog", "run", "ball")
