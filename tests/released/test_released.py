"""What a released commit stored must open whole in every later one. See README.md."""

import csv
import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from aiem_jax import Captioner
from aiem_jax.backbones import pretrained
from aiem_jax.backbones.towers import TextEncoder
from aiem_jax.cli.main import main
from aiem_jax.data import visual_tokens
from aiem_jax.data.images import shards
from aiem_jax.keys import flattened
from aiem_jax.metrics import scorer
from aiem_jax.phrases.table import PhraseTable
from aiem_jax.platform import files
from aiem_jax.sweep import runs as sweep_runs
from aiem_jax.sweep.inputs import stamps_below
from aiem_jax.systems.registry import load_assets, load_export
from tests.tiny_data import train_command
from tests.tiny_images import caption_of

pytestmark = pytest.mark.usefixtures("exact_products")
# The changelog tells users to leave these out. A run keeps its own values.
REMOVED_FLAGS = tuple(
    f"--config.{key}"
    for key in ("system", "model.similarity_lags", "model.point_at_frames", "model.read_spans")
)
PRESETS = ("small", "base", "aiem_small", "two_stage_small")


def unpacked(commit, folder, monkeypatch):
    """Unpacks a release's files into the current folder, and gives what it read from them."""
    stem = Path(__file__).with_name(commit)
    with tarfile.open(f"{stem}.tar.xz") as archive:
        archive.extractall(folder, filter="data")
    monkeypatch.chdir(folder)
    yield json.loads(stem.with_suffix(".json").read_text())
    pretrained.model_file.cache_clear()  # both go by name, and these names are relative
    pretrained.identity.cache_clear()


@pytest.fixture
def recorded(tmp_path, monkeypatch):
    yield from unpacked("c7ec040", tmp_path, monkeypatch)


@pytest.fixture
def dc842d3(tmp_path, monkeypatch):
    monkeypatch.setattr(scorer, "has_java", lambda: False)
    yield from unpacked("dc842d3", tmp_path, monkeypatch)


@pytest.fixture
def version_2(tmp_path, monkeypatch):
    monkeypatch.setattr(scorer, "has_java", lambda: False)
    yield from unpacked("3f9f961", tmp_path, monkeypatch)


def assert_same_events(folder, videos, config=None):
    captioner = Captioner.load(folder, config=config)
    for video, expected in videos.items():
        starts, ends, sentences, scores, phrases = zip(*expected, strict=True)
        events = captioner.caption(video)
        assert tuple(event.sentence for event in events) == sentences
        assert [event.start for event in events] == pytest.approx(starts)
        assert [event.end for event in events] == pytest.approx(ends)
        assert [event.score for event in events] == pytest.approx(scores, abs=0.005)
        assert tuple("".join(event.phrases[:1]) for event in events) == phrases


@pytest.mark.parametrize("export", ["stream", "paper"])
def test_an_export_gives_the_events_that_it_gave(recorded, export):
    assert_same_events(export, recorded[export])


def test_a_phrase_table_loads_and_still_fits_its_embedder(recorded):
    table, embedder = PhraseTable.load("table"), TextEncoder.load("./towers/bert")
    assert {phrase.text: phrase.count for phrase in table.phrases} == recorded["table"]
    assert table.videos == {f"train_{number}" for number in range(8)}
    table.require_embedder(embedder.name, embedder.identity)
    np.testing.assert_allclose(table.embeddings, embedder.embed(table.texts), atol=1e-4)


@pytest.mark.slow
def test_a_stopped_run_resumes_without_encoding_again(recorded, monkeypatch, capsys):
    def stored():
        paths = (path for path in Path("run/store").rglob("*") if "seen" not in path.parts)
        return {path: path.read_bytes() for path in paths if path.is_file()}

    def losses():
        rows = map(json.loads, Path("run/metrics.jsonl").read_text().splitlines())
        return {row["step"]: row["loss"] for row in rows}

    monkeypatch.setattr(scorer, "has_java", lambda: False)
    monkeypatch.setattr(
        visual_tokens, "encode", lambda *_: pytest.fail("a video was encoded again")
    )
    before, logged = stored(), losses()
    # Presets may change between releases, so every key is given as the run had it.
    settings = flattened(json.loads(Path("run/run.json").read_text())["settings"])
    settings = {k: v for k, v in settings.items() if not f"--config.{k}".startswith(REMOVED_FLAGS)}
    assert main(train_command(Path(), "run", settings)) == 0
    assert "Resuming from step 400" in capsys.readouterr().err
    assert stored() == before
    # The log was ahead of the checkpoint, so it holds the loss that the release went on to.
    assert losses() == pytest.approx(logged, rel=0.02)
    assert Path("run/checkpoints/402").is_dir()


def assert_same_feature_events(folder, videos):
    captioner = Captioner.load(folder)
    annotated = json.loads(Path("train.json").read_text()) | json.loads(
        Path("val.json").read_text()
    )
    for name, expected in videos.items():
        paths = [f"features/{name}.npy", f"features/{name}_sound.npy"]
        events = captioner.caption_features(paths, annotated[name]["duration"])
        found = [[e.start, e.end, e.sentence, e.score, *e.phrases[:1]] for e in events]
        assert found == [pytest.approx(row, abs=0.005) for row in expected]


