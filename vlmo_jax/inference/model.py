"""The model object that users hold."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, overload

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Float, Int
from PIL import Image

from vlmo_jax.checkpoints.bundle import Weights, check_weights
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.console import log
from vlmo_jax.distributed.compile_cache import use_compile_cache
from vlmo_jax.errors import UserError, unknown
from vlmo_jax.inference.bundles import bundle_of
from vlmo_jax.inference.captioner import write_captions
from vlmo_jax.inference.encoder import Encoder, Vectors, Visual
from vlmo_jax.inference.fused import Numbers, Pairs, answers, by_kind, picture_row, visual_of
from vlmo_jax.inference.maps import word_maps
from vlmo_jax.inference.own_similarity import own_scores
from vlmo_jax.inference.prompts import PHOTO, Prompts, default_name
from vlmo_jax.inference.repeats import first_alike
from vlmo_jax.inference.runner import Runner
from vlmo_jax.inference.small_vectors import check_dimensions, shortened
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.media.pictures import Picture
from vlmo_jax.media.video import is_video_file
from vlmo_jax.models.config import RANKINGS, ModelConfig
from vlmo_jax.models.hardware import choose_compute
from vlmo_jax.models.layers import Params, unit
from vlmo_jax.models.model import Model
from vlmo_jax.models.scene_text import SceneText
from vlmo_jax.models.vision_tower import Frames
from vlmo_jax.objectives.base import Objective
from vlmo_jax.objectives.heads import heads_of, weights_of_other_heads
from vlmo_jax.objectives.similarity import similarity_of
from vlmo_jax.parallel import read_ahead
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.record import Word
from vlmo_jax.pretrained.report import Report
from vlmo_jax.pretrained.resize import with_image_size

PathLike = str | os.PathLike
Pixels = Frames | tuple[Frames, SceneText]
Found = Iterable[tuple[str, Sequence[float]]]  # a picture's words, each with its box


class Tokens(NamedTuple):
    """A batch of texts."""

    ids: Int[Array, "batch length"]
    lengths: Int[Array, "batch"]


def load(
    checkpoint: PathLike,
    *,
    answers: PathLike = "",
    image_size: int = 0,
    batch_size: int = 0,
    dtype: str = "auto",
    ranking: str = "",
    objectives: Iterable[Objective | tuple[float, Objective]] = (),
) -> "LoadedModel":
    """Opens a workdir, DIR:best, an export, a released file, or a Hugging Face id or folder.

    `answers` is the answer list of a released VQA file. `image_size` resizes the positions.
    `batch_size` is 32 a device by default, and `dtype` bfloat16 where the hardware has it.
    `ranking` picks a scene-text model's picture vector: image, fusion, average or switch.
    `objectives` are your own that it was trained with. A checkpoint names no code, so only they
    can put the weights of their heads to use, or bring their similarity.
    """
    own = [each[1] if isinstance(each, tuple) else each for each in objectives]
    options = os.fspath(answers), image_size, batch_size, dtype, ranking, own
    return LoadedModel(*open_runner(checkpoint, *options))


def open_runner(
    checkpoint: PathLike,
    answers: str = "",
    image_size: int = 0,
    batch_size: int = 0,
    dtype: str = "auto",
    ranking: str = "",
    objectives: Sequence[Objective] = (),
) -> tuple[Runner, Report]:
    use_compile_cache()
    stored = read_checkpoint(checkpoint, answers, image_size)
    bundle = with_image_size(stored, image_size) if image_size and stored.config.vision else stored
    resized = tuple(p for p, w in bundle.weights.items() if w.shape != stored.weights[p].shape)
    config = _ranked(bundle.config, ranking) if ranking else bundle.config
    model = Model(config, choose_compute(dtype), heads_of(config, objectives))
    runner = Runner(model, unflatten_dict(bundle.weights, sep="/"), bundle.tokenizer, batch_size)
    runner.step, runner.similarity = stored.step, similarity_of(objectives)
    past = bundle.provenance
    runner.provenance = (
        past if config == bundle.config else past.after(f"Set to rank by {ranking}.")
    )
    idle = _idle_weights(model, checkpoint)
    loaded = tuple(path for path in bundle.weights if path not in idle)
    return runner, Report(loaded, resized, dropped=bundle.unused, idle=idle)


def _idle_weights(model: Model, checkpoint: PathLike) -> tuple[str, ...]:
    """Those of the stored heads whose objectives were not passed."""
    stored = {path.partition("/")[0] for path, _ in model.config.head_weights}
    if absent := model.heads.modules.keys() - stored:
        raise UserError(f"{checkpoint} was not trained with a head named {absent.pop()!r}.")
    return tuple(weights_of_other_heads(model.config, model.heads))


def _ranked(config: ModelConfig, ranking: str) -> ModelConfig:
    if ranking not in RANKINGS:
        raise unknown("ranking", ranking, RANKINGS)
    if ranking != "image" and not config.fusion_vector:
        raise UserError(f"Ranking by {ranking} needs a model that was trained with loss.ftc.")
    scene_text = config.scene_text and replace(config.scene_text, ranking=ranking)
    return replace(config, scene_text=scene_text)


class LoadedModel:
    """Made by `load`. A picture is a path, encoded bytes, a Pillow image or a uint8 array."""

    def __init__(self, run: Runner, report: Report) -> None:
        self._run = run
        self.report = report  # print it to see what was loaded, resized and dropped

    @property
    def module(self) -> Model:
        """The Flax module. `module.bind({"params": params})` is what an objective is given."""
        return self._run.model

    @property
    def params(self) -> Params:
        """The parameters, as a nested dict of float32 arrays. Copy them before you donate them."""
        return jax.tree.map(lambda leaf: leaf, self._run.params)  # a caller may edit the dict

    def preprocess(self, images: Picture | Iterable[Picture]) -> Pixels:
        """What `encode_images` takes: uint8 pixels, with each picture as a clip of one frame.

        DINOv3's are float32, also from 0 to 255.
        For a model that reads scene text it is a pair of those and the words that OCR found.
        """
        rows = read_ahead(lambda image: self._run.visual([image]), _not_empty(images, "preprocess"))
        frames, *scene_text = map(_stacked, zip(*rows, strict=True))
        return (frames, SceneText(*scene_text)) if scene_text else frames

    def tokenize(self, texts: str | Iterable[str]) -> Tokens:
        """What `encode_texts` takes: the `ids`, padded to the model's length, and `lengths`."""
        rows = map(self._run.text, _not_empty(texts, "tokenize"))
        return Tokens(*map(_stacked, zip(*rows, strict=True)))

    def encode_images(self, params: Params, pixels: Pixels) -> Float[Array, "batch width"]:
        """The vectors of `embed_images`, as a pure function to jit and to differentiate."""
        self._require_vectors()
        frames, scene_text = pixels if isinstance(pixels, tuple) else (pixels, ())
        if self._run.config.scene_text and not scene_text:
            raise UserError("This model reads scene text. Give it all that `preprocess` returns.")
        if frames.ndim == 4:  # pictures with no axis of frames
            frames = frames[:, None]
        return unit(self.module.bind({"params": params}).encode_visual(frames, *scene_text))

    def encode_texts(self, params: Params, tokens: Tokens) -> Float[Array, "batch width"]:
        """The vectors of `embed_texts`, as a pure function to jit and to differentiate."""
        self._require_vectors()
        return self.module.bind({"params": params}).encode_text(*tokens)

    def with_params(self, params: Params) -> "LoadedModel":
        """The same model with other weights. This one stays as it is."""
        check_weights(self._run.config, _weights(params), "The tree of parameters")
        params = jax.tree.map(lambda leaf: np.array(leaf, np.float32), params)
        runner = Runner(self.module, params, self._run.tokenizer, self._run.batch_size)
        runner.similarity = self._run.similarity
        runner.provenance = self._run.provenance.after("Given other weights by `with_params`.")
        return LoadedModel(runner, self.report)

    def save(self, folder: PathLike) -> None:
        """Writes an export into a new or empty folder. `load` and every command open it."""
        write_export(bundle_of(self._run), Path(folder).expanduser())

    def embed_images(
        self,
        images: Picture | Iterable[Picture],
        scene_text: Iterable[Found] | None = None,
        *,
        dimensions: int | None = None,
    ) -> Vectors:
        """One unit-length float32 row per picture. It keeps only its first `dimensions`, if set.

        A model that reads scene text runs OCR, unless `scene_text` has a list for each picture
        of (word, (x0, y0, x1, y1)), in shares of the picture's width and height.
        """
        images = _as_list(images)
        words = _as_words(scene_text, len(images))
        encoder = self._encoder(dimensions)
        vectors, _ = encoder.visuals(lambda n: Visual([images[n]], words[n]), len(images))
        return shortened(vectors, dimensions)

    def embed_videos(
        self,
        videos: PathLike | Iterable[PathLike],
        frames: int = 0,
        *,
        dimensions: int | None = None,
    ) -> Vectors:
        """One unit-length row per file, from evenly spaced frames: the model's number, else 4.

        A model without attention across frames gives their mean.
        """
        files, length = _as_list(videos), self._run.clip_length(frames)

        def read(number: int) -> Visual:
            return Visual(self._run.clip(files[number], length))

        return shortened(self._encoder(dimensions).visuals(read, len(files)).vectors, dimensions)

    def embed_texts(self, texts: str | Iterable[str], *, dimensions: int | None = None) -> Vectors:
        """One unit-length row per text. Its dot product with a picture's is their similarity."""
        return shortened(self._encoder(dimensions).texts(_as_list(texts)), dimensions)

    def similarity(
        self, texts: str | Iterable[str], images: Picture | Iterable[Picture]
    ) -> Float[np.ndarray, "texts images"]:
        """The score of each text with each picture or video file, by which the model ranks.

        It is the similarity of an objective that `load` was given, or else the vectors' cosine.
        """
        texts, files = _as_list(texts), _as_list(images)
        if not texts or not files:
            return np.empty((len(texts), len(files)), np.float32)
        if self._run.similarity:
            return own_scores(
                self._run, texts, partial(self._visual, files), _are_clips(files)
            ).scores
        return self.embed_texts(texts) @ self._vectors(files).T

    def classify(
        self,
        images: Picture | Iterable[Picture],
        labels: Iterable[str],
        templates: str | Iterable[str] = PHOTO,
    ) -> list[str]:
        """For each picture or video file, the label whose prompts are nearest to it.

        A prompt is a template with the label in place of `{}`. Use "{}" for the bare labels.
        """
        files, labels = _as_list(images), _as_list(labels)
        if len(labels) < 2 or not all(isinstance(x, str) and x.strip() for x in labels):
            raise UserError('classify needs two labels or more, as texts: ["cat", "dog"].')
        prompts = Prompts(map(default_name, labels), _as_list(templates))
        if not files:
            return []
        if self._run.similarity:
            scores = prompts.mean(self.similarity(prompts.texts, files))
        else:
            scores = prompts.vectors(self.embed_texts(prompts.texts)) @ self._vectors(files).T
        return [labels[best] for best in scores.argmax(axis=0)]

    def match(
        self, images: Picture | Iterable[Picture], texts: str | Iterable[str]
    ) -> Float[np.ndarray, "pairs"]:
        """For each pair, the probability that the text describes the picture.

        It is the ITM head's or, in a model without one, that of the sigmoid loss, as in SigLIP.
        """
        config = self._run.config
        if not config.logit_bias:
            self._run.require_head("itm", "match")
        images, texts = _as_list(images), _as_list(texts)
        if len(images) != len(texts):
            raise UserError(
                f"match takes pairs, not {len(images)} pictures and {len(texts)} texts."
            )
        if "itm" not in config.heads:
            model = self.module.bind({"params": self._run.params})
            cosines = np.sum(self.embed_images(images) * self.embed_texts(texts), axis=1)
            logit = model.inverse_temperature() * cosines + model.logit_bias()
            return np.asarray(jax.nn.sigmoid(logit))
        pairs = Pairs(self._run, partial(self._row, images), _are_clips(images), texts)
        pictures = first_alike(map(id, images))  # as in `[photo] * 5`
        logits = pairs.matched(pictures, np.arange(len(texts)))
        return np.exp(logits[:, 1] - np.logaddexp(logits[:, 0], logits[:, 1]))

    @overload
    def answer(self, image: Picture, question: str, scene_text: Found | None = None) -> str: ...

    @overload
    def answer(
        self, image: Picture, question: list[str], scene_text: Found | None = None
    ) -> list[str]: ...

    def answer(
        self, image: Picture, question: str | list[str], scene_text: Found | None = None
    ) -> str | list[str]:
        """The best of the answers that the model was trained with, or a word that it reads.

        `image` may be a video file. A list of questions gives a list, and is far quicker than
        asking each. `scene_text` is the picture's words as in `embed_images`, in place of OCR.
        """
        questions = question if isinstance(question, list) else [question]
        (words,) = _as_words(None if scene_text is None else [scene_text], 1)
        visual, of_picture = visual_of(self._run, image, words), np.zeros(len(questions), int)
        given = answers(self._run, lambda _: visual, _are_clips([image]), of_picture, questions)
        length = self._run.config.fused_text_length
        if any(self._run.text(each)[1] > length for each in questions):
            log.warning(f"the model reads only the first {length} tokens of a question.")
        return given if isinstance(question, list) else given[0]

    def caption(
        self,
        images: Picture | Iterable[Picture],
        beams: int = 0,
        scene_text: Iterable[Found] | None = None,
    ) -> list[str]:
        """A caption for each picture or video file. `scene_text` is as in `embed_images`.

        Fusion layers write by the consensus of many samples, and a VLMo by a search with 3 beams.
        `beams` asks either for a search with so many. 1 is greedy.
        """
        images = _as_list(images)
        row = partial(self._row, images, words=_as_words(scene_text, len(images)))
        return write_captions(self._run, row, _are_clips(images), beams)

    def attention_maps(
        self, file: Picture, words: str | Iterable[str], frames: int = 0, layers: int = 0
    ) -> Float[np.ndarray, "words frames rows columns"]:
        """The cosine of each word with each patch of a picture or a video.

        Patches are read after `layers` layers: by default all, and in OA-Trans's figures 1.
        """
        return word_maps(self._run, file, _as_list(words), frames, layers).cosines

    def _encoder(self, dimensions: int | None) -> Encoder:
        if dimensions is not None:  # before the work
            check_dimensions(dimensions, self._run.config.embedding_width)
        return Encoder(self._run)

    def _visual(self, files: list, number: int) -> Visual:
        if is_video_file(file := files[number]):
            return Visual(self._run.clip(file, self._run.clip_length()))
        return Visual([file])

    def _vectors(self, files: list) -> Vectors:
        """Of pictures and video files in any mixture."""
        encoder = Encoder(self._run)

        def of_one_kind(numbers: Numbers) -> Vectors:
            return encoder.visuals(lambda n: self._visual(files, numbers[n]), len(numbers)).vectors

        return np.stack(by_kind(_are_clips(files), of_one_kind))

    def _row(self, files: list, number: int, words: Sequence[list[Word] | None] = ()) -> Batch:
        own_words = words[number] if words else None
        return picture_row(self._run, visual_of(self._run, files[number], own_words))

    def _require_vectors(self) -> None:
        config = self._run.config
        if config.vision and config.text:  # a lone tower gives its pooled output
            self._run.require_vectors("Embedding")


def _are_clips(files: list) -> list[bool]:
    return list(map(is_video_file, files))


def _stacked(rows: Sequence[np.ndarray]) -> Array:
    return jnp.asarray(np.stack(rows))


def _weights(params: Params) -> Weights:
    return {path: np.asarray(leaf) for path, leaf in flatten_dict(params, sep="/").items()}


def _not_empty(items: Any, purpose: str) -> list:
    if not (items := _as_list(items)):
        raise UserError(f"There is nothing to {purpose}: the list is empty.")
    return items


def _as_words(scene_text: Iterable[Any] | None, pictures: int) -> Sequence[list[Word] | None]:
    if scene_text is None:
        return [None] * pictures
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
