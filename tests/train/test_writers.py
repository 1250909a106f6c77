from unittest.mock import Mock

import pytest
from etils import epath
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from aiem_jax import register_writer
from aiem_jax.errors import AiemError
from aiem_jax.train.writers import WeightsAndBiases
from tests.train.toy_job import train


@pytest.mark.slow
def test_a_writer_of_clu_plugs_in(tmp_path):
    from clu import metric_writers

    @register_writer("clu")
    def usual(workdir, _):  # it writes in the background, to the log and for TensorBoard
        return metric_writers.create_default_writer(workdir / "clu")

    train(tmp_path, writers="clu")
    board = EventAccumulator(str(tmp_path / "clu"), {"tensors": 0}).Reload()
    assert [event.step for event in board.Tensors("train/loss")] == list(range(1, 13))
    assert [event.step for event in board.Tensors("validation/cider")] == [6, 12]


@pytest.mark.slow
def test_weights_and_biases_offline_keeps_one_run_through_a_resume(tmp_path, monkeypatch):
    for name in ("CONFIG_DIR", "CACHE_DIR", "DATA_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path / name))
    options = {"MODE": "offline", "ERROR_REPORTING": "false", "X_DISABLE_MACHINE_INFO": "true"}
    for name, value in (options | {"X_DISABLE_STATS": "true", "X_DISABLE_META": "true"}).items():
        monkeypatch.setenv(f"WANDB_{name}", value)
    import wandb

    try:
        for steps in (6, 12):
            train(tmp_path / "run", steps=steps, writers="wandb")
    finally:
        wandb.teardown()
    logs = list(tmp_path.glob("run/wandb/offline-run-*/*.wandb"))
    assert {log.name for log in logs} == {
        f"run-{(tmp_path / 'run/wandb_id.txt').read_text()}.wandb"
    }
    written = b"".join(log.read_bytes() for log in logs)
    assert all(
        name in written for name in (b"train/loss", b"validation/cider", b"train.batch_size")
    )


@pytest.fixture
def refused_ids(monkeypatch):
    """Stands in for `wandb.init`, which times out on these ids, or on all if there is a None."""
    import wandb

    refused = set()

    def init(id, name, **_):
        if refused & {id, None}:
            raise wandb.errors.CommError("Run initialization has timed out after 90.0 sec.")
        return Mock(id=id, display_name=name)

    monkeypatch.delenv("WANDB_NAME", raising=False)
    monkeypatch.setattr(wandb, "init", init)
    return refused


def test_a_deleted_run_is_replaced_and_an_outage_keeps_the_id(tmp_path, refused_ids):
    def start():
        return WeightsAndBiases(epath.Path(tmp_path), None).run.id

    first = start()
    refused_ids.add(None)
    with pytest.raises(AiemError, match=r"wandb_id\.txt"):
        start()
    refused_ids.clear()
    assert start() == first
    refused_ids.add(first)
    assert first != start() == start() == (tmp_path / "wandb_id.txt").read_text()


def test_a_later_stage_is_named_after_its_run(tmp_path, refused_ids):
    run = epath.Path(tmp_path / "soup")
    (run / "writer").mkdir(parents=True)
    (run / "run.json").touch()
    names = [WeightsAndBiases(folder, None).run.display_name for folder in (run, run / "writer")]
    assert names == ["soup", "soup/writer"]
