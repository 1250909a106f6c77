"""Config files that bring a stream and a decoder, or a whole system, through the public names."""

import json

import numpy as np
import pytest

from aiem_jax import AiemError, Captioner, extensions, load_settings
from aiem_jax.cli.main import main
from aiem_jax.systems.registry import load_export
from tests.tiny_data import train_command

PARTS = """
import jax.numpy as jnp

import aiem_jax as aiem


@aiem.register_part("stream", "colour")
class Colour(aiem.Stream):
    width, size = 3, 8

    def __call__(self, pictures):
        return pictures[-1].mean((0, 1)) / 255


@aiem.register_part("decoder", "gained")
class Gained(aiem.SpanDecoder):
    def setup(self):
        super().setup()
        self.gain = self.param("gain", lambda _: jnp.ones(1))

    def prefix(self, prompt):
        return super().prefix(prompt._replace(summary=self.gain * prompt.summary))


def get_config():
    config = aiem.load_config("small")
    config.model.streams, config.decoder.module = "motion,colour", "gained"
    return config
"""
SYSTEM = """
import types

import jax.numpy as jnp
import numpy as np

import aiem_jax as aiem


class FirstEnd:
    # It learns when the first event usually ends.

    validates, objective = False, property(lambda self: self)
    frozen, starting_params, flops = lambda *_: None, lambda _, fresh: fresh, lambda *_: 0

    def __init__(self, settings, data):
        self.settings, self.data = settings, data

    def initial_params(self, key):
        return {"end": jnp.zeros(1)}

    def loss(self, params, frozen, batch, key):
        return aiem.Loss(jnp.square(params["end"] - batch).sum(), len(batch))

    def batches(self, positions):
        ends = [self.data.item_at(position).events[0].end for position in positions]
        return iter(np.float32(ends).reshape(len(positions.steps), -1))


@aiem.register_system("opening")
class Opening(aiem.System):
    def prepare(self, data):
        self.job, facts = FirstEnd(self.settings, data), {"sentence": "it begins"}
        assets = aiem.StoredAssets(self.settings, data.reads, "{}", facts)
        return aiem.Prepared(assets, data.fingerprint)

    @classmethod
    def load(cls, export, phrases, retrieve):
        event = aiem.Event(0.0, float(export.params["end"][0]), export.assets.facts["sentence"])
        return types.SimpleNamespace(caption_features=lambda *_: [event])


def get_config():
    config = aiem.default_config()
    config.system = "opening"
    config.vision.update(grid=1, tokens="pooled")
    config.train.update(steps=60, batch_size=8, learning_rate=0.3, warmup_steps=2)
    return config
"""


@pytest.mark.slow
def test_a_stream_and_a_decoder_train_and_need_their_code_to_load(presets, tmp_path):
    (tmp_path / "mine.py").write_text(PARTS)
    words = presets.command("small", tmp_path / "run")
    words[words.index("small")] = str(tmp_path / "mine.py")
    assert main(words) == 0
    export = load_export(tmp_path / "run/model")
    assert export.params["decoder"]["gain"] != 1
    colours = export.assets.arrays["projection_mean"][-3:]
    assert colours.min() > 0.15 and colours.max() < 0.75  # those of the four lights

    del extensions.streams.known["colour"]
    with pytest.raises(AiemError, match=r"model\.streams names 'colour'.* --code FILE"):
        Captioner.load(tmp_path / "run/model")
    talkative = {"decode.silence": 0.99, "decode.naming": False}
    captioner = Captioner.load(tmp_path / "run/model", config=talkative, code=tmp_path / "mine.py")
    assert captioner.caption(presets.data / "videos/val_0.mp4")


def test_a_system_trains_resumes_exports_and_is_evaluated(presets, tmp_path, capsys):
    (tmp_path / "mine.py").write_text(SYSTEM)
    data, values = presets.data, {"data.hold_out": 0}
    words = train_command(data, tmp_path / "run", values, tmp_path / "mine.py", "features", False)
    assert main(words) == 0
    assert main([*words, "--config.train.steps=70"]) == 0
    assert "Resuming from step 60" in capsys.readouterr().err

    del extensions.systems.known["opening"]
    captioner = Captioner.load(tmp_path / "run/model", code=tmp_path / "mine.py")
    [event] = captioner.caption_features(data / "features/val_0.npy")
    videos = json.loads((data / "train.json").read_text()).values()
    assert event.end == pytest.approx(np.mean([v["timestamps"][0][1] for v in videos]), abs=0.3)
    words = ["evaluate", tmp_path / "run/model", "--code", tmp_path / "mine.py", "--json"]
    words += ["--features", data / "features", "--references", data / "val.json"]
    assert main(list(map(str, words))) == 0
    assert json.loads(capsys.readouterr().out)["precision"] > 25


@pytest.mark.parametrize(
    ("preset", "key", "value"),
    [
        ("small", "time.bins", 64),
        ("small", "model.reducer_layers", 3),
        ("small", "writer.rank", 4),
        ("large", "decoder.rate_share", 0.5),
        ("youcook2", "spans.width", 128),
        ("youcook2", "model.streams", "motion"),
        ("aiem_small", "decode.prior", 0.5),
        ("two_stage_small", "model.queries", 3),
    ],
)
def test_a_key_of_a_part_that_is_not_in_use_is_refused(preset, key, value):
    with pytest.raises(AiemError, match=key):
        load_settings(preset, {key: value})
