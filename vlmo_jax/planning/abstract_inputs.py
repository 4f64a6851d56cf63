"""A run's model and batch from its config alone, with no dataset, download or weights."""

from dataclasses import replace

import jax
import numpy as np

from vlmo_jax.checkpoints.bundle import Bundle, weight_shapes
from vlmo_jax.experiment.examples import example_batches
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.experiment.start import new_heads, read_sources, starting_point
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.models.config import ModelConfig, StackConfig, TextConfig, VisionConfig
from vlmo_jax.models.sizes import BERT_VOCAB_SIZE
from vlmo_jax.objectives.heads import with_head_weights
from vlmo_jax.pipeline.batch import Batch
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


def planned_model(settings: Settings, after: ModelConfig | None = None) -> ModelConfig:
    """`after` stands for `init_from`, which may not have been trained yet."""

    def read(name: str, answers: str = "") -> Bundle:
        return _of_zeros(TOWERS[name]) if name in TOWERS else read_checkpoint(name, answers)

    source = _of_zeros(after) if after else read_sources(settings, read)
    if not source.config.answers:
        answers = tuple(map(str, range(VQA_ANSWERS)))
        source = replace(source, config=replace(source.config, answers=answers))
    offline = replace(settings, tokenizer="learn")
    model = starting_point(offline, [], source)[0].config
    if model.text and not source.config.text:
        learned = settings.tokenizer == "learn"
        words = settings.model.learned_vocab_size if learned else BERT_VOCAB_SIZE
        model = replace(model, text=replace(model.text, vocab_size=words), head_weights=())
        heads = jax.eval_shape(lambda: new_heads(offline, [], model, _tokenizer(model)))
        model = with_head_weights(model, heads)
    return model


def planned_batch(settings: Settings, model: ModelConfig) -> Batch:
    """The shapes of a batch with every term that can share one: of clips, in a config for video."""
    example = next(example_batches(settings, [], model, _tokenizer(model)))
    return jax.tree.map(
        lambda array: jax.ShapeDtypeStruct((settings.batch_size, *array.shape[1:]), array.dtype),
        example,
    )


def _tokenizer(model: ModelConfig) -> Tokenizer | None:
    return learn_tokenizer(["a"], 8, model.text.length) if model.text else None


def _of_zeros(model: ModelConfig) -> Bundle:
    weights = {path: np.broadcast_to(np.float32(0), s) for path, s in weight_shapes(model).items()}
    return Bundle(model, weights, _tokenizer(model))
