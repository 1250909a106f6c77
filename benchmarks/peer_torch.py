"""The peer's block, and its two towers for a machine that has PyTorch alone."""

from typing import Any

import torch
import torch.nn.functional as F
from speed_workload import IDS
from torch import nn

from aiem_jax.nn.layers import StackSpec
from aiem_jax.nn.vit import VitSpec

NAME = "PyTorch alone"


class Block(nn.Module):
    def __init__(self, width: int, heads: int, mlp_width: int) -> None:
        super().__init__()
        self.heads = heads
        self.norm_1, self.norm_2 = nn.LayerNorm(width), nn.LayerNorm(width)
        self.q, self.kv, self.out = (
            nn.Linear(width, width),
            nn.Linear(width, 2 * width),
            nn.Linear(width, width),
        )
        self.mlp = nn.Sequential(
            nn.Linear(width, mlp_width), nn.GELU(), nn.Linear(mlp_width, width)
        )

    def forward(
        self, x: torch.Tensor, context: Any = None, past: Any = None, **mask: Any
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """The output, and the keys and values so far."""
        normed = self.norm_1(x)
        kv = self.kv(normed if context is None else context)
        kv = kv if past is None else torch.cat([past, kv], 1)
        q, k, v = (
            t.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for t in (self.q(normed), *kv.chunk(2, -1))
        )
        attended = F.scaled_dot_product_attention(q, k, v, **mask)
        x = x + self.out(attended.transpose(1, 2).flatten(2))
        return x + self.mlp(self.norm_2(x)), kv


def blocks(width: int, layers: int, heads: int, mlp_width: int) -> nn.ModuleList:
    return nn.ModuleList(Block(width, heads, mlp_width) for _ in range(layers))


class Vit(nn.Module):
    def __init__(self, spec: VitSpec) -> None:
        super().__init__()
        stack, width = spec.stack, spec.stack.width
        self.patch = nn.Conv2d(3, width, spec.patch_size, spec.patch_size)
        self.positions = nn.Parameter(torch.randn(spec.patches + 1, width))
        self.norm = nn.LayerNorm(width)
        self.blocks = blocks(width, stack.layers, stack.heads, stack.mlp_width)
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, spec.pooled_width))

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        patches = self.patch(images).flatten(2).transpose(1, 2)
        x = self.norm(F.pad(patches, (0, 0, 1, 0)) + self.positions)
        for block in self.blocks:
            x, _ = block(x)
        return x[:, 1:], self.head(x[:, 0])


class Text(nn.Module):
    def __init__(self, text: StackSpec) -> None:
        super().__init__()
        self.embed, self.norm = nn.Embedding(IDS.size, text.width), nn.LayerNorm(text.width)
        nn.init.normal_(self.embed.weight, std=0.02)
        self.positions = nn.Parameter(0.02 * torch.randn(256, text.width))
        self.blocks = blocks(text.width, text.layers, text.heads, text.mlp_width)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        """Embedded [rows, T, D] -> the last layer's outputs."""
        return self._read(x, [None] * len(self.blocks))[0]

    def _read(self, x: torch.Tensor, past: list[Any]) -> tuple[torch.Tensor, list[Any]]:
        start = 0 if past[0] is None else past[0].shape[1]
        x, cache = x + self.positions[start : start + x.shape[1]], []
        for block, before in zip(self.blocks, past, strict=True):
            x, after = block(x, past=before, is_causal=before is None)
            cache.append(after)
        return self.norm(x), cache

    def search(self, prefix: torch.Tensor, lengths: torch.Tensor, beams: int) -> torch.Tensor:
        """Beam search with a cache: tokens [rows x beams, longest]. Finished rows are dropped."""
        states, cache = self._read(prefix, [None] * len(self.blocks))
        found = lengths.new_full((len(prefix), beams, int(lengths.max())), IDS.eos)
        rows, scores = (
            torch.arange(len(prefix), device=prefix.device),
            states.new_zeros(len(prefix), 1).float(),
        )
        for position in range(found.shape[2]):
            width = scores.shape[1]  # one hypothesis at first
            log_probs = with_forced_lengths(
                (states[:, -1] @ self.embed.weight.T).float().log_softmax(-1),
                position,
                lengths[rows].repeat_interleave(width),
            )
            scores, best = (scores.reshape(-1, 1) + log_probs).reshape(len(rows), -1).topk(beams)
            parents, tokens = best // IDS.size, best % IDS.size
            found[rows] = found[rows[:, None], parents]
            found[rows, :, position] = tokens
            [going] = torch.where(lengths[rows] > position + 1)
            if len(going):
                kept = (going[:, None] * width + parents[going]).flatten()
                rows, scores, x = (
                    rows[going],
                    scores[going],
                    self.embed(tokens[going].reshape(-1, 1)),
                )
                states, cache = self._read(x, [layer[kept] for layer in cache])
        return found.flatten(0, 1)


def with_forced_lengths(scores: torch.Tensor, made: int, lengths: torch.Tensor) -> torch.Tensor:
    """Of the token after `made` others: EOS where a row has its length, and only there."""
    is_eos = torch.arange(scores.shape[1], device=scores.device) == IDS.eos
    return scores.masked_fill((made + 1 >= lengths[:, None]) != is_eos, -torch.inf)
