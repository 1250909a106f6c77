"""Times this package beside PyTorch, at the paper's model size with random weights.

    make install-bench
    .venv/bin/python benchmarks/speed.py [--json] [ROW ...]

The two sides alternate in one process, after a warm-up, and each figure is a median. It runs from a
bare checkout with JAX's libraries and PyTorch, and downloads nothing.
docs/speed.md says what each row does.
"""

import argparse
import functools
import gc
import importlib
import json
import os
import resource
import statistics
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # PyTorch needs GPU memory too
sys.path.append(str(Path(__file__).resolve().parents[1]))  # so that a bare checkout runs

import jax
import numpy as np
import speed_ceiling as ceiling
import speed_openvino
import speed_ours as ours
import speed_peer as peer
import speed_write
from speed_ceiling import Cost, Rates
from speed_needs import missing
from speed_ours import Job
from speed_workload import Workload, typical_spoken_length

from aiem_jax.platform import runtime
from aiem_jax.platform.devices import peak_flops

Row = dict[str, Any]

runtime.keep_freed_memory()  # as `aiem train` does; in one process, the peer gains from it too
ON_CPU = jax.default_backend() == "cpu"
DTYPE = "bfloat16" if peer.has_fast_bfloat16() or not ON_CPU else "float32"
TRAINING = Workload(1 if ON_CPU else 16, 16, DTYPE)
WITH_VIT = Workload(1, 4, DTYPE) if ON_CPU else TRAINING  # a CPU takes seconds for each image
ENCODING = Workload(1, 1 if ON_CPU else 16, DTYPE)
DECODING = Workload(1, 16, DTYPE)
MATRIX_SIDE, MEMORY_BYTES = (2048, 1 << 29) if ON_CPU else (8192, 1 << 33)  # for the two rates
BY_DESIGN = "a gain by design: the peer {}"
WARM_UPS = 2  # the first compiles, and in the second the shared heap still grows


class Benchmark:
    def __init__(self, repeats: int, compile: bool) -> None:
        self.repeats, self.compile = repeats, compile

    def medians(self, *jobs: Job) -> list[float]:
        seconds: list[list[float]] = [[] for _ in jobs]
        for _ in range(WARM_UPS + self.repeats):
            for job, taken in zip(jobs, seconds, strict=True):
                started = time.perf_counter()
                job()
                taken.append(time.perf_counter() - started)
        return [statistics.median(taken[WARM_UPS:]) for taken in seconds]

    def race(self, mine: Job, theirs: Job, costs: Sequence[Cost], compiled: bool = True) -> Row:
        """The peer's best time counts. `ceiling` is the ratio if ours took its least time."""
        peers = {"eager": peer.eagerly(theirs)}
        if compiled and self.compile:
            peers["compiled"] = theirs
        our_seconds, *each = self.medians(mine, *peers.values())
        peer_seconds = min(each)
        row = {"ours": our_seconds, "peer": peer_seconds, "ratio": peer_seconds / our_seconds}
        row["ceiling"] = peer_seconds / self.rates.least_seconds(costs)
        return row | dict(zip(peers, each, strict=True))

    def gflops(self, row: Row, work: float) -> Row:
        """Of a row in which both sides need so many FLOPs."""
        return row | {
            "our_gflops": work / row["ours"] / 1e9,
            "peer_gflops": work / row["peer"] / 1e9,
            "matmul_gflops": self.rates.flops / 1e9,
        }

    @functools.cached_property
    def rates(self) -> Rates:
        """A large product on the faster side, and a large read."""
        products = self.medians(ours.matmul(MATRIX_SIDE, DTYPE), peer.matmul(MATRIX_SIDE))
        [reading] = self.medians(peer.read_memory(MEMORY_BYTES))
        rates = Rates(2 * MATRIX_SIDE**3 / min(products), MEMORY_BYTES / reading)
        shown = f"{rates.flops / 1e9:,.0f} GFLOP/s and {rates.bytes / 1e9:,.0f} GB/s"
        print(f"The ceilings are at {shown}", file=sys.stderr)
        return rates

    @functools.cached_property
    def training(self) -> ours.Training:
        return ours.Training(TRAINING)

    def encode(self) -> Row:
        jobs = ours.encode(ENCODING), peer.encode(ENCODING, self.compile)
        costs = ceiling.encode(ENCODING)
        return self.gflops(self.race(*jobs, costs), costs[0].flops)

    def train_step(self) -> Row:
        mine = self.training
        row = self.race(mine, peer.train(TRAINING, self.compile, False), mine.costs)
        return self.gflops(row, mine.flops) | self.mfu(row["ours"])

    def mfu(self, seconds: float) -> Row:
        peak = peak_flops(jax.devices()[0].device_kind)
        return {"mfu": self.training.flops / seconds / peak} if peak else {}

    def train_cached(self) -> Row:
        mine = self.training if WITH_VIT == TRAINING else ours.Training(WITH_VIT)
        row = self.race(mine, peer.train(WITH_VIT, self.compile, True), mine.costs)
        return row | {"note": BY_DESIGN.format("runs the ViT each step, as the paper does")}

    def span_step(self) -> Row:
        import speed_spans  # needs PyAV, as `read_video` does

        mine, costs = speed_spans.train(TRAINING)
        row = self.race(mine, peer.train(TRAINING, self.compile, False), costs)
        return row | {"note": BY_DESIGN.format("is the paper's model")}

    def span_captions(self) -> Row:
        import speed_spans

        mine, theirs = (
            speed_spans.Captioning(DECODING),
            peer.decode(DECODING, DECODING.lengths()[0]),
        )
        row = self.race(mine, theirs, mine.costs(), compiled=False)
        return row | {"note": BY_DESIGN.format("is the paper's model")}

    def train_with_input(self) -> Row:
        seconds, waiting = self.training.with_input(5 if ON_CPU else 300)
        return {
            "ours": seconds,
            "input_wait_share": waiting,
            "minutes_for_20000_steps": seconds * 20_000 / 60,
            **self.mfu(seconds),
        }

    def decode(self) -> Row:
        return self.search(DECODING.lengths()[0])

    def decode_live(self) -> Row:
        return self.search(np.array([typical_spoken_length()]))

    def search(self, lengths: np.ndarray) -> Row:
        jobs = ours.decode(DECODING, lengths), peer.decode(DECODING, lengths)
        costs = ceiling.decode(DECODING, ours.param_shapes(DECODING), lengths)
        return self.race(*jobs, costs, compiled=False)

    def live_segment(self) -> Row:
        return {"ours": self.medians(ours.live_segment(DECODING, typical_spoken_length()))[0]}

    def write(self) -> Row:
        mine, theirs, tokens, costs = speed_write.jobs(self.compile)
        same = mine() == theirs()
        note = f"{tokens} tokens; " + ("the same sentence" if same else "THE SENTENCES DIFFER")
        return {**self.race(mine, theirs, costs), "note": note}

    def small_vit(self) -> Row:
        mine, theirs, costs = speed_openvino.jobs()
        note = f"the embeddings' least cosine is {(mine() * theirs()).sum(1).min():.4f}"
        return {**self.race(mine, theirs, costs, compiled=False), "note": note}

    def read_video(self) -> Row:
        from sample_video import sample_video  # needs PyAV, which the other rows do not

        job = (sample_video(), 144, DECODING.settings.vision.frame_size)
        readers = {name: read for name, read in peer.read_video(*job).items() if loads(name)}
        if not readers:
            sys.exit("read_video needs decord or TorchCodec: run make install-bench")
        mine, *theirs = self.medians(ours.read_video(*job), *readers.values())
        return {
            "ours": mine,
            "peer": min(theirs),
            "ratio": min(theirs) / mine,
            **dict(zip(readers, theirs, strict=True)),
        }


