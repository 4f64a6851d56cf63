"""The objects in a picture, found by an object detector of transformers."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from PIL import Image

from vlmo_jax.errors import UserError
from vlmo_jax.storage.hub import local_or_hub

MIN_SCORE, MAX_OBJECTS = 0.5, 100  # of a frame


def load_detector(name: str, size: int) -> Callable[[Image.Image], list[tuple[Any, ...]]]:
    """A function that gives a picture's objects as (tag, box, score), the surest first.

    `size` is the short side that the detector sees. With 0 it is the detector's own.
    """
    try:
        import torch
        from transformers import AutoImageProcessor, AutoModelForObjectDetection

        folder = _fetch(name)
        processor = AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
        model = AutoModelForObjectDetection.from_pretrained(folder, trust_remote_code=False)
    except ImportError as error:
        raise UserError(
            f"Detection needs the `detect` extra ({str(error).strip().splitlines()[0]}). In the "
            "project's folder: pip install -e '.[detect]'"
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


def _fetch(name: str) -> Path:
    """A repository often holds its weights twice, and only one copy is downloaded."""
    folder = local_or_hub(name, "*.json", "model*.safetensors")
    return folder if any(folder.glob("*.safetensors")) else local_or_hub(name, "pytorch_model*.bin")
