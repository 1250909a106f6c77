import pytest
from etils import epath
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from aiem_jax.errors import AiemError
from aiem_jax.train import logs
from tests import fake_bucket


def log_steps(folder, resumed_at, last, loss):
    log = logs.Logs(folder, resumed_at)
    for step in range(resumed_at + 1, last + 1):
        log.add_metrics({"step": step, "loss": loss})
    return log


def test_a_resumed_run_logs_each_step_once(tmp_path):
    folder = epath.Path(tmp_path)
    log_steps(folder, 0, 4, 1.0).add_validation({"step": 4, "cider": 1.0})
    with open(folder / logs.METRICS, "ab") as file:
        file.write(b'\0\0\0"step": 6}\n{"step": 7, "lo')
    assert log_steps(folder, 2, 3, 2.0).validated == {}
    expected = [(1, 1.0), (2, 1.0), (3, 2.0)]
    assert [tuple(row.values()) for row in logs.read_rows(folder / logs.METRICS)] == expected
    board = EventAccumulator(str(folder / logs.TENSORBOARD)).Reload()
    assert [(event.step, event.value) for event in board.Scalars("train/loss")] == expected


def test_a_bucket_gets_rows_when_flushed_and_not_at_every_step(monkeypatch):
    folder = epath.Path(f"gs://{fake_bucket.NAME}/run")
    with fake_bucket.in_this_process(monkeypatch) as bucket:
        log = log_steps(folder, 0, 4, 1.0)
        assert not bucket.objects
        log.flush()
        log_steps(folder, 2, 3, 2.0).flush()
        assert [row["loss"] for row in logs.read_rows(folder / logs.METRICS)] == [1, 1, 2]
        assert sum("tfevents" in name for name in bucket.objects) == 2


@pytest.mark.parametrize("line", ["oops", "[1]", '{"loss": 1}'])
def test_a_damaged_line_is_named(tmp_path, line):
    (tmp_path / "log").write_text(f'{{"step": 1}}\r\n\n{line}\n')
    with pytest.raises(AiemError, match="log, line 3"):
        logs.read_rows(epath.Path(tmp_path / "log"))


def test_the_best_step_is_among_those_saved():
    rows = [{"step": n, "soda_c": n, "cider": -n, "f1": 0} for n in (1, 2, 3)]
    assert logs.best_step(rows, [1, 2]) == 2
    assert logs.best_step([*rows, {"step": 4, "cider": -9, "f1": 0}], [1, 2, 4]) == 1
    assert logs.best_step(rows, []) is None
