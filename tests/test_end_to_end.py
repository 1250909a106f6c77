"""Train, export, caption and evaluate through the command line, with tiny towers."""

import json
import shutil
import time

import numpy as np
import orbax.checkpoint as ocp
import pytest

from aiem_jax import AiemError, Captioner
from aiem_jax.cli.main import main
from aiem_jax.media.video import StalledError
from aiem_jax.metrics import scorer
from aiem_jax.nn.local_devices import _mapped
from tests.tiny_data import (
    COLOURS,
    FPS,
    NO_RETRIEVAL,
    STREAM,
    paper_config,
    stream_config,
    train_command,
    write_dataset,
)
from tests.videos import write_video


@pytest.fixture(scope="module", autouse=True)
def without_java():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scorer, "has_java", lambda: False)
        yield


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("data"), train=16)


@pytest.fixture(scope="module")
def run(data, towers, tmp_path_factory):
    """A stream model that has learned, and whose towers are gone."""
    folder = tmp_path_factory.mktemp("stream")
    copies = {
        name: str(shutil.copytree(towers[name], folder / name)) for name in ("dinov2", "bert")
    }
    values = {
        **stream_config(copies),
        "train.steps": 240,
        "train.learning_rate": 0.01,
        "model.dropout": 0,
        "model.input_dropout": 0,
    }
    values |= {
        "train.log_every": 40,
        "train.checkpoint_every": 120,
        "train.validate_every": 120,
        "mesh.fsdp": 2,
    }
    assert main(train_command(data, folder / "run", values)) == 0
    assert (
        main(["export", str(folder / "run"), "--out", str(folder / "early"), "--step", "120"]) == 0
    )
    shutil.move(folder / "run/model", folder / "moved")
    for copy in copies.values():
        shutil.rmtree(copy)
    return folder


@pytest.fixture(scope="module")
def captioner(run):
    return Captioner.load(run / "moved")


def lights(*seconds):
    """Frames of red, green, blue and yellow in turn, with their times."""
    colours = [
        list(COLOURS.values())[n % 4]
        for n, length in enumerate(seconds)
        for _ in range(round(length * FPS))
    ]
    return [(n / FPS, np.full((32, 32, 3), colour, np.uint8)) for n, colour in enumerate(colours)]


def rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def test_training_logs_and_validates(run):
    logged = rows(run / "run/metrics.jsonl")
    assert [row["step"] for row in logged] == [40, 80, 120, 160, 200, 240]
    assert logged[-1]["loss"] < logged[0]["loss"] / 2
    assert logged[-1]["examples_per_second"] > 0
    assert [row["step"] for row in rows(run / "run/validation.jsonl")] == [120, 240]
    assert b"train/loss" in next((run / "run/tensorboard").glob("events.*")).read_bytes()


def test_a_moved_export_captions_a_new_video_up_to_its_partial_last_segment(captioner, tmp_path):
    video = write_video(tmp_path / "new.mp4", [frame for _, frame in lights(3, 2.5, 3.25)], fps=FPS)
    events = captioner.caption(video)
    assert [event.sentence for event in events] == [
        f"a {c} light is shining" for c in ("red", "green", "blue")
    ]
    np.testing.assert_allclose(
        [(e.start, e.end) for e in events], [(0, 3), (3, 5.5), (5.5, 8.75)], atol=1
    )
    assert events[-1].end == 8.75
    assert all(0 < event.score <= 1 and event.phrases for event in events)
    with video.open("rb") as file:
        assert list(captioner.stream(file)) == events


def test_each_event_comes_within_one_segment_of_its_end_and_nothing_is_compiled_again(captioner):
    frames, now = lights(*[3] * 30), []
    captioner.caption(frames[:20])
    compiled = _mapped._cache_size()

    def camera():
        for moment, frame in frames:
            now.append(moment)
            yield moment, frame

    delays = [now[-1] - event.end for event in captioner.stream(camera())]
    assert len(delays) >= 28
    assert max(delays) <= 2
    assert _mapped._cache_size() == compiled


def test_a_stalled_stream_gives_its_last_event_and_then_says_so(captioner):
    def camera():
        yield from lights(3, 3.25)
        time.sleep(5)

    events = []
    with pytest.raises(StalledError):
        events.extend(captioner.stream(camera(), timeout=0.5))
    assert [event.sentence.split()[1] for event in events] == ["red", "green"]


def test_a_one_frame_clip_has_no_events(captioner):
    assert captioner.caption(lights(0.25)) == []


