"""A barely trained model, whose many events show what each one depends on."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest

from aiem_jax import AiemError, Captioner
from aiem_jax.cli.main import main
from aiem_jax.data.annotations import read_annotations
from aiem_jax.data.visual_tokens import VisualTokens
from aiem_jax.events import spans_of
from aiem_jax.media.video import Video
from aiem_jax.online.captioner import OnlineCaptioner
from aiem_jax.systems.encoded import Encoded
from tests.tiny_data import COLOURS, FPS, flags, train_command, write_dataset
from tests.videos import write_video

TINY = {
    "vision.frame_size": 16,
    "model.width": 16,
    "model.mlp_width": 16,
    "decoder.layers": 1,
    "decode.beams": 2,
    "spans.width": 8,
    "spans.layers": 2,
    "spans.span_width": 8,
    "retrieval.folds": 2,
    "train.steps": 30,
    "train.warmup_steps": 2,
}
TALKATIVE = {"decode.silence": 0.99, "decode.nms": 0.4, "decode.prior": 0.0}
SPANS = TALKATIVE | {"decode.naming": False}
NAMING = TALKATIVE | {"decode.naming": True, "decode.appearance": 0.8}  # the lights do not move


@pytest.fixture(scope="module")
def run(tmp_path_factory, towers):
    data = write_dataset(tmp_path_factory.mktemp("data"))
    values = TINY | {"vision.name": towers["dinov2"], "retrieval.embedder": towers["bert"]}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("aiem_jax.metrics.scorer.has_java", lambda: False)
        words = train_command(
            data,
            data / "run",
            # With fewer steps, the namer gives a whole video one label.
            values | {"decode.nms": 0.33, "decode.naming": False, "train.steps": 120},
            "small",
            val=False,
        )
        assert main(words) == 0
    return data / "run"


@pytest.fixture(scope="module", params=[SPANS, NAMING], ids=["spans", "naming"])
def captioner(run, request):
    return Captioner.load(run / "model", config=request.param)


def test_the_export_records_what_was_fitted_and_what_the_user_set(run):
    settings = json.loads((run / "model/model.json").read_text())["settings"]
    summary = json.loads((run / "summary.json").read_text())
    fitted = "silence", "prior", "score_slope", "score_shift"
    calibrated = {f"decode.{name}": settings["decode"][name] for name in fitted}
    assert summary["calibrated"] == calibrated
    assert settings["decode"]["nms"] == 0.33
    assert settings["spans"]["delay_seconds"] == 3.5
    assert summary["blind"]["f1"] > 0
    assert summary["by_label"] and all("light is shining" in name for name in summary["by_label"])


def test_the_fitted_keys_change_scores_and_nothing_else(run):
    video = run.parent / "videos/val_0.mp4"
    plain, doubled = (
        Captioner.load(run / "model", config=NAMING | keys).caption(video)
        for keys in (
            {"decode.score_slope": 1, "decode.score_shift": 0},
            {"decode.score_slope": 1, "decode.score_shift": np.log(2)},
        )
    )
    assert plain and [replace(e, score=1) for e in plain] == [replace(e, score=1) for e in doubled]
    assert [e.score for e in doubled] == pytest.approx([2 * e.score / (1 + e.score) for e in plain])


def test_an_event_depends_on_nothing_after_the_declared_delay(captioner):
    model, random = captioner.model, np.random.default_rng(0)
    width, step = len(model.model.projection.mean), model.settings.time.frame_seconds
    rows = random.normal(size=(150, width)).astype(np.float16)

    def events(rows):
        encoded = Encoded(VisualTokens(rows), (len(rows) + 0.9) * step)
        return dict(model.caption_encoded([("video", encoded)]))["video"]

    whole, noticed = events(rows), 0
    for count in range(20, 140, 9):
        other = np.concatenate([rows[:count], random.normal(size=(20, width)).astype(np.float16)])
        changed = events(other)
        # Frames are named a whole segment at a time.
        size = model.settings.time.frames_per_segment if model.settings.decode.naming else 1
        settled = (count // size * size + 1 - model.settings.lookahead) * step

        def before(events, seconds):
            return [(e.start, e.end, e.sentence) for e in events if e.end <= seconds]

        assert before(changed, settled) == before(whole, settled)
        noticed += before(changed, count * step) != before(whole, count * step)
        assert changed != whole
    assert before(whole, settled)
    # The frames within the delay do count, though seldom enough to change a frame's label.
    assert noticed or model.settings.decode.naming


def changing_lights():
    pictures = [np.full((32, 32, 3), colour, np.uint8) for colour in COLOURS.values()] * 5
    return np.repeat(pictures, np.random.default_rng(1).integers(2 * FPS, 4 * FPS, 20), 0)


def test_a_stream_gives_the_files_events_within_the_delay(captioner, tmp_path):
    frames = changing_lights()
    path = write_video(tmp_path / "long.mov", list(frames), fps=FPS, codec="png", pix_fmt="rgb24")
    live, waits = [], []
    with Video(path) as video:
        for event in captioner.stream(video):
            live.append(event)
            waits.append(video.position - event.end)
    model = captioner.model
    assert (
        len(frames) / FPS > model.search.scorer(1).history * model.settings.time.frame_seconds / 2
    )
    assert 0 < max(waits) <= model.settings.spans.delay_seconds

    assert captioner.caption(path) == live  # which reads ahead

    [(_, stored)] = model.caption_encoded(model.encode_videos({"long": str(path)}))
    assert [(e.start, e.end, e.sentence) for e in live] == [
        (e.start, e.end, e.sentence) for e in stored
    ]
    assert [e.score for e in live] == pytest.approx([e.score for e in stored], abs=2e-3)
    assert all("light is shining" in event.phrases[0] for event in live)
    assert [e.given_at for e in stored] == pytest.approx([e.given_at for e in live])
    assert [e.given_at - e.end for e in live] == pytest.approx(waits, abs=0.5)


@pytest.mark.parametrize("keys", [SPANS, NAMING], ids=["spans", "naming"])
def test_the_delay_can_be_shortened_when_a_model_is_loaded(run, keys):
    hasty = Captioner.load(run / "model", config=keys | {"decode.delay_seconds": 2})
    if keys == NAMING:  # it is barely trained, and one frame would never outweigh the last label
        search = hasty.model.search
        search.labels = replace(search.labels, transitions=np.ones_like(search.labels.transitions))
    with Video((n / FPS, picture) for n, picture in enumerate(changing_lights())) as video:
        waits = [video.position - event.end for event in hasty.stream(video)]
    assert 0 < max(waits) <= 2
    for seconds, cause in (4, "can only shorten"), (0.1, "at least 2"):
        with pytest.raises(AiemError, match=cause):
            Captioner.load(run / "model", config=keys | {"decode.delay_seconds": seconds})


def test_evaluate_reports_the_delay_and_plots_scores_against_it(run, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr("aiem_jax.metrics.scorer.has_java", lambda: False)
    data, saved, plot = run.parent, tmp_path / "p.jsonl", tmp_path / "delay.svg"
    scored = ["--references", data / "val.json", "--json"]
    words = ["evaluate", run / "model", "--videos", data / "videos", *scored, *flags(SPANS)]
    words += ["--predictions", saved, "--show-phrases", "--plot-delay", plot]
    assert main(list(map(str, words))) == 0
    scores = json.loads(capsys.readouterr().out)
    assert 0 < scores["delay"] <= scores["longest_delay"] <= 3.5
    shortest, *_, longest = scores["by_delay"]
    assert shortest["longest_delay"] <= 2 < longest["longest_delay"] == scores["longest_delay"]
    assert "CIDEr" in plot.read_text() and json.loads(saved.read_text().split("\n")[0])["phrases"]

    assert main(list(map(str, ["score", saved, *scored[1:]]))) == 0
    assert json.loads(capsys.readouterr().out)["delay"] == pytest.approx(scores["delay"], abs=1e-2)


@pytest.mark.parametrize("out", ["all.jsonl", "each/"])
def test_many_files_are_captioned_in_batches_as_they_are_alone(run, tmp_path, monkeypatch, out):
    videos = shutil.copytree(run.parent / "videos", tmp_path / "videos")
    (videos / "broken.mp4").write_text("no video")
    alone = Captioner.load(run / "model", config=SPANS).caption(videos / "val_1.mp4")
    monkeypatch.delattr(OnlineCaptioner, "events")
    words = ["caption", run / "model", videos, "--format=jsonl", "-o", f"{tmp_path}/{out}"]
    assert main([*map(str, words), *flags(SPANS)]) == 1
    [written] = read_annotations(tmp_path / out, "val")
    assert len(written) == len(list(videos.iterdir())) - 1
    assert [e.sentence for e in written["val_1"].events] == [e.sentence for e in alone]
    np.testing.assert_allclose(spans_of(written["val_1"].events), spans_of(alone), atol=1e-3)


def test_it_runs_with_other_phrases_and_with_none(run, tmp_path):
    (tmp_path / "mine.txt").write_text("switching a lamp\nwaiting\n")
    video = run.parent / "videos/val_0.mp4"
    mine = Captioner.load(run / "model", tmp_path / "mine.txt", config=SPANS).caption(video)
    none = Captioner.load(run / "model", retrieve=False, config=SPANS).caption(video)
    assert {phrase for event in mine for phrase in event.phrases} == {"switching a lamp", "waiting"}
    assert [(e.start, e.end, e.phrases) for e in none] == [(e.start, e.end, ()) for e in mine]


@pytest.mark.parametrize("count", [1, 3])
def test_a_video_of_a_moment_gives_events_inside_it_or_none(captioner, tmp_path, count):
    path = write_video(tmp_path / "a.mp4", [np.zeros((32, 32, 3), np.uint8)] * count, fps=FPS)
    assert all(0 <= e.start < e.end <= count / FPS + 0.01 for e in captioner.caption(path))


@pytest.mark.slow
def test_fine_tuning_loads_every_weight(run, tmp_path):
    assert main(train_command(run.parent, tmp_path, {"train.steps": 1}, run / "model")) == 0
    assert (tmp_path / "started_from.txt").read_text().endswith("and 0 are new\n")
