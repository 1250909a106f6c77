import dataclasses
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from aiem_jax.data.visual_tokens import VisualTokens, image_count
from aiem_jax.decode.choosing import choose
from aiem_jax.nn.local_devices import LocalDevices, _mapped
from aiem_jax.online.time_tokens.search import TimeTokenSearch
from aiem_jax.systems.encoded import Encoded
from tests.tiny_model import random_index, random_params, tiny_model

DURATIONS = [70, 3, 0.1, 40, 9, 33, 12, 5, 64.5, 20, 7]  # more than the devices, and unequal


def trained(variant, seed=0, **overrides):
    model, ids = tiny_model(variant, model__segment_layers=1, decode__beams=2, **overrides)
    words = np.arange(ids.size) < ids.text
    assets = SimpleNamespace(
        settings=model.settings,
        model=lambda: model,
        vocabulary=SimpleNamespace(ids=ids, words=lambda: words, decode=str),
        phrase_index=lambda: random_index(model),
    )
    return TimeTokenSearch(assets, random_params(model, seed), retrieves=True)


def searched(model, floor):
    """Each video's segments, from all devices at once."""
    slots = model._slots(LocalDevices(), floor, batched=True)
    return {name: found.segments for name, found in slots.videos(videos(model))}


def videos(model):
    random, sizes = np.random.default_rng(0), model.decoding.model.sizes
    for number, duration in enumerate(DURATIONS):
        images = image_count(model.settings, duration)
        tokens = random.normal(size=(images, sizes.patches, sizes.token_width)).astype("f2")
        pooled = random.normal(size=(images, sizes.pooled_width)).astype("f2")
        yield (
            str(number),
            Encoded(VisualTokens(pooled, tokens if sizes.patches else None), duration),
        )


@pytest.mark.parametrize(
    ("variant", "segments"),
    [
        ("stream", 1),
        pytest.param("stream", 32, marks=pytest.mark.slow),
        pytest.param("video", 12, marks=pytest.mark.slow),
    ],
)
def test_all_devices_give_one_devices_results_and_compile_once(variant, segments, monkeypatch):
    monkeypatch.setattr("aiem_jax.online.time_tokens.slots.segments_a_device", lambda: segments)
    model, used, run = trained(variant), [], LocalDevices.map

    def watched(*arguments):
        results = run(*arguments)
        used.append(
            {shard.index[0].start for shard in jax.tree.leaves(results)[0].addressable_shards}
        )
        return results

    monkeypatch.setattr(LocalDevices, "map", watched)
    together = searched(model, 0.1)
    assert {len(shares) for shares in used} == {jax.local_device_count()}
    assert sum(len(segment.hypotheses) for own in together.values() for segment in own) > 100

    for name, video in videos(model):  # each in a search of its own, so no memory is handed on
        [(_, alone)] = model._slots(LocalDevices(1), 0.1).videos([(name, video)])
        assert len(alone.segments) == len(together[name])
        for mine, theirs in zip(alone.segments, together[name], strict=True):
            assert mine.probability == pytest.approx(theirs.probability, abs=1e-5)
            assert spoken(mine.hypotheses) == spoken(theirs.hypotheses)

    compiled = _mapped._cache_size()
    later = trained(variant, seed=1)
    assert searched(later, 0.9) != together
    assert _mapped._cache_size() == compiled


def spoken(hypotheses):
    return [[dataclasses.astuple(event)[:3] for event in beam.events] for beam in hypotheses]


def test_beams_that_the_search_left_unfinished_are_not_read():
    model = trained("stream", decode__pool_beams=False, decode__length_penalty=0.0)
    found = searched(model, 0)
    assert {len(segment.hypotheses) for own in found.values() for segment in own} == {1}


def test_one_search_at_a_low_floor_serves_every_higher_threshold():
    model = trained("stream")
    every = searched(model, 0)
    middle = float(np.median([segment.probability for own in every.values() for segment in own]))
    decode = dataclasses.replace(model.settings.decode, silence=1 - middle - 1e-6)
    fewer = searched(model, middle)
    assert fewer != every
    for name in every:
        assert choose(every[name], decode) == choose(fewer[name], decode)
