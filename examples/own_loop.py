"""A sharded training loop of your own, around the library's model and batches."""

import tempfile

import flax.linen as nn
import jax
import optax

import aiem_jax as aiem

folder, settings = tempfile.TemporaryDirectory(), aiem.load_settings(aiem.toy_config())
data, model = aiem.write_toy_dataset(f"{folder.name}/data"), f"{folder.name}/model"
mesh = aiem.make_mesh((1, jax.device_count(), 1))  # data, fsdp, tensor
optimizer = optax.adamw(optax.warmup_cosine_decay_schedule(0, 5e-3, 20, settings.train.steps))

with folder, aiem.start_run(settings, data, f"{folder.name}/run") as run:
    objective, frozen, key = run.job.objective, run.job.frozen(mesh), jax.random.key(0)

    def initial_state() -> tuple:
        params = objective.initial_params(key)  # each array names its logical axes
        return params, optimizer.init(params)

    layout = aiem.shardings(jax.eval_shape(initial_state), mesh)
    params, moments = jax.jit(lambda: nn.unbox(initial_state()), out_shardings=layout)()

    @aiem.on_mesh(mesh)
    def mean_loss(params: dict, frozen: tuple, batch: tuple, number: int) -> jax.Array:
        total, tokens = objective.loss(params, frozen, batch, jax.random.fold_in(key, number))
        return total / tokens

    @jax.jit(out_shardings=(*layout, None), donate_argnums=(0, 1))
    def step(params: dict, moments: tuple, *inputs: object) -> tuple:
        loss, gradients = jax.value_and_grad(mean_loss)(params, *inputs)
        updates, moments = optimizer.update(gradients, moments, params)
        return optax.apply_updates(params, updates), moments, loss

    for number, batch in enumerate(run.batches(mesh)):
        params, moments, loss = step(params, moments, frozen, batch, number)
        if loss.block_until_ready() and number % 100 == 0:
            print(f"step {number}: loss {loss:.3f}")
    run.export(params, model)
    print(aiem.Captioner.load(model).caption_features(f"{data.inputs.features[0]}/val_0.npy"))
