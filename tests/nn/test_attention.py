import jax
import jax.numpy as jnp
import numpy as np
import pytest

from aiem_jax.nn.attention import PrefixMask, attend, attend_to_context

LENGTH = 130  # no multiple of a kernel's block
MASKS = {
    "none": None,
    "causal": np.tri(LENGTH, dtype=bool)[None],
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


@pytest.mark.skipif(jax.default_backend() != "gpu", reason="cuDNN needs a GPU")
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


def test_attending_to_a_context_equals_attending_to_its_keys_and_values():
    def projected(query, context, kernel, bias):
        both = (context @ kernel + bias).reshape(2, 7, 3, 2, 4)
        return attend(query, *both.transpose(3, 0, 2, 1, 4))

    shapes = (2, 3, 5, 4), (2, 7, 12), (12, 24), (24,)
    assert_same_with_gradients(attend_to_context, projected, *shapes)


def test_prefixes_kept_apart_equal_one_whole_mask():
    rest = np.random.default_rng(1).random((2, 4, 10)) < 0.6
    apart = np.pad(np.kron(np.eye(2, dtype=bool), np.tri(3, dtype=bool)), [(0, 0), (0, 4)])
    whole = np.concatenate([[apart, apart], rest], 1)
    assert_same_with_gradients(
        lambda *inputs: attend(*inputs, PrefixMask(2, jnp.asarray(rest))),
        lambda *inputs: attend(*inputs, whole),
        *[(2, 3, 10, 4)] * 3,
    )
