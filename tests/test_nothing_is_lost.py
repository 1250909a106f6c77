"""Every command that writes, against a user's files under every name that the product uses."""

import itertools
import json
import os
import random
import re
import shutil
from pathlib import Path

import pytest

import aiem_jax
from aiem_jax import annotated
from aiem_jax.cli import caption
from aiem_jax.cli.main import COMMANDS, main
from aiem_jax.data import demo_videos
from aiem_jax.errors import AiemError
from aiem_jax.metrics import scorer
from aiem_jax.platform import files, own_folders, runtime
from aiem_jax.render.destinations import SUFFIXES
from aiem_jax.speech.transcriber import Transcriber
from aiem_jax.systems.registry import load_assets
from aiem_jax.train import driver
from aiem_jax.train.checkpoints import Saver
from tests.fake_captioner import FakeCaptioner
from tests.phrases.fakes import HashEmbedder
from tests.sounds import babble, write_sound
from tests.speech.test_transcriber import Scripted
from tests.tiny_data import NO_RETRIEVAL, STREAM, flags, stream_config, train_command, write_dataset
from tests.videos import write_video

TABLE = ["phrases.json", "embeddings.npy"]
ASSETS = ["model.json", "tokenizer.json", "retrieval_map.npy", *(f"phrases/{n}" for n in TABLE)]
ORBAX = ["_METADATA", "_CHECKPOINT_METADATA", "commit_success.txt", "manifest.ocdbt"]
EXPORT = [*ASSETS, "README.md", "vit.json", *(f"weights/{name}" for name in ORBAX)]
LOOP = ["metrics.jsonl", "validation.jsonl", *(f"checkpoints/2/{name}" for name in ORBAX)]
# What training replaces or deletes.
RUN = [
    *("run.json", "summary.json", "left_out.txt", "started_from.txt", own_folders.LIST, ".lock"),
    *(f"assets/{name}" for name in ASSETS),
    *(f"model/{name}" for name in EXPORT),
    *LOOP,
    *(f"writer/{name}" for name in (*LOOP, "spans.json")),
]
OTHERS = [
    *EXPORT,
    *TABLE,
    *(f"a{copy}{suffix}" for copy in ("", "-2") for suffix in SUFFIXES.values()),
    *("table.md", "table.csv", "runs.csv", "plot.png", "result.json", "failure.txt"),
    *("000000.000.png", "000001.000.png", ".moving", "wandb_id.txt", "tensorboard/notes.txt"),
    *(".aiem-demo", "scores.json", "train.json", "val.json", "videos/train_00.mp4", "page.html"),
    *("store/store.json", "store/tokens/notes.txt", "assets/notes.txt", "stages/stage.json"),
]
CONTENTS = ["mine", "a: too dark\n", '{"mine": 1}\n', '{"step": 9}\n', "video,start,end,sentence\n"]


def plant(folder, names, chance):
    """Each is a file, a hard link or a symbolic link."""
    for number, name in enumerate(names):
        path, original = folder / name, folder.with_name(f"{folder.name}-linked") / str(number)
        for parent in path.parent, original.parent:
            parent.mkdir(parents=True, exist_ok=True)
        original.write_text(chance.choice(CONTENTS))
        chance.choice([shutil.copy, os.link, os.symlink])(original, path)


def contents(folder):
    paths = (path for path in folder.rglob("*") if path.is_file())
    return {path: (path.is_symlink(), path.read_bytes()) for path in paths}


def assert_kept(before, why):
    for path, (is_link, content) in before.items():
        assert path.exists(), (path, why)
        assert (path.is_symlink(), path.read_bytes()) == (is_link, content), (path, why)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = write_dataset(tmp_path_factory.mktemp("data"), videos=False)
    write_video(folder / "a.mp4", 15)
    write_sound(folder / "a.mkv", {0: babble(1)}, "flac", pictures=[0, 0.5, 1])
    (folder / "list.txt").write_text("a sunset\n")
    (folder / "sweep.py").write_text("def get_sweep(config): return {'rows': [{'name': 'one'}]}")
    return folder


@pytest.fixture(autouse=True)
def no_java(monkeypatch):
    monkeypatch.setattr(scorer, "has_java", lambda: False)


def training(data, out, **values):
    return train_command(data, out, STREAM | NO_RETRIEVAL | values, inputs="features")


