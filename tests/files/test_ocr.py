from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image, ImageDraw

from vlmo_jax.media.ocr import recognise

pytest.importorskip("rapidocr")
pytestmark = pytest.mark.slow


def sign(size, *lines):
    image = Image.new("RGB", size, "white")
    for top, height, text in lines:
        ImageDraw.Draw(image).text((size[0] // 10, top), text, "black", font_size=height)
    return image


def test_large_and_small_letters_of_a_large_photo():
    words = recognise(sign((2400, 1600), (200, 300, "bakery"), (1280, 30, "lemons voucher")))
    assert [word.text for word in words] == ["bakery", "lemons", "voucher"]
    assert words[1].box[:2] == pytest.approx((0.1, 0.8), abs=0.01)


def test_threads_get_their_own_words():
    texts = ["bakery", "lemons", "voucher", "station"]
    signs = [sign((300 + 40 * n, 300), (100, 48, text)) for n, text in enumerate(texts)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(recognise, signs)) == list(map(recognise, signs))
    assert "bakery" in "".join(word.text for word in recognise(signs[0]))
