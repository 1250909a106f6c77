import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from aiem_jax import register_writer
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
