"""Reads the files of one example, and makes its record."""

import io
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from vlmo_jax.data.example import MAX_FILE_BYTES, Example, Found, Stored
from vlmo_jax.data.messages import quoted
from vlmo_jax.errors import UserError
from vlmo_jax.media.clips import DETECTED_FRAMES, sample_indices
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.media.video import Video, read_frames
from vlmo_jax.pipeline.record import NO_LABEL, Question, Record, Word, encodable, encodable_name
from vlmo_jax.pipeline.tokenizer import MAX_CHARACTERS

SIDEWAYS = (5, 6, 7, 8)  # the EXIF orientations that swap a picture's width and height

Size = tuple[int, int]
Frame = tuple[bytes, Size | None]  # as it is stored, and its first size if it was encoded anew


def load(example: Example, max_side: int, max_frames: int) -> Record | str:
    """The record, without its query pictures, or what is wrong with it.

    A picture is decoded only to shrink it, so it is the caller who finds the broken ones.
    """
    if example.problem:
        return example.problem
    if example.label != NO_LABEL and not "".join(example.captions).strip():
        return "Its statement is empty."
    if (longest := max(map(len, example.texts), default=0)) > MAX_CHARACTERS:
        return f"A text of {longest:,} characters is over the limit of {MAX_CHARACTERS:,}."
    try:
        frames = [load_picture(each, max_side) for each in example.pictures]
        frames += _clip(example.video, max_side, max_frames) if example.video else []
        pixels = _size_of(frames[0]) if example.scene_text else (0, 0)
    except UserError as error:
        return str(error)
    written = [index for index, caption in enumerate(example.captions) if caption.strip()]
    captions = tuple(encodable(example.captions[index]).strip() for index in written)
    columns = {
        name: tuple(encodable(values[index]) for index in written or [0])
        for name, values in example.columns.items()
    }
    words = tuple(_in_shares(word, pixels, example) for word in example.scene_text)
    questions = tuple(
        Question(_text(q.id), _text(q.text), _text(q.answer), tuple(map(_text, q.answers)))
        for q in example.questions
    )
    detected = sample_indices(len(frames), DETECTED_FRAMES)
    objects = tuple(o._replace(frame=detected[o.frame], tag=_text(o.tag)) for o in example.objects)
    contents = tuple(content for content, _ in frames)
    id = encodable_name(example.id)
    return Record(id, contents, captions, questions, example.label, words, objects, columns)


def _text(value: object) -> str:
    """An answer or a tag may be a number in its JSON."""
    return encodable(str(value))


def load_picture(picture: Stored, max_side: int) -> Frame:
    try:
        if isinstance(picture, Path) and picture.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"The file is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
        content = picture.read_bytes() if isinstance(picture, Path) else picture()
        if max_side and max(size := _upright_size(content)) > max_side:
            return _as_jpeg(open_picture(content, max_side, rough=True), max_side), size
    except (OSError, ValueError, UserError) as error:  # a ValueError is from an impossible name
        raise UserError(f"{picture}: {error}" if isinstance(picture, Path) else error) from error
    return content, None


def _size_of(frame: Frame) -> Size:
    content, size = frame
    return size or _upright_size(content)


def _upright_size(content: bytes) -> Size:
    """From the header. If that is odd, decoding gives the size or names the fault."""
    with suppress(Exception), Image.open(io.BytesIO(content)) as image:
        # Pillow gives a TIFF the size that it has once it is turned.
        if image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in SIDEWAYS:
            return image.height, image.width
        return image.size
    return open_picture(content).size


def _clip(video: Video, max_side: int, max_frames: int) -> Iterator[Frame]:
    room = MAX_FILE_BYTES
    for image in read_frames(video, max_frames):
        size, content = image.size, _as_jpeg(image, max_side)
        if (room := room - len(content)) < 0:
            raise UserError(
                f"Its frames are over the limit of {MAX_FILE_BYTES >> 20} MiB. Lower --max_side "
                "or --max_frames."
            )
        yield content, size


def _as_jpeg(image: Image.Image, max_side: int) -> bytes:
    image.info.clear()  # Pillow would write a comment again, and fail on a long one
    if max_side:
        image.thumbnail((max_side, max_side))
    image.save(buffer := io.BytesIO(), "JPEG", quality=95)
    return buffer.getvalue()


def _in_shares(word: Found, pixels: Size, example: Example) -> Word:
    box = np.divide(word.box, (word.size or pixels) * 2)
    if not (abs(box - 0.5) <= 1).all():  # real boxes overshoot an edge a little
        raise UserError(
            f"{example.origin or example.id}: the box {word.box} of {quoted(word.text)} lies far "
            f"outside a picture of {word.size or pixels}. Use the pictures that the OCR read."
        )
    return Word(encodable(word.text), tuple(box.tolist()))
