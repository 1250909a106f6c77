"""What storing patch tokens in 8 bits would lose, on a real ViT and real videos.

    python benchmarks/eight_bits.py VIDEO... [--config aiem_base]

The model standardises each token first, so the error is measured after that, and int8 needs no
stored scale. bfloat16, which accelerators compute in, is given for comparison.
"""

import argparse
import itertools
from typing import Any

import ml_dtypes
import numpy as np

from aiem_jax.config import load_settings
from aiem_jax.data.store.encoding import Encoding
from aiem_jax.data.visual_tokens import VisualTokens, every_image
from aiem_jax.media import video
from aiem_jax.nn.layers import standardize

IMAGES_A_VIDEO = 4


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("videos", nargs="+")
    parser.add_argument("--config", default="aiem_base")
    args = parser.parse_args()
    settings = load_settings(args.config)
    images = {
        path: (
            image
            for image in itertools.islice(
                every_image(path, video.duration(path), settings), IMAGES_A_VIDEO
            )
        )
        for path in args.videos
    }
    made = Encoding(settings, patches=True).run(images)
    each: Any = [own.tokens for _, own in made if isinstance(own, VisualTokens)]
    tokens: Any = np.concatenate(each, dtype="f4")
    scaled = tokens / np.abs(tokens).max(-1, keepdims=True)
    stored = {
        "bfloat16": tokens.astype(ml_dtypes.bfloat16),
        "int8": np.round(127 * scaled),
        "float8_e4m3": (448 * scaled).astype(ml_dtypes.float8_e4m3fn),
    }
    print(f"{len(tokens)} images; each token's error as a share of its length")
    for name, own in stored.items():
        difference = standardize(own.astype("f4")) - standardize(tokens)
        errors = np.sqrt(np.square(difference).mean(-1))
        print(f"{name}: mean {errors.mean():.2%}, worst {errors.max():.2%}")


if __name__ == "__main__":
    main()
