"""Pictures that a bare Pillow reads wrongly: deep, planar, profiled, transparent or unfinished."""

import io
import struct
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from unittest.mock import Mock

import imagecodecs
import numpy as np
import pillow_heif
import pytest
import tifffile
from PIL import Image, ImageCms, ImageDraw, PngImagePlugin

from tests.files.test_media import as_hdr
from tests.files.test_pictures import FORMS, GREYS, SCENE, turned
from tests.helpers import encoded, noise_picture
from vlmo_jax import UserError
from vlmo_jax.media import hdr
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.media.revisions import reads_differently
from vlmo_jax.search.web.previews import Previews

COLOURS = np.asarray(SCENE)
RED = (200, 40, 40)
D65 = (0.3127, 0.3290)
PRIMARIES = {  # x and y of red, green and blue
    "sRGB": [(0.64, 0.33), (0.30, 0.60), (0.15, 0.06)],
    "Display P3": [(0.680, 0.320), (0.265, 0.690), (0.150, 0.060)],
    "BT.2020": [(0.708, 0.292), (0.170, 0.797), (0.131, 0.046)],
}
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def tiff(values, **options):
    tifffile.imwrite(buffer := io.BytesIO(), values, **options)
    return buffer.getvalue()


def in_bits(values, bits):
    return np.rint(values / 255 * (2**bits - 1)).astype(np.uint16)


def planes(values):
    return np.moveaxis(values, -1, 0)


def with_alpha(values, alpha):
    return np.dstack([values, np.full(values.shape[:2], alpha, values.dtype)])


def read(content, tmp_path):
    """The pixels, which every kind of source has to give alike, and a second reading to keep."""
    (path := tmp_path / "a.tif").write_bytes(content)
    image = open_picture(path)
    for source in (content, io.BytesIO(content), image, encoded(image), encoded(image, "TIFF")):
        np.testing.assert_array_equal(open_picture(source), image)
    assert image.mode == "RGB" and not image.info
    return np.asarray(image, int)


