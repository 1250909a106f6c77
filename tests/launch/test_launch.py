"""The launch scripts, with stand-ins for gcloud, Slurm's commands and aiem first on PATH."""

import json
import os
import shlex
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

LAUNCH = Path(__file__).resolve().parents[2] / "launch"
WORDS = ["train", "--workdir", "my run's $(touch x) `y` \\ & *\n!", "", "--videos=é;ü"]
POD = ["--name", "pod", "--zone=z", "--type", "v5e-16", "--wheel", "aiem jax.whl", "--spot"]
STAND_IN = f"""#!{sys.executable} -S
import json, os, signal, sys, time
name, words = os.path.basename(sys.argv[0]), sys.argv[1:]
def note():
    with open("calls", "a") as file:
        file.write(json.dumps([name, *words]) + "\\n")
def answer(queue, default):
    lines = open(queue).read().split("\\n") if os.path.exists(queue) else [default]
    open(queue, "w").write("\\n".join(lines[1:] or lines))
    return lines[0]
if "wait" in words:
    signal.signal(signal.SIGTERM, lambda *_: time.sleep(0.2) or sys.exit(143))
    open("pid", "w").write(str(os.getpid()))
    note()
    time.sleep(60)
note()
if name == "scancel":
    os.kill(int(open("pid").read()), signal.SIGTERM)
if "describe" in words:
    print(answer("states", "ACTIVE"))
if name == "srun" or any("bin/aiem" in word for word in words):
    sys.exit(int(answer("statuses", "0")))
sys.exit(3 if name == "aiem" and "fail" in words and words[-1] == "1" else 0)
"""


@pytest.fixture(autouse=True)
def stand_ins(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name in ("aiem", "gcloud", "sbatch", "srun", "scancel", "scontrol"):
        (tmp_path / "bin" / name).write_text(STAND_IN)
        (tmp_path / "bin" / name).chmod(0o755)
    (tmp_path / "aiem jax.whl").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("POLL_SECONDS", "0")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.delenv("AIEM", raising=False)


def launch(script, *words):
    return subprocess.run([LAUNCH / script, *words], capture_output=True, text=True, timeout=60)


def calls():
    lines = Path("calls").read_text().split("\n")[:-1] if Path("calls").exists() else []
    return [json.loads(line) for line in lines]


def signalled(number, started, script, *words):
    with subprocess.Popen([LAUNCH / script, *words]) as process:
        while len(calls()) < started and process.poll() is None:
            time.sleep(0.01)
        process.send_signal(number)
        return process.wait(60)


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="shellcheck is not installed")
def test_shellcheck_is_clean():
    subprocess.run(["shellcheck", "-x", *LAUNCH.glob("*.sh")], check=True)


@pytest.mark.parametrize(
    "script, options",
    [
        ("local.sh", ["--processes=1", "--port", "1234"]),
        ("slurm.sh", ["--nodes=2", "--comment", "two words"]),
        ("tpu.sh", ["run", *POD]),
        ("tpu.sh", ["install", *POD]),
    ],
)
def test_a_dry_run_runs_nothing_and_prints_what_would_run(script, options):
    dry = launch(script, "--dry-run", *options, "--", *WORDS)
    assert (dry.returncode, calls()) == (0, [])
    assert launch(script, *options, "--", *WORDS).returncode == 0
    real = calls()
    Path("calls").unlink()
    subprocess.run(["sh", "-c", dry.stdout], check=True)
    assert calls() == real != []
    assert not Path("x").exists()


@pytest.mark.parametrize(
    "words, message",
    [
        (["local.sh", "--processes", "0", "--", "train"], "--processes must be a number"),
        (["local.sh", "--processes"], "needs a value"),
        (["slurm.sh", "--nodes=2"], "after --"),
        (["tpu.sh", "create", "--name=a", "--zone=z"], "needs --type"),
        (["tpu.sh", "create", "--name=a", "--zone=z", "--type=v9-8"], "--runtime"),
        (["tpu.sh", "install", *POD, "--wheel=gone.whl"], "does not exist"),
        (["tpu.sh", "run", *POD, "train"], "unknown option train"),
    ],
)
def test_mistakes_are_named(words, message):
    result = launch(*words)
    assert (result.returncode, calls()) == (2, [])
    assert message in result.stderr
    assert "--dry-run" in launch(words[0], "--help").stdout


def test_local_numbers_its_processes_and_reports_a_failure():
    assert launch("local.sh", "--processes=3", "--port=99", "--", "fail").returncode == 3
    joining = ["aiem", "fail", "--coordinator", "127.0.0.1:99", "--processes", "3", "--process-id"]
    assert sorted(calls()) == [[*joining, number] for number in "012"]


def test_local_passes_sigterm_on_and_waits():
    assert signalled(signal.SIGTERM, 2, "local.sh", "--processes=2", "--", "wait") == 143


@pytest.mark.parametrize("restarts_so_far, requeues", [("0", True), ("3", False)])
def test_slurm_requeues_when_time_is_up(monkeypatch, restarts_so_far, requeues):
    monkeypatch.setenv("SLURM_RESTART_COUNT", restarts_so_far)
    assert signalled(signal.SIGUSR1, 1, "slurm.sh", "--in-job", "3", "aiem", "wait") == 143
    assert (["scontrol", "requeue", "7"] in calls()) == requeues


@pytest.mark.parametrize("status", [0, 1, 143])
def test_slurm_does_not_requeue_a_job_that_ended_or_was_cancelled(status):
    Path("statuses").write_text(str(status))
    assert launch("slurm.sh", "--in-job", "3", "aiem", *WORDS).returncode == status
    assert calls() == [["srun", "--kill-on-bad-exit=1", "aiem", *WORDS, "--coordinator", "auto"]]


def test_workers_get_the_users_words():
    launch("tpu.sh", "run", *POD, "--", *WORDS)
    (command,) = [word for word in calls()[0] if word.startswith("--command=")]
    words = shlex.split(command.removeprefix("--command="))
    assert words == ["aiem-venv/bin/aiem", *WORDS, "--coordinator", "auto"]


@pytest.mark.parametrize(
    "states, statuses, status, actions",
    [
        (",PROVISIONING,ACTIVE", "0", 0, "create scp ssh ssh"),
        ("ACTIVE", "1", 1, "scp ssh ssh"),
        ("ACTIVE", "143,0", 0, "scp ssh ssh scp ssh ssh"),
        ("ACTIVE", "255", 255, "scp ssh ssh scp ssh ssh"),
        ("ACTIVE,SUSPENDING,SUSPENDED,,ACTIVE", "1,0", 0, "scp ssh ssh delete create scp ssh ssh"),
        (",FAILED", "0", 2, "create"),
    ],
)
def test_a_pod_is_made_again_only_after_preemption(states, statuses, status, actions):
    Path("states").write_text(states.replace(",", "\n"))
    Path("statuses").write_text(statuses.replace(",", "\n"))
    result = launch("tpu.sh", "keep-running", *POD, "--restarts=1", "--", "train")
    assert result.returncode == status, result.stderr
    assert [call[4] for call in calls() if call[4] != "describe"] == actions.split()
