"""Faults of one process, on a toy job."""

import itertools
import resource
import shutil
import signal
import subprocess
import sys

import pytest

from aiem_jax.errors import AiemError, Stopped
from aiem_jax.train import logs
from aiem_jax.train.checkpoints import COMMITTED
from tests.train.processes import ROOT, checkpoints, logged, weights
from tests.train.toy_job import NEVER_DUE, send, train


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    train(folder)
    return folder


def assert_resumes(folder, undisturbed):
    train(folder)
    assert logged(folder) == list(range(1, 13))
    assert logged(folder, "loss") == logged(undisturbed, "loss")
    assert logged(folder, name=logs.VALIDATION) == [6, 12]
    assert weights(folder).tobytes() == weights(undisturbed).tobytes()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_saves_and_stops(tmp_path, undisturbed, number):
    handler = signal.getsignal(number)
    with pytest.raises(Stopped, match="step 6, which is saved") as stop:
        train(tmp_path, at_step=lambda step: step == 1 and send(number), **NEVER_DUE)
    assert stop.value.status == 128 + number
    assert signal.getsignal(number) == handler
    assert checkpoints(tmp_path).steps()[-1] == logged(tmp_path)[-1]
    assert_resumes(tmp_path, undisturbed)


def test_a_signal_too_late_for_any_step_still_stops_the_command(tmp_path):
    with pytest.raises(Stopped, match="step 12"):
        train(tmp_path, scores=(send(signal.SIGINT) or 1.0 for _ in "1"), **NEVER_DUE)


def test_a_signal_abandons_validation_and_the_next_start_makes_it_up(tmp_path, undisturbed):
    seen = []
    with pytest.raises(Stopped, match="step 6"):
        train(tmp_path, at_video=lambda name: seen.append(name) or send(signal.SIGTERM))
    assert len(seen) == 1
    assert checkpoints(tmp_path).steps()[-1] == 6
    assert logged(tmp_path, name=logs.VALIDATION) == []
    assert_resumes(tmp_path, undisturbed)


def test_a_half_written_checkpoint_is_not_picked(tmp_path, undisturbed):
    folder = shutil.copytree(undisturbed, tmp_path / "run")
    (folder / "checkpoints/12" / COMMITTED).unlink()
    shutil.rmtree(folder / "checkpoints/12/d")
    with open(folder / logs.METRICS, "a") as file:
        file.write('{"step": 13, "lo')
    assert checkpoints(folder).steps() == [9]
    assert_resumes(folder, undisturbed)


def test_a_damaged_checkpoint_is_named(tmp_path, undisturbed):
    folder = shutil.copytree(undisturbed, tmp_path / "run")
    shutil.rmtree(folder / "checkpoints/12/ocdbt.process_0")
    with pytest.raises(AiemError, match=r"cannot read the checkpoint .*/12: .*delete it") as error:
        train(folder)
    assert len(str(error.value)) < 600


@pytest.mark.parametrize("step, kept", [(2, []), (6, [3]), (8, [3, 6])])
def test_a_loss_that_is_not_finite_keeps_the_last_good_checkpoint(
    tmp_path, undisturbed, step, kept
):
    with pytest.raises(AiemError, match=f"not finite at step {step}"):
        train(tmp_path, nan_at=step)
    assert checkpoints(tmp_path).steps() == kept
    assert logged(tmp_path)[-1] == step - 1
    assert_resumes(tmp_path, undisturbed)


def train_into_a_file_size_limit(folder):
    def limit(step):
        if step == 7:  # the save of step 6 may still be under way
            while 6 not in checkpoints(folder).steps():
                pass
            most = resource.getrlimit(resource.RLIMIT_FSIZE)[1]
            resource.setrlimit(resource.RLIMIT_FSIZE, (20_000, most))

    train(folder, at_step=limit, keep_checkpoints=1)


def test_a_file_size_limit_loses_nothing_saved(tmp_path, undisturbed):
    """In a process of its own, because the limit holds for every file that a process has open."""
    code = "import pathlib, sys; from tests.train.test_faults import train_into_a_file_size_limit; "
    code += "train_into_a_file_size_limit(pathlib.Path(sys.argv[1]))"
    command = [sys.executable, "-c", code, tmp_path]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, timeout=300)
    assert "/9: File too large. Earlier ones are kept" in done.stderr, done.stderr
    assert checkpoints(tmp_path).steps() == [6]
    assert_resumes(tmp_path, undisturbed)


@pytest.mark.slow
@pytest.mark.parametrize("kilobytes", [260, 500])
def test_a_full_disk_loses_nothing_saved(tmp_path, undisturbed, kilobytes):
    mount = ["mount", "-t", "tmpfs", "-o", f"size={kilobytes}k", "tmpfs", tmp_path]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a small tmpfs cannot be mounted here")
    try:
        with pytest.raises(AiemError, match=r"cannot write .*: No space left on device"):
            train(tmp_path)
        assert checkpoints(tmp_path).steps()
        subprocess.run(["mount", "-o", "remount,size=4m", tmp_path], check=True)
        assert_resumes(tmp_path, undisturbed)
    finally:
        subprocess.run(["umount", "--lazy", tmp_path], check=True)


def test_the_best_checkpoint_outlives_later_ones(tmp_path):
    scores = itertools.chain([1.0, 9.0], itertools.repeat(2.0))
    train(tmp_path, scores=scores, validate_every=2, checkpoint_every=2, keep_checkpoints=1)
    assert sorted(path.name for path in (tmp_path / "checkpoints").iterdir()) == ["12", "4"]


def test_a_checkpoint_resumes_on_another_mesh(tmp_path, undisturbed):
    with pytest.raises(AiemError, match="not finite"):
        train(tmp_path, (1, 4, 2), nan_at=8)
    train(tmp_path, (2, 2, 1))
    assert weights(tmp_path) == pytest.approx(weights(undisturbed), abs=1e-5)
    assert logged(tmp_path, "loss") == pytest.approx(logged(undisturbed, "loss"), rel=1e-5)
