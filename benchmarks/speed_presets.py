"""Times a preset's training step on one device, at full size, with random weights and inputs.

    .venv/bin/python benchmarks/speed_presets.py large [--config.a.b=VALUE ...]

It reads only the config.json of each pretrained model. Nothing comes from the compile cache.
"""

import argparse
import time
from typing import Any

import jax
import numpy as np
from speed_ours import random_weights

from aiem_jax.config import load_settings
from aiem_jax.platform.devices import peak_flops
from aiem_jax.systems.registry import system_class
from aiem_jax.train.mesh import make_mesh, place, place_batch
from aiem_jax.train.stage import Stage
from aiem_jax.train.step import Metrics, TrainStep


def random_batch(stage: Stage) -> Any:
    random = np.random.default_rng(0)

    def draw(array: jax.ShapeDtypeStruct) -> np.ndarray:
        if np.issubdtype(array.dtype, np.floating):
            return random.standard_normal(array.shape, np.float32).astype(array.dtype)
        return np.ones(array.shape, array.dtype)

    return jax.tree.map(draw, stage.batch_shapes(stage.settings.train.batch_size))


class RandomSteps:
    """Each call takes so many steps on the same random batch, and waits for them."""

    def __init__(self, stage: Stage) -> None:
        mesh = make_mesh((1, 1, 1))
        self.frozen = place(*stage.arrange(random_weights(stage.frozen_shapes()), mesh))
        self.batch = place_batch(random_batch(stage), mesh, stage.settings.train.batch_size)
        self.started = time.perf_counter()
        self.train_step = TrainStep(stage.objective(stage.runtime()), stage.settings, mesh)
        self.train_step.compile(self.frozen, self.batch)
        self.state = self.train_step.initial_state()

    def __call__(self, steps: int = 1) -> Metrics:
        for _ in range(steps):
            self.state, metrics = self.train_step.step(self.state, self.frozen, self.batch)
        return jax.block_until_ready((metrics, self.state))[0]


def measure(stage: Stage, steps: int) -> str:
    take = RandomSteps(stage)
    first, ready = take(), time.perf_counter()
    last = take(steps)
    seconds = (time.perf_counter() - ready) / steps
    rate, peak = stage.flops() / seconds, peak_flops(jax.devices()[0].device_kind)
    return (
        f"first step after {ready - take.started:.0f} s, then {seconds * 1000:.1f} ms a step of "
        f"{stage.settings.train.batch_size} rows, {rate / 1e12:.3g} TFLOP/s, "
        + (f"{rate / peak:.1%} MFU" if peak else "MFU unknown")
        + f"; loss {float(first.loss):.2f} to {float(last.loss):.2f}"
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("preset")
    parser.add_argument("--steps", type=int, default=30, help="that are timed")
    args, overrides = parser.parse_known_args()
    jax.config.update("jax_enable_compilation_cache", False)
    settings = load_settings(args.preset, overrides).for_devices(1)
    for stage in system_class(settings.system).planned_stages(settings, 0):
        print(f"{args.preset} on {jax.devices()[0].device_kind}: {measure(stage, args.steps)}")


if __name__ == "__main__":
    main()
