"""The largest picture, or frame of a video, that is decoded."""

MAX_PIXELS = 120_000_000


def check_size(width: int, height: int) -> None:
    if width * height > MAX_PIXELS:
        raise ValueError(f"{width} x {height} is over {MAX_PIXELS:,} pixels")
