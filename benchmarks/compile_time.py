"""Times the compiling of the paper's 52 layers, unrolled as they ship and under `nn.scan`.

    .venv/bin/python benchmarks/compile_time.py

The four stacks have the shapes of one video. The ViT goes forward only, as in training. On 2 cores
with AVX2 only, they take 5.4 s to trace and compile, and 4.1 s under `nn.scan`.
"""

import functools
import time
from typing import Any

import flax.linen as nn
import jax
import numpy as np

from aiem_jax.nn.layers import Block, StackSpec
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.text import CLIP_LARGE_TEXT
from aiem_jax.nn.vit import CLIP_LARGE

OWN = StackSpec(512, 8, 8, 2816)
STACKS = {  # each one's shape, rows, tokens, and the tokens of its context
    "vit": (CLIP_LARGE, 16, 1090, 0),
    "reducer": (OWN, 16, 64, 1089),
    "segments": (OWN, 1, 1040, 0),
    "decoder": (CLIP_LARGE_TEXT, 16, 80, 0),
}


class Scanned(nn.Module):
    spec: StackSpec
    runtime: Runtime

    @nn.compact
    def __call__(self, x: jax.Array, **inputs: Any) -> tuple[jax.Array, None]:
        def layer(block: Block, x: jax.Array, _: None) -> tuple[jax.Array, None]:
            return block(x, **inputs)[0], None

        scan = nn.scan(
            layer,
            variable_axes={"params": 0},
            split_rngs={"params": True},
            length=self.spec.layers,
            metadata_params={nn.PARTITION_NAME: None},
        )
        block = Block(self.spec.heads, self.spec.mlp_width, attention=self.runtime.attention)
        return scan(block, x, None)


def seconds(scanned: bool) -> tuple[float, float, float]:
    """Of tracing and lowering, and of compiling; and the compiled program's scratch bytes."""
    runtime, modules, params, inputs = Runtime.fastest(), {}, {}, {}
    for name, (spec, rows, tokens, context) in STACKS.items():
        modules[name] = Scanned(spec, runtime) if scanned else spec.build(runtime)
        lengths = {"x": tokens, "context": context}
        inputs[name] = {
            key: jax.ShapeDtypeStruct((rows, length, spec.width), runtime.dtype)
            for key, length in lengths.items()
            if length
        }
        init = functools.partial(modules[name].init, jax.random.key(0))
        params[name] = nn.unbox(jax.eval_shape(init, **inputs[name]))

    def loss(trained: Any, vit: Any, inputs: Any) -> jax.Array:
        total: Any = np.float32(0)
        for name, own in {**trained, "vit": vit}.items():
            total += (modules[name].apply(own, **inputs[name])[0] ** 2).sum()
        return total

    vit, started = params.pop("vit"), time.perf_counter()
    lowered = jax.jit(jax.value_and_grad(loss)).lower(params, vit, inputs)
    traced = time.perf_counter()
    memory: Any = lowered.compile().memory_analysis()
    return traced - started, time.perf_counter() - traced, memory.temp_size_in_bytes


if __name__ == "__main__":
    jax.config.update("jax_enable_compilation_cache", False)
    for label in ("unrolled", "nn.scan"):
        tracing, compiling, scratch = seconds(label == "nn.scan")
        print(f"{label:9} trace {tracing:.1f} s, compile {compiling:.1f} s, {scratch / 1e9:.1f} GB")
