"""This package's side of the speed benchmark. Each function readies a job and returns it."""

import itertools
import operator
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import flax.linen as nn
import jax
import numpy as np
import speed_ceiling as ceiling
from speed_workload import IDS, PHRASE_TOKENS, Workload

from aiem_jax.backbones.pretrained import configured_vit
from aiem_jax.decode.grammar import Rules
from aiem_jax.media.grids import grids
from aiem_jax.nn.layers import Params
from aiem_jax.nn.local_devices import LocalDevices
from aiem_jax.nn.products import product
from aiem_jax.nn.runtime import Runtime, for_inference, for_search
from aiem_jax.nn.sharding import to_device
from aiem_jax.nn.vit import encode_images
from aiem_jax.online.time_tokens import flops
from aiem_jax.online.time_tokens.batch import Batch, Example
from aiem_jax.online.time_tokens.batches import batches
from aiem_jax.online.time_tokens.configured import ConfiguredModel
from aiem_jax.online.time_tokens.decoding import Decoding, Weights
from aiem_jax.online.time_tokens.model import Clip
from aiem_jax.online.time_tokens.objective import Captioning, Frozen
from aiem_jax.phrases.retrieval import SHARED, PhraseIndex
from aiem_jax.platform import files
from aiem_jax.text.packing import pack_group
from aiem_jax.train.mesh import make_mesh, place, place_batch
from aiem_jax.train.prefetch import Prefetch
from aiem_jax.train.step import TrainStep

Job = Callable[[], Any]


def objective(work: Workload, with_vit: bool = False) -> Captioning:
    model = ConfiguredModel(work.settings, work.sizes, Runtime.of(work.settings.compute))
    return Captioning(model, configured_vit(work.settings) if with_vit else None)


def random_weights(shapes: Any) -> Any:
    random = np.random.default_rng(0)
    pool = random.standard_normal(1 << 22, np.float32) * 0.02

    def draw(path: Any, array: jax.ShapeDtypeStruct) -> np.ndarray:
        values = np.resize(pool[random.integers(1 << 20) :], array.shape)
        return values + (path[-1] == jax.tree_util.DictKey("scale"))

    return jax.tree.map_with_path(draw, nn.unbox(shapes))


def param_shapes(work: Workload) -> Params:
    return nn.unbox(jax.eval_shape(objective(work).initial_params, jax.random.key(0)))


def matmul(size: int, dtype: str) -> Job:
    a, b = to_device(np.random.default_rng(0).standard_normal((2, size, size), "f4").astype(dtype))
    run = jax.jit(lambda a, b: product("ni,io->no", a, b, dtype))
    return lambda: run(a, b).block_until_ready()


def phrase_index(work: Workload) -> PhraseIndex:
    embeddings, tokens = work.phrases()
    room = [(0, 0), (0, work.settings.retrieval.phrase_tokens - PHRASE_TOKENS)]
    arrays: Any = (
        embeddings,
        np.pad(tokens, room, constant_values=-1),
        np.full(len(tokens), SHARED, np.int32),
    )
    return PhraseIndex(*arrays)


def encoder(work: Workload) -> Callable[[Any], Any]:
    whole = objective(work, with_vit=True)
    params = to_device(for_inference(random_weights(whole.abstract_vit()), whole.model.runtime))
    return lambda pixels: encode_images(whole.vit, True, params, pixels)


def encode(work: Workload) -> Job:
    run, pixels = encoder(work), to_device(work.pixels())
    return lambda: jax.block_until_ready(run(pixels))


