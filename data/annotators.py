"""The two things that `vlmo annotate` can find in a record: words and objects."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from PIL import Image

from vlmo_jax.errors import UserError
from vlmo_jax.media.clips import sample_indices
from vlmo_jax.pipeline.objects import DETECTED_FRAMES
from vlmo_jax.pipeline.record import Detection, Word
from vlmo_jax.pipeline.scene_text import ocr_engine, recognise
from vlmo_jax.storage.hub import local_or_hub

MIN_SCORE, MAX_OBJECTS = 0.5, 100  # of a frame

Find = Callable[[Image.Image], Sequence[tuple]]  # what it gives can be kept as JSON


class Annotator(NamedTuple):
    field: str  # of the record
    settings: str  # progress made with other settings is not reused
    start: Callable[[], Find]
    frames: Callable[[int], Sequence[int]]  # which to read, of so many
    entry: Callable[..., tuple]  # (frame, *one thing found) to an entry of the field


def find_words() -> Annotator:
    def start() -> Find:
        ocr_engine()
        return recognise

    def word(frame: int, text: str, box: Sequence[float]) -> Word:
        return Word(text, tuple(box))

    return Annotator("scene_text", "", start, lambda total: [total // 2], word)


def find_objects(detector: str, size: int) -> Annotator:
    """`size` is the short side that the detector sees. With 0 it is the detector's own."""

    def frames(total: int) -> list[int]:
        return sorted(set(sample_indices(total, DETECTED_FRAMES)))

    def detection(frame: int, tag: str, box: Sequence[float], score: float) -> Detection:
        return Detection(frame, tag, tuple(box), score)

    return Annotator(
        "objects", f"{detector} {size}", lambda: _detector(detector, size), frames, detection
    )


def _detector(name: str, size: int) -> Find:
    try:
        import torch
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        local_or_hub(name, "config.json")  # for its message about a name that is nowhere
        processor = AutoImageProcessor.from_pretrained(name, trust_remote_code=False)
        model = AutoModelForObjectDetection.from_pretrained(name, trust_remote_code=False)
    except ImportError as error:
        raise UserError(
            f"Detection needs the `detect` extra ({str(error).strip().splitlines()[0]}). In the "
            "project's folder: pip install '.[detect]'"
        ) from error
    except (OSError, ValueError) as error:
        cause = str(error).strip().splitlines()[0]
        raise UserError(f"Cannot load {name} as a transformers object detector: {cause}") from error
    model = model.eval().to("cuda" if torch.cuda.is_available() else "cpu")
    resize = {"size": {"shortest_edge": size, "longest_edge": 2 * size}} if size else {}

    def find(image: Image.Image) -> list[tuple[Any, ...]]:
        inputs = processor(images=image, return_tensors="pt", **resize).to(model.device)
        with torch.inference_mode():
            # With no target size, boxes stay in shares of the picture.
            (found,) = processor.post_process_object_detection(model(**inputs), MIN_SCORE)
        tags = [model.config.id2label[label].lower() for label in found["labels"].tolist()]
        objects = zip(
            tags, found["boxes"].clip(0, 1).tolist(), found["scores"].tolist(), strict=True
        )
        return sorted(objects, key=lambda each: -each[2])[:MAX_OBJECTS]

    return find
