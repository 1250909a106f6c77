"""SIGKILL at random moments changes nothing. AIEM_KILLS=20 runs it at full length."""

import os
import random
import signal
import time

import jax
import pytest

from aiem_jax.systems.registry import load_export
from aiem_jax.train import logs
from aiem_jax.train.checkpoints import COMMITTED
from tests.tiny_data import stream_config, train_command, write_dataset
from tests.tiny_presets import DISTINCT
from tests.train.processes import aiem_twice, finished, logged, run, started, weights

KILLS = int(os.environ.get("AIEM_KILLS", 4))
STEPS_A_KILL = 12


def half_written(folder):
    return {p.name for p in folder.glob("checkpoints/*") if not (p / COMMITTED).exists()}


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, finished(process).stderr
        time.sleep(0.002)


def freeze_during_save(folder, process, chance):
    """Looks while the process is frozen, so the save cannot finish before the kill."""

    def saving():
        latest = max((int(path.name) for path in folder.glob("checkpoints/*")), default=0)
        return str(latest) in half_written(folder)  # an older one would be a deletion

    while True:
        wait_for(saving, process)
        time.sleep(chance.uniform(0, 0.05))
        process.send_signal(signal.SIGSTOP)
        os.waitpid(process.pid, os.WUNTRACED)
        if saving():
            return
        process.send_signal(signal.SIGCONT)


def kill(words, folder, moment, step, chance):
    starts = len(list(folder.glob("tensorboard/*")))
    with started(words) as process:
        if moment in ("phrases", "tokens"):
            wait_for(lambda: any(folder.glob(f"store/{moment}/*")), process)
        elif moment == "start":
            wait_for(lambda: len(list(folder.glob("tensorboard/*"))) > starts, process)
            time.sleep(chance.uniform(0, 0.3))
        elif moment == "export":
            wait_for(lambda: any(folder.glob(".*.partial/model.json")), process)
        else:
            wait_for(lambda: len(list(folder.glob("tensorboard/*"))) > starts, process)
            wait_for(lambda: max(logged(folder), default=0) >= step, process)
            time.sleep(chance.uniform(0, 0.1))
            if moment == "save":
                freeze_during_save(folder, process, chance)
        process.kill()
        assert finished(process).returncode == -signal.SIGKILL
    print(f"{moment}: step {max(logged(folder), default=0)}, half-written {half_written(folder)}")
    assert moment != "save" or half_written(folder)


@pytest.mark.slow
def test_a_run_that_is_killed_again_and_again_ends_bit_identical(tmp_path, towers):
    data, chance, steps = write_dataset(tmp_path), random.Random(0), (KILLS + 4) * STEPS_A_KILL
    config = stream_config(towers) | {"model.dropout": 0.1, "train.steps": steps}
    config |= {"train.checkpoint_every": 4, "train.validate_every": STEPS_A_KILL}
    calm, killed = tmp_path / "calm", tmp_path / "killed"
    result = run(train_command(data, calm, config))
    assert result.returncode == 0, result.stderr

    preparing = ["phrases", "tokens"][-max(1, KILLS // 6) :]
    training = (["save", "step", "save", "step", "start"] * KILLS)[: KILLS - len(preparing) - 1]
    words = train_command(data, killed, config)
    for number, moment in enumerate([*preparing, *training, "export"]):
        kill(words, killed, moment, number * STEPS_A_KILL + chance.randrange(STEPS_A_KILL), chance)
    result = run(words)
    assert result.returncode == 0, result.stderr

    assert logged(killed) == list(range(1, steps + 1))
    assert logged(killed, "loss") == logged(calm, "loss")
    assert (killed / logs.VALIDATION).read_text() == (calm / logs.VALIDATION).read_text()
    assert weights(killed).tobytes() == weights(calm).tobytes()
    exported = [load_export(run / "model")[1] for run in (calm, killed)]
    assert jax.tree.all(jax.tree.map(lambda a, b: a.tobytes() == b.tobytes(), *exported))
    assert sorted(os.listdir(killed)) == sorted(os.listdir(calm))
    assert sorted(os.listdir(killed / "checkpoints")) == sorted(os.listdir(calm / "checkpoints"))


@pytest.mark.slow
@pytest.mark.parametrize("preset", [name for name in DISTINCT if name != "aiem_small"])
def test_every_other_preset_survives_a_kill_and_trains_alike_in_two_processes(
    presets, preset, tmp_path
):
    changes = {"model.dropout": 0.1, "train.steps": 12, "train.validate_every": 12}
    changes |= {"train.checkpoint_every": 4, "data.store": tmp_path / "store"}
    # A search is slow to compile, so only one of these presets also validates in two processes.
    two = presets.command(preset, tmp_path / "two", changes, val=preset == "small")
    killed = presets.command(preset, tmp_path / "killed", changes, val=False)
    for result in aiem_twice(two, devices=1):
        assert result.returncode == 0, result.stderr

    with started(killed) as process:
        wait_for((tmp_path / "killed/checkpoints/4" / COMMITTED).exists, process)
        wait_for(lambda: max(logged(tmp_path / "killed"), default=0) >= 6, process)
        process.kill()
        assert finished(process).returncode == -signal.SIGKILL
    before = logged(tmp_path / "killed", "loss")
    result = run(killed)
    assert result.returncode == 0 and "Resuming from step" in result.stderr, result.stderr
    assert logged(tmp_path / "killed", "loss")[: len(before)] == before  # also the repeated steps
    for stage in (".", "writer") if preset == "base" else (".",):
        losses = [logged(tmp_path / name / stage, "loss") for name in ("killed", "two")]
        assert losses[0] and losses[0] == pytest.approx(losses[1], rel=1e-3)
