import io

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from aiem_jax.media import images
from tests.tiny_images import encoded


def saved(image, format, **options):
    data = io.BytesIO()
    image.save(data, format, **options)
    return data.getvalue()


def test_a_photo_taken_sideways_is_turned_upright():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert images.decode(saved(Image.new("RGB", (30, 10)), "JPEG", exif=exif), 32).size == (10, 30)


@pytest.mark.parametrize("mode, format", [("L", "PNG"), ("P", "GIF"), ("CMYK", "JPEG")])
def test_any_mode_becomes_rgb(mode, format):
    assert images.decode(saved(Image.new(mode, (8, 8)), format), 8).mode == "RGB"


@pytest.mark.parametrize("data", [b"", b"<html>404</html>", encoded("red", "JPEG")[:-30]])
def test_broken_bytes(data):
    with pytest.raises(images.BrokenImageError):
        images.decode(data, 8)


def test_too_many_pixels(monkeypatch):
    monkeypatch.setattr(images, "MOST_PIXELS", 100)
    with pytest.raises(images.BrokenImageError, match="over 100 pixels"):
        images.decode(encoded("red"), 8)


@given(st.integers(1, 60), st.integers(1, 60), st.integers(0, 1000))
def test_a_frame_is_square_and_keeps_the_colour(width, height, seed):
    image = images.decode(encoded("green", size=(width, height)), 12)
    frame = images.augmented(image, 12, np.random.default_rng(seed))
    assert frame.shape == (12, 12, 3) and frame.dtype == np.uint8
    assert (frame.argmax(-1) == 1).all()
