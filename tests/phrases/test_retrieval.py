import re

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aiem_jax.nn.sharding import spec
from aiem_jax.phrases.retrieval import NO_VIDEO, PhraseIndex, retrieve
from aiem_jax.settings import Retrieval
from aiem_jax.train.mesh import make_mesh

SETTINGS = Retrieval(prefix_k=2, fusion_k=10)
run = jax.jit(retrieve, static_argnums=1)


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


def table(random, rows, maps=None):
    tokens = random.integers(50, size=(rows, 3), dtype=np.int32)
    return PhraseIndex(
        unit(random.normal(size=(rows, 8))).astype("f4"), tokens, random.integers(-1, 3, rows), maps
    )


@pytest.mark.parametrize("mapped", [False, True])
@given(seed=st.integers(0, 10_000))
@settings(max_examples=10)
def test_retrieval_equals_numpys(mapped, seed):
    random = np.random.default_rng(seed)
    index = table(random, 60, random.normal(size=(3, 9, 8)).astype("f4") if mapped else None)
    pooled, videos = random.normal(size=(3, 4, 2, 8)).astype("f4"), np.array([1, 2, NO_VIDEO])
    found = run(index, SETTINGS, pooled, videos, np.ones(3, bool))
    for row, fold in enumerate([1, 0, 2]):  # the last map is for videos outside training
        queries = unit(unit(pooled[row]).mean(1))
        if mapped:
            queries = queries @ index.maps[fold, :-1] + index.maps[fold, -1]
        cosines = np.where(index.owners == videos[row], -np.inf, unit(queries) @ index.embeddings.T)
        best = np.argsort(-cosines)[:, :10]
        np.testing.assert_array_equal(found.rows[row], best)
        np.testing.assert_array_equal(found.tokens[row], index.tokens[best[:, :2]])
        np.testing.assert_allclose(found.fused[row], index.embeddings[best].mean(1), atol=1e-6)


def test_a_table_smaller_than_k_gives_what_it_has():
    random = np.random.default_rng(0)
    index = table(random, 3).replace(owners=np.array([-1, 0, -1]))
    found = run(index, SETTINGS, random.normal(size=(1, 1, 1, 8)), np.array([0]), np.ones(1, bool))
    assert sorted(found.rows.ravel().tolist()) == [-1] * 8 + [0, 2]
    np.testing.assert_allclose(found.fused[0, 0], index.embeddings[[0, 2]].mean(0), atol=1e-6)


@pytest.mark.parametrize("sharded", [False, True])
def test_on_a_mesh_no_device_holds_the_whole_batchs_cosines(sharded):
    random, mesh, videos, segments, rows = (
        np.random.default_rng(0),
        make_mesh((2, 2, 2)),
        8,
        3,
        1000,
    )
    index = table(random, rows)
    inputs = random.normal(size=(videos, segments, 1, 8)), np.arange(videos), np.ones(videos, bool)
    expected = run(index, SETTINGS, *inputs)
    layout = jax.NamedSharding(mesh, spec("phrases") if sharded else spec())
    index = jax.device_put(index.replace(sharded=sharded), layout)
    with jax.set_mesh(mesh):
        inputs = jax.device_put(inputs, spec("batch"))
        compiled = run.lower(index, SETTINGS, *inputs).compile()
        np.testing.assert_array_equal(compiled(index, *inputs).rows, expected.rows)
    shapes = re.findall(r"f32\[([\d,]+)\]", compiled.as_text())
    assert (
        max(np.prod(list(map(int, shape.split(",")))) for shape in shapes)
        < videos * segments * rows
    )
