import jax
import jax.numpy as jnp
import numpy as np
import pytest

from aiem_jax.backbones import pretrained
from aiem_jax.decode import sentences
from aiem_jax.nn.adapters import new_adapters
from aiem_jax.nn.layers import log_probs_of
from aiem_jax.nn.runtime import Runtime
from aiem_jax.nn.sharding import on_mesh
from aiem_jax.nn.vision_language import PADDING, Decoder, ImageEncoder
from aiem_jax.train import mesh as meshes

pytestmark = pytest.mark.usefixtures("exact_products")


@pytest.fixture(scope="module")
def model(tiny_writer):
    """Its spec, its parameters, adapters that change something, ids and images."""
    spec, params = pretrained.load_writer(tiny_writer)
    random = np.random.default_rng(0)
    shapes = jax.eval_shape(lambda: new_adapters(jax.random.key(0), params["decoder"], 2))
    adapters = jax.tree.map(lambda a: random.normal(0, 0.1, a.shape).astype("f4"), shapes)
    ids = random.integers(10, spec.vocabulary_size, (4, 10))
    ids[:, 2:6], ids[0, :2] = spec.image_token, PADDING
    return spec, params, adapters, ids, random.integers(0, 256, (4, 32, 32, 3), np.uint8)


def merged(params, adapters):
    if "weight" in params:
        return {"weight": params["weight"] + (adapters["down"] @ adapters["up"]).T}
    return params | {name: merged(params[name], own) for name, own in adapters.items()}


def test_adapters_start_as_nothing_and_act_as_a_change_of_weights(model):
    spec, params, adapters, ids, _ = model
    params = jax.tree.map(np.float32, params["decoder"])
    logits = jax.jit(lambda **given: Decoder(spec).apply(given, ids, method="teacher_forced"))
    plain, adapted = logits(params=params), logits(params=params, adapters=adapters)
    fresh = jax.jit(new_adapters, static_argnums=2)(jax.random.key(0), params, 2)
    np.testing.assert_allclose(logits(params=params, adapters=fresh), plain, atol=1e-6)
    np.testing.assert_allclose(logits(params=merged(params, adapters)), adapted, atol=1e-4)
    assert np.abs(adapted - plain).max() > 0.1


@pytest.mark.skipif(jax.device_count() != 8, reason="needs 8 devices")
def test_a_mesh_gives_the_loss_gradients_and_words_of_one_device(model):
    spec, params, adapters, ids, images = model
    encoder, decoder = ImageEncoder(spec), Decoder(spec)

    def run(params, adapters, ids, images):
        tokens, _ = encoder.apply({"params": params}, images)

        def loss(adapters):
            variables = {"params": params["decoder"], "adapters": adapters}
            logits = decoder.apply(variables, ids[:, :-1], tokens, 3, method="teacher_forced")
            return -log_probs_of(ids[:, -3:], logits).mean()

        variables = {"params": params["decoder"]}
        prompt = sentences.read_prompt(decoder, variables, ids, tokens)
        words = sentences.search(decoder, variables, prompt, (4,), beams=2, length=3)
        return jax.value_and_grad(loss)(adapters), words

    def boxed(key):
        own = decoder.init(key, jnp.asarray(ids), method="teacher_forced")["params"]
        return encoder.init(key, images)["params"] | {"decoder": own}

    mesh = meshes.make_mesh((2, 2, 2))
    placed = meshes.place(params, meshes.shardings(jax.eval_shape(boxed, jax.random.key(0)), mesh))
    for matrix in jax.tree.leaves(placed["decoder"]):
        assert matrix.ndim == 1 or matrix.addressable_data(0).size == matrix.size // 4
    alone = jax.jit(run)(params, adapters, ids, images)
    with on_mesh(mesh):
        sharded = jax.jit(run)(placed, adapters, *meshes.place_batch((ids, images), mesh, 4))
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-4), sharded, alone)
    assert all(np.abs(gradient).max() > 0 for gradient in jax.tree.leaves(alone[0][1]))


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="it is a CPU that widens them")
def test_a_search_keeps_no_float32_copy_of_the_weights(model):
    spec, params, _, ids, _ = model
    decoder, variables = Decoder(spec, Runtime("bfloat16")), {"params": params["decoder"]}
    prompt = jax.eval_shape(lambda: sentences.read_prompt(decoder, variables, ids[:1], None))
    search = jax.jit(
        lambda *inputs: sentences.search(decoder, *inputs, (4,), length=3),
        compiler_options=sentences.compiler_options(),
    )
    scratch = search.lower(variables, prompt).compile().memory_analysis().temp_size_in_bytes
    assert scratch < sum(array.nbytes for array in jax.tree.leaves(variables)) / 2
