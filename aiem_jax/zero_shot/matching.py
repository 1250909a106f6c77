"""SigLIP's one space for pictures and text."""

import functools

import numpy as np
from PIL import Image

from aiem_jax.backbones.pretrained import load_vit
from aiem_jax.backbones.siglip import siglip_logit
from aiem_jax.backbones.towers import TextEncoder, VisionEncoder
from aiem_jax.nn.runtime import Runtime
from aiem_jax.settings import Compute

MODEL = "google/siglip-base-patch16-224"


class Matcher:
    def __init__(self, runtime: Runtime) -> None:
        compute = Compute(runtime.dtype, runtime.attention)
        self.vision = VisionEncoder(*load_vit(MODEL, None), compute)
        self.scale, self.bias = siglip_logit(MODEL)

    @functools.cached_property
    def text(self) -> TextEncoder:
        return TextEncoder.load(MODEL)

    def embed_picture(self, picture: np.ndarray) -> np.ndarray:
        """uint8 [H, W, 3] -> a unit vector."""
        size = self.vision.spec.image_size
        square = Image.fromarray(picture).resize((size, size), Image.Resampling.BICUBIC)
        return self.vision.embed(np.asarray(square)[None])[0]

    def logits(self, cosines: np.ndarray) -> np.ndarray:
        """The log-odds that a text describes a picture."""
        return self.scale * cosines + self.bias