def commands(data, out):
    """Every command that writes. Slow tests below export a trained run."""
    video, val = data / "a.mp4", data / "val.json"
    sweep = ["sweep", data / "sweep.py", "--config", "aiem_small", *flags(STREAM | NO_RETRIEVAL)]
    sweep += ["--features", data / "features", "--train", data / "train.json", "--val", val]
    yield training(data, out)
    yield ["prepare", *training(data, out)[1:]]
    yield [*sweep, "--workdir", out, "--out", out, "--report"]
    yield ["demo", "--workdir", out]
    yield ["phrases", "--list", data / "list.txt", "--out", out]
    yield ["frames", video, "--out", out]
    yield ["score", val, val]
    yield ["export", out, "--out", out / "model"]
    for format in caption.FORMATS:
        yield ["caption", "fake", video, "--format", format, "-o", f"{out}/"]
        yield ["transcribe", data / "a.mkv", "--format", format, "-o", f"{out}/"]
    for name in "a.json", "a.csv", "run.json", "model/model.json":
        evaluate = ["evaluate", "fake", "--videos", data, "--references", val]
        yield [*evaluate, "--predictions", out / name]


class Began(BaseException):
    """A command got past its checks, and to its heavy work."""


@pytest.fixture
def aiem(monkeypatch):
    """Runs a command with stand-ins for models. Gives None where training would have begun."""

    def begin(*_):
        raise Began

    said = {"a": [aiem_jax.Event(0, 1, "one")]}
    monkeypatch.setitem(vars(aiem_jax), "Captioner", FakeCaptioner)
    monkeypatch.setattr("aiem_jax.backbones.towers.TextEncoder.load", lambda _: HashEmbedder())
    monkeypatch.setattr(annotated, "caption_annotated", lambda *_: (said, [said], []))
    monkeypatch.setattr("aiem_jax.sweep.report.plots", lambda _: dict.fromkeys("123", b"plot"))
    monkeypatch.setattr(Transcriber, "load", lambda *_, **__: Transcriber(Scripted()))
    monkeypatch.setattr(runtime, "keep_freed_memory", lambda: None)
    monkeypatch.setattr(driver, "_prepare", begin)
    monkeypatch.setattr(demo_videos, "write_demo_videos", begin)

    def aiem(words):
        try:
            return main(list(map(str, words)))
        except Began:
            return None

    return aiem


def test_each_command_is_tried_and_gets_as_far_as_writing(tmp_path, data, aiem):
    tried = {words[0] for words in commands(data, tmp_path)}
    assert set(COMMANDS) - tried == {"plan", "check"}  # which only print
    for number in range(len(list(commands(data, tmp_path)))):
        words = list(commands(data, out := tmp_path / str(number)))[number]
        if words[0] not in ("score", "export"):
            assert aiem(words) is None or contents(out), words


@pytest.mark.parametrize(("seed", "share"), list(enumerate([1, 0.5, 0.1, 0.02])))
def test_no_command_changes_a_byte_of_a_users_files(tmp_path, data, aiem, seed, share):
    chance, out = random.Random(seed), tmp_path / "mine"
    names = [name for name in dict.fromkeys(RUN + OTHERS) if chance.random() < share]
    plant(out, names, chance)
    (tmp_path / "link").symlink_to(out)
    before = contents(tmp_path)
    for words in commands(data, chance.choice([out, tmp_path / "link", out / ".." / "mine"])):
        aiem(words)
        assert_kept(before, words)


def test_training_is_refused_at_once_for_each_name_that_it_would_replace(tmp_path, data, aiem):
    chance = random.Random(0)
    for number, name in enumerate(RUN):
        plant(out := tmp_path / str(number), [name], chance)
        before = contents(out)
        assert aiem(training(data, out)) == 1, name
        assert contents(out) == before
    plant(out := tmp_path / "others", dict.fromkeys(OTHERS), chance)
    assert aiem(training(data, out)) is None


@pytest.mark.parametrize("name", ["summary.json", "assets/labels.json", "checkpoints/2/a.json"])
def test_training_never_replaces_its_labels(tmp_path, data, aiem, capsys, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(data / "train.json", tmp_path / name)
    assert aiem([*training(data, tmp_path), "--train", tmp_path / name]) == 1
    assert f"{name} is an input" in capsys.readouterr().err


@pytest.fixture(scope="module")
def trained(tmp_path_factory, towers):
    """A run with phrases and local models, in a folder that also holds a user's other files."""
    root = tmp_path_factory.mktemp("trained")
    data, run = write_dataset(root / "data"), root / "run"
    (data / "videos/train_7.mp4").unlink()  # so that one is left out
    plant(run, dict.fromkeys(OTHERS), random.Random(0))
    before = contents(run)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scorer, "has_java", lambda: False)
        assert main(train_command(data, run, stream_config(towers))) == 0
    assert_kept(before, "training")
    written = sorted(str(path.relative_to(run)) for path in contents(run).keys() - before.keys())
    return data, run, written


