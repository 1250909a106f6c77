import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from aiem_jax.nn.attention import PrefixMask, attend, attend_to_context, splash_block
from aiem_jax.nn.sharding import on_mesh
from aiem_jax.plan.targets import tracing_for
from aiem_jax.platform.devices import Device
from aiem_jax.train.mesh import make_mesh

LENGTH = 130  # no multiple of a kernel's block
MASKS = {
    "none": None,
    "causal": np.tri(LENGTH, dtype=bool)[None],
    "padded": (np.arange(LENGTH) < 100)[None, None],
    "by segment": (np.arange(LENGTH)[:, None] // 13 >= np.arange(LENGTH) // 13)[None],
}


def compare(implementation, mask, dtype, kernel_name, tolerance, keys=LENGTH):
    random = np.random.default_rng(0)
    inputs = [jnp.asarray(random.normal(size=(2, 2, n, 64)), dtype) for n in (LENGTH, keys, keys)]
    direction = random.normal(size=inputs[0].shape).astype("f4")

    def run(implementation):
        def loss(*inputs):
            out = attend(*inputs, mask, None, implementation)
            return (out * direction).sum(), out

        return jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True))

    assert kernel_name in str(run(implementation).trace(*inputs).jaxpr)
    with jax.default_matmul_precision("highest"):
        expected = run("plain")(*(array.astype("f4") for array in inputs))
    for mine, plain in zip(
        *map(jax.tree.leaves, (run(implementation)(*inputs), expected)), strict=True
    ):
        assert np.linalg.norm(mine.astype("f4") - plain) < tolerance * np.linalg.norm(plain)


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="a TPU kernel, interpreted on CPU")
@pytest.mark.parametrize("mask", ["none", "by segment"])
def test_splash_equals_plain_attention(mask):
    compare("splash", MASKS[mask], jnp.float32, "pallas_call", 1e-5)


@pytest.mark.skipif(
    Device.of(jax.devices()[0]).attention_kernel != "cudnn", reason="cuDNN needs a GPU"
)
@pytest.mark.parametrize("mask", [*MASKS, "per example", "odd keys"])
def test_cudnn_equals_plain_attention(mask):
    dynamic = jnp.asarray(np.random.default_rng(1).random((2, LENGTH, LENGTH)) < 0.5)
    chosen = dynamic if mask == "per example" else MASKS.get(mask)
    compare(
        "cudnn",
        chosen,
        jnp.bfloat16,
        "dot_product_attention_fwd",
        2e-2,
        1089 if mask == "odd keys" else LENGTH,
    )


@pytest.mark.skipif(jax.default_backend() == "gpu", reason="traced for 8 devices on a CPU")
@pytest.mark.parametrize(
    ("queries", "keys", "mask"),
    [
        *[(64, 1089, None), (33, 33, None), (32, 40, "padded")],
        *[(69, 69, "causal"), (35, 40, "fixed"), (34, 41, "by row")],
    ],
)
def test_cudnn_is_given_lengths_that_jax_accepts_and_that_change_nothing(
    queries, keys, mask, monkeypatch
):
    random = np.random.default_rng(0)
    inputs = [
        jnp.asarray(random.normal(size=(4, 2, n, 8)), "bfloat16") for n in (queries, keys, keys)
    ]
    inputs[0], inputs[1] = inputs[0] + 1, inputs[1] - 1  # so a padded key of zeros would win
    visible = random.random((4, queries, keys)) < 0.7
    masks = {"causal": np.tri(queries, dtype=bool)[None], "fixed": visible[:1]}
    masks["padded"] = (np.arange(keys) < keys - 5)[None, None]
    mask = jnp.asarray(visible) if mask == "by row" else masks.get(mask)

    def gradient(implementation):
        def loss(*inputs):
            out = attend(*inputs, mask, None, implementation).astype("f4")
            return jnp.sin(out).sum(), out

        return jax.jit(jax.grad(loss, (0, 1, 2), has_aux=True))

    with on_mesh(make_mesh((2, 2, 2))), tracing_for(Device.named("A100")):
        lowered = gradient("cudnn").trace(*inputs).lower(lowering_platforms=("cuda",))
    assert "cudnn$fmha" in lowered.as_text()

    # XLA stands in for the kernel, with the same padding, masks and lengths.
    kernel = jax.nn.dot_product_attention
    monkeypatch.setattr(
        jax.nn,
        "dot_product_attention",
        lambda *qkv, implementation, **rest: kernel(*(a.astype("f4") for a in qkv), **rest),
    )
    mine, plain = (jax.tree.leaves(gradient(kind)(*inputs)) for kind in ("cudnn", "plain"))
    for ours, theirs in zip(
        *jax.tree.map(lambda a: np.asarray(a, "f4"), (mine, plain)), strict=True
    ):
        assert np.linalg.norm(ours - theirs) < 0.015 * np.linalg.norm(theirs)


@pytest.mark.parametrize(("length", "block"), [(64, 128), (512, 512), (1040, 384), (1400, 512)])
def test_splash_takes_large_blocks_that_add_little_padding(length, block):
    assert splash_block(length) == block


def assert_same_with_gradients(one, other, *shapes):
    random = np.random.default_rng(0)
    inputs = [random.standard_normal(shape, np.float32) for shape in shapes]

    def run(function):
        def loss(*inputs):
            out = function(*inputs)
            return jnp.sin(out).sum(), out

        return jax.tree.leaves(jax.jit(jax.grad(loss, range(len(inputs)), has_aux=True))(*inputs))

    with jax.default_matmul_precision("highest"):
        for mine, expected in zip(run(one), run(other), strict=True):
            np.testing.assert_allclose(mine, expected, atol=2e-4)


@pytest.mark.parametrize(("queries", "implementation"), [(4, "plain"), (5, "plain"), (4, "cudnn")])
def test_attending_to_a_context_equals_attending_to_its_keys_and_values(queries, implementation):
    def projected(query, context, kernel, bias):
        both = (context @ kernel + bias).reshape(2, 7, 3, 2, 4)
        return attend(query, *both.transpose(3, 0, 2, 1, 4))

    shapes = (2, 3, queries, 4), (2, 7, 12), (12, 24), (24,)
    ours = functools.partial(attend_to_context, implementation=implementation)
    assert_same_with_gradients(ours, projected, *shapes)


def test_prefixes_kept_apart_equal_one_whole_mask():
    rest = np.random.default_rng(1).random((2, 4, 10)) < 0.6
    apart = np.pad(np.kron(np.eye(2, dtype=bool), np.tri(3, dtype=bool)), [(0, 0), (0, 4)])
    whole = np.concatenate([[apart, apart], rest], 1)
    assert_same_with_gradients(
        lambda *inputs: attend(*inputs, PrefixMask(2, jnp.asarray(rest))),
        lambda *inputs: attend(*inputs, whole),
        *[(2, 3, 10, 4)] * 3,
    )
