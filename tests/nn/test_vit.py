import flax.linen as nn
import jax
import numpy as np
import pytest

from aiem_jax.nn.layers import StackSpec
from aiem_jax.nn.vit import Vit, VitSpec, encode_images


class MeanOfPatches(Vit):
    def __call__(self, images):
        tokens, _ = super().__call__(images)
        return tokens, tokens.mean(1)


@pytest.mark.parametrize("kind", [Vit, MeanOfPatches])
def test_the_embedding_is_the_same_without_the_patch_tokens(kind):
    vit = kind(VitSpec(stack=StackSpec(16, 2, 2, 32), patch_size=4, image_size=8, pooled_width=8))
    images = np.random.default_rng(0).integers(256, size=(2, 8, 8, 3), dtype=np.uint8)
    params = nn.unbox(vit.init(jax.random.key(0), images))["params"]
    alone, beside = (encode_images(vit, patches, params, images)[1] for patches in (False, True))
    assert np.isfinite(alone).all()
    np.testing.assert_allclose(alone, beside, atol=2e-3)
