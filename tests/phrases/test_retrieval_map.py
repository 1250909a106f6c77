import numpy as np

from aiem_jax.phrases.retrieval_map import fit_maps


def test_a_linear_relation_is_recovered():
    random = np.random.default_rng(0)
    truth, features = random.normal(size=(5, 3)), random.normal(size=(10, 40, 4))
    maps = fit_maps(((n, x, x @ truth[:-1] + truth[-1]) for n, x in enumerate(features)), 5, 4, 3)
    np.testing.assert_allclose(maps, np.broadcast_to(truth, (6, 5, 3)), atol=0.03)


def test_a_videos_own_map_has_not_seen_it():
    random = np.random.default_rng(0)
    features = random.normal(size=(4, 50, 4))
    videos = [(n, x, x[:, :2] + 100 * (n == 3)) for n, x in enumerate(features)]
    biases = fit_maps(videos, 2, 4, 2)[:, -1, 0]
    assert abs(biases[1]) < 1  # video 3's fold
    assert biases[0] > 40
    assert biases[2] > 20
