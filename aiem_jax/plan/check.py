"""Tries this machine's devices on the paper's model, with random data and no downloads."""

import functools
import math
import tempfile
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from etils import epath
from jax.sharding import NamedSharding

from aiem_jax.decode.grammar import Rules
from aiem_jax.errors import AiemError
from aiem_jax.nn.attention import attend
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.nn.runtime import for_search
from aiem_jax.nn.sharding import on_mesh, spec
from aiem_jax.online.text_decoder import assumed_ids
from aiem_jax.online.time_tokens import flops
from aiem_jax.online.time_tokens.batch import Batch
from aiem_jax.online.time_tokens.decoding import Decoding, Weights
from aiem_jax.online.time_tokens.stage import TimeTokenStage
from aiem_jax.plan.estimate import Plan
from aiem_jax.plan.topology import GPU_SHARE, Topology
from aiem_jax.platform import files, hosts
from aiem_jax.platform.devices import Device, peak_flops
from aiem_jax.settings import Settings
from aiem_jax.text.packing import Balanced, group_size
from aiem_jax.text.time_tokens import time_format
from aiem_jax.text.tokens import pack
from aiem_jax.train import mesh as meshes
from aiem_jax.train.checkpoints import Saver
from aiem_jax.train.model_folder import lone_checkpointer
from aiem_jax.train.spare_memory import memory_limit

STEPS = 10  # that are timed, after one that compiles
SPOKEN = 13  # tokens in every second segment's target, which is about YouCook2's mean
TOLERANCES = {"float32": 1e-4, "bfloat16": 2e-2}
TINY = {"vision.frame_size": 14, "time.segments": 4, "retrieval.max_phrases": 100}
TINY |= {"model.width": 64, "model.mlp_width": 128, "model.queries": 4, "decode.beams": 2}
TINY |= {"model.reducer_layers": 1, "model.segment_layers": 1, "decoder.layers": 1}


