"""What a released commit stored must open whole in every later one. See README.md."""

import json
import tarfile
from pathlib import Path

import numpy as np
import pytest

from aiem_jax import Captioner
from aiem_jax.backbones import pretrained
from aiem_jax.backbones.towers import TextEncoder
from aiem_jax.cli.main import main
from aiem_jax.data import footage
from aiem_jax.keys import flattened
from aiem_jax.metrics import scorer
from aiem_jax.phrases.table import PhraseTable
from tests.tiny_data import train_command

pytestmark = pytest.mark.usefixtures("exact_products")


@pytest.fixture(params=["c7ec040"])
def recorded(request, tmp_path, monkeypatch):
    """Unpacks a release's files into the current folder, and gives what it read from them."""
    stem = Path(__file__).with_name(request.param)
    with tarfile.open(f"{stem}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)
    yield json.loads(stem.with_suffix(".json").read_text())
    pretrained.model_file.cache_clear()  # both go by name, and these names are relative
    pretrained.identity.cache_clear()


def assert_same_events(folder, videos):
    captioner = Captioner.load(folder)
    for video, expected in videos.items():
        starts, ends, sentences, scores, phrases = zip(*expected, strict=True)
        events = captioner.caption(video)
        assert tuple(event.sentence for event in events) == sentences
        assert [event.start for event in events] == pytest.approx(starts)
        assert [event.end for event in events] == pytest.approx(ends)
        assert [event.score for event in events] == pytest.approx(scores, abs=0.005)
        assert tuple(event.phrases[0] for event in events) == phrases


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
    monkeypatch.setattr(footage, "encode", lambda *_: pytest.fail("a video was encoded again"))
    before, logged = stored(), losses()
    # Presets may change between releases, so every key is given as the run had it.
    settings = flattened(json.loads(Path("run/run.json").read_text())["settings"])
    assert main(train_command(Path(), "run", settings)) == 0
    assert "Resuming from step 400" in capsys.readouterr().err
    assert stored() == before
    # The log was ahead of the checkpoint, so it holds the loss that the release went on to.
    assert losses() == pytest.approx(logged, rel=0.02)
    assert Path("run/checkpoints/402").is_dir()
