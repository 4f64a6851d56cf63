"""The model object that users hold."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import scipy.special
from flax.traverse_util import unflatten_dict
from jaxtyping import Float
from PIL import Image

from vlmo_jax.errors import UserError, unknown
from vlmo_jax.inference.maps import word_maps
from vlmo_jax.inference.runner import Runner, use_compile_cache
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.media.pictures import Picture
from vlmo_jax.media.video import read_clip
from vlmo_jax.models.attention import choose_compute
from vlmo_jax.models.config import RANKINGS, ModelConfig
from vlmo_jax.models.model import Model
from vlmo_jax.pipeline.record import Word
from vlmo_jax.pretrained.report import Report
from vlmo_jax.pretrained.resize import with_image_size

Vectors = Float[np.ndarray, "items width"]
PathLike = str | os.PathLike


def load(
    checkpoint: PathLike,
    *,
    answers: PathLike = "",
    image_size: int = 0,
    batch_size: int = 0,
    dtype: str = "auto",
    ranking: str = "",
) -> "LoadedModel":
    """Opens a workdir, DIR:best, an export, a released file, or a Hugging Face id or folder.

    `answers` is the answer list of a released VQA file. `image_size` resizes the positions.
    `batch_size` is 32 a device by default, and `dtype` bfloat16 on an accelerator.
    `ranking` picks a scene-text model's picture vector: image, fusion, average or switch.
    """
    answers = os.fspath(answers)
    return LoadedModel(*open_runner(checkpoint, answers, image_size, batch_size, dtype, ranking))


def open_runner(
    checkpoint: PathLike,
    answers: str = "",
    image_size: int = 0,
    batch_size: int = 0,
    dtype: str = "auto",
    ranking: str = "",
) -> tuple[Runner, Report]:
    use_compile_cache()
    stored = read_checkpoint(checkpoint, answers)
    bundle = with_image_size(stored, image_size) if image_size and stored.config.vision else stored
    resized = tuple(p for p, w in bundle.weights.items() if w.shape != stored.weights[p].shape)
    model = Model(
        _ranked(bundle.config, ranking) if ranking else bundle.config, choose_compute(dtype)
    )
    runner = Runner(model, unflatten_dict(bundle.weights, sep="/"), bundle.tokenizer, batch_size)
    return runner, Report(tuple(bundle.weights), resized, dropped=bundle.unused)


def _ranked(config: ModelConfig, ranking: str) -> ModelConfig:
    if ranking not in RANKINGS:
        raise unknown("ranking", ranking, RANKINGS)
    if ranking != "image" and "ftc" not in config.heads:
        raise UserError(f"Ranking by {ranking} needs a model that was trained with loss.ftc.")
    scene_text = config.scene_text and replace(config.scene_text, ranking=ranking)
    return replace(config, scene_text=scene_text)


class LoadedModel:
    """Made by `load`. A picture is a path, encoded bytes, a Pillow image or a uint8 array."""

    def __init__(self, run: Runner, report: Report) -> None:
        self._run = run
        self.report = report  # print it to see what was loaded, resized and dropped

    def embed_images(
        self,
        images: Picture | Iterable[Picture],
        scene_text: Iterable[Iterable[tuple[str, Sequence[float]]]] | None = None,
    ) -> Vectors:
        """One unit-length float32 row per picture.

        A model that reads scene text runs OCR, unless `scene_text` has a list for each picture
        of (word, (x0, y0, x1, y1)), in shares of the picture's width and height.
        """
        images = _as_list(images)
        words = [None] * len(images) if scene_text is None else _as_words(scene_text, len(images))
        pairs = zip(images, words, strict=True)
        return self._embed("visual_vector", pairs, lambda p: self._run.visual([p[0]], p[1]))

    def embed_videos(self, videos: PathLike | Iterable[PathLike], frames: int = 0) -> Vectors:
        """One unit-length row per file, from evenly spaced frames: the model's number, else 4.

        A model without attention across frames gives their mean.
        """
        count, read = self._run.clip_length(frames), self._run.visual
        return self._embed("visual_vector", videos, lambda v: read(read_clip(v, count)))

    def embed_texts(self, texts: str | Iterable[str]) -> Vectors:
        """One unit-length row per text. Its dot product with a picture's is their similarity."""
        return self._embed("encode_text", texts, self._run.text)

    def match(
        self, images: Picture | Iterable[Picture], texts: str | Iterable[str]
    ) -> Float[np.ndarray, "pairs"]:
        """For each pair, the ITM head's probability that the text describes the picture."""
        self._run.require("itm", "match")
        images, texts = _as_list(images), _as_list(texts)
        if len(images) != len(texts):
            raise UserError(
                f"match takes pairs, not {len(images)} pictures and {len(texts)} texts."
            )
        logits = self._run("itm", map(self._pair, images, texts), len(texts)).reshape(-1, 2)
        return scipy.special.expit(logits[:, 1] - logits[:, 0])

    def answer(self, image: Picture, question: str) -> str:
        """The best of the answers that the model was trained with."""
        self._run.require("vqa", "answer")
        logits = self._run("vqa", [self._pair(image, question)], 1)
        return self._run.config.answers[logits.argmax()]

    def attention_maps(
        self, file: Picture, words: str | Iterable[str], frames: int = 0, layers: int = 0
    ) -> Float[np.ndarray, "words frames rows columns"]:
        """The cosine of each word with each patch of a picture or a video.

        Patches are read after `layers` layers: by default all, and in OA-Trans's figures 1.
        """
        return word_maps(self._run, file, _as_list(words), frames, layers).cosines

    def _pair(self, image: Picture, text: str) -> tuple:
        return self._run.frames([image]), *self._run.text(text)

    def _embed(self, method: str, items: Any, make_row: Callable[[Any], tuple]) -> Vectors:
        config, items = self._run.config, _as_list(items)
        if config.vision and config.text:  # a lone tower gives its pooled output
            self._run.require("itc", "Embedding")
        if not items:
            return np.empty((0, config.embedding_width), np.float32)
        vectors = self._run(method, map(make_row, items), len(items))
        if config.scene_text and config.scene_text.ranking == "average":
            vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
        return vectors


def _as_words(scene_text: Iterable[Any], pictures: int) -> Sequence[list[Word] | None]:
    try:
        words = [[Word(text, tuple(map(float, box))) for text, box in each] for each in scene_text]
        boxes = np.array([word.box for each in words for word in each if word.text.encode()])
        if len(words) == pictures and (
            not boxes.size or (boxes.shape[1] == 4 and abs(boxes).max() <= 2)
        ):
            return words
    except (TypeError, ValueError, AttributeError):
        pass
    raise UserError(
        f"scene_text must hold a list for each of the {pictures} pictures, of (word, (x0, y0, x1, "
        "y1)) in shares of the picture from 0 to 1."
    )


def _as_list(items: Any) -> list:
    """One item counts as a list of one, so that a string is never taken letter by letter."""
    single = isinstance(items, str | os.PathLike | bytes | Image.Image)
    one_array = isinstance(items, np.ndarray) and items.ndim in (2, 3)
    return [items] if single or one_array else list(items)