class Check:
    """Each part gives a line for the user, or raises an `AiemError`. All hosts run them in turn."""

    def __init__(self, workdir: str | None = None) -> None:
        self.workdir, self.device = workdir, Device.of(jax.local_devices()[0])
        self.tiny = self.device.platform == "cpu"
        self.plan = self._fitting_plan()
        [self.step] = self.plan.stages
        self.settings, self.model = self.plan.settings, self.step.objective.model
        self.mesh = self.plan.mesh
        self.ids = assumed_ids(self.settings, time_format(self.settings.time).bins)

    def _fitting_plan(self) -> Plan:
        count, settings = jax.device_count(), Settings().override({"train.warmup_steps": 0})
        settings = settings.override({**TINY, "decoder.name": ""}) if self.tiny else settings
        rows = settings.train.batch_size
        settings = settings.override({"train.batch_size": rows + -rows % count})
        usable = min(hosts.gather(memory_limit()))
        topology = Topology(
            self.device, count, usable / (GPU_SHARE if self.device.capability else 1)
        )
        plan = Plan(settings, [TimeTokenStage.assumed(settings)], topology, here=True)
        if not usable or plan.memory().total <= topology.usable:
            return plan
        if (changes := plan.what_would_fit()) is None:
            raise AiemError(f"the paper's model does not fit in {usable / 1e9:.1f} GB a device")
        settings = settings.override(changes)
        return Plan(settings, [TimeTokenStage.assumed(settings)], topology, here=True)

    def run(self) -> Iterator[tuple[str, str]]:
        for part in (self.devices, self.attention, self.training, self.checkpoint, self.decoding):
            try:
                yield part.__name__, part()
            except jax.errors.JaxRuntimeError as error:
                cause = str(error).partition("\n")[0]
                raise AiemError(f"the check of {part.__name__} failed: {cause}") from None

    def devices(self) -> str:
        runtime, train = self.model.runtime, self.settings.train
        text = f"{jax.device_count()} x {self.device.kind} on {jax.process_count()} process(es), "
        text += (
            f"{runtime.dtype}, {runtime.attention} attention, {meshes.describe(self.plan.shape)}"
        )
        if train.accumulate > 1 or runtime.remat:
            text += f", train.accumulate={train.accumulate} compute.remat={runtime.remat} to fit"
        return text

    def attention(self) -> str:
        """The kinds of attention that the model has, against JAX's plain one in float32."""
        runtime, rows = self.model.runtime, self.mesh.size
        patches, segment = (81, 5) if self.tiny else (1089, 65)
        block = np.arange(16 * segment) // segment
        random = np.random.default_rng(0)
        kinds = {
            "the reducer's": (64, patches, None),
            "the segments'": (len(block), len(block), (block[:, None] >= block)[None]),
            "the prefixes'": (69, 69, np.tri(69, dtype=bool)[None]),
            "the targets'": (33, patches, random.random((1, 33, patches)) < 0.5),
        }
        worst = 0.0
        for name, (queries, keys, mask) in kinds.items():
            shapes = [
                jax.ShapeDtypeStruct((rows, 4, n, 64), runtime.dtype) for n in (queries, keys, keys)
            ]
            compare = functools.partial(_error, runtime.attention, mask, name == "the targets'")
            inputs = self._random(shapes, "batch")
            with on_mesh(self.mesh):
                error = float(jax.jit(compare)(*inputs))
            if not error < TOLERANCES[runtime.dtype]:
                raise AiemError(
                    f"{runtime.attention} attention is wrong here: {name} is {error:.2g} from the "
                    "exact result. Train with --config.compute.attention=plain"
                )
            worst = max(worst, error)
        return f"{runtime.attention}, with its gradients, is within {worst:.1e} of the exact result"

    def training(self) -> str:
        train_step = self.step.train_step
        batch, frozen, started = self._batch(), self._frozen(), time.perf_counter()
        train_step.compile(frozen, batch)
        state, first = jax.block_until_ready(
            train_step.step(train_step.initial_state(), frozen, batch)
        )
        compiled = time.perf_counter()
        for _ in range(STEPS):
            state, last = train_step.step(state, frozen, batch)
        self.state, self.abstract = jax.block_until_ready(state), train_step.abstract
        seconds = (time.perf_counter() - compiled) / STEPS
        before, after = float(first.loss), float(last.loss)
        if not (abs(before - math.log(self.ids.size)) < 1 and after < before):
            raise AiemError(f"training went wrong: the loss went from {before:.3f} to {after:.3f}")

        tokens, train = float(last.tokens), self.settings.train
        rate = flops.step_flops(self.settings, self.model.sizes, tokens) / seconds
        peak = peak_flops(self.device.kind)
        mfu = f"{rate / (peak * self.mesh.size):.0%} MFU" if peak else "MFU unknown"
        return (
            f"{'a tiny model' if self.tiny else 'the paper-size model'} at a batch of "
            f"{train.batch_size}, compiled in {compiled - started:.0f} s; loss {before:.2f} to "
            f"{after:.2f}\n{seconds * 1000:.0f} ms a step, {rate / 1e12:.3g} TFLOP/s, {mfu}\n"
            f"at that rate, the paper's {Settings().train.steps:,} steps take "
            f"{_paper_flops() / rate / 3600:,.1f} hours"
        )

    def checkpoint(self) -> str:
        started, note = time.perf_counter(), ""
        with ExitStack() as cleanup:
            if self.workdir:
                name = hosts.from_first(lambda: f"check-{uuid.uuid4().hex}")
                folder = files.absolute(self.workdir) / name
                hosts.on_first(lambda: folder.mkdir(parents=True))
                if hosts.is_first():
                    cleanup.callback(files.remove, folder)
            else:
                folder = epath.Path(cleanup.enter_context(tempfile.TemporaryDirectory()))
            if self.workdir or jax.process_count() == 1:
                saver = Saver(folder)
                saver.save(STEPS, self.state)
                saver.wait()
                saved, restored = self.state, saver.restore(STEPS, self.abstract)
            else:
                note = ", by the first host alone; --workdir tries a folder that all share"
                saved = restored = jax.device_get(meshes.to_local_device(self.state, self.mesh))
                if hosts.is_first():
                    with lone_checkpointer() as checkpointer:
                        checkpointer.save(folder / "own", saved)
                        restored = checkpointer.restore(folder / "own", item=saved)
            if not all(hosts.gather(bool(_equal(saved, restored)))):
                raise AiemError(f"a checkpoint in {folder.parent} came back changed")
        size = sum(array.nbytes for array in jax.tree.leaves(saved)) / 1e6
        return f"{size:,.0f} MB saved and restored in {time.perf_counter() - started:.1f} s{note}"

    def decoding(self) -> str:
        """Every device captions the same video, with targets of the lengths that it is told."""
        devices, model, ids = LocalDevices(), self.model, self.ids
        params = for_search(meshes.to_local_device(self.state.params, self.mesh), model.runtime)
        phrases = meshes.to_local_device(self._frozen(), self.mesh).phrases
        weights = devices.replicate(Weights(params, np.arange(ids.size) < ids.text, phrases, 1.0))
        segments, random = self.settings.time.segments, np.random.default_rng(0)
        clip = jax.tree.map(
            lambda a: np.repeat(random.normal(size=a.shape).astype(a.dtype), len(devices), 0),
            model.clip_shapes(1, segments),
        )
        lengths = np.tile(self._lengths(), len(devices))
        rules = Rules(*np.array(np.broadcast_arrays(0, 0, ids.bins - 1, lengths, lengths), "i4"))
        inputs = devices.split((clip, model.empty_memory(len(devices), cached=False), rules))
        for _ in range(2):  # the first compiles
            started = time.perf_counter()
            beams = jax.device_get(devices.map(Decoding(model, ids), weights, *inputs)[0].beams)
            seconds = time.perf_counter() - started
        made = (beams.tokens[:, 0] != ids.eos).sum(-1) + 1
        scores = beams.scores[:, 0].reshape(len(devices), -1)
        if (made != lengths).any() or not np.allclose(scores, scores[0], rtol=0.05):
            raise AiemError("decoding went wrong: the devices disagree, or broke the grammar")
        return f"a video of {segments} segments on each device in {seconds * 1000:.0f} ms"

    def _lengths(self) -> np.ndarray:
        return np.resize([SPOKEN, 1], self.settings.time.segments)

    def _batch(self) -> Batch:
        ids, train = self.ids, self.settings.train
        shapes, videos = (
            self.step.stage.batch_shapes(train.batch_size),
            np.arange(train.batch_size, dtype="i4"),
        )
        event = [ids.first_time, ids.first_time + 1, *range(SPOKEN)]
        targets = [[*event[: length - 1], ids.eos] for length in self._lengths()]
        row = pack(targets, ids, self.model.sizes.packed_length)
        # Each row takes the next one's segments, so that they move among devices as in training.
        group = group_size(train.batch_size // train.accumulate)
        prefixes = (videos[:, None] // train.accumulate + 1) % group * len(targets)
        dealt = (
            *(np.tile(array, (len(videos), 1)) for array in row),
            prefixes + np.arange(len(targets), dtype="i4"),
        )
        small = np.ones(shapes.valid.shape, bool), videos, videos >= 0, Balanced._make(dealt)
        layout = jax.tree.map(lambda _: meshes.batch_sharding(self.mesh), small)
        return Batch(*meshes.place(small, layout), *self._random(shapes[4:6], "batch"))

    def _frozen(self) -> Any:
        return self._random(self.step.frozen, scale=self.model.sizes.phrase_width**-0.5)

    def _random(self, shapes: Any, *axes: str, scale: float = 1.0) -> Any:
        """Made on the devices. Integers are all 0."""

        def draw() -> Any:
            leaves, tree = jax.tree.flatten(shapes)
            keys = jax.random.split(jax.random.key(0), len(leaves))
            pairs = zip(keys, leaves, strict=True)
            drawn = [(scale * jax.random.normal(key, a.shape)).astype(a.dtype) for key, a in pairs]
            return jax.tree.unflatten(tree, drawn)

        return jax.jit(draw, out_shardings=NamedSharding(self.mesh, spec(*axes)))()


def _error(implementation: str, mask: Any, by_row: bool, *inputs: jax.Array) -> jax.Array:
    """The largest relative error of an attention's result and gradients."""
    given = jnp.repeat(mask, len(inputs[0]), 0) if by_row else mask

    def exact(*arrays: jax.Array) -> jax.Array:
        logits = jnp.einsum("bhqd,bhkd->bhqk", *arrays[:2], precision="highest") / 8
        weights = jax.nn.softmax(logits, where=None if mask is None else mask[:, None])
        return jnp.einsum("bhqk,bhkd->bhqd", weights, arrays[2], precision="highest")

    def with_gradients(function: Any, *arrays: jax.Array) -> list[jax.Array]:
        out, backward = jax.vjp(function, *arrays)
        return [array.astype("f4") for array in (out, *backward(arrays[0]))]

    ours = with_gradients(lambda *qkv: attend(*qkv, given, None, implementation), *inputs)  # type: ignore[call-arg]
    right = with_gradients(exact, *(array.astype("f4") for array in inputs))
    norm = jnp.linalg.vector_norm
    errors = jnp.array([norm(a - b) / norm(b) for a, b in zip(ours, right, strict=True)])
    return jnp.nan_to_num(errors, nan=jnp.inf).max()


@jax.jit
def _equal(one: Any, other: Any) -> jax.Array:
    return jnp.array(jax.tree.leaves(jax.tree.map(jnp.array_equal, one, other))).all()


def _paper_flops() -> float:
    settings = Settings()
    sizes = TimeTokenStage.assumed(settings).sizes
    tokens = settings.train.batch_size * settings.time.segments * (SPOKEN + 1) / 2
    return settings.train.steps * flops.step_flops(settings, sizes, tokens)
