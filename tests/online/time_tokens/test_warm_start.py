import dataclasses
import itertools

import flax.linen as nn
import jax
import numpy as np
import pytest
from etils import epath
from flax import traverse_util

from aiem_jax.config import load_settings
from aiem_jax.data.input_spec import InputSpec
from aiem_jax.errors import AiemError
from aiem_jax.online.time_tokens.composition import TimeTokenComposition
from aiem_jax.online.time_tokens.stage import sizes_of
from aiem_jax.online.warm_start import exported, require_compatible, transfer
from aiem_jax.text.time_tokens import time_format
from aiem_jax.text.vocabulary import Vocabulary
from tests.tiny_data import NO_RETRIEVAL, STREAM

VIDEO = {"time.format": "video", "data.speed_change": 1}
EMBEDDING = "decoder/text/embedding"


def assets_of(values, longest=10, stream="a"):
    settings = load_settings("aiem_small").override(STREAM | NO_RETRIEVAL | values).for_stage()
    vocabulary = Vocabulary.learn(["a red light"] * 2, 300, time_format(settings.time).bins)
    sizes = sizes_of(settings, vocabulary.ids, longest, 16, feature_width=8)
    return TimeTokenComposition(settings, sizes, InputSpec("", (stream,), (8,)), vocabulary)


def moved(earlier, later):
    """Saved and resulting weights by path, and the counts. Fresh ones are 0, saved ones unique."""
    shapes = [
        nn.unbox(jax.eval_shape(assets.model().initial_params, jax.random.key(0)))
        for assets in (earlier, later)
    ]
    numbers = itertools.count(1)
    saved = jax.tree.map(lambda a: np.fromiter(numbers, "f4", a.size).reshape(a.shape), shapes[0])
    fresh = jax.tree.map(lambda a: jax.device_put(np.zeros(a.shape, "f4")), shapes[1])
    params, counts = transfer(saved, earlier, fresh, later)
    before, after = (
        traverse_util.flatten_dict(t, sep="/") for t in (saved, jax.device_get(params))
    )
    loaded = sum(count for (_, fate), count in counts.items() if fate == "loaded")
    assert loaded == sum(np.count_nonzero(array) for array in after.values())
    assert counts.total() == sum(array.size for array in after.values())
    return before, after, counts


def test_the_same_model_is_loaded_whole():
    before, after, _ = moved(assets_of({}), assets_of({}))
    jax.tree.map(np.testing.assert_array_equal, before, after)


def test_a_longer_window_keeps_the_rows_of_the_same_seconds():
    earlier, later = assets_of({}), assets_of({"time.window": 40}, longest=14)
    was, now = earlier.vocabulary.ids, later.vocabulary.ids
    before, after, _ = moved(earlier, later)
    assert now.size > was.size
    for old, new in [(slice(was.text),) * 2, ([was.bos, was.eos], [now.bos, now.eos])]:
        np.testing.assert_array_equal(after[EMBEDDING][new], before[EMBEDDING][old])
    np.testing.assert_array_equal(after[EMBEDDING][-16:], before[EMBEDDING][-16:])
    assert not after[EMBEDDING][now.first_time : -16].any()
    for path, axis in [("decoder/text/positions", 0), ("segments/relative_bias", 1)]:
        kept, new = np.split(after[path], [before[path].shape[axis]], axis)
        assert (kept == before[path]).all() and new.size and not new.any()


def test_twice_the_bins_keep_every_second_row():
    before, after, _ = moved(assets_of(VIDEO), assets_of(VIDEO | {"time.bins": 8}))
    np.testing.assert_array_equal(after[EMBEDDING][-9::2], before[EMBEDDING][-5:])
    assert not after[EMBEDDING][-8::2].any()


@pytest.mark.parametrize(
    "earlier, later",
    [
        ({"pretrain.stage": "captions"}, VIDEO | {"time.bins": 32}),
        ({}, {"time.segment_seconds": 2.2}),
        ({}, VIDEO | {"time.bins": 19}),
    ],
)
def test_as_many_time_tokens_that_mean_something_else_are_new(earlier, later):
    earlier, later = assets_of(earlier), assets_of(later)
    ids = later.vocabulary.ids
    assert earlier.vocabulary.ids == ids
    table = moved(earlier, later)[1][EMBEDDING]
    assert table[: ids.first_time].all() and not table[ids.first_time :].any()


def test_other_segments_frames_and_features_get_new_weights():
    changes = {"time.segments": 8, "time.frames_per_segment": 2}
    _, after, counts = moved(assets_of(VIDEO), assets_of(VIDEO | changes, stream="b"))
    new = {path.split("/")[1] for path, array in after.items() if not array.any()}
    assert new == {"positions", "image_positions", "project"}
    assert counts["reducer/project", "new: other visual features"] == 8 * 32 + 32


def test_the_decoder_alone():
    later = assets_of({"start.parts": "decoder", "decoder.layers": 2})
    for path, array in moved(assets_of({}), later)[1].items():
        assert array.any() == (path.startswith("decoder/text") and "block_1" not in path), path


def test_what_cannot_be_loaded_is_refused_at_once(tmp_path, towers):
    def start(assets, values):
        require_compatible(epath.Path(tmp_path), assets, assets.settings.override(values))

    fresh, tower = assets_of({}), assets_of({"decoder.name": towers["clip"]})
    for values in ({"model.heads": 2}, {"decoder.name": towers["clip"]}):
        with pytest.raises(AiemError, match="another decoder"):
            start(fresh, values)
    with pytest.raises(AiemError, match="another decoder"):  # its tokenizer is not the tower's
        start(tower, {})
    text = (epath.Path(towers["clip"]) / "tokenizer.json").read_text()
    tower = dataclasses.replace(tower, vocabulary=Vocabulary(text, tower.vocabulary.ids.bins))
    with pytest.raises(AiemError, match=r"model\.heads \(was 4, now 2\)"):
        start(tower, {"model.heads": 2})
    start(tower, {"model.heads": 2, "start.parts": "decoder"})

    (tmp_path / "run").mkdir()
    (tmp_path / "run/run.json").touch()
    with pytest.raises(AiemError, match="has not finished"):
        exported(str(tmp_path / "run"))
