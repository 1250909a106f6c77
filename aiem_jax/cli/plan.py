"""`aiem plan`: parameters, FLOPs and memory of a config on a topology, with no accelerator.

The exit status is 0 whether or not the config fits. The less obvious lines count these things:

- frozen: The largest allowed phrase table, and the ViT if it runs in each step.
- gradients: The gradients, and the gathered or bfloat16 copy of the weights.
- activations: The peak of the step's intermediate arrays.
- margin: 60% of the gradients and activations, for what a compiler keeps longer. There is no margin
  with cuDNN's attention and no `compute.remat`.
- outside the step: Batches that are read ahead, and the needs of encoding and validation.
- usable: 80% of a TPU, or the 75% of a GPU that JAX takes by default.
- FLOPs: Matrix products, forward and backward, without recomputation.

A model that trains in several stages gets the most that any stage needs. For the span model, the
plan uses the config's window, which training later fits to your data. For `base`, it assumes an
event every 10 s.
"""

import argparse
import json
import os
from typing import Any

from aiem_jax.cli import arguments
from aiem_jax.errors import AiemError

LIMITS = {"video_count": 10**10, "video_seconds": 86_400, "target_tokens": 16_384}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    arguments.add_config(parser)
    parser.add_argument(
        "--topology", required=True, metavar="NAME", help="such as v5p-32, 8xH100 or 4xA100-40GB"
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    data = parser.add_argument_group("what the data is like")
    data.add_argument(
        "--video-count", type=int, default=1000, metavar="N", help="or images (default 1000)"
    )
    data.add_argument(
        "--video-seconds", type=float, default=300, metavar="S", help="on average (default 300)"
    )
    data.add_argument(
        "--target-tokens",
        type=int,
        metavar="N",
        help="in a row of the batch (default 10 a segment, 18 in a stream, or 24 a sentence)",
    )


def run(args: argparse.Namespace) -> int:
    from aiem_jax.config import load_settings
    from aiem_jax.plan.topology import parse_topology

    settings = load_settings(args.config, args.overrides).for_stage()
    topology = parse_topology(args.topology)
    for name, most in LIMITS.items():
        if (value := getattr(args, name)) is not None and not 1 <= value <= most:
            raise AiemError(f"--{name.replace('_', '-')} must be from 1 to {most:,}")
    os.environ["JAX_PLATFORMS"] = "cpu"  # on a pod's worker, JAX would wait for the others

    from aiem_jax.nn.sharding import MESH_AXES
    from aiem_jax.plan import store
    from aiem_jax.plan.estimate import Plan
    from aiem_jax.platform.devices import peak_flops

    plan = Plan.of(settings, topology, args.target_tokens or 0)
    further = [own.stage.encoder(args.video_count * args.video_seconds) for own in plan.stages]
    more_bytes, more_flops = sum(e.stored_bytes for e in further), sum(e.flops for e in further)
    images = store.stored_images(settings, args.video_count, args.video_seconds)
    memory, peak = plan.memory(), peak_flops(topology.device.kind)
    fits = memory.total <= topology.usable
    report = {
        "device": topology.device.kind,
        "devices": topology.devices,
        "mesh": dict(zip(MESH_AXES, plan.shape, strict=True)),
        "batch_size": plan.settings.train.batch_size,
        "trained_parameters": plan.parameters,
        "frozen_parameters": plan.frozen_parameters,
        "step_flops": plan.step_flops,
        "step_seconds_at_peak": peak and plan.step_flops / (peak * topology.devices),
        "store_bytes": store.store_bytes(settings, images) + more_bytes,
        "encoding_flops": store.encoding_flops(settings, images) + more_flops,
        "memory_bytes": {**memory._asdict(), "total": memory.total},
        "usable_bytes": int(topology.usable),
        "fits": fits,
        "would_fit": None if fits else plan.what_would_fit(),
    }
    data = f"videos of {args.video_seconds:g} s" if settings.pretrain.stage == "none" else "images"
    text = _as_text(report, f"{args.video_count:,} {data}")
    print(json.dumps(report, indent=1) if args.json else text)
    return 0


def _as_text(report: dict[str, Any], data: str) -> str:
    def amount(value: float, unit: str) -> str:
        power = min(max(0, (len(f"{value:.0f}") - 1) // 3), 6)
        return f"{value / 1000**power:.{1 if power else 0}f} {' kMGTPE'[power].strip()}{unit}"

    def table(title: str, values: dict[str, float], unit: str) -> list[str]:
        rows = [(name.replace("_", " "), amount(value, unit)) for name, value in values.items()]
        width = max(24, *map(len, values))
        return ["", title, *(f"  {name:<{width}}{value:>10}".rstrip() for name, value in rows)]

    trained, seconds = report["trained_parameters"], report["step_seconds_at_peak"]
    counts = {**trained, "all trained": sum(trained.values())}
    mesh = " ".join(f"{axis}={size}" for axis, size in report["mesh"].items())
    usable = f"{amount(report['usable_bytes'], 'B')} usable on each device"
    flags = [f"--config.{k}={json.dumps(v)}" for k, v in (report["would_fit"] or {}).items()]
    remedy = f"This would: {' '.join(flags)}" if flags else "It needs devices with more memory."
    store = f"{amount(report['store_bytes'], 'B')} for {data}, "
    store += f"encoded once with {amount(report['encoding_flops'], 'FLOPs')}"
    return "\n".join(
        [
            f"{report['devices']} x {report['device']}, {mesh}, batch of {report['batch_size']}",
            *table("Parameters", {**counts, "frozen": report["frozen_parameters"]}, ""),
            *table("Estimated memory on each device", report["memory_bytes"], "B"),
            "",
            f"A step: {amount(report['step_flops'], 'FLOPs')}"
            + (f", or {seconds * 1000:.3g} ms at the devices' peak speed" if seconds else ""),
            f"The token store: {store if report['store_bytes'] else 'none'}",
            f"It fits in the {usable}." if report["fits"] else f"It exceeds the {usable}. {remedy}",
        ]
    )
