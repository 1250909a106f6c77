"""Fitting retrieval to many videos, and ranking what it finds."""

import json

import numpy as np
import pytest

from aiem_jax import Dataset, Inputs, load_settings, start_run
from aiem_jax.backbones.towers import unit
from aiem_jax.online.retrieval.fitting import Corpus, Video
from aiem_jax.online.retrieval.ranking import Order, Ranker, Tuning
from aiem_jax.online.retrieval.shortlist import SentenceIndex, SentenceMap, Shortlist

SETTINGS = load_settings("small", {"retrieval.folds": 3, "retrieval.prefix_k": 1})


def corpus(signal, videos=30, width=128):
    """Every event has a sentence of its own, which its features show with this strength."""
    random = np.random.default_rng(0)
    sentences = unit(random.normal(size=(2 * videos, width)).astype(np.float32))
    noise = unit(random.normal(size=(2 * videos, 3, width)).astype(np.float32))
    summaries, own = signal * sentences[:, None] + noise, np.arange(2 * videos).reshape(-1, 2)
    made = [Video(n % 3, summaries[said], np.ones(2), said, said) for n, said in enumerate(own)]
    return Corpus(SETTINGS, made, sentences, sentences, np.full(len(sentences), -1))


def test_a_fold_never_retrieves_a_sentence_that_only_its_own_videos_have():
    own = corpus(signal=5)
    for fold in range(3):
        said = np.concatenate([video.sentences for video in own.videos if video.fold == fold])
        rows = own.held_out(Tuning(), fold)[1]
        assert len(rows) == len(said) and (rows >= 0).all() and not set(rows.ravel()) & set(said)
    folds = [own.fit(Tuning(), number) for number in range(4)]
    has_key = own.topics(folds, Tuning(), np.eye(128)[:, :8]).keys.any(-1)
    assert has_key.sum(1).tolist() == [40, 40, 40, 60]


def test_a_folds_map_does_not_depend_on_its_own_videos():
    """The features are noise, so a map can only find an event's sentence by memorising it."""
    own = corpus(signal=0)
    held = [video for video in own.videos if video.fold == 0]
    features = np.concatenate([video.summaries[:, 0] for video in held])
    true = np.concatenate([video.sentences for video in held])

    def found(without):
        index = SentenceIndex(own.fit(Tuning(), without).map, own.table, np.ones(60, bool))
        return np.mean([best.rows[0] for best in index.search(features, 1)] == true)

    assert found(without=3) > 0.9 > 0.2 > found(without=0)


def test_the_order_of_phrases_does_not_grow_with_the_videos():
    order = Order.fit([np.array([0, 1])] * 100, np.ones(200), 2)
    assert order.pairs.T.tolist() == [[0, 1], [2, 0], [2, 1]]  # 2 is a video's start
    assert order.weights == pytest.approx([100 / 100.5, 100 / 130.5, 30 / 130.5])


def test_retrieval_sees_through_noise_that_a_plain_cosine_cannot():
    random = np.random.default_rng(0)
    embeddings, shown = np.eye(5), np.c_[np.eye(5), np.zeros(5)]
    labels = random.integers(5, size=300)
    seen = shown[labels] + random.normal(size=(300, 1)) * [20, 9, 0, 0, 0, 20]
    seen += random.normal(0, 0.1, seen.shape)
    fitted = SentenceMap.fit(seen[:200], embeddings[labels[:200]], 0.3, 0.001)
    found = (fitted.queries(seen[200:]) @ fitted.keys(embeddings).T).argmax(1)
    assert (found == labels[200:]).mean() > 0.9
    assert ((seen @ shown.T).argmax(1) == labels).mean() < 0.6


def test_the_earlier_sentences_tell_two_alike_ones_apart():
    order, rows = Order.fit([np.array([0, 2]), np.array([1, 3])] * 3, np.ones(12), 4), np.arange(4)
    for first, second in (0, 2), (1, 3):
        ranker = Ranker(np.ones(4), order, Tuning(order=0.8), SETTINGS)
        assert ranker.rank(Shortlist(np.eye(4)[first], rows), 1).rows[0] == first
        assert ranker.rank(Shortlist(np.array([0, 0, 0.5, 0.5]), rows), 1).rows[0] == second


@pytest.mark.slow
def test_forty_thousand_sentences_are_all_in_the_table(tmp_path, towers):
    random, videos = np.random.default_rng(0), {}
    spans = [[second, second + 1] for second in range(100)]
    for video in range(400):
        np.save(tmp_path / f"{video}.npy", random.normal(size=(100, 4)).astype(np.float32))
        sentences = [f"{video} {event}" for event in range(100)]
        videos[video] = {"duration": 100, "timestamps": spans, "sentences": sentences}
    (tmp_path / "train.json").write_text(json.dumps(videos))
    dataset = Dataset(Inputs(features=[str(tmp_path)]), [str(tmp_path / "train.json")])
    settings = load_settings("small", {"retrieval.embedder": towers["bert"], "data.hold_out": 0})
    with start_run(settings, dataset, tmp_path.parent / "forty") as run:
        assert len(set(run.prepared.assets.table.texts)) == 40_000
