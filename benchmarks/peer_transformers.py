"""The peer's two towers from `transformers`.

GPT-2's class is the decoder: it has the text tower's architecture, and `generate`.
"""

import torch
import transformers
from peer_torch import with_forced_lengths
from speed_workload import IDS
from torch import nn

from aiem_jax.nn.layers import StackSpec
from aiem_jax.nn.vit import VitSpec

NAME = f"transformers {transformers.__version__}"
transformers.logging.set_verbosity_error()


class Vit(nn.Module):
    def __init__(self, spec: VitSpec) -> None:
        super().__init__()
        config = transformers.CLIPVisionConfig(
            hidden_size=spec.stack.width,
            intermediate_size=spec.stack.mlp_width,
            num_hidden_layers=spec.stack.layers,
            num_attention_heads=spec.stack.heads,
            hidden_act="gelu",
            image_size=spec.image_size,
            patch_size=spec.patch_size,
            projection_dim=spec.pooled_width,
            attn_implementation="sdpa",
        )
        self.model = transformers.CLIPVisionModelWithProjection(config)
        self.blocks = list(self.model.vision_model.encoder.layers)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        output = self.model(images)
        return output.last_hidden_state[:, 1:], output.image_embeds


class Text(nn.Module):
    def __init__(self, text: StackSpec) -> None:
        super().__init__()
        config = transformers.GPT2Config(
            vocab_size=IDS.size,
            n_positions=256,
            n_embd=text.width,
            n_layer=text.layers,
            n_head=text.heads,
            activation_function="gelu",
            resid_pdrop=0.0,
            embd_pdrop=0.0,
            attn_pdrop=0.0,
            bos_token_id=IDS.bos,
            eos_token_id=IDS.eos,
        )
        self.model = transformers.AutoModelForCausalLM.from_config(
            config, attn_implementation="sdpa"
        )
        self.embed, self.blocks = self.model.transformer.wte, list(self.model.transformer.h)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return self.model.transformer(inputs_embeds=x, use_cache=False).last_hidden_state

    def search(self, prefix: torch.Tensor, lengths: torch.Tensor, beams: int) -> torch.Tensor:
        each = lengths.repeat_interleave(beams)
        return self.model.generate(
            inputs_embeds=prefix,
            attention_mask=torch.ones_like(prefix[..., 0], dtype=torch.long),
            num_beams=beams,
            num_return_sequences=beams,
            max_new_tokens=int(lengths.max()),
            logits_processor=[
                lambda made, scores: with_forced_lengths(scores, made.shape[1], each)
            ],
            pad_token_id=IDS.eos,
        )
