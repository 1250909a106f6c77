import dataclasses
import shutil

import pytest
from etils import epath

from aiem_jax.cli.main import main
from aiem_jax.config import load_settings
from aiem_jax.data.prepare import Images
from aiem_jax.errors import AiemError
from aiem_jax.online.settings import OnlineSettings
from aiem_jax.platform import files, own_folders
from aiem_jax.train import workdir
from aiem_jax.train.checkpoints import COMMITTED
from tests.tiny_data import NO_RETRIEVAL, STREAM, train_command, write_dataset
from tests.train.processes import logged

DATA = {"--train": "a", "--val": "b", "vision.name": "c"}


@pytest.fixture
def folder(tmp_path):
    workdir.record_run(epath.Path(tmp_path), OnlineSettings(), DATA)
    files.write_text(tmp_path / "checkpoints/100" / COMMITTED, "")
    return epath.Path(tmp_path)


def test_a_changed_model_is_refused_by_its_keys(folder):
    changed = OnlineSettings().override({"model.width": 256, "train.batch_size": 4, "mesh.fsdp": 2})
    keys = r"in model.width \(was 512, now 256\), train.batch_size \(was 16, now 4\)\. "
    with pytest.raises(AiemError, match=keys):
        workdir.resumed_settings(folder, OnlineSettings(), changed)


def test_what_may_change_is_reported(folder, caplog):
    changes = {"train.steps": 100, "mesh.fsdp": 2, "data.store": "/x", "vision.name": "/moved"}
    with caplog.at_level("INFO", "aiem_jax"):
        resumed = workdir.resumed_settings(
            folder, OnlineSettings(), OnlineSettings().override(changes)
        )
    assert all(key in caplog.text for key in changes)
    assert resumed == OnlineSettings().override(changes)


def test_a_run_keeps_its_settings_when_its_preset_changes_but_not_its_machine(folder):
    first = {"model.width": 256, "train.steps": 300, "mesh.fsdp": 2}
    saved = dataclasses.replace(OnlineSettings().override(first), preset="two_stage")
    now = load_settings("two_stage", ["--config.train.learning_rate=0.5"])
    resumed = workdir.resumed_settings(folder, saved, now)
    assert resumed == saved.override({"mesh.fsdp": 1, "train.learning_rate": 0.5})
    assert set(resumed.explicit) == {*first, "train.learning_rate"}


def test_another_preset_is_refused_by_what_differs(folder):
    saved = load_settings("youcook2")
    assert workdir.resumed_settings(folder, saved, load_settings("vitt")) == saved
    with pytest.raises(AiemError, match=r"vision\.grid \(was 3, now 1\)"):
        workdir.resumed_settings(folder, saved, load_settings("ablation"))


def test_fewer_steps_than_were_taken_are_refused(folder, capsys):
    words = train_command(folder, folder, {"train.steps": 99, "train.batch_size": 16}, "youcook2")
    assert main(words) == 1
    assert "has reached step 100, and train.steps is 99" in capsys.readouterr().err


def test_changed_data_is_refused_by_its_argument(folder):
    workdir.require_same_data(folder, DATA)
    with pytest.raises(AiemError, match=r"in the content of --val\. "):
        workdir.require_same_data(folder, {**DATA, "--val": "x", "vision.name": "y"})


def test_an_emptied_run_does_not_replace_its_model(folder):
    (folder / "checkpoints").rmtree()
    workdir.require_free(folder)
    files.write_text(folder / "model/model.json", "")
    with pytest.raises(AiemError, match="without its checkpoints"):
        workdir.require_free(folder)


def test_another_programs_files_are_not_overwritten(folder):
    (folder / workdir.RUN).unlink()
    with pytest.raises(AiemError, match="its checkpoints would be overwritten"):
        workdir.require_own(folder, OnlineSettings(), Images([]), trains=True)


@pytest.mark.slow
def test_a_run_resumes_after_its_data_and_store_moved_but_not_after_they_changed(tmp_path, capsys):
    data, run = write_dataset(tmp_path / "data", videos=False), tmp_path / "run"

    def train(data, **values):
        config = STREAM | NO_RETRIEVAL | values
        return main(train_command(data, run, config, inputs="features", val=False))

    assert train(data) == 0
    losses, data = logged(run, "loss"), data.rename(tmp_path / "moved")
    for gone in ("store", "checkpoints/4"):
        shutil.rmtree(run / gone)
    assert train(data, **{"data.store": tmp_path / "elsewhere"}) == 0
    assert logged(run, "loss") == losses
    assert train(data, **{"model.dropout": 0.3}) == 1
    shutil.copy(data / "features/train_0.npy", data / "features/train_1.npy")
    assert train(data) == 1
    errors = capsys.readouterr().err
    assert "model.dropout (was 0.1, now 0.3)" in errors
    assert "the content of --features" in errors
    assert logged(run, "loss") == losses


def test_a_released_run_is_taken_over_but_not_a_users_file_in_it(folder):
    def require_own():
        workdir.require_own(folder, OnlineSettings(), Images([]), trains=True)

    (folder / own_folders.LIST).unlink()
    (folder / "summary.json").write_text('{\n "model": {\n  "f1": 1\n }\n}\n')
    (folder / "left_out.txt").write_text("my notes")
    with pytest.raises(AiemError, match=r"holds left_out\.txt, which"):
        require_own()
    (folder / "left_out.txt").unlink()
    require_own()