class Training:
    def __init__(self, work: Workload) -> None:
        self.work, self.mesh, whole = work, make_mesh((1, 1, 1)), objective(work)
        self.train_step = TrainStep(whole, work.settings, self.mesh)
        self.state = self.train_step.initial_state()
        self.frozen = place(*whole.arrange(Frozen(phrase_index(work)), self.mesh))
        self.votes = place_batch(np.zeros(1, bool), self.mesh, 1)
        tokens, pooled = work.tokens()
        length = work.sizes.packed_length
        targets = jax.tree.map(
            lambda *rows: np.stack(rows), *pack_group(work.targets(), IDS, length)
        )
        videos = np.arange(work.videos, dtype=np.int32)
        self.rows = Batch(
            np.ones(pooled.shape[:3], bool), videos, videos >= 0, targets, pooled, tokens
        )
        self.batch = place_batch(self.rows, self.mesh, work.videos)

    @property
    def flops(self) -> float:
        work = self.work
        return flops.step_flops(work.settings, work.sizes, work.lengths().sum())

    @property
    def costs(self) -> list[ceiling.Cost]:
        return ceiling.step(self.flops, self.train_step.abstract.params)

    def take(self, batch: Batch) -> Any:
        self.state, metrics = self.train_step.step(self.state, self.frozen, batch, self.votes)
        return metrics

    def __call__(self) -> Any:
        return jax.block_until_ready((self.take(self.batch), self.state))

    def with_input(self, steps: int, stored_videos: int = 128) -> tuple[float, float]:
        """Seconds a step, and the share spent waiting, with tokens read from files."""
        work, rows = self.work, self.rows
        with tempfile.TemporaryDirectory() as folder:
            store: Any = FolderOfTokens(Path(folder), work)
            for video, part in itertools.product(range(stored_videos), ("tokens", "pooled")):
                files.save_array(
                    store.path(video, part), getattr(rows, part)[video % work.videos, :, 0]
                )
            images = np.arange(work.segments)
            examples: Any = (
                (
                    video,
                    video,
                    Example(
                        images,
                        jax.tree.map(operator.itemgetter(video % work.videos), rows.targets),
                        True,
                    ),
                )
                for video in itertools.cycle(range(stored_videos))
            )
            gathered = batches(examples, work.videos, store, work.sizes)
            with Prefetch(
                place_batch(batch, self.mesh, work.videos) for batch in gathered
            ) as ready:
                unread = []
                for step in range(-10, steps):
                    if step == 0:
                        started, waited = time.perf_counter(), ready.waited
                    unread.append(self.take(ready.get()))
                    if len(unread) > 2:
                        jax.device_get(unread.pop(0))
                jax.block_until_ready(self.state)
                seconds = time.perf_counter() - started
        return seconds / steps, (ready.waited - waited) / seconds


class FolderOfTokens:
    """What `batches` reads of a token store."""

    from_features, has_patches = False, True

    def __init__(self, folder: Path, work: Workload) -> None:
        self.folder, self.settings = folder, work.settings

    def path(self, video: int, part: str) -> Path:
        return self.folder / f"{video}.{part}.npy"

    def read(self, video: int, part: str, images: np.ndarray, into: np.ndarray) -> None:
        np.take(files.load_array(self.path(video, part)), images, 0, into, "clip")


def decoder(work: Workload, lengths: np.ndarray) -> Callable[[Any, Any], Any]:
    """Captions as many segments as there are `lengths`; a single one comes late in its video."""
    model = objective(work).model
    params = for_search(random_weights(param_shapes(work)), model.runtime)
    words: Any = np.arange(IDS.size) < IDS.text
    device = LocalDevices(1)
    weights = device.replicate(Weights(params, words, phrase_index(work)))
    memory = model.empty_memory(1, cached=len(lengths) == 1)
    memory = to_device(memory._replace(seen=memory.seen + work.segments - len(lengths)))
    first, last = np.zeros_like(lengths), np.full_like(lengths, IDS.bins - 1)
    rules = to_device(Rules(*np.array([first, first, last, lengths, lengths], np.int32)))
    decoding, valid = Decoding(model, IDS), to_device(np.ones((1, len(lengths), 1), bool))

    def run(tokens: Any, pooled: Any) -> Any:
        clip = Clip(
            pooled.reshape(*valid.shape, -1),
            tokens.reshape(*valid.shape, *tokens.shape[-2:]),
            valid,
        )
        beams = jax.device_get(device.map(decoding, weights, clip, memory, rules)[0].beams)
        made = (beams.tokens[:, 0] != IDS.eos).sum(-1) + 1
        assert (made == lengths).all(), f"decoded {made}, not {lengths}"
        return beams

    return run


def decode(work: Workload, lengths: np.ndarray) -> Job:
    run = decoder(work, lengths)
    tokens, pooled = to_device([array[:1, : len(lengths)] for array in work.tokens()])
    return lambda: run(tokens, pooled)


def live_segment(work: Workload, length: int) -> Job:
    """From a segment's frames in host memory to its beams there."""
    see, say, vision = encoder(work), decoder(work, np.array([length])), work.settings.vision
    frames = list(work.pixels()[:1, : vision.frame_size, : vision.frame_size]) * vision.grid**2
    return lambda: say(*see(np.stack(list(grids(frames, vision.grid)))))


def read_video(path: Path, count: int, size: int) -> Job:
    from aiem_jax.media import video

    def run() -> np.ndarray:
        times = (np.arange(count) + 0.5) * video.duration(path) / count
        with video.Video(path) as source:
            return np.stack(list(source.frames(times.tolist(), size)))

    return run