def loads(reader: str) -> bool:
    """decord has no build for ARM, and TorchCodec needs the system's FFmpeg libraries."""
    try:
        importlib.import_module(reader)
    except (ImportError, OSError, RuntimeError) as error:
        print(f"{reader} is left out: {str(error).splitlines()[0]}", file=sys.stderr)
        return False
    return True


def describe_machine() -> str:
    device, host = jax.devices()[0], resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
    text = f"{device.device_kind}, {DTYPE}, jax {jax.__version__}, torch {peer.torch.__version__}"
    text += f", the peer's towers from {peer.towers.NAME}. "
    text += f"Peak memory: {host:.1f} GB on the host for both sides"
    if stats := device.memory_stats():
        mine, theirs = stats["peak_bytes_in_use"], peer.torch.cuda.max_memory_allocated()
        text += f"; on the device {mine / 1e9:.1f} GB ours, {theirs / 1e9:.1f} GB the peer's"
    return text


SHARED_ROWS = ["encode", "train_step", "train_cached", "decode", "decode_live", "write"]
CPU_ROWS = ["span_step", "span_captions", "small_vit", "read_video"]
ACCELERATOR_ROWS = ["train_with_input", "live_segment"]
NEEDS = {"write": speed_write.NEEDS, "small_vit": speed_openvino.NEEDS}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    every_row = SHARED_ROWS + CPU_ROWS + ACCELERATOR_ROWS
    parser.add_argument("rows", nargs="*", metavar="ROW", help=f"of {', '.join(every_row)}")
    parser.add_argument("--json", action="store_true")
    parser.add_argument("--repeats", type=int, default=3 if ON_CPU else 11)
    parser.add_argument(
        "--compile",
        action=argparse.BooleanOptionalAction,
        default=True,
        help="also time the peer under torch.compile, and count the faster of the two",
    )
    args = parser.parse_args()
    if unknown := set(args.rows) - set(every_row):
        parser.error(f"unknown rows: {', '.join(sorted(unknown))}")

    benchmark, results = Benchmark(args.repeats, args.compile), {}
    extra = ACCELERATOR_ROWS if not ON_CPU else CPU_ROWS if args.rows or loads("av") else []
    for name in args.rows or SHARED_ROWS + extra:
        if name in NEEDS and (why := missing(*NEEDS[name])):
            print(f"{name} is left out: {why}", file=sys.stderr)
            continue
        results[name] = row = getattr(benchmark, name)()
        shown = (
            f"{key} {value:.4g}" if isinstance(value, float) else value
            for key, value in row.items()
        )
        print(
            f"{name:17}", ", ".join(shown), file=sys.stderr if args.json else sys.stdout, flush=True
        )
        gc.collect()
    print(describe_machine(), file=sys.stderr)
    if args.json:
        print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
