import shutil

import pytest
from etils import epath

from aiem_jax.cli.main import main
from aiem_jax.errors import AiemError
from aiem_jax.platform import files
from aiem_jax.settings import Settings
from aiem_jax.train import workdir
from aiem_jax.train.checkpoints import COMMITTED
from tests.tiny_data import NO_RETRIEVAL, STREAM, train_command, write_dataset
from tests.train.processes import logged

DATA = {"--train": "a", "--val": "b", "vision.name": "c"}


@pytest.fixture
def folder(tmp_path):
    workdir.record_run(epath.Path(tmp_path), Settings(), DATA)
    files.write_text(tmp_path / "checkpoints/100" / COMMITTED, "")
    return epath.Path(tmp_path)


def test_a_changed_model_is_refused_by_its_keys(folder):
    changed = Settings().override({"model.width": 256, "train.batch_size": 4, "mesh.fsdp": 2})
    keys = r"in model.width \(was 512, now 256\), train.batch_size \(was 16, now 4\)\. "
    with pytest.raises(AiemError, match=keys):
        workdir.require_same_settings(folder, changed)


def test_what_may_change_is_reported(folder, caplog):
    changes = {"train.steps": 100, "mesh.fsdp": 2, "data.store": "/x", "vision.name": "/moved"}
    with caplog.at_level("INFO", "aiem_jax"):
        workdir.require_same_settings(folder, Settings().override(changes))
    assert all(key in caplog.text for key in changes)


def test_fewer_steps_than_were_taken_are_refused(folder):
    with pytest.raises(AiemError, match=r"has reached step 100, and train\.steps is 99"):
        workdir.require_same_settings(folder, Settings().override({"train.steps": 99}))


def test_changed_data_is_refused_by_its_argument(folder):
    workdir.require_same_data(folder, DATA)
    with pytest.raises(AiemError, match=r"in the content of --val\. "):
        workdir.require_same_data(folder, {**DATA, "--val": "x", "vision.name": "y"})


def test_an_emptied_run_does_not_replace_its_model(folder):
    (folder / "checkpoints").rmtree()
    workdir.record_run(folder, Settings(), DATA)
    (folder / "model").mkdir()
    with pytest.raises(AiemError, match="without its checkpoints"):
        workdir.record_run(folder, Settings(), DATA)


def test_another_programs_files_are_not_overwritten(folder):
    (folder / workdir.RUN).unlink()
    with pytest.raises(AiemError, match="its checkpoints would be overwritten"):
        workdir.record_run(folder, Settings(), DATA)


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
