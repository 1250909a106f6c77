"""Which GPUs a Slurm task drives. JAX always takes the one numbered like the task on its node."""

import re
from collections.abc import Mapping

from aiem_jax.errors import AiemError

EVERY_VISIBLE: list[int] = []  # JAX restricts nothing for an empty list, and chooses for None


def local_device_ids(environment: Mapping[str, str]) -> list[int] | None:
    """This task's equal share of its node's GPUs, numbered among those that it can see."""
    if "SLURM_LOCALID" not in environment or environment.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    tasks = _tasks_on_this_node(environment)
    listed = environment.get("CUDA_VISIBLE_DEVICES") or environment.get("ROCR_VISIBLE_DEVICES")
    if tasks == 1:
        return EVERY_VISIBLE
    if not tasks or not listed:
        return None
    visible = listed.count(",") + 1
    asked = environment.get("SLURM_GPUS_PER_TASK", "").rpartition(":")[2]  # such as a100:2
    on_node = int(environment.get("SLURM_GPUS_ON_NODE", visible))
    if visible == 1 or visible < on_node or asked == str(visible):  # Slurm has divided them
        return EVERY_VISIBLE
    if visible % tasks:
        raise AiemError(
            f"{tasks} tasks cannot share a node's {visible} GPUs equally: change --ntasks-per-node"
        )
    share, task = visible // tasks, int(environment["SLURM_LOCALID"])
    return list(range(task * share, (task + 1) * share))


def _tasks_on_this_node(environment: Mapping[str, str]) -> int | None:
    """From a list such as `8(x3),4`: three nodes of eight tasks, and one of four."""
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", environment.get("SLURM_STEP_TASKS_PER_NODE", ""))
    counts = [int(tasks) for tasks, nodes in runs for _ in range(int(nodes or 1))]
    return counts[int(environment.get("SLURM_NODEID", 0))] if counts else None
