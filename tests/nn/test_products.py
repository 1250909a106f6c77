import functools

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from aiem_jax.nn.layers import StackSpec, dropout
from aiem_jax.nn.products import product
from aiem_jax.nn.runtime import Runtime, for_search
from aiem_jax.nn.text import TextSpec, TextTransformer

pytestmark = pytest.mark.usefixtures("exact_products")


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-5), ("bfloat16", 0.1)])
@pytest.mark.parametrize("subscripts", ["ni,io->no", "btd,vd->btv", "bhqk,bhkd->bhqd"])
def test_a_product_and_its_gradients_are_those_of_einsum(subscripts, dtype, tolerance):
    random = np.random.default_rng(0)
    x, y, weights = (
        random.standard_normal([2 + ord(axis) % 5 for axis in axes], np.float32)
        for axes in subscripts.replace("->", ",").split(",")
    )

    def through(multiply, x):
        def loss(x, y):
            return (multiply(subscripts, x, y) * weights).sum()

        return jax.jit(lambda x, y: (multiply(subscripts, x, y), *jax.grad(loss, (0, 1))(x, y)))(
            x, y
        )

    ours = through(product, x.astype(jnp.dtype(dtype)))
    assert [array.dtype.name for array in ours] == ["float32", dtype, "float32"]
    for mine, theirs in zip(ours, through(jnp.einsum, x), strict=True):
        np.testing.assert_allclose(mine.astype("float32"), theirs, atol=tolerance)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_product_works_under_jvp_vmap_and_second_derivatives(dtype):
    random = np.random.default_rng(0)
    x, y = (jnp.asarray(random.normal(size=shape), dtype) for shape in [(4, 3, 5), (5, 6, 3)])

    def transformed(multiply):
        def one(x, y):
            return jnp.sin(multiply("ni,io->no", x, y).astype("float32") / 4).sum()

        mapped = jax.vmap(one, (1, 2))
        shared = jax.vmap(one, (1, None))(x, y[..., 0])
        return shared, *jax.jvp(mapped, (x, y), (x, y)), jax.hessian(one)(x[:, 0], y[..., 0])

    for mine, theirs in zip(
        *(jax.jit(lambda f=f: transformed(f))() for f in (product, jnp.einsum)), strict=True
    ):
        np.testing.assert_allclose(mine.astype("f4"), theirs.astype("f4"), atol=0.05)


def test_few_rows_give_the_same_logits_and_gradients_with_the_matrices_first(monkeypatch):
    text = TextTransformer(TextSpec(stack=StackSpec(16, 1, 2, 32), vocabulary_size=40))
    x = np.random.default_rng(0).normal(size=(2, 3, 16)).astype("f4")
    params = {"text": nn.unbox(text.init(jax.random.key(0), x))["params"]}

    def logits(params):
        run = functools.partial(
            text.apply, {"params": params["text"]}, method=lambda own, x: own.logits(own(x)[0])
        )
        return jax.jit(jax.vmap(jax.value_and_grad(lambda x: jnp.sin(run(x)).sum())))

    expected = logits(params)(x[None])
    for module in "products", "runtime":
        monkeypatch.setattr(f"aiem_jax.nn.{module}.LARGE_MATRIX", 1)
    turned = for_search(params, Runtime())
    assert turned["text"]["stack"]["block_0"]["mlp"]["up"]["weight"].shape == (32, 16)
    assert "optimization_barrier" in logits(turned).lower(x[None]).as_text()
    for mine, theirs in zip(logits(turned)(x[None]), expected, strict=True):
        np.testing.assert_allclose(mine, theirs, atol=1e-4)


def test_dropout_keeps_its_share_independently():
    class Twice(nn.Module):
        def __call__(self, x):
            return dropout(self, x, 0.3), dropout(self, x, 0.3)

    run = jax.jit(lambda key: Twice().apply({}, jnp.ones((400, 256)), rngs={"dropout": key}))
    (first, second), (later, _) = (np.array(run(jax.random.key(n))) for n in range(2))
    assert (first == 0).mean() == pytest.approx(0.3, abs=0.01)
    assert first.mean() == pytest.approx(1, abs=0.01)
    for other in (second, later, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.015
