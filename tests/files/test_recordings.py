"""Videos that are joined, trimmed, transparent or untagged, and the short cuts in decoding."""

from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction

import av
import numpy as np
import pytest
from PIL import Image

from tests.helpers import frame_numbers, noise_picture, write_video
from vlmo_jax.media.revisions import reads_differently
from vlmo_jax.media.video import Video, duration, read_clip, read_frames

RED, GREEN, BLUE = (220, 30, 30), (30, 200, 30), (30, 30, 220)


def write(path, frames, codec="libx264", options=None, first=0, muxing=None, **settings):
    """Ten frames a second, on a clock that starts at `first` tenths."""
    with av.open(str(path), "w", container_options=muxing) as container:
        size = {"width": frames[0].width, "height": frames[0].height}
        stream = container.add_stream(codec, 10, options, **size, **settings)
        for number, frame in enumerate(frames, first):
            frame.pts, frame.time_base = number, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def plain(colour, count, size=(64, 48)):
    return [av.VideoFrame.from_image(Image.new("RGB", size, colour)) for _ in range(count)]


def colours(frames):
    return np.array([frame.getpixel((8, 8)) for frame in frames])


@pytest.mark.parametrize("clocks", [(0, 0, 0), (9000, 0, 50_000)], ids=["reset", "jumping"])
@pytest.mark.parametrize(
    ("suffix", "codec"), [("ts", "libx264"), ("m2ts", "libx264"), ("mpg", "mpeg2video")]
)
def test_joined_recordings_play_in_turn(suffix, codec, clocks, tmp_path):
    recordings = [plain(RED, 40), plain(GREEN, 20), plain(BLUE, 20, size=(96, 48))]
    contents = [
        write(tmp_path / f"part.{suffix}", frames, codec, first=first).read_bytes()
        for frames, first in zip(recordings, clocks, strict=True)
    ]
    (path := tmp_path / f"a.{suffix}").write_bytes(b"".join(contents))
    assert duration(path) == pytest.approx(8, abs=0.3) and reads_differently(path)
    for video in (Video(path), Video(lambda: path.open("rb"))):
        np.testing.assert_allclose(colours(read_frames(video, 4)), [RED, RED, GREEN, BLUE], atol=6)
    np.testing.assert_allclose(colours(read_clip(path, 2, 5, 7)), [GREEN, BLUE], atol=6)
    assert len(list(read_frames(Video(path, 3.5, 4.5)))) == pytest.approx(10, abs=1)


@pytest.mark.parametrize("codec", ["libx264", "mpeg2video"])
def test_joined_recordings_of_two_devices(codec, tmp_path):
    first = write(tmp_path / "1.ts", plain(RED, 30))
    muxing = {"mpegts_start_pid": "4113"}
    second = write(tmp_path / "2.ts", plain(GREEN, 30), codec, muxing=muxing)
    (path := tmp_path / "a.ts").write_bytes(first.read_bytes() + second.read_bytes())
    assert duration(path) == pytest.approx(6, abs=0.3)
    np.testing.assert_allclose(colours(read_clip(path, 2)), [RED, GREEN], atol=6)


def test_a_slow_slide_show_is_one_recording(tmp_path):
    path = write_video(tmp_path / "a.ts", range(0, 1500, 150), "libx264")
    assert duration(path) == pytest.approx(135, abs=16)
    assert frame_numbers(read_clip(path, 1, 50, 55)) == [3]


@pytest.mark.parametrize(("start", "end"), [(80, 100), (5, 25), (0, 20)])
def test_a_lossless_trim_shows_what_its_edit_list_keeps(start, end, tmp_path):
    frames = plain(RED, start) + plain(GREEN, 10) + plain(BLUE, 10) + plain(RED, 100 - end)
    path = write(tmp_path / "a.mp4", frames, options={"x264-params": "scenecut=0:bframes=0"})
    with av.open(str(path)) as container:
        tick = container.streams.video[0].time_base
    content = bytearray(path.read_bytes())

    def put(box, offset, value):  # ISO 14496-12. The movie's own clock counts milliseconds.
        at = content.index(box) + offset
        content[at : at + 4] = int(value).to_bytes(4)

    put(b"elst", 12, 2000)
    put(b"elst", 16, Fraction(start, 10) / tick)
    put(b"mvhd", 20, 2000)
    put(b"tkhd", 24, 2000)
    path.write_bytes(content)
    assert duration(path) == pytest.approx(2)
    shown = colours(read_frames(Video(path)))
    np.testing.assert_allclose(shown, [GREEN] * 10 + [BLUE] * 10, atol=8)
    assert reads_differently(path)


