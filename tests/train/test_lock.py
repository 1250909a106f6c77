import errno
import fcntl
import subprocess
import sys
import threading

import pytest
from etils import epath

from aiem_jax.errors import AiemError
from aiem_jax.train import lock
from aiem_jax.train.lock import locked
from tests import fake_bucket


@pytest.fixture(params=["disk", "disk without locks", "bucket"])
def folder(request, tmp_path, monkeypatch):
    def unsupported(*_):
        raise OSError(errno.ENOSYS, "Function not implemented")

    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.2)
    if request.param == "disk without locks":
        monkeypatch.setattr(fcntl, "flock", unsupported)
    with fake_bucket.in_this_process(monkeypatch):
        yield epath.Path(f"gs://{fake_bucket.NAME}/run" if request.param == "bucket" else tmp_path)


def test_a_second_run_is_refused_until_the_first_ends(folder):
    with locked(folder), pytest.raises(AiemError, match="another run is using"), locked(folder):
        pass
    with locked(folder):
        assert (folder / ".lock").exists()


def test_what_a_killed_run_left_is_cleared(folder):
    scratch = folder / f".{'0' * 32}.partial"
    (folder / ".lock").write_text("dead 1.0")
    scratch.write_text("half")
    with locked(folder):
        assert not scratch.exists()


def test_a_killed_process_lets_go(tmp_path):
    hold = "import fcntl; f = open('.lock', 'a'); fcntl.flock(f, fcntl.LOCK_EX); print(); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-uc", hold], cwd=tmp_path, **pipes) as holder:
        holder.stdout.readline()
        with pytest.raises(AiemError, match="another run"), locked(epath.Path(tmp_path)):
            pass
        holder.kill()
    with locked(epath.Path(tmp_path)):
        pass


def test_a_run_that_lost_its_lease_gives_way(monkeypatch):
    gave_way = threading.Event()
    monkeypatch.setattr(lock, "HEARTBEAT_SECONDS", 0.02)
    monkeypatch.setattr(lock, "_give_way", lambda _: gave_way.set())
    with fake_bucket.in_this_process(monkeypatch) as bucket:  # noqa: SIM117
        with locked(epath.Path(f"gs://{fake_bucket.NAME}/run")):
            for _ in range(500):
                bucket.put("run/.lock", b"another 1.0")
                if gave_way.wait(0.02):
                    break
    assert gave_way.is_set()
