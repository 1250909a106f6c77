"""A sharded training loop of your own, around the library's model, batches and validation."""

import functools
import tempfile

import flax.linen as nn
import jax
import optax

import aiem_jax as aiem

config = aiem.default_config()  # the paper's model, cut down to learn toy features
config.vision.update(grid=1, tokens="pooled")
config.time.update(format="stream", frames_per_segment=4, segments=8, window=8, bins=4)
config.model.update(width=64, heads=4, mlp_width=128, queries=0, segment_layers=2)
config.decoder.update(name="", layers=1)
config.retrieval.update(prefix_k=0, fusion_k=0)
config.data.features_per_second = 2
config.train.update(steps=400, batch_size=8)
settings = aiem.load_settings(config)

mesh = aiem.make_mesh((1, jax.device_count(), 1))  # data, fsdp, tensor
optimizer = optax.adamw(optax.warmup_cosine_decay_schedule(0, 5e-3, 20, settings.train.steps))

with (
    tempfile.TemporaryDirectory() as folder,
    aiem.start_run(settings, aiem.write_toy_dataset(f"{folder}/data"), f"{folder}/run") as run,
):
    objective, frozen, key = run.job.objective, run.job.frozen(mesh), jax.random.key(0)

    def initial_state() -> tuple:
        params = objective.initial_params(key)  # each array names its logical axes
        return params, optimizer.init(params)

    layout = aiem.shardings(jax.eval_shape(initial_state), mesh)
    params, moments = jax.jit(lambda: nn.unbox(initial_state()), out_shardings=layout)()

    @functools.partial(jax.jit, out_shardings=(*layout, None), donate_argnums=(0, 1))
    def step(params: dict, moments: tuple, frozen: tuple, batch: tuple, number: int) -> tuple:
        def mean_loss(params: dict) -> jax.Array:
            total, tokens = objective.loss(params, frozen, batch, jax.random.fold_in(key, number))
            return total / tokens

        with aiem.on_mesh(mesh):
            loss, gradients = jax.value_and_grad(mean_loss)(params)
        updates, moments = optimizer.update(gradients, moments, params)
        return optax.apply_updates(params, updates), moments, loss

    for number, batch in enumerate(run.batches(mesh)):
        params, moments, loss = step(params, moments, frozen, batch, number)
        if loss.block_until_ready() and number % 100 == 0:
            print(f"step {number}: loss {loss:.3f}")

    run.export(params, f"{folder}/model")
    captioner = aiem.Captioner.load(f"{folder}/model")
    for event in captioner.caption_features(f"{folder}/data/features/val_0.npy"):
        print(f"{event.start:5.1f} - {event.end:5.1f}  {event.sentence}")