TURNED = [(274, "H", 1, 6)]
DEEP = {  # a file's bytes, and the pixels that they mean
    **{
        f"{bits} bits, grey PNG": (encoded(Image.fromarray(in_bits(GREYS, bits))), GREYS)
        for bits in (8, 10, 12, 14, 16)
    },
    "12 bits, colour PNG": (imagecodecs.png_encode(in_bits(COLOURS, 12)), COLOURS),
    "12 bits, alpha": (imagecodecs.png_encode(with_alpha(in_bits(GREYS, 12), 65535)), GREYS),
    "12 bits, colour TIFF": (tiff(in_bits(COLOURS, 12), compression="lzw"), COLOURS),
    "dark, with a profile": (
        tiff(in_bits(COLOURS // 8, 16), iccprofile=SRGB_PROFILE),
        COLOURS // 8,
    ),
    "white is zero": (tiff(in_bits(255 - GREYS, 16), photometric="miniswhite"), GREYS),
    "white is zero, big-endian": (
        tiff(in_bits(255 - GREYS, 16), photometric="miniswhite", byteorder=">"),
        GREYS,
    ),
    "white is zero, 8 bits": (tiff(255 - GREYS, photometric="miniswhite"), GREYS),
    "planes": (tiff(planes(in_bits(COLOURS, 16)), photometric="rgb", planarconfig=2), COLOURS),
    "planes in tiles": (
        tiff(planes(COLOURS), photometric="rgb", planarconfig=2, tile=(48, 64)),
        COLOURS,
    ),
    "float colours": (tiff(COLOURS / 255, photometric="rgb", bigtiff=True), COLOURS),
    "premultiplied": (
        tiff(with_alpha(in_bits(COLOURS / 2, 16), 32768), photometric="rgb", extrasamples=[1]),
        COLOURS / 2 + 127,
    ),
    "many bands": (tiff(np.dstack([GREYS] * 5), photometric="minisblack", planarconfig=1), GREYS),
    "turned": (tiff(np.rot90(GREYS), extratags=TURNED), GREYS),
    "turned, 16 bits": (tiff(np.rot90(in_bits(COLOURS, 16)), extratags=TURNED), COLOURS),
    "turned, with alpha": (tiff(np.rot90(with_alpha(COLOURS, 255)), extratags=TURNED), COLOURS),
}


@pytest.mark.parametrize("name", DEEP)
def test_deep_planar_and_turned_pictures(name, tmp_path):
    content, meant = DEEP[name]
    assert abs(read(content, tmp_path) - np.atleast_3d(meant)).max() <= 2
    assert reads_differently(tmp_path / "a.tif")


@pytest.mark.parametrize("values", [GREYS, in_bits(GREYS, 12)], ids=["8 bits", "12 bits"])
def test_a_page_that_the_caller_opened(values, tmp_path):
    pages = np.stack([np.zeros_like(values.T), np.rot90(values)])
    (path := tmp_path / "a.tif").write_bytes(tiff(pages, photometric=1, extratags=TURNED))
    with Image.open(path) as image:
        assert not np.any(open_picture(image))
        image.seek(1)
        np.testing.assert_array_equal(open_picture(image).convert("L"), GREYS)


@pytest.mark.parametrize(
    ("values", "no_data"),
    [
        (GREYS / np.float32(255), -3.4028234663852886e38),
        (GREYS / np.float32(255), np.nan),
        (GREYS / 255, -9999.9),
        (GREYS.astype(np.int16), -32768),
        (in_bits(GREYS, 12), 65535),
    ],
)
def test_samples_without_data_take_no_part_in_the_scaling(values, no_data, tmp_path, caplog):
    values, meant = values.copy(), GREYS.copy()
    values[0, :12], meant[0, :12] = no_data, 0
    content = tiff(values, extratags=[(42113, "s", 0, str(no_data))])
    np.testing.assert_array_equal(read(content, tmp_path)[..., 0], meant)
    assert not caplog.records


def icon(*colours):
    image = Image.new("RGBA", (60, 20))
    for n, colour in enumerate(colours):
        ImageDraw.Draw(image).ellipse((20 * n + 3, 3, 20 * n + 17, 17), colour)
    return image


@pytest.mark.parametrize(
    ("colours", "background"),
    [
        (["red"], 255),
        (["black"], 255),
        (["white"], 0),
        (["ivory", "red"], 0),
        (["white", "black"], 128),
        ([], 255),
    ],
)
@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_the_background_shows_the_shapes(colours, background, mode, tmp_path):
    image = icon(*colours)
    pixels = read(encoded(image.quantize() if mode == "P" else image.convert(mode)), tmp_path)
    assert pixels[0, 0].tolist() == [background] * 3
    assert all(abs(pixels[10, 20 * n + 10] - background).max() > 64 for n in range(len(colours)))
    assert reads_differently(tmp_path / "a.tif")


def test_white_inside_a_dark_outline_stays_on_white():
    ImageDraw.Draw(image := icon()).rectangle((3, 3, 50, 17), "white", "black")
    assert open_picture(image).getpixel((0, 0)) == (255, 255, 255)


def to_xyz(space):
    def xyz(x, y):
        return np.array([x, y, 1 - x - y]) / y

    columns = np.stack([xyz(*each) for each in PRIMARIES[space]], axis=1)
    return columns * np.linalg.solve(columns, xyz(*D65))


def light_in(space, colour):
    light = ((np.array(colour) / 255 + 0.055) / 1.055) ** 2.4
    return np.linalg.solve(to_xyz(space), to_xyz("sRGB") @ light)


def flat(signal):
    return Image.new("RGB", (64, 64), tuple(np.rint(255 * signal).astype(int)))


def profile_of(space):
    primaries = [value for xy in PRIMARIES[space] for value in (*xy, 1)]
    return imagecodecs.cms_profile("rgb", whitepoint=(*D65, 1), primaries=primaries, gamma=1.8)


@pytest.mark.parametrize("space", ["Display P3", "BT.2020"])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF", "HEIF", "AVIF"])
def test_a_profile_is_converted_to_srgb(format, space, tmp_path):
    stored = flat(light_in(space, RED) ** (1 / 1.8))
    content = encoded(stored, format, icc_profile=profile_of(space), quality=100)
    assert read(content, tmp_path)[8, 8] == pytest.approx(RED, abs=4)
    assert reads_differently(tmp_path / "a.tif")
    small = open_picture(content, least_side=8)
    assert 8 <= small.width < 64 and small.getpixel((4, 4)) == pytest.approx(RED, abs=4)


@pytest.mark.parametrize(
    ("dtype", "white", "fill"),
    [("f4", 1, -9999), ("i2", 255, -9999), ("i2", 32767, -32768), ("i4", 65535, -32767)],
)
def test_a_customary_fill_value_needs_no_tag(dtype, white, fill):
    levels = np.arange(256).reshape(16, 16)
    values = (levels * (white / 255)).astype(dtype)
    values[0, 0] = fill
    tifffile.imwrite(file := io.BytesIO(), values)
    assert np.asarray(open_picture(file.getvalue()))[..., 0] == pytest.approx(levels, abs=1)


@pytest.mark.parametrize("format", ["JPEG", "PNG"])
@pytest.mark.parametrize(
    ("size", "least_factor"), [((320, 240), 4), ((322, 242), 2), ((321, 241), 1), ((320, 241), 1)]
)
def test_a_reduced_picture_is_not_shifted(format, size, least_factor):
    stored = Image.new("RGB", size, "white")
    stored.paste("black", (0, 0, 280, 200))
    content = encoded(stored, format, icc_profile=profile_of("Display P3"), quality=100)
    reduced = open_picture(content, least_side=24)
    assert 24 <= reduced.height <= size[1] / least_factor
    black = np.mean(np.asarray(reduced) < 128)
    assert black == pytest.approx(280 * 200 / (size[0] * size[1]), abs=0.004)


def test_a_preview_has_the_converted_colours(tmp_path):
    stored = flat(light_in("Display P3", RED) ** (1 / 1.8))
    stored.save(path := tmp_path / "a.jpg", icc_profile=profile_of("Display P3"))
    searcher, picture = Mock(path=lambda _: path), Mock(start=None, end=None, page=None, tile=None)
    with closing(Previews()) as previews:
        preview = Image.open(io.BytesIO(previews.picture(searcher, picture, 16)))
    assert preview.getpixel((8, 8)) == pytest.approx(RED, abs=4)
    assert "icc_profile" not in preview.info


@pytest.mark.parametrize("mode", ["RGBA", "P"])
def test_a_profile_on_other_modes_and_threads(mode):
    stored = flat(light_in("BT.2020", RED) ** (1 / 1.8))
    stored = stored.quantize() if mode == "P" else stored.convert(mode)
    content = encoded(stored, icc_profile=profile_of("BT.2020"))
    with ThreadPoolExecutor(4) as pool:
        for image in pool.map(open_picture, [content] * 16):
            assert image.getpixel((8, 8)) == pytest.approx(RED, abs=3)


@pytest.mark.parametrize("mode", ["L", "LA"])
def test_a_grey_profile(mode, tmp_path):
    linear = imagecodecs.cms_profile("gray", whitepoint=(*D65, 1), gamma=1.0)
    content = encoded(Image.new("L", (8, 8), 55).convert(mode), icc_profile=linear)
    assert read(content, tmp_path)[0, 0] == pytest.approx([128] * 3, abs=1)


def test_a_cmyk_profile(tmp_path):
    """By the profile's table, any ink but black has L* 53.6, which is sRGB's grey 128."""
    ramp, identity = bytes(range(256)), struct.pack(">9i", *np.eye(3, dtype=int).ravel() << 16)
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + identity
    table += ramp * 4 + bytes([137, 128, 128, 0, 128, 128]) * 8 + ramp * 3
    header = struct.pack(">I4xI", 144 + len(table), 0x2100000) + b"prtrCMYKLab " + bytes(12)
    profile = (header + b"acsp").ljust(128, b"\0")
    profile += struct.pack(">I4sII", 1, b"A2B0", 144, len(table)) + table
    content = encoded(Image.new("CMYK", (8, 8), (255, 0, 0, 0)), "JPEG", icc_profile=profile)
    assert read(content, tmp_path)[0, 0] == pytest.approx([128] * 3, abs=2)


def with_code_points(format, signal, transfer, primaries):
    pixels = np.full((64, 64, 3), signal * 255)
    if format == "AVIF":
        options = {"primaries": primaries, "transfer": transfer, "bitspersample": 10}
        return imagecodecs.avif_encode(in_bits(pixels, 10), **options)
    if format == "PNG":
        (chunks := PngImagePlugin.PngInfo()).add(b"cICP", bytes([primaries, transfer, 0, 1]))
        return encoded(flat(signal), pnginfo=chunks)
    heif = pillow_heif.from_bytes("RGB;16", (64, 64), in_bits(pixels, 16).tobytes())
    options = {"color_primaries": primaries, "transfer_characteristics": transfer}
    heif.save(buffer := io.BytesIO(), quality=-1, **options)
    return buffer.getvalue()


@pytest.mark.parametrize("format", ["HEIF", "AVIF", "PNG"])
@pytest.mark.parametrize("transfer", [hdr.PQ, hdr.HLG])
def test_an_hdr_photo_is_tone_mapped(transfer, format, tmp_path):
    for colour, shown in [(RED, RED), ((255, 255, 255), (248, 248, 248))]:  # white is past the knee
        content = with_code_points(format, as_hdr(colour, transfer), transfer, hdr.BT2020)
        assert read(content, tmp_path)[8, 8] == pytest.approx(shown, abs=6)
    assert reads_differently(tmp_path / "a.tif")


@pytest.mark.parametrize("format", ["HEIF", "AVIF", "PNG"])
def test_display_p3_by_its_code_points(format, tmp_path):
    signal = 1.055 * light_in("Display P3", RED) ** (1 / 2.4) - 0.055
    content = with_code_points(format, signal, 13, hdr.DISPLAY_P3)
    assert read(content, tmp_path)[8, 8] == pytest.approx(RED, abs=4)


@pytest.mark.parametrize("profile", [b"", SRGB_PROFILE, SRGB_PROFILE[:200]])
@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "HEIF", "AVIF"])
def test_an_ordinary_picture_keeps_pillows_pixels(format, profile, tmp_path):
    content = encoded(noise_picture(), format, icc_profile=profile)
    np.testing.assert_array_equal(read(content, tmp_path), Image.open(io.BytesIO(content)))
    assert not reads_differently(tmp_path / "a.tif")


