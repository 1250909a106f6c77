"""A new head, which finds where events start and end and scores each span from those.

This one file is a config (`aiem train --config new_head.py`) and, when it is run, a script that
trains that config on toy features. Shapes: B videos of T frames, N ends, J waits and K lengths.
"""

import tempfile
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
from ml_collections import ConfigDict

import aiem_jax as aiem


@aiem.register_part("head", "boundaries")
class BoundaryHead(aiem.Head):
    @nn.compact
    def __call__(self, states: jax.Array, frames: aiem.Frames, seen: jax.Array) -> Any:
        starts = nn.Dense(1)(states)[..., 0]  # [B, T]: an event starts with this frame
        ended = nn.Dense(self.lookahead + 1)(states)  # [B, T, waits]: one ended so many frames ago
        videos, count = starts.shape
        last = np.arange(count)[-seen.shape[1] :, None]  # [N, 1]
        first = np.maximum(last + 1 - self.span_lengths, 0)  # [N, K]

        # A span is an event if one starts with it, no other starts inside it, and one ends with it.
        no_start = jnp.cumsum(nn.log_sigmoid(-starts), 1)
        begins = nn.log_sigmoid(starts)[:, first] + no_start[:, last] - no_start[:, first]
        newest = jnp.minimum(last + seen, count - 1)  # [B, N, J]: the last frame that may be read
        ends = nn.log_sigmoid(ended[np.arange(videos)[:, None, None], newest, seen])
        log_chance = jnp.minimum(begins[:, :, None] + ends[..., None], -1e-6)  # [B, N, J, K]
        return log_chance - jnp.log(-jnp.expm1(log_chance)), (starts, ended)

    @nn.nowrap
    def loss(self, outputs: Any, targets: aiem.Targets) -> Any:
        starts, ended = outputs[1]
        frames, waits = np.arange(starts.shape[1]), np.arange(self.lookahead + 1)
        edges = jnp.round(targets.events)  # [B, events, 2], in frames
        is_start = (edges[:, :, 0, None] == frames).any(1)
        has_ended = (edges[:, :, 1, None, None] == frames[:, None] + 1 - waits).any(1)
        start_loss = optax.sigmoid_binary_cross_entropy(starts, is_start).mean(1)
        end_loss = optax.sigmoid_binary_cross_entropy(ended, has_ended).mean((1, 2))
        return 5 * (start_loss + end_loss), {"start_loss": start_loss, "end_loss": end_loss}


def get_config() -> ConfigDict:
    config = aiem.load_config("small")
    config.model.update(head="boundaries", width=32, mlp_width=64)
    config.spans.most_labels = 0  # or the toy set's few labels would be found frame by frame
    config.retrieval.fusion_k = 0  # so that nothing is downloaded
    config.decoder.layers, config.data.features_per_second = 1, 2
    return config


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        data = aiem.write_toy_dataset(f"{folder}/data")
        validation = aiem.train_model(aiem.load_settings(get_config()), data, f"{folder}/run")
        print(f"Validation F1: {validation.scores['f1']:.0f}")
        captioner = aiem.Captioner.load(f"{folder}/run/model")
        for event in captioner.caption_features(f"{folder}/data/features/val_0.npy"):
            print(f"{event.start:5.1f} - {event.end:5.1f}  {event.sentence}")