def resuming(trained, towers, run, **values):
    return train_command(trained[0], run, stream_config(towers) | values)


@pytest.mark.slow
def test_the_names_above_are_all_that_a_run_uses(trained):
    made_up = r"store/|tensorboard/|.*\.aiem-written|(checkpoints/\d+|model/weights)/"
    assert {name for name in trained[2] if not re.match(made_up, name)} <= set(RUN)


@pytest.mark.slow
def test_no_edit_in_an_earlier_run_or_export_is_lost(tmp_path, trained, towers, aiem):
    run = shutil.copytree(trained[1], tmp_path / "copy")
    assert aiem(resuming(trained, towers, run)) is None
    replaced = [n for n in trained[2] if not re.match("store|tensorboard|checkpoints|.lock", n)]
    for name in [*replaced, "model/notes.txt", "model/weights/notes.txt"]:
        original = (run / name).read_bytes() if name in replaced else None
        (run / name).write_bytes((original or b"") + b"my note")
        before = contents(run / name.partition("/")[0]) or contents(run)
        assert aiem(resuming(trained, towers, run)) == 1, name
        if name.startswith("model/"):
            assert aiem(["export", trained[1], "--out", run / "model"]) == 1, name
        assert_kept(before, name)
        (run / name).unlink() if original is None else (run / name).write_bytes(original)


@pytest.mark.slow
def test_a_checkpoint_with_a_users_note_is_never_deleted(tmp_path, trained):
    folder = shutil.copytree(trained[1] / "checkpoints", tmp_path / "checkpoints")
    (note := folder / "2/notes.txt").write_text("mine")
    saver = Saver(files.absolute(folder))
    saver.keep_only([])
    assert saver.steps() == [2]
    with pytest.raises(AiemError, match=r"would delete notes\.txt"):
        saver.save(2, None)
    assert note.read_text() == "mine"


@pytest.mark.slow
def test_an_export_replaces_nothing_but_an_export(tmp_path, trained, aiem):
    chance, run = random.Random(0), trained[1]
    for number, names in enumerate([*([name] for name in EXPORT), EXPORT, ASSETS, [".moving"]]):
        plant(out := tmp_path / str(number), names, chance)
        before = contents(out)
        assert aiem(["export", run, "--out", out]) == 1, names
        assert contents(out) == before
    assert aiem(["export", run, "--out", run / "assets"]) == 1
    assert aiem(["phrases", "--list", trained[0] / "val.json", "--out", run / "model/phrases"]) == 1
    assert [aiem(["export", run, "--out", tmp_path / "new"]) for _ in range(2)] == [0, 0]


@pytest.mark.slow
def test_fine_tuning_never_replaces_the_model_that_it_starts_from(tmp_path, trained, aiem, capsys):
    model = shutil.copytree(trained[1] / "model", tmp_path / "model")
    run = shutil.copytree(trained[1], tmp_path / "run")
    (tmp_path / "link").symlink_to(model)
    before = contents(tmp_path)
    for start, out in (model, tmp_path), (tmp_path / "link", tmp_path), (run, run):
        assert aiem(train_command(trained[0], out, {}, start)) == 1
        assert "is an input" in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.mark.slow
def test_changed_labels_are_refused_before_any_work(tmp_path, trained, towers, aiem, capsys):
    labels = json.loads((trained[0] / "train.json").read_text())
    (tmp_path / "same.json").write_text(json.dumps(labels, indent=2))
    labels["train_0"]["sentences"][0] = "another sentence"
    (tmp_path / "more.json").write_text(json.dumps(labels))
    words = resuming(trained, towers, trained[1])
    for name, status in ("same.json", None), ("more.json", 1):
        words[words.index("--train") + 1] = tmp_path / name
        assert aiem(words) == status
    said = capsys.readouterr().err
    assert f"in the content of --train. Undo the change to {tmp_path}/more.json " in said


@pytest.mark.slow
def test_an_export_holds_no_path_and_no_videos_id(tmp_path, trained, towers, monkeypatch):
    model = trained[1] / "model"
    roots = [os.fsencode(trained[1].parent.parent), os.fsencode(Path.home()) + b"/"]
    for (path, (_, content)), root in itertools.product(contents(model).items(), roots):
        assert root not in content and b"train_0" not in content, path
    assets = load_assets(model)
    assert assets.settings.vision.name == str(towers["dinov2"])
    assert assets.table.embedder == str(towers["bert"])
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))  # as on another machine
    assert load_assets(model).settings.vision.name == "./dinov2"
    aiem_jax.Captioner.load(model)
