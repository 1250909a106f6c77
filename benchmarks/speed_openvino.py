"""The row `small_vit` of speed.py: `small`'s ViT beside OpenVINO, each at its defaults."""

import sys
from collections.abc import Callable

import numpy as np
import speed_ceiling as ceiling

from aiem_jax.backbones import hub
from aiem_jax.online.time_tokens.flops import vit_flops

NAME, SIZE, FRAMES = "facebook/dinov2-small", 112, 256
PACKAGES = "openvino", "transformers"
FILES = "config.json", "preprocessor_config.json", hub.WEIGHTS
NEEDS = PACKAGES, NAME, FILES
Job = Callable[[], np.ndarray]  # -> unit rows [FRAMES, E]


def jobs() -> tuple[Job, Job, list[ceiling.Cost]]:
    """Ours, as training encodes a video; the peer's, in batches of that size; and our costs."""
    # Importing OpenVINO reports to Intel, unless its telemetry package cannot be imported.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    import openvino
    import torch
    import transformers

    from aiem_jax.backbones.towers import unit
    from aiem_jax.data.store.encoding import CPU_TOKENS, Encoding
    from aiem_jax.settings import Settings, Vision

    encoding = Encoding(Settings(vision=Vision(name=NAME, frame_size=SIZE, grid=1)), patches=False)
    spec = encoding.encoder.spec
    shape = -1, CPU_TOKENS // spec.patches, SIZE, SIZE, 3
    random = np.random.default_rng(0)
    batches = random.integers(256, size=(FRAMES, SIZE, SIZE, 3), dtype=np.uint8).reshape(shape)

    class Pooled(torch.nn.Module):
        def __init__(self) -> None:
            super().__init__()
            self.vit = transformers.AutoModel.from_pretrained(NAME, local_files_only=True)

        def forward(self, images: torch.Tensor) -> torch.Tensor:
            pixels = (images / 255 - torch.tensor(spec.mean)) / torch.tensor(spec.std)
            return self.vit(pixels.permute(0, 3, 1, 2)).pooler_output

    example = torch.from_numpy(batches[0])
    converted = openvino.convert_model(Pooled().eval(), example_input=example, input=example.shape)
    compiled = openvino.compile_model(converted, "CPU")

    def ours() -> np.ndarray:
        [(_, encoded)] = encoding.run({"video": (image for batch in batches for image in batch)})
        assert not isinstance(encoded, Exception)
        return unit(encoded.pooled.astype(np.float32))

    def theirs() -> np.ndarray:
        return unit(np.concatenate([compiled(batch)[0] for batch in batches]))

    return ours, theirs, [ceiling.Cost(FRAMES * vit_flops(spec), 0)]
