"""Pictures and videos that every viewer shows, whatever is odd about them."""

import struct

import av
import numpy as np
import pytest
from av.stream import Disposition
from PIL import Image, PngImagePlugin

from tests.helpers import encoded, frame_numbers, noise_picture, write_video
from vlmo_jax import UserError
from vlmo_jax.media import hdr
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.media.video import Video, duration, is_video, read_frames

PHOTO = noise_picture(size=(24, 16))


def test_large_metadata_is_harmless():
    (history := PngImagePlugin.PngInfo()).add_text("history", "x" * 3_000_000, zip=True)
    content = encoded(PHOTO, icc_profile=bytes(3_000_000), pnginfo=history)
    np.testing.assert_array_equal(open_picture(content), PHOTO)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_a_damaged_exif_block_is_harmless(format):
    assert open_picture(encoded(PHOTO, format, exif=b"Exif\0\0not a TIFF header")).size == (24, 16)


def test_a_tag_of_the_wrong_type_does_not_stop_the_one_turn():
    tags = struct.pack("<HHII", 274, 3, 1, 6) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)
    upright = open_picture(encoded(PHOTO, exif=exif))
    np.testing.assert_array_equal(upright, np.rot90(PHOTO, -1))
    np.testing.assert_array_equal(open_picture(upright), upright)


@pytest.mark.parametrize("suffix", ["webp", "png", "avif"])
def test_an_animation_is_a_video(suffix, tmp_path):
    first, *rest = (Image.new("RGB", (16, 16), (60 * n,) * 3) for n in range(4))
    first.save(still := tmp_path / f"still.{suffix}")
    path = tmp_path / f"a.{suffix}"
    first.save(path, save_all=True, append_images=rest, duration=[100, 100, 500, 100])
    assert is_video(path) and not is_video(still) and duration(path) == pytest.approx(0.8)
    assert frame_numbers(read_frames(Video(path))) == [10, 20, 20, 30]
    assert frame_numbers(read_frames(Video(path, 0, 0.2))) == [0, 10]
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 3 // 4])
    with pytest.raises(UserError, match="Cannot read"):
        list(read_frames(Video(path)))


def test_a_thumbnail_stream_is_passed_over(tmp_path):
    """ASF keeps its cover in a tag, which FFmpeg shows as the first stream."""
    cover = b"\3" + struct.pack("<I", len(jpeg := encoded(PHOTO, "JPEG")))
    cover += "image/jpeg\0\0".encode("utf-16-le") + jpeg
    name = "WM/Picture\0".encode("utf-16-le")
    tag = struct.pack("<HH", 1, len(name)) + name + struct.pack("<HH", 1, len(cover)) + cover
    tag = bytes.fromhex("40a4d0d207e3d21197f000a0c95ea850") + struct.pack("<Q", len(tag) + 24) + tag
    content = write_video(path := tmp_path / "a.wmv", range(8), "wmv2").read_bytes()
    size, count = struct.unpack_from("<QI", content, 16)
    header = content[:16] + struct.pack("<QI", size + len(tag), count + 1) + content[28:30]
    path.write_bytes(header + tag + content[30:])
    with av.open(str(path)) as container:
        assert container.streams.video[0].disposition & Disposition.attached_pic
    assert frame_numbers(read_frames(Video(path), 2)) == [2, 6]


@pytest.mark.parametrize("suffix", ["mkv", "mov", "avi"])
def test_a_thumbnail_stream_that_is_not_marked(suffix, tmp_path):
    with av.open(str(path := tmp_path / f"a.{suffix}"), "w") as container:
        still = container.add_stream("mjpeg", rate=10, width=32, height=24, pix_fmt="yuvj420p")
        moving = container.add_stream("mpeg4", rate=10, width=64, height=48)
        for stream, count in ((still, 1), (moving, 8)):
            for _ in range(count):
                container.mux(stream.encode(av.VideoFrame.from_image(PHOTO)))
            container.mux(stream.encode())
    assert [frame.size for frame in read_frames(Video(path), 4)] == [(64, 48)] * 4


def damaged_video(path, numbers):
    content = bytearray(write_video(path, range(40), "libx264").read_bytes())
    with av.open(str(path)) as container:
        packets = list(container.demux(video=0))
        for number in numbers:
            start, size = packets[number].pos, packets[number].size
            content[start : start + size] = b"\xff" * size
    path.write_bytes(content)
    return Video(path)


def test_a_bad_packet_is_passed_over_and_many_are_not(tmp_path):
    frames = read_frames(damaged_video(tmp_path / "a.mp4", [30]), 4)
    assert frame_numbers(frames) == pytest.approx([5, 15, 25, 35], abs=2)
    with pytest.raises(UserError, match="too many of its frames are damaged"):
        list(read_frames(damaged_video(tmp_path / "b.mp4", range(10, 40)), 4))


def as_hdr(colour, transfer):
    """An sRGB colour as an HDR signal: the standards' forward equations, which we invert."""
    to_wide = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
    light = 203 * np.array(to_wide) @ ((np.array(colour) / 255 + 0.055) / 1.055) ** 2.4
    if transfer == hdr.PQ:
        power = (light / 10_000) ** (2610 / 16384)
        return ((3424 + 2413 * 32 * power) / (4096 + 2392 * 32 * power)) ** (2523 / 32)
    scene = light / 1000 * (light @ [0.2627, 0.6780, 0.0593] / 1000) ** (-0.2 / 1.2)
    bright = 0.17883277 * np.log(np.maximum(12 * scene - 0.28466892, 1e-9)) + 0.55991073
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), bright)


@pytest.mark.parametrize("transfer", [hdr.PQ, hdr.HLG])
@pytest.mark.parametrize("colour", [(220, 30, 30), (60, 180, 90), (128, 128, 128)])
def test_hdr_video_keeps_its_colours(colour, transfer, tmp_path):
    pixels = np.full((16, 16, 3), as_hdr(colour, transfer) * 65535).astype(np.uint16)
    frame = av.VideoFrame.from_ndarray(pixels, "rgb48le")
    frame = frame.reformat(format="yuv444p10le", dst_colorspace="BT2020")
    with av.open(str(path := tmp_path / "a.mkv"), "w") as container:
        stream = container.add_stream("ffv1", rate=10, width=16, height=16, pix_fmt="yuv444p10le")
        codec = stream.codec_context
        codec.color_trc, codec.color_primaries, codec.colorspace = transfer, hdr.BT2020, hdr.BT2020
        container.mux(stream.encode(frame) + stream.encode())
    (shown,) = read_frames(Video(path))
    assert shown.getpixel((8, 8)) == pytest.approx(colour, abs=6)


def test_hdr_highlights_grow_up_to_white():
    greys = np.linspace(0, 65535, 200).astype(np.uint16)[None, :, None].repeat(3, axis=2)
    mapped = hdr.tone_map(greys, hdr.PQ, hdr.BT2020)[0, :, 1].astype(int)
    assert (mapped[0], mapped[-1]) == (0, 255) and (np.diff(mapped) >= 0).all()