def test_what_is_read_can_be_saved_and_read_again(tmp_path):
    for content, _ in FORMS.values():
        read(content, tmp_path)
    given = Image.open(io.BytesIO(turned("JPEG")))
    assert open_picture(given) == open_picture(given)  # so the caller's image is left as it was


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 2}])
def test_a_jpeg_needs_all_its_rows_and_not_its_end_marker(options):
    whole, rng = encoded(noise_picture(size=(64, 48)), "JPEG", **options), np.random.default_rng(0)
    trailers = [b"", bytes(5000), b"a vendor's notes", *(rng.bytes(2000) for _ in range(10))]
    for trailer in trailers:
        np.testing.assert_array_equal(open_picture(whole[:-2] + trailer), open_picture(whole))
    assert open_picture(whole[:-2] + trailers[-1], least_side=20).size == (32, 24)
    for length in range(len(whole) - 150, len(whole) - 8):
        for trailer in (b"", b"\xff\xd8\xff\xd8"):
            with pytest.raises(UserError, match="Cannot read"):
                open_picture(whole[:length] + trailer)


@pytest.mark.parametrize(
    "name", ["planes", "turned", "12 bits, colour TIFF", "12 bits, colour PNG"]
)
def test_a_cut_deep_picture_is_broken(name):
    content = DEEP[name][0]
    for length in (6, 40, len(content) * 3 // 4):
        with pytest.raises(UserError, match="Cannot read"):
            open_picture(content[:length])