def losses_of(run):
    rows = map(json.loads, Path(run, "metrics.jsonl").read_text().splitlines())
    return {row["step"]: row["loss"] for row in rows}


def test_an_export_that_reads_spans_gives_the_events_that_it_gave(dc842d3):
    settings = load_assets("small").settings
    assert settings.aids.read_spans
    assert_same_events("small", dc842d3["small"])
    assert (settings.compute.dtype, load_export("small").assets.settings.compute.dtype) == (
        "float32",
        "auto",
    )


@pytest.mark.parametrize("export", ["on_features", "two_stage"])
def test_an_export_on_feature_files_gives_the_events_that_it_gave(dc842d3, export):
    assert_same_feature_events(export, dc842d3[export])


def test_a_shard_index_is_not_made_again(dc842d3, monkeypatch):
    paths, store = sorted(map(str, Path("shards").glob("*.tar"))), Path("pretraining/store")
    notes = [note for note in store.glob("shards/*.json") if note.name != "store.json"]
    by_size = {json.loads(note.read_text())[1]: note for note in notes}
    for path, size in zip(paths, (5, 3, 4), strict=True):  # an index is named by its file's times
        note, key = by_size[size], files.digest(1, files.stamp(path))
        note.with_stem(key).write_text(note.read_text().replace(note.stem, key))
        note.with_suffix(".offsets").rename(note.with_name(f"{key}.offsets"))
    monkeypatch.setattr(shards, "_scan", lambda path: pytest.fail(f"{path} was scanned again"))
    read = shards.Shards(paths, files.absolute(store), 1)
    assert [read.read(n).captions for n in range(12)] == [[caption_of(n)] for n in range(12)]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("run", "step", "flags"),
    [("run", 400, False), ("pretraining", 2, True), ("stages", 290, True)],
)
def test_the_command_that_began_a_run_resumes_it(dc842d3, capsys, run, step, flags):
    """Whatever has become of its preset, and even without the flags that it began with."""
    words = [w for w in dc842d3["commands"][run] if flags or not w.startswith("--config.")]
    words = [word for word in words if not word.startswith(REMOVED_FLAGS)]
    logged, stages = losses_of(run), set(Path().glob("stages/stages/*"))
    assert main(words) == 0
    assert f"Resuming from step {step}" in capsys.readouterr().err
    assert losses_of(run) == pytest.approx(logged, rel=0.02)
    assert set(Path().glob("stages/stages/*")) == stages
    if run == "run":
        assert_same_events("run/model", dc842d3["small"])
    if run == "stages":
        assert_same_feature_events("stages/model", dc842d3["two_stage"])
        assert main(["export", "stages", "--out", "two_stage"]) == 0  # over one of version 1


@pytest.mark.parametrize("preset", PRESETS)
def test_an_export_of_version_2_gives_the_events_that_it_gave(version_2, preset):
    assert_same_events(preset, version_2[preset])


@pytest.mark.slow
@pytest.mark.parametrize("preset", PRESETS)
def test_a_stopped_run_of_version_2_resumes_to_the_same_model(version_2, preset, capsys):
    assert main(version_2["commands"][preset]) == 0
    said = capsys.readouterr().err
    assert "Resuming from step" in said and "Storing tokens" not in said
    # Today's validation also fits the scale of an online model's scores.
    unscaled = {"decode.score_slope": 1, "decode.score_shift": 0}
    config = None if preset == "two_stage_small" else unscaled
    assert_same_events(f"runs/{preset}/model", version_2[preset], config)


@pytest.fixture
def sweeps(tmp_path, monkeypatch):
    yield from unpacked("3f9f961_sweeps", tmp_path, monkeypatch)


@pytest.mark.parametrize("name", ["mine", "table6", "contexts_table2"])
def test_a_sweep_of_version_2_keeps_its_finished_runs(sweeps, name, capsys, monkeypatch):
    monkeypatch.setattr("aiem_jax.sweep.report.plots", lambda _: dict.fromkeys("123", b"plot"))
    # A result notes the absolute paths and the times of its inputs, which unpacking changes.
    stamps = stamps_below(["features", *["towers/bert"] * (name == "mine")])
    for path in Path().glob("work/runs/*/result.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {"inputs": files.digest(stamps)}))
    words = [word for word in sweeps[name]["command"] if not word.startswith(REMOVED_FLAGS)]
    before = sweeps[name]["rows"]
    assert main([*words, "--report", "--out", "now"]) == 0
    assert "were chosen on the scored videos" in capsys.readouterr().out
    with open("now/table.csv") as file:
        now = list(csv.DictReader(file))
    assert [row["seeds"] for row in now] == ["1", *["0"] * (len(before) - 1)]
    assert [{key: row[key] for key in before[0]} for row in now] == before

    trained = []
    monkeypatch.setattr(sweep_runs, "_train_and_score", lambda _, run, __: trained.append(run))
    monkeypatch.setattr(sweep_runs.jax, "clear_caches", lambda: None)
    assert main([*words, "--out", "now"]) == 0
    assert trained and not any(run.split or run.label.startswith(now[0]["row"]) for run in trained)

    Path("val.json").write_text(Path("val.json").read_text().replace("shining", "glowing"))
    capsys.readouterr()
    assert main([*words, "--list"]) == 0
    assert "\tfinished" not in capsys.readouterr().out
