"""The row `write` of speed.py: SmolVLM2-500M, with its real weights, words four frames."""

from collections.abc import Callable
from typing import Any

import numpy as np
import speed_ceiling as ceiling
import speed_peer as peer
import torch

from aiem_jax.backbones import hub, smolvlm
from aiem_jax.online.time_tokens.flops import vit_flops

NAME = smolvlm.LARGE
QUESTION = "Describe these images in one short sentence."
ZOOMS = 0, 20, 40, 60  # pixels that each frame loses at the edges of a photograph
PACKAGES = "transformers", "huggingface_hub", "matplotlib", "PIL"
FILES = "config.json", "preprocessor_config.json", "tokenizer.json", hub.WEIGHTS
NEEDS = PACKAGES, NAME, FILES


def jobs(compile: bool) -> tuple[Callable[[], str], Callable[[], str], int, list[ceiling.Cost]]:
    """Ours and the peer's, each from pixels to a greedy sentence; our tokens, and their costs."""
    import transformers
    from matplotlib import cbook
    from PIL import Image, ImageOps

    from aiem_jax.decode.local_writer import LocalWriter
    from aiem_jax.decode.writer import MAX_TOKENS, squashed

    writer = LocalWriter.load(NAME)
    with Image.open(cbook.get_sample_data("grace_hopper.jpg", False)) as photograph:
        crops = [np.asarray(ImageOps.crop(photograph, border)) for border in ZOOMS]
    frames = np.stack([squashed(crop, writer.image_size) for crop in crops])

    prompt = writer.chat.prompt(QUESTION, len(frames))

    transformers.logging.disable_progress_bar()
    model = transformers.AutoModelForImageTextToText.from_pretrained(
        NAME, dtype=peer.DTYPE, attn_implementation="sdpa", local_files_only=True
    ).to(peer.DEVICE)
    options: dict[str, Any] = {"use_cache": True, "do_sample": False, "max_new_tokens": MAX_TOKENS}
    if compile:  # `generate` compiles its step when the cache is static
        options |= {"cache_implementation": "static"}
        options["compile_config"] = transformers.CompileConfig()
        options["compile_config"]._compile_all_devices = True  # a CPU too
        for block in model.model.vision_model.encoder.layers:
            block.compile()

    @torch.inference_mode()
    def theirs() -> str:
        ids = torch.tensor([prompt], device=peer.DEVICE)
        pixels = torch.from_numpy(frames).to(peer.DEVICE).permute(0, 3, 1, 2) / 127.5 - 1
        written = model.generate(
            ids,
            attention_mask=torch.ones_like(ids),
            pixel_values=pixels[None].to(peer.DTYPE),
            eos_token_id=list(writer.stops),
            **options,
        )[0, ids.shape[1] :].tolist()
        return writer.chat.text(token for token in written if token not in writer.stops)

    def ours() -> str:
        return writer.write(frames, QUESTION)[0].text

    tokens = writer.write(frames, QUESTION)[0].tokens
    return ours, theirs, tokens, _costs(writer, len(frames), len(prompt), tokens)


def _costs(writer: Any, frames: int, prompt: int, tokens: int) -> list[ceiling.Cost]:
    """The weights are bfloat16 on any device. The first token comes with the prompt."""
    decoder = writer.params["decoder"]
    stack, vit = decoder["stack"], writer.params["vit"]
    words = np.array([tokens - 1])
    return [
        ceiling.Cost(frames * vit_flops(writer.spec.vit), ceiling.bytes_of(vit, "bfloat16")),
        ceiling.Cost(2 * prompt * ceiling.count(stack), ceiling.bytes_of(stack, "bfloat16")),
        *ceiling.search({"stack": stack, "out": decoder["unembedding"]}, "bfloat16", words, 1),
    ]