def test_evaluation_from_videos_equals_validation_from_stored_tokens(run, data, capsys, tmp_path):
    words = [
        "evaluate",
        run / "early",
        "--videos",
        data / "videos",
        "--references",
        data / "val.json",
        "--json",
    ]
    assert main([*map(str, words), "--predictions", str(tmp_path / "p.json")]) == 0
    scores, validated = json.loads(capsys.readouterr().out), rows(run / "run/validation.jsonl")[0]
    assert [scores[key] for key in ("f1", "cider")] == pytest.approx(
        [validated[key] for key in ("f1", "cider")]
    )
    assert main(["score", str(tmp_path / "p.json"), str(data / "val.json"), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["cider"] == pytest.approx(scores["cider"])


def test_mixed_training_gives_a_model_that_works_without_retrieval(run):
    events = Captioner.load(run / "moved", retrieve=False).caption(lights(3, 3))
    assert [(event.sentence.split()[1], event.phrases) for event in events] == [
        ("red", ()),
        ("green", ()),
    ]


def test_phrases_can_be_swapped_but_not_for_another_embedders(run, towers, tmp_path):
    (tmp_path / "list.txt").write_text("glowing lamp\n")
    for name in ("bert", "clip"):
        assert (
            main(
                [
                    "phrases",
                    "--list",
                    str(tmp_path / "list.txt"),
                    "--embedder",
                    towers[name],
                    "--out",
                    str(tmp_path / name),
                ]
            )
            == 0
        )
    events = Captioner.load(run / "moved", phrases=tmp_path / "bert").caption(lights(3, 3))
    assert {event.phrases for event in events} == {("glowing lamp",)}
    with pytest.raises(AiemError, match="was embedded by"):
        Captioner.load(run / "moved", phrases=tmp_path / "clip")


def test_plain_orbax_opens_an_export(run):
    weights = ocp.StandardCheckpointer().restore(run / "moved/weights")
    assert sorted(weights) == ["captioner", "vit"]
    assert weights["vit"]["patch"]["kernel"].shape == (48, 16)


def test_wrong_model_folders_are_named(run, tmp_path):
    with pytest.raises(AiemError, match="holds no AIEM model"):
        Captioner.load(tmp_path)
    with pytest.raises(AiemError, match="is a training run"):
        Captioner.load(run / "run")
    manifest = shutil.copytree(run / "moved", tmp_path / "newer") / "model.json"
    manifest.write_text(json.dumps({**json.loads(manifest.read_text()), "format_version": 99}))
    with pytest.raises(AiemError, match="format version 99"):
        Captioner.load(tmp_path / "newer")


@pytest.mark.slow
def test_the_papers_model_learns_the_same_from_stored_tokens_and_from_pixels(
    data, towers, tmp_path
):
    values = {**paper_config(towers), "decode.silence": 1}
    assert main(train_command(data, tmp_path / "stored", values, "youcook2")) == 0
    assert (
        main(
            train_command(
                data,
                tmp_path / "pixels",
                {**values, "data.store_tokens": False},
                "youcook2",
                val=False,
            )
        )
        == 0
    )
    stored, pixels = (
        [row["loss"] for row in rows(tmp_path / name / "metrics.jsonl")]
        for name in ("stored", "pixels")
    )
    assert pixels == pytest.approx(stored, rel=1e-3)
    assert not list((tmp_path / "pixels/store").glob("tokens/*/*.npy"))

    captioner = Captioner.load(tmp_path / "stored/model")
    assert captioner.caption(data / "videos/val_0.mp4")
    with pytest.raises(AiemError, match="needs a video's duration in advance"):
        captioner.caption(lights(3))


@pytest.mark.slow
@pytest.mark.parametrize("format", ["stream", "video"])
def test_it_learns_from_features_far_better_than_on_shuffled_labels(tmp_path, capsys, format):
    data = write_dataset(tmp_path / "data", train=64, val=16, videos=False)
    values = {
        **STREAM,
        **NO_RETRIEVAL,
        "train.steps": 400,
        "train.learning_rate": 0.01,
        "train.checkpoint_every": 400,
    }
    if format == "video":
        values |= {
            "time.format": "video",
            "time.bins": 16,
            "data.speed_change": 1,
            "model.queries": 4,
            "model.reducer_layers": 1,
        }

    def cider(name):
        assert main(train_command(data, tmp_path / name, values, inputs="features", val=False)) == 0
        words = [
            "evaluate",
            tmp_path / name / "model",
            "--features",
            data / "features",
            "--references",
            data / "val.json",
            "--json",
        ]
        assert main(list(map(str, words))) == 0
        return json.loads(capsys.readouterr().out)["cider"]

    learned, videos = cider("true"), json.loads((data / "train.json").read_text())
    labels = list(videos.values())
    (data / "train.json").write_text(
        json.dumps(dict(zip(videos, labels[1:] + labels[:1], strict=True)))
    )
    assert learned > max(500, 2 * cider("shuffled"))
