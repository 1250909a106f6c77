"""The launch scripts, with stand-ins for gcloud, Slurm's commands and aiem first on PATH."""

import json
import os
import re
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
import json, os, shutil, signal, subprocess, sys, time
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
    state = answer("states", "ACTIVE")
    print(state) if state.isupper() else sys.exit("ERROR: " + (state or "NOT_FOUND"))
if "scp" in words:
    for worker in "worker0", "worker1":
        shutil.copy(words[4], worker)
if any("pip install" in word for word in words):
    sys.exit(int(answer("installs", "0")))
if name == "srun":
    sys.exit(int(answer("statuses", "0")))
for command in [word.removeprefix("--command=") for word in words if "aiem-runs" in word]:
    # As gcloud does: on all workers, again if SSH drops, and ending with the first failure.
    def connect():
        workers = [f"worker{{n}}" for n in (0, 1)]
        return [subprocess.Popen(["bash", "-c", command], cwd=w, process_group=0) for w in workers]
    def drop(connections):
        while not all(os.path.exists(f"worker{{n}}/starts") for n in (0, 1)):
            time.sleep(0.01)
        for connection in connections:
            os.killpg(connection.pid, signal.SIGHUP)
    ssh = answer("ssh", "") if "bin/aiem" in command else ""
    if ssh:
        drop(connect())
    if ssh == "gives up":
        sys.exit(255)
    connections = connect()
    if not os.path.exists("hold"):
        open("go", "w")
    sys.exit(next(filter(None, [connection.wait() for connection in connections]), 0))
sys.exit(3 if name == "aiem" and "fail" in words and words[-1] == "1" else 0)
"""
# aiem on a pod's worker: it notes its words, and ends with the next of that worker's statuses.
WORKER = """#!/bin/bash
printf '%s\\0' "$@" >words
env -0 >variables
trap 'exit 143' TERM
echo >>starts
for _ in {1..3000}; do [ -e ../go ] && break; sleep 0.01; done
status=$(sed -n "$(wc -l <starts)p" statuses)
echo "ending with ${status:=0}"
if [ "$status" = killed ]; then kill -9 $$; fi
exit "$status"
"""


@pytest.fixture(autouse=True)
def stand_ins(tmp_path, monkeypatch):
    (tmp_path / "bin").mkdir()
    for name in ("aiem", "gcloud", "sbatch", "srun", "scancel", "scontrol"):
        (tmp_path / "bin" / name).write_text(STAND_IN)
        (tmp_path / "bin" / name).chmod(0o755)
    for worker in ("worker0", "worker1"):
        (program := tmp_path / worker / "aiem-venv/bin/aiem").parent.mkdir(parents=True)
        program.write_text(WORKER)
        program.chmod(0o755)
        (tmp_path / worker / "statuses").touch()
    (tmp_path / "aiem jax.whl").touch()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{tmp_path / 'bin'}:{os.environ['PATH']}")
    monkeypatch.setenv("POLL_SECONDS", "0")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in list(os.environ):
        if name in ("AIEM", "HF_TOKEN", "SSH_AUTH_SOCK") or name.startswith("WANDB_"):
            monkeypatch.delenv(name)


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
    attempt = re.compile(r"aiem-runs/[\d-]+")
    assert attempt.sub("", str(calls())) == attempt.sub("", str(real)) != "[]"
    assert not list(Path().rglob("x"))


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
        (["tpu.sh", "run", *POD, "--env", "A=b", "--", "train"], "name of an exported variable"),
        (["tpu.sh", "keep-running", *POD, "--", "--config.train.writers=wandb"], "WANDB_API_KEY"),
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
    words = Path("worker1/words").read_text().split("\0")[:-1]
    assert words == [*WORDS, "--coordinator", "auto"]


def keep_running(*words, **queues):
    """Each queue lists answers with commas: of describe, of SSH, or of a worker's aiem."""
    for name, answers in queues.items():
        path = Path(name, "statuses") if name.startswith("worker") else Path(name)
        path.write_text(answers.replace(",", "\n"))
    result = launch("tpu.sh", "keep-running", *POD, "--restarts=1", "--", "train", *words)
    return result, " ".join(call[4] for call in calls() if call[4] not in ("describe", "ssh"))


def starts():
    return [len(Path(f"worker{n}/starts").read_text()) for n in (0, 1)]


@pytest.mark.parametrize(
    "states, first, second, status, actions",
    [
        (",PROVISIONING,ACTIVE", "0", "0", 0, "create scp"),
        ("ACTIVE", "1", "1", 1, "scp"),
        ("ACTIVE", "143,0", "143,0", 0, "scp scp"),
        ("ACTIVE", "1,0", "killed,0", 0, "scp scp"),
        ("ACTIVE", "killed,0", "134,0", 0, "scp scp"),
        ("ACTIVE", "1,1", "killed,killed", 1, "scp scp"),
        ("ACTIVE,SUSPENDING,SUSPENDED,,ACTIVE", "1,0", "1,0", 0, "scp delete create scp"),
        (",FAILED", "0", "0", 2, "create"),
        ("try later,ACTIVE", "0", "0", 0, "scp"),
        ("ACTIVE,try later,ACTIVE", "1", "1", 1, "scp"),
        ("no credentials", "0", "0", 1, ""),
    ],
)
def test_only_preemption_and_crashes_are_tried_again(states, first, second, status, actions):
    result, done = keep_running(states=states, worker0=first, worker1=second)
    assert (result.returncode, done) == (status, actions), result.stderr
    assert "costs money until" in result.stderr


