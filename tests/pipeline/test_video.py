import struct

import av
import numpy as np
import pytest
from PIL import Image

from tests.helpers import REAL_DATA, frame_numbers, needs_real_data, write_video
from vlmo_jax import UserError
from vlmo_jax.media.clips import sample_indices
from vlmo_jax.media.recordings import Recording
from vlmo_jax.media.video import Video, is_video, read_clip, read_frames


def shown(path, most, *window):
    return frame_numbers(read_frames(Video(path, *window), most))


@pytest.mark.parametrize(
    ("name", "codec"),
    [("a.mp4", "libx264"), ("a.webm", "libvpx"), ("a.avi", "mpeg4"), ("a.MOV", "mpeg4")],
)
def test_frames_come_from_the_middles_of_equal_spans(name, codec, tmp_path):
    path = write_video(tmp_path / name, range(36), codec)
    assert is_video(path) and shown(path, 4) == [4, 13, 22, 31]
    assert shown(path, 2, 1.0, 2.0) == [12, 17]
    assert shown(path, 99) == list(range(36))
    assert shown(path, 99, 3.3, 9.0) == [33, 34, 35]


@pytest.mark.parametrize("name", ["a.ts", "a.flv"])
def test_containers_that_seek_past_a_key_frame(name, tmp_path):
    path = write_video(tmp_path / name, range(0, 360, 10), "libx264")
    assert is_video(path) and shown(path, 2, 12.0, 18.0) == [13, 16]
    assert shown(path, 99, 0.0, 3.0) == [0, 1, 2]


@pytest.mark.parametrize("name", ["a.mkv", "a.avi"])
def test_a_cut_off_video_is_refused(name, tmp_path):
    path = write_video(tmp_path / name, range(2000))
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 3])
    with pytest.raises(UserError, match=r"cut off after .* of 200\.0 s"):
        shown(path, 4)


def test_a_gif_is_a_video_if_it_moves(tmp_path):
    frames = [Image.new("L", (8, 8), 6 * n) for n in range(3)]
    frames[0].save(tmp_path / "still.gif")
    frames[0].save(
        tmp_path / "a.gif", save_all=True, append_images=frames[1:], duration=[100, 700, 100]
    )
    assert is_video(tmp_path / "a.gif") and not is_video(tmp_path / "still.gif")
    assert shown(tmp_path / "a.gif", 3) == [1, 1, 1]
    content = (tmp_path / "a.gif").read_bytes()
    for length in range(len(content)):
        (tmp_path / "cut.gif").write_bytes(content[:length])
        assert isinstance(is_video(tmp_path / "cut.gif"), bool)


@pytest.mark.parametrize(("name", "codec"), [("a.mp4", "libx264"), ("a.webm", "libvpx")])
def test_a_variable_rate_is_sampled_by_time(name, codec, tmp_path):
    times = [*range(20), *range(25, 80, 10), 79]
    assert shown(write_video(tmp_path / name, times, codec), 4) == [10, 20, 22, 24]


@pytest.mark.parametrize(
    ("turn", "size", "corner"),
    [((0, 1, -1, 0), (32, 64), (24, 8)), ((-1, 0, 0, 1), (64, 32), (56, 8))],
    ids=["clockwise", "mirrored"],
)
def test_a_phones_video_is_upright(turn, size, corner, tmp_path):
    picture = Image.new("RGB", (64, 32))
    picture.paste("white", (0, 0, 16, 16))
    with av.open(str(path := tmp_path / "a.mp4"), "w") as container:
        stream = container.add_stream("mpeg4", rate=10, width=64, height=32)
        container.mux(stream.encode(av.VideoFrame.from_image(picture)) + stream.encode())
    content, (a, b, c, d) = path.read_bytes(), (each << 16 for each in turn)
    matrix = content.index(b"tkhd") + 44
    turned = struct.pack(">9i", a, b, 0, c, d, 0, 0, 0, 1 << 30)  # ISO 14496-12
    path.write_bytes(content[:matrix] + turned + content[matrix + 36 :])
    (frame,) = read_clip(path, 1)
    assert frame.size == size and frame.getpixel(corner)[0] > 240 and np.mean(frame) < 40


def test_a_tag_in_latin_1_is_harmless(tmp_path):
    path = write_video(tmp_path / "a.avi", range(36))
    content = path.read_bytes()
    assert b"Lavf" in content  # the encoder's name
    path.write_bytes(content.replace(b"Lavf", b"caf\xe9"))
    assert shown(path, 4) == [4, 13, 22, 31]


def test_a_long_file_is_sampled_by_seeking(tmp_path, monkeypatch):
    path, decoded = write_video(tmp_path / "hour.mp4", range(0, 36_000, 10), size=(16, 16)), set()
    time = Recording._time
    monkeypatch.setattr(Recording, "_time", lambda s, f: decoded.add(f.pts) or time(s, f))
    expected = [round(6 * n % 256 / 6) for n in (449, 1349, 2249, 3149)]
    assert shown(path, 4) == pytest.approx(expected, abs=1) and 0 < len(decoded) < 100


@needs_real_data
def test_real_containers_against_decoding_every_frame():
    for path in (REAL_DATA / "formats/video/containers").iterdir():
        with av.open(str(path)) as container:
            every = list(container.decode(video=0))
        for span, frame in enumerate(read_frames(Video(path), 4)):
            middle = int((span + 0.5) * len(every) / 4)
            size = {"width": frame.width, "height": frame.height}  # one has oblong pixels
            assert frame in [each.to_image(**size) for each in every[middle - 1 : middle + 2]], path


@pytest.mark.parametrize("content", [b"", b"<html>", b"ffconcat version 1.0\nfile other.mp4\n"])
def test_a_broken_video_or_a_playlist_is_named(content, tmp_path):
    write_video(tmp_path / "other.mp4")
    (tmp_path / "x.mp4").write_bytes(content)
    with pytest.raises(UserError, match=r"x\.mp4"):
        read_clip(tmp_path / "x.mp4", 1)


def test_a_start_beyond_the_end_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"ends at 4\.0 s"):
        shown(write_video(tmp_path / "a.mp4"), 4, 5.0)


def test_one_frame_of_each_segment():
    assert sample_indices(30, 4) == [3, 10, 18, 25]
    assert sample_indices(2, 4) == [0, 0, 1, 1] and sample_indices(1, 3) == [0, 0, 0]
    rng = np.random.default_rng(0)
    drawn = np.array([sample_indices(10, 4, rng) for _ in range(100)]).T
    assert list(map(set, drawn)) == [{0, 1}, {2, 3, 4}, {5, 6}, {7, 8, 9}]
