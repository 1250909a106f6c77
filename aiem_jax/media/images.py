"""Still images: decoding them, and drawing augmented frames from them."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageOps

from aiem_jax.errors import AiemError

SUFFIXES = frozenset((".bmp", ".gif", ".jpeg", ".jpg", ".png", ".tif", ".tiff", ".webp"))
FORMATS = ("JPEG", "PNG", "WEBP", "BMP", "GIF", "TIFF")
MOST_PIXELS = 80_000_000  # pixels in an image for pretraining
LEAST_SIDE = 0.75  # the share of the width, and of the height, that a crop keeps
COLOUR_CHANGE = 0.2  # of brightness, contrast and saturation, either way


class BrokenImageError(AiemError):
    """The bytes are at fault, so every host and every attempt would find the same."""


def decode(data: bytes, size: int) -> Image.Image:
    """Upright RGB, no larger than frames of `size` pixels a side need."""
    most = 2 * size
    image = upright(data, most)
    return image.resize((min(image.width, most), min(image.height, most)), Image.Resampling.BICUBIC)


def upright(data: bytes, enough: int | None = None) -> Image.Image:
    """RGB. A JPEG is decoded smaller, and so faster, as long as `enough` pixels a side remain."""
    try:
        image: Image.Image = Image.open(io.BytesIO(data), formats=FORMATS)
        if image.width * image.height > MOST_PIXELS:
            raise ValueError(f"it has over {MOST_PIXELS:,} pixels")
        if enough:
            image.draft("RGB", (enough, enough))
        return ImageOps.exif_transpose(image).convert("RGB")
    except Image.UnidentifiedImageError:
        raise BrokenImageError("it is not an image") from None
    except MemoryError:
        raise
    except Exception as error:  # Pillow's decoders raise many kinds
        raise BrokenImageError(str(error)) from None


def augmented(image: Image.Image, size: int, random: np.random.Generator) -> np.ndarray:
    """uint8 [size, size, 3]: a random crop, made square as a video's frames are, and recoloured.

    It is never mirrored: captions tell left from right, and footage does not flip between frames.
    """
    sides = random.uniform(LEAST_SIDE, 1, 2) * image.size
    corner = random.uniform(0, 1, 2) * (image.size - sides)
    left, top, right, bottom = np.r_[corner, np.minimum(corner + sides, image.size)].tolist()
    frame = image.resize((size, size), Image.Resampling.BICUBIC, (left, top, right, bottom))
    for quality in (ImageEnhance.Brightness, ImageEnhance.Contrast, ImageEnhance.Color):
        frame = quality(frame).enhance(1 + random.uniform(-COLOUR_CHANGE, COLOUR_CHANGE))
    return np.asarray(frame)