@pytest.mark.parametrize("ssh", ["drops,", "gives up,"])
def test_a_lost_connection_joins_the_command_that_is_running(ssh):
    result, done = keep_running(ssh=ssh)
    assert (result.returncode, done, starts()) == (0, "scp", [1, 1]), result.stderr
    assert result.stdout.count("ending with 0") == 2


@pytest.mark.parametrize(
    "states, workdir, actions",
    [
        (",ACTIVE", "gs://bucket/run", "create scp delete"),
        (",ACTIVE", "run", "create scp"),
        ("ACTIVE", "gs://bucket/run", "scp"),
    ],
)
def test_giving_up_deletes_its_own_pod_if_nothing_is_lost(states, workdir, actions):
    result, done = keep_running("--workdir", workdir, states=states, worker0="1", worker1="1")
    assert (result.returncode, done) == (1, actions)


@pytest.mark.parametrize(
    "installs, status, actions",
    [("100,1,0", 0, "create scp scp scp"), ("1", 1, "create" + " scp" * 5 + " delete")],
)
def test_a_failed_install_is_tried_again(installs, status, actions):
    result, done = keep_running("--workdir=gs://bucket/run", states=",ACTIVE", installs=installs)
    assert (result.returncode, done) == (status, actions), result.stderr
    assert any("aiem jax.whl[wandb]" in word for call in calls() for word in call)


@pytest.mark.skipif(not shutil.which("ssh-keygen"), reason="OpenSSH is not installed")
@pytest.mark.parametrize(
    "passphrase, agent_holds, queues",
    [
        ("", "other", False),
        (None, "other", False),  # gcloud would make its key, and then miss it in the agent
        ("secret", None, False),
        ("secret", "google_compute_engine", True),
        ("", None, True),
    ],
)
def test_the_ssh_agent_is_checked_before_queueing(passphrase, agent_holds, queues):
    Path(".ssh").mkdir()
    for key, phrase in ("other", ""), ("google_compute_engine", passphrase):
        if phrase is not None:
            make = ["ssh-keygen", "-q", "-t", "ed25519", "-N", phrase, "-f", f".ssh/{key}"]
            subprocess.run(make, check=True)
    listing = f"ssh-keygen -lf .ssh/{agent_holds}" if agent_holds else "exit 2"
    Path("bin/ssh-add").write_text(f"#!/bin/sh\n{listing}\n")
    Path("bin/ssh-add").chmod(0o755)
    result, done = keep_running(states=",ACTIVE")
    assert (result.returncode, done) == ((0, "create scp") if queues else (2, ""))
    assert ("ssh-add" in result.stderr) != queues


def test_secrets_reach_the_workers_and_nothing_else(monkeypatch, tmp_path):
    secrets = {"WANDB_API_KEY": "SECRET1", "HF_TOKEN": "SECRET' $(touch x)\n", "MINE": "SECRET3"}
    for name, value in secrets.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    # SSH passes no variable on.
    Path("bin/gcloud").write_text(
        STAND_IN.replace(
            "note()\nif name", f"note()\n[*map(os.unsetenv, {list(secrets)})]\nif name"
        )
    )
    words = ["keep-running", *POD, "--env=MINE", "--", "train", "--config.train.writers=wandb"]
    results = [launch("tpu.sh", *dry, *words) for dry in (["--dry-run"], [])]
    assert [result.returncode for result in results] == [0, 0]
    assert "SECRET" not in str([(result.stdout, result.stderr) for result in results])
    for worker in "worker0", "worker1":
        received = Path(worker, "variables").read_text().split("\0")
        assert {f"{name}={value}" for name, value in secrets.items()} <= set(received)
    holders = [p.name for p in Path().rglob("*") if p.is_file() and b"SECRET" in p.read_bytes()]
    assert holders == ["variables", "variables"] and not list(Path().rglob("x"))


def test_stop_ends_the_command_for_good():
    Path("hold").touch()
    words = [LAUNCH / "tpu.sh", "keep-running", *POD, "--", "train"]
    with subprocess.Popen(words) as process:
        while len(list(Path().glob("worker*/starts"))) < 2 and process.poll() is None:
            time.sleep(0.01)
        assert launch("tpu.sh", "stop", *POD).returncode == 0
        assert (process.wait(60), starts()) == (130, [1, 1])


def test_deleting_a_pod_that_is_gone_is_no_error():
    Path("states").write_text("")
    assert launch("tpu.sh", "delete", *POD).returncode == 0
    assert [call[4] for call in calls()] == ["describe"]
