"""The same model as a good PyTorch user would write it. Each function readies a job and returns it.

Its towers and beam search are those of `transformers`, where that is installed.
"""

from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from peer_torch import blocks
from speed_workload import IDS, Workload
from torch import nn

from aiem_jax.backbones.pretrained import configured_vit

try:
    import peer_transformers as towers
except ModuleNotFoundError:
    import peer_torch as towers  # type: ignore[no-redef]

Job = Callable[[], Any]

torch._dynamo.config.recompile_limit = 64  # one block's code serves every stack and every row
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def has_fast_bfloat16() -> bool:
    """Without hardware for it, PyTorch's bfloat16 is hundreds of times slower."""
    return (
        DEVICE == "cuda"
        or torch.cpu._is_amx_tile_supported()
        or torch.cpu._is_avx512_bf16_supported()
    )


DTYPE = torch.bfloat16 if has_fast_bfloat16() else torch.float32


def finished(result: Any) -> Any:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return result


def eagerly(job: Job) -> Job:
    return torch.compiler.set_stance("force_eager")(job)


def tensor(array: Any) -> torch.Tensor:
    return torch.as_tensor(array, device=DEVICE)


class Targets(NamedTuple):
    """Padded to the batch's longest. Only the real positions get logits."""

    inputs: torch.Tensor  # [segments, T]
    places: torch.Tensor  # [N], in the flattened inputs
    labels: torch.Tensor  # [N]

    @classmethod
    def of(cls, work: Workload) -> "Targets":
        rows = [torch.tensor(target) for video in work.targets() for target in video]
        labels = nn.utils.rnn.pad_sequence(rows, batch_first=True, padding_value=-1).to(DEVICE)
        inputs = F.pad(labels[:, :-1].clamp(min=0), (1, 0), value=IDS.bos)
        [places] = torch.where(labels.flatten() >= 0)
        return cls(inputs, places, labels.flatten()[places])