@pytest.mark.parametrize(("shape", "background"), [(0, 255), (255, 0)])
@pytest.mark.parametrize(
    ("name", "codec", "format"),
    [
        ("a.webm", "libvpx-vp9", "yuva420p"),
        ("a.mov", "qtrle", "argb"),
        ("a.mov", "prores_ks", "yuva444p10le"),
    ],
)
def test_a_shape_on_nothing_can_be_seen(name, codec, format, shape, background, tmp_path):
    pixels = np.full((48, 64, 4), (shape, shape, shape, 0), np.uint8)
    pixels[16:32, 16:48, 3] = 255
    frames = [av.VideoFrame.from_ndarray(pixels, "rgba") for _ in range(4)]
    path = write(tmp_path / name, frames, codec, pix_fmt=format)
    for frame in read_clip(path, 2):
        seen = frame.getpixel((4, 4))[0], frame.getpixel((32, 24))[0]
        assert seen == pytest.approx((background, shape), abs=6)
    assert reads_differently(path)


def test_an_unused_alpha_hides_nothing(tmp_path):
    frame = av.VideoFrame.from_ndarray(np.full((48, 64, 4), (*RED, 0), np.uint8), "rgba")
    path = write(tmp_path / "a.avi", [frame], "rawvideo", pix_fmt="bgra")
    np.testing.assert_array_equal(colours(read_clip(path, 1)), [RED])


@pytest.mark.parametrize(
    ("size", "tag", "weights", "differs"),
    [
        ((1280, 720), 2, (0.2126, 0.0722), True),
        ((720, 1280), 2, (0.2126, 0.0722), True),
        ((1280, 720), 1, (0.2126, 0.0722), False),
        ((1280, 720), 6, (0.299, 0.114), False),
        ((720, 576), 2, (0.299, 0.114), False),
    ],
)
def test_untagged_hd_is_bt709(size, tag, weights, differs, tmp_path):
    (red, green, blue), (of_red, of_blue) = np.array(GREEN) / 255, weights
    luma = of_red * red + (1 - of_red - of_blue) * green + of_blue * blue
    chroma = (blue - luma) / (1 - of_blue), (red - luma) / (1 - of_red)
    levels = np.rint([16 + 219 * luma, *(128 + 112 * np.array(chroma))])
    planes = np.full((3, *size[::-1]), levels[:, None, None], np.uint8)
    frame = av.VideoFrame.from_ndarray(planes, "yuv444p")
    path = write(tmp_path / "a.mp4", [frame], pix_fmt="yuv444p", colorspace=tag)
    for least_side in (0, 100):
        shown = colours(read_clip(path, 1, least_side=least_side))
        np.testing.assert_allclose(shown, [GREEN], atol=3)
    assert reads_differently(path) == differs


def panning(count, size=(64, 48)):
    scene = noise_picture(size=(40, 10)).resize((size[0] + count, size[1]))
    return [
        av.VideoFrame.from_image(scene.crop((n, 0, n + size[0], size[1]))) for n in range(count)
    ]


@pytest.mark.parametrize(
    ("name", "codec", "options"),
    [
        ("a.mp4", "libx264", {"x264-params": "keyint=20:b-adapt=0"}),
        ("a.ts", "libx264", {"x264-params": "keyint=20:b-adapt=0:open-gop=1"}),
        ("a.mkv", "libx265", {"x265-params": "keyint=20:log-level=none"}),
        ("a.mp4", "mpeg4", {"bf": "2"}),
    ],
)
def test_skipping_frames_changes_no_pixel(name, codec, options, tmp_path):
    path, rng = write(tmp_path / name, panning(100), codec, options), np.random.default_rng(0)
    with av.open(str(path)) as container:
        every = [frame.to_image() for frame in container.decode(video=0)]

    def check(numbers):
        shown = read_frames(Video(path), 100, lambda _: numbers)
        assert list(shown) == [every[n] for n in numbers]

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, [sorted(rng.integers(100, size=6)) for _ in range(12)]))


def test_key_frames_of_intra_refresh_are_no_short_cut(tmp_path):
    options = {"x264-params": "keyint=20:intra-refresh=1"}
    path = write(tmp_path / "a.mp4", panning(100, size=(160, 48)), options=options)
    with av.open(str(path)) as container:
        every = [frame.to_image() for frame in container.decode(video=0)]
    assert list(read_frames(Video(path), 100, lambda _: range(1, 100, 10))) == every[1::10]


def test_least_side_shrinks_only_a_large_frame(tmp_path):
    path = write(tmp_path / "a.mp4", panning(2, size=(320, 240)))
    (whole,), (small,) = read_clip(path, 1), read_clip(path, 1, least_side=30)
    assert small.size == (80, 60) and read_clip(path, 1, least_side=120) == [whole]
    assert abs(np.asarray(small, int) - whole.reduce(4)).mean() < 5
    assert not reads_differently(path)
