"""`base` with a tiny random writer, on videos of coloured lights."""

import json
import shutil

import jax
import numpy as np
import pytest

from aiem_jax import Captioner
from aiem_jax.cli.main import main
from aiem_jax.media.video import Video
from aiem_jax.online.vlm.describing import SpanWriter
from aiem_jax.online.vlm.image_tokens import FrameEncoder
from aiem_jax.systems.registry import load_export
from aiem_jax.train.logs import read_rows
from tests.online.spans.test_model import TALKATIVE, TINY
from tests.tiny_data import COLOURS, FPS, train_command, write_dataset
from tests.videos import write_video

pytestmark = pytest.mark.slow
WRITER = {"writer.frames": 2, "writer.rank": 8, "writer.steps": 150, "writer.learning_rate": 0.01}
# Random output weights leave every word unsure, and then a beam search prefers longer sentences.
WRITER_ALONE = TALKATIVE | {"writer.trust": 1, "decode.beams": 1}


@pytest.fixture(scope="module")
def train(tmp_path_factory, towers, tiny_writer):
    data = write_dataset(tmp_path_factory.mktemp("data"))
    names = {"vision.name": towers["dinov2"], "retrieval.embedder": towers["bert"]}
    values = TINY | WRITER | names | {"writer.name": tiny_writer, "data.store": data / "store"}

    def train(folder, changes=None, config="base", inputs="videos", val=True):
        own = (values if config == "base" else {"data.store": data / "store"}) | (changes or {})
        own |= {} if val else {"data.hold_out": 0}
        assert main(train_command(data, data / folder, own, config, inputs, val)) == 0
        return data / folder

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("aiem_jax.metrics.scorer.has_java", lambda: False)
        yield train


@pytest.fixture(scope="module")
def run(train):
    return train("run")


@pytest.fixture(scope="module")
def captioner(run):
    return Captioner.load(run / "model", config=WRITER_ALONE)


def lights(seed, count):
    """Each frame's colour by name, and the frames."""
    random = np.random.default_rng(seed)
    names = np.repeat(random.choice(list(COLOURS), count), random.integers(FPS, 4 * FPS, count))
    return names, [np.full((32, 32, 3), COLOURS[name], np.uint8) for name in names]


def said(events):
    return [(event.start, event.end, event.sentence) for event in events]


def test_the_writer_learns_to_name_what_it_is_shown(captioner):
    for colour, pixel in COLOURS.items():
        frames = ((n / FPS, np.full((32, 32, 3), pixel, np.uint8)) for n in range(4 * FPS))
        assert {e.sentence for e in captioner.caption(frames)} == {f"a {colour} light is shining"}


def test_evaluating_the_export_gives_the_runs_own_validation(run, capsys):
    summary = json.loads((run / "summary.json").read_text())
    assert set(summary["calibrated"]) == {
        "decode.silence",
        "decode.prior",
        "decode.nms",
        "decode.score_slope",
        "decode.score_shift",
        "writer.trust",
    }
    assert summary["calibrated"]["writer.trust"] > 0
    assert summary["model"]["cider"] >= read_rows(run / "validation.jsonl")[-1]["cider"] > 0
    data = run.parent
    words = ["evaluate", run / "model", "--videos", data / "videos", "--json"]
    assert main([*map(str, words), "--references", str(data / "val.json")]) == 0
    scores = json.loads(capsys.readouterr().out)
    assert {name: scores[name] for name in summary["model"]} == pytest.approx(summary["model"])


def test_a_stream_gives_the_files_events_within_the_delay(captioner, tmp_path):
    path = write_video(tmp_path / "a.mov", lights(0, 20)[1], fps=FPS, codec="png", pix_fmt="rgb24")
    live, waits, model = [], [], captioner.model
    with Video(path) as video:
        for event in captioner.stream(video):
            live.append(event)
            waits.append(video.position - event.end)
    assert 0 < max(waits) <= model.settings.spans.delay_seconds
    [(_, stored)] = model.caption_encoded(model.encode_videos({"a": str(path)}))
    assert said(live) == said(stored)
    assert len({event.sentence for event in live}) >= 3


def test_an_event_depends_on_nothing_after_the_declared_delay(captioner):
    first, other, cut = lights(1, 12)[1], lights(2, 4)[1], 15
    settled = cut - captioner.model.settings.spans.delay_seconds
    whole, changed = (
        said(captioner.caption((n / FPS, frame) for n, frame in enumerate(frames)))
        for frames in (first, first[: cut * FPS + 1] + other)
    )
    assert [e for e in whole if e[1] <= settled] == [e for e in changed if e[1] <= settled] != []
    assert whole != changed


def test_a_run_resumes_exactly_and_encodes_nothing_again(run, train, monkeypatch):
    resumed = shutil.copytree(run, run.parent / "resumed")
    shutil.rmtree(resumed / "writer/checkpoints/150")
    monkeypatch.setattr(FrameEncoder, "videos", None)
    train("resumed")
    ours, theirs = (load_export(folder / "model").params for folder in (resumed, run))
    assert jax.tree.all(jax.tree.map(np.array_equal, ours, theirs))
    assert (resumed / "summary.json").read_text() == (run / "summary.json").read_text()

    monkeypatch.setattr(SpanWriter, "candidates", None)  # a finished run words nothing again
    train("resumed")
    with pytest.raises(TypeError, match="not callable"):  # unless its spans have changed
        (resumed / "writer/spans.json").unlink()
        train("resumed")


def test_fine_tuning_an_export_starts_from_its_adapters(run, train):
    changes = {"train.steps": 1, "writer.steps": 1, "writer.learning_rate": 0}
    tuned = train("tuned", changes, config=run / "model", val=False)
    ours, theirs = (load_export(folder / "model").params["adapters"] for folder in (tuned, run))
    assert jax.tree.all(jax.tree.map(np.array_equal, ours, theirs))
    assert (tuned / "started_from.txt").read_text().endswith("and 0 are new\n")


def test_on_feature_files_it_trains_the_span_model_and_says_so(train, capsys):
    run = train("features", {"writer.name": "/no/such/writer"}, inputs="features", val=False)
    assert "trains as `small` does" in capsys.readouterr().err
    assert set(load_export(run / "model").params) == {"finder", "decoder"}
    captioner = Captioner.load(run / "model", config=TALKATIVE)
    assert captioner.caption_features(run.parent / "features/val_0.npy", 9)
