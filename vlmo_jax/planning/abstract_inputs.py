"""A run's model and batch from its config alone, with no dataset, download or weights."""

from dataclasses import replace
from io import BytesIO
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict
from PIL import Image

from vlmo_jax.build import settings
from vlmo_jax.build.start import read_sources, starting_point
from vlmo_jax.checkpoints.bundle import Bundle, weight_shapes
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.models.config import ModelConfig, StackConfig, TextConfig, VisionConfig
from vlmo_jax.models.sizes import BERT_VOCAB_SIZE
from vlmo_jax.pipeline.record import Question, Record
from vlmo_jax.pipeline.rows import RowMaker
from vlmo_jax.pipeline.samples import TERM_INPUTS
from vlmo_jax.pipeline.tokenizer import Tokenizer, learn_tokenizer

VQA_ANSWERS = 3129  # the paper's


def _vit(width: int, layers: int, pixels: int) -> ModelConfig:
    stack = StackConfig(width, layers, width // 64, 4 * width)
    return ModelConfig(VisionConfig(stack, pixels, 16), None)


def _bert(width: int, layers: int) -> ModelConfig:
    stack = StackConfig(width, layers, width // 64, 4 * width, post_norm=True, final_norm=False)
    return ModelConfig(None, TextConfig(stack, BERT_VOCAB_SIZE, 512))


TOWERS = {  # those that the papers' configs start from; any other checkpoint is read
    "facebook/deit-small-patch16-224": _vit(384, 12, 224),
    "google/vit-base-patch16-224": _vit(768, 12, 224),
    "google/vit-base-patch16-384": _vit(768, 12, 384),
    "google/vit-large-patch16-384": _vit(1024, 24, 384),
    "openai/clip-vit-base-patch16": _vit(768, 12, 224),
    "google/bert_uncased_L-4_H-256_A-4": _bert(256, 4),
    "google-bert/bert-base-uncased": _bert(768, 12),
    "distilbert/distilbert-base-uncased": _bert(768, 6),
}


def planned_model(config: ConfigDict, after: ModelConfig | None = None) -> ModelConfig:
    """`after` stands for `init_from`, which may not have been trained yet."""

    def read(name: str, answers: str = "") -> Bundle:
        return _of_zeros(TOWERS[name]) if name in TOWERS else read_checkpoint(name, answers)

    source = _of_zeros(after) if after else read_sources(config, read)
    if not source.config.answers:
        answers = tuple(map(str, range(VQA_ANSWERS)))
        source = replace(source, config=replace(source.config, answers=answers))
    offline = ConfigDict(config.to_dict() | {"tokenizer": "learn"})
    model = starting_point(offline, [], source)[0].config
    if model.text and not source.config.text:
        words = config.model.learned_vocab_size if config.tokenizer == "learn" else BERT_VOCAB_SIZE
        model = replace(model, text=replace(model.text, vocab_size=words))
    return model


def planned_batch(config: ConfigDict, model: ModelConfig) -> dict[str, jax.ShapeDtypeStruct]:
    """The shapes of a batch that feeds every term: of clips, if the config is one for video."""
    frames = config.video.frames or model.vision_side.stack.frames or 1
    make_row = RowMaker(model, _tokenizer(model), None, frames, settings.object_options(config))
    samples: Any = _OneSample(tuple(dict(settings.loss_config(config).weights)), frames > 1)
    row = make_row(samples, 0, np.random.default_rng(0))
    return {k: jax.ShapeDtypeStruct((config.batch_size, *x.shape), x.dtype) for k, x in row.items()}


class _OneSample:
    def __init__(self, terms: tuple[str, ...], clips: bool) -> None:
        self.terms, self.clips = terms, clips
        self.frames, self.field = map(max, zip(*(TERM_INPUTS[t] for t in terms), strict=True))

    def __getitem__(self, index: int) -> tuple[Record, int]:
        Image.new("RGB", (8, 8)).save(picture := BytesIO(), "PNG")
        frames = (picture.getvalue(),) * 2
        return Record("", frames, ("a",), (Question("", "a"),), label=0), 0


def _tokenizer(model: ModelConfig) -> Tokenizer | None:
    return learn_tokenizer(["a"], 8, model.text.length) if model.text else None


def _of_zeros(model: ModelConfig) -> Bundle:
    weights = {path: np.broadcast_to(np.float32(0), s) for path, s in weight_shapes(model).items()}
    return Bundle(model, weights, _tokenizer(model))