class Captioner(nn.Module):
    def __init__(self, work: Workload) -> None:
        super().__init__()
        model, sizes, text = work.settings.model, work.sizes, work.sizes.decoder.stack
        self.k = work.settings.retrieval.fusion_k
        self.project, self.context_norm = (
            nn.Linear(sizes.token_width, model.width),
            nn.LayerNorm(model.width),
        )
        self.queries = nn.Parameter(torch.randn(model.queries, model.width))
        self.positions = nn.Parameter(torch.randn(work.segments, 1, model.width))
        self.reducer, self.segments = (
            blocks(model.width, layers, model.heads, model.mlp_width)
            for layers in (model.reducer_layers, model.segment_layers)
        )
        self.fuse = nn.Linear(sizes.phrase_width, model.width)
        self.to_text = nn.Sequential(nn.LayerNorm(model.width), nn.Linear(model.width, text.width))
        self.text = towers.Text(text)
        embeddings, tokens = work.phrases()
        self.table, self.phrases = tensor(embeddings), tensor(tokens).long()

    def context(self, tokens: torch.Tensor) -> torch.Tensor:
        normed = F.layer_norm(tokens.to(DTYPE), tokens.shape[-1:])
        return self.context_norm(self.project(normed)).flatten(0, 1).to(DTYPE)

    def loss(self, states: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
        return F.cross_entropy(states @ self.text.embed.weight.T, labels)

    def prefix(self, tokens: torch.Tensor, pooled: torch.Tensor, past: Any = None) -> torch.Tensor:
        """[B, S, M, D] and [B, S, E] -> [B x S, prefix, D]. `past` is a live video's cache."""
        videos, segments = pooled.shape[:2]
        context = self.context(tokens)
        x = self.queries.expand(videos * segments, -1, -1)
        for block in self.reducer:
            x, _ = block(x, context)
        rows = (F.normalize(pooled.float(), dim=-1) @ self.table.T).topk(self.k).indices
        fused = self.fuse(self.table[rows].mean(2, keepdim=True).to(x.dtype))
        x = torch.cat([x.unflatten(0, (videos, segments)), fused], 2) + self.positions[-segments:]
        segment = torch.arange(segments, device=DEVICE).repeat_interleave(x.shape[2])
        mask = segment[:, None] >= segment if past is None else None
        x = x.flatten(1, 2)
        for layer, block in enumerate(self.segments):
            x, _ = block(x, attn_mask=mask, past=None if past is None else past[layer])
        visual = self.to_text(x).unflatten(1, (segments, -1)).flatten(0, 1)
        return torch.cat([visual, self.text.embed(self.phrases[rows[..., 0].flatten()])], 1)

    def forward(self, tokens: torch.Tensor, pooled: torch.Tensor, targets: Targets) -> torch.Tensor:
        embedded = torch.cat([self.prefix(tokens, pooled), self.text.embed(targets.inputs)], 1)
        states = self.text(embedded)[:, -targets.inputs.shape[1] :]
        return self.loss(states.flatten(0, 1)[targets.places], targets.labels)


def encoder(
    work: Workload, compile: bool
) -> Callable[[torch.Tensor], tuple[torch.Tensor, torch.Tensor]]:
    with torch.device(DEVICE):
        vit = towers.Vit(configured_vit(work.settings)).to(DTYPE).eval()
    if compile:
        for layer in vit.blocks:
            layer.compile()

    @torch.no_grad()
    def run(pixels: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        tokens, pooled = vit((pixels.permute(0, 3, 1, 2) / 127.5 - 1).to(DTYPE))
        return tokens.half(), pooled.half()

    return run


def encode(work: Workload, compile: bool) -> Job:
    run, pixels = encoder(work, compile), tensor(work.pixels())
    return lambda: finished(run(pixels))


def train(work: Workload, compile: bool, with_vit: bool) -> Job:
    with torch.device(DEVICE):
        model = Captioner(work)
    if compile:
        for block in (*model.reducer, *model.segments, *model.text.blocks):
            block.compile(dynamic=False)
        for name in ("context", "loss"):
            setattr(model, name, torch.compile(getattr(model, name), dynamic=False))
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, weight_decay=1e-5, fused=True)
    targets, stored = Targets.of(work), [tensor(array) for array in work.tokens()]
    vit, pixels = (encoder(work, compile), tensor(work.pixels())) if with_vit else (None, None)

    def step() -> torch.Tensor:
        tokens, pooled = vit(pixels) if vit else stored
        tokens = tokens.reshape(work.videos, work.segments, *tokens.shape[-2:])
        with torch.autocast(DEVICE, torch.bfloat16, enabled=torch.bfloat16 == DTYPE):
            loss = model(tokens, pooled.reshape(work.videos, work.segments, -1), targets)
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return finished(loss)

    return step


def decode(work: Workload, lengths: np.ndarray) -> Job:
    """Not compiled: the cache changes shape at each step, and compiling the rest gains nothing."""
    with torch.device(DEVICE):
        model = Captioner(work).to(DTYPE).eval()
    beams, shape = work.settings.decode.beams, work.settings.model
    tokens, pooled = (tensor(array[:1, : len(lengths), 0]) for array in work.tokens())
    cache = (shape.segment_layers, 1, (work.segments - 1) * (shape.queries + 1), 2 * shape.width)
    past = torch.randn(cache, dtype=DTYPE, device=DEVICE) if len(lengths) == 1 else None

    @torch.inference_mode()
    def run() -> torch.Tensor:
        bos = model.text.embed.weight[IDS.bos].expand(len(lengths), 1, -1)
        prefix = torch.cat([model.prefix(tokens, pooled, past), bos], 1)
        made = model.text.search(prefix, tensor(lengths), beams).cpu()
        assert ((made[::beams] != IDS.eos).sum(-1).numpy() + 1 == lengths).all()
        return made

    return run


def matmul(size: int) -> Job:
    a, b = torch.randn(2, size, size, dtype=DTYPE, device=DEVICE)
    return lambda: finished(a @ b)


def read_memory(size: int) -> Job:
    """Of so many bytes. A sum reads them three times as fast as a CPU's product with a vector."""
    matrix = torch.rand(size // 4 // 1024, 1024, device=DEVICE)
    return lambda: finished(matrix.sum())


def read_video(path: Path, count: int, size: int) -> dict[str, Job]:
    """By the name of each reader's module."""

    def with_decord() -> np.ndarray:
        import decord

        reader = decord.VideoReader(str(path), width=size, height=size)
        return reader.get_batch(
            ((np.arange(count) + 0.5) * len(reader) / count).astype(int)
        ).asnumpy()

    def with_torchcodec() -> torch.Tensor:
        from torchcodec.decoders import VideoDecoder

        reader = VideoDecoder(str(path), num_ffmpeg_threads=0)
        times = (np.arange(count) + 0.5) * (reader.metadata.duration_seconds or 0) / count
        frames = reader.get_frames_played_at(times.tolist()).data
        return F.interpolate(frames, (size, size), mode="bicubic", antialias=True)

    return {"decord": with_decord, "torchcodec": with_torchcodec}
