"""Reads and checks the files of one example, and makes its record."""

import io
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from vlmo_jax.errors import UserError
from vlmo_jax.media.clips import DETECTED_FRAMES, sample_indices
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.media.video import Video, read_frames
from vlmo_jax.pipeline.record import NO_LABEL, Question, Record, Word, encodable
from vlmo_jax.pipeline.tokenizer import MAX_CHARACTERS

from .example import Example, Found
from .messages import quoted

MAX_FILE_BYTES = 256 * 2**20  # of a picture, and of a clip's stored frames

Frame = tuple[bytes, tuple[int, int]]  # as it is stored, and its size before any shrinking


def load(example: Example, max_side: int, max_frames: int) -> Record | str:
    """The record, or what is wrong with it."""
    if example.problem:
        return example.problem
    if example.label != NO_LABEL and not "".join(example.captions).strip():
        return "Its statement is empty."
    if (longest := max(map(len, example.texts), default=0)) > MAX_CHARACTERS:
        return f"A text of {longest:,} characters is over the limit of {MAX_CHARACTERS:,}."
    try:
        frames = [_picture(each, max_side) for each in example.pictures]
        frames += _clip(example.video, max_side, max_frames) if example.video else []
    except UserError as error:
        return str(error)
    written = [index for index, caption in enumerate(example.captions) if caption.strip()]
    captions = tuple(encodable(example.captions[index]).strip() for index in written)
    columns = {
        name: tuple(encodable(values[index]) for index in written or [0])
        for name, values in example.columns.items()
    }
    words = tuple(_in_shares(word, frames[0][1], example) for word in example.scene_text)
    questions = tuple(
        Question(_text(q.id), _text(q.text), _text(q.answer), tuple(map(_text, q.answers)))
        for q in example.questions
    )
    detected = sample_indices(len(frames), DETECTED_FRAMES)
    objects = tuple(o._replace(frame=detected[o.frame], tag=_text(o.tag)) for o in example.objects)
    contents = tuple(content for content, _ in frames)
    return Record(
        encodable(example.id), contents, captions, questions, example.label, words, objects, columns
    )


def _text(value: object) -> str:
    """An answer or a tag may be a number in its JSON."""
    return encodable(str(value))


def _picture(picture: Path | Callable[[], bytes], max_side: int) -> Frame:
    try:
        if isinstance(picture, Path) and picture.stat().st_size > MAX_FILE_BYTES:
            raise UserError(f"The file is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
        content = picture.read_bytes() if isinstance(picture, Path) else picture()
        image = open_picture(content)
    except (OSError, ValueError, UserError) as error:  # a ValueError is from an impossible name
        raise UserError(f"{picture}: {error}" if isinstance(picture, Path) else error) from error
    return _as_jpeg(image, max_side) if 0 < max_side < max(image.size) else (content, image.size)


def _clip(video: Video, max_side: int, max_frames: int) -> Iterator[Frame]:
    room = MAX_FILE_BYTES
    for image in read_frames(video, max_frames):
        frame = _as_jpeg(image, max_side)
        if (room := room - len(frame[0])) < 0:
            raise UserError(
                f"Its frames are over the limit of {MAX_FILE_BYTES >> 20} MiB. Lower --max_side "
                "or --max_frames."
            )
        yield frame


def _as_jpeg(image: Image.Image, max_side: int) -> Frame:
    size = image.size
    image.info.clear()  # Pillow would write a comment again, and fail on a long one
    if max_side:
        image.thumbnail((max_side, max_side))
    image.save(buffer := io.BytesIO(), "JPEG", quality=95)
    return buffer.getvalue(), size


def _in_shares(word: Found, pixels: tuple[int, int], example: Example) -> Word:
    box = np.divide(word.box, (word.size or pixels) * 2)
    if not (abs(box - 0.5) <= 1).all():  # real boxes overshoot an edge a little
        raise UserError(
            f"{example.origin or example.id}: the box {word.box} of {quoted(word.text)} lies far "
            f"outside a picture of {word.size or pixels}. Use the pictures that the OCR read."
        )
    return Word(encodable(word.text), tuple(box.tolist()))
