"""From an example to its record."""

from functools import partial

import pytest
from PIL import ExifTags, Image, ImageFile

from tests.helpers import encoded, noise_picture
from vlmo_jax.data.example import Example, Found
from vlmo_jax.data.writing.load import load
from vlmo_jax.media.pictures import open_picture


def example(content, **fields):
    return Example("a", "train", [partial(bytes, content)], **fields)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP", "AVIF", "HEIF"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
@pytest.mark.parametrize("max_side", [0, 16])
def test_a_box_is_a_share_of_the_upright_picture_at_its_true_size(format, orientation, max_side):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = orientation
    content = encoded(noise_picture(size=(128, 64)), format, exif=exif.tobytes())
    record = load(example(content, scene_text=[Found("a", (0, 0, 32, 32))]), max_side, 1)
    width, height = (64, 128) if orientation == 6 else (128, 64)
    assert record.scene_text[0].box == (0, 0, 32 / width, 32 / height)
    shrink = 8 if max_side else 1
    assert open_picture(record.frames[0]).size == (width // shrink, height // shrink)


def test_nothing_is_decoded_but_to_shrink_it(monkeypatch):
    whole = encoded(noise_picture(size=(256, 256)), "JPEG")
    cut = example(whole[: len(whole) * 9 // 10], scene_text=[Found("a", (0, 0, 32, 32))])
    decoded = []
    monkeypatch.setattr(ImageFile.ImageFile, "load", decoded.append)
    assert load(cut, 0, 1).frames == (cut.pictures[0](),) and not decoded
