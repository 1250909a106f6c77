"""Fitting retrieval to many videos."""

import numpy as np
import pytest
from etils import epath

from aiem_jax.backbones.towers import unit
from aiem_jax.data.store import checksums
from aiem_jax.online.retrieval import fitting as retrieval_fit
from aiem_jax.online.retrieval import storing as retrieval_store
from aiem_jax.online.retrieval.ranking import Order, Tuning


def corpus(count=40):
    random = np.random.default_rng(0)
    sentences = unit(random.normal(size=(50, 8)).astype(np.float32))
    videos = []
    for number in range(count):
        said = random.integers(50, size=number % 4)  # some videos have no events
        summaries = sentences[said, None] + random.normal(0, 0.3, (len(said), 3, 8))
        lengths = random.uniform(2, 9, len(said))
        videos.append(retrieval_fit.Video(number % 3, summaries.astype("f4"), lengths, said, said))
    return retrieval_fit.Corpus(videos, sentences, sentences, np.full(50, -1), 3, 5)


def test_the_order_of_phrases_does_not_grow_with_the_videos():
    order = Order.fit([np.array([0, 1])] * 100, np.ones(200), 2)
    assert order.pairs.T.tolist() == [[0, 1], [2, 0], [2, 1]]  # 2 is a video's start
    assert order.weights == pytest.approx([100 / 100.5, 100 / 130.5, 30 / 130.5])


def test_a_large_table_gives_each_video_what_it_would_get_alone(monkeypatch):
    own, tuning = corpus(100), Tuning(order=0.4, length=0.3)
    folds = [own.fit(tuning, number) for number in range(own.folds)]
    alone = [
        own.meanings(folds[v.fold], tuning, v, *own.cosines(folds[v.fold], tuning, [v]))
        for v in own.videos
    ]
    monkeypatch.setattr(retrieval_fit, "LARGE_TABLE", 10)
    np.testing.assert_allclose(own.held_out_meanings(folds, tuning), np.vstack(alone), atol=1e-4)


def test_a_stored_fit_is_read_once_and_is_not_made_again(tmp_path, monkeypatch):
    arguments = corpus(), None, True, None, epath.Path(tmp_path)
    _, made = retrieval_store.tuned(*arguments)
    read, load = [], checksums.load_array
    monkeypatch.setattr(checksums, "load_array", lambda path: read.append(path) or load(path))
    monkeypatch.setattr(retrieval_store, "fit", None)
    np.testing.assert_array_equal(retrieval_store.tuned(*arguments)[1], made)
    assert len(read) == len(set(read)) > 0
