"""The model that a run starts from: the config's, or `init_from`'s with this run's heads."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from itertools import islice

import numpy as np
from ml_collections import ConfigDict

from vlmo_jax.build.start_scene_text import caption_encoder_copy, with_scene_text
from vlmo_jax.checkpoints.bundle import Bundle, Weights, weight_shapes
from vlmo_jax.errors import UserError
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.media.clips import CLIP_FRAMES
from vlmo_jax.models.config import FUSED_HEADS, ModelConfig, StackConfig, TextConfig, VisionConfig
from vlmo_jax.models.sizes import Size, vlmo
from vlmo_jax.pipeline.answers import learn_answers, read_answers
from vlmo_jax.pipeline.datasets import Split
from vlmo_jax.pipeline.tokenizer import Tokenizer, fetch_tokenizer, learn_tokenizer
from vlmo_jax.pretrained.report import Report
from vlmo_jax.pretrained.resize import (
    check_image_size,
    with_frames,
    with_image_size,
    with_text_length,
)

IMAGE_SIZE, TEXT_LENGTH = 224, 40  # where neither config nor checkpoint gives one
LONGEST_INHERITED_TEXT = 77  # CLIP's; padding every caption to BERT's 512 would waste the run
TOKENIZER_TEXTS = 200_000  # per dataset
VISION_TOWER = "patch_embedding/|stack/|relative_bias/image|vision_pool/"
TEXT_TOWER = "word_embedding/|text_stack/"


def starting_point(
    config: ConfigDict, splits: Sequence[Split], original: Bundle | None = None
) -> tuple[Bundle, Report]:
    """The bundle holds only the imported weights. The others are for the step's `init` to make."""
    original = original or read_sources(config)
    source = _resized(original, config)
    terms = {name for name, weight in config.loss.items() if weight}
    terms |= {"itc"} if "ftc" in terms else set()  # the two share the caption's head
    terms -= {"tag", "mask"}  # they have no head of their own
    vision, text, tokenizer = source.config.vision, source.config.text, source.tokenizer
    vision = _agreeing(vision, config) if vision else _fresh_vision(config)
    if terms == {"mim"} and not text:
        tokenizer = None
    elif not text:  # a vision model becomes a MoME by gaining language experts
        tokenizer = _fresh_tokenizer(config, splits)
        length = config.model.text_length or TEXT_LENGTH
        text = TextConfig(None, tokenizer.vocab_size, length, not vision.relative_bias)
        text = replace(text, relative_span=max(text.relative_span, length))
        stack = replace(vision.stack, final_norm=True, experts=config.model.experts)
        vision = replace(vision, stack=stack, pooling="first")
    elif source.config.is_mome and vision.stack.experts and not config.model.experts:
        raise UserError(f"{config.init_from} has experts. Leave model.experts at true.")
    elif not tokenizer:
        raise UserError("The checkpoint has no tokenizer. Put its tokenizer.json beside it.")
    if "mlm" in terms and tokenizer and tokenizer.mask_id is None:
        raise UserError("The tokenizer has no [MASK] token. Set loss.mlm to 0.")

    model = _with_heads(ModelConfig(vision, text, source.config.heads), terms, config)
    model = with_scene_text(_with_time(model, config.video), source, config.scene_text)
    if "vqa" in terms:
        model = replace(model, answers=_answers(source.config, config, splits))
    bundle, report = _transfer(original, source, model, tokenizer)
    if config.model.temperature:
        log_scale = np.array(-math.log(config.model.temperature), np.float32)
        for head in {"itc", "vl_itc"}.intersection(model.heads):
            bundle.weights[f"{head}_log_scale"] = log_scale
    return bundle, report


def read_sources(config: ConfigDict, read: Callable[..., Bundle] = read_checkpoint) -> Bundle:
    source = Bundle(ModelConfig(None, None), {})
    if config.init_from:
        source = read(config.init_from, config.answers)
        if not source.config.vision:
            raise UserError(f"{config.init_from} is a text model. Give it as init_text_from.")
    if not config.init_text_from:
        return source

    if source.config.scene_text:
        raise UserError(f"{config.init_from} has its own text encoders. Set init_text_from to ''.")
    other = read(config.init_text_from)
    text = other.config.text
    if not text or not text.stack:
        raise UserError(f"init_text_from needs a text tower, and {config.init_text_from} has none.")
    weights: Weights = {}
    unused = [*source.unused, *other.unused]
    for bundle, tower in [(source, VISION_TOWER), (other, TEXT_TOWER)]:
        kept = {p: w for p, w in bundle.weights.items() if re.match(tower, p)}
        weights |= kept
        unused += [path for path in bundle.weights if path not in kept]
    return Bundle(ModelConfig(source.config.vision, text), weights, other.tokenizer, tuple(unused))


def _resized(source: Bundle, config: ConfigDict) -> Bundle:
    if source.config.vision and config.image_size:
        source = with_image_size(source, config.image_size)
    if "stack/times" in source.weights and config.video.frames:
        source = with_frames(source, config.video.frames, config.video.inflation)
    if text := source.config.text:
        length = config.model.text_length or min(text.length, LONGEST_INHERITED_TEXT)
        if length != text.length and not text.mask_padding:
            raise UserError(
                f"This model reads its padding, so another length would change every text's "
                f"vector. Set model.text_length to {text.length}."
            )
        source = with_text_length(source, length)
    return source


def _agreeing(vision: VisionConfig, config: ConfigDict) -> VisionConfig:
    """A checkpoint sets the form. Its size has to be the one that the config names, if any."""
    stack = vision.stack
    theirs = {"width": stack.width, "layers": stack.layers, "heads": stack.heads}
    for key, value in (theirs | {"patch_size": vision.patch_size}).items():
        if config.model[key] not in (None, value):
            raise UserError(
                f"model.{key} is {config.model[key]}, but {config.init_from} has {value}. Choose "
                "the preset of that size, or the finetune config, which takes any size."
            )
    return vision


def _fresh_vision(config: ConfigDict) -> VisionConfig:
    values = {field.name: config.model[field.name] for field in fields(Size)}
    if None in values.values():
        raise UserError(
            "This config takes its model from a checkpoint. Name one, as in "
            "--config.init_from=google/siglip-base-patch16-224."
        )
    size = Size(**values)
    if size.width % size.heads:
        raise UserError(f"model.width {size.width} must be a multiple of model.heads {size.heads}.")
    vision = vlmo(size, config.image_size or IMAGE_SIZE).vision_side
    check_image_size(vision)
    return vision


def _fresh_tokenizer(config: ConfigDict, splits: Sequence[Split]) -> Tokenizer:
    length = config.model.text_length or TEXT_LENGTH
    if config.tokenizer != "learn":
        return fetch_tokenizer(config.tokenizer, length)
    texts = (text for split in splits for text in islice(_texts(split), TOKENIZER_TEXTS))
    return learn_tokenizer(texts, config.model.learned_vocab_size, length)


def _texts(split: Split) -> Iterator[str]:
    for record in split:
        yield from record.captions
        yield from (word.text for word in record.scene_text)
        yield from (question.text for question in record.questions)


def _answers(source: ModelConfig, config: ConfigDict, splits: Sequence[Split]) -> tuple[str, ...]:
    if not config.answers:
        questions = (question for split in splits for r in split for question in r.questions)
        return source.answers or learn_answers(questions, config.model.min_answer_count)
    return read_answers(config.answers)


def _with_heads(source: ModelConfig, terms: set[str], config: ConfigDict) -> ModelConfig:
    """Keeps only the heads and experts that `terms` train."""
    options, vision, text = config.model, source.vision_side, source.text
    fused = terms & FUSED_HEADS or {"itc", "mlm"} <= terms or {"mim", "mlm"} <= terms
    if fused and not source.is_mome:
        raise UserError(
            "Two towers cannot fuse a picture with a text, so they train with loss.itc alone. "
            "For the other losses start from a VLMo, or from a vision model without init_text_from."
        )
    vl_layers = vision.stack.vl_layers if options.vl_layers is None else options.vl_layers
    if vl_layers > vision.stack.layers:
        raise UserError(f"model.vl_layers must be at most the {vision.stack.layers} layers.")
    vl_layers = vl_layers if fused and vision.stack.experts else 0
    second_itc = {"vl_itc"} if "itc" in terms and options.second_itc and vl_layers else set()

    def regularised(stack: StackConfig) -> StackConfig:
        return replace(stack, drop_path=options.drop_path)

    vision = replace(vision, stack=replace(regularised(vision.stack), vl_layers=vl_layers))
    if text:
        pooling = options.text_pooling or text.pooling
        stack, dropout = (regularised(text.stack), 0.0) if text.stack else (None, options.drop_path)
        text = replace(text, stack=stack, dropout=dropout, pooling=pooling)
    if "itc" not in terms or "itc" not in source.heads:
        width = (options.embedding_width or vision.stack.width) if "itc" in terms else 0
        frozen = options.projections == "frozen_in_time"
        vision = replace(vision, projection=width, projection_bias=frozen)
        text = text and replace(
            text, projection=width, projection_bias=frozen, projection_relu=frozen
        )
    elif options.embedding_width not in (None, source.embedding_width):
        raise UserError(f"model.embedding_width must be the checkpoint's {source.embedding_width}.")
    codebook_size = options.codebook_size if "mim" in terms else 0
    return ModelConfig(vision, text, tuple(sorted(terms | second_itc)), (), codebook_size)


def _with_time(model: ModelConfig, options: ConfigDict) -> ModelConfig:
    """A key that is not set keeps the checkpoint's value. Only the dual encoder reads a clip."""
    vision, stack = model.vision_side, model.vision_side.stack
    layers = stack.time_layers if options.layers is None else options.layers
    if layers > stack.layers:
        raise UserError(f"video.layers must be at most the {stack.layers} vision layers.")
    if options.layers and "itc" not in model.heads:
        raise UserError("Only loss.itc reads a whole clip. Set video.layers=0.")
    layers = layers if "itc" in model.heads else 0
    frames = (options.frames or stack.frames or CLIP_FRAMES) if layers else 0
    stack = replace(stack, time_layers=layers, frames=frames)
    return replace(model, vision=replace(vision, stack=stack))


def _transfer(
    original: Bundle, source: Bundle, model: ModelConfig, tokenizer: Tokenizer | None
) -> tuple[Bundle, Report]:
    shapes = weight_shapes(model)
    weights = {path: weight for path, weight in source.weights.items() if path in shapes}
    if model.answers != source.config.answers:
        weights = {p: w for p, w in weights.items() if not p.startswith("vqa_head/out/")}
    copied = {}
    if model.scene_text and not source.config.scene_text and source.config.text:
        encoder = with_text_length(original, model.scene_text.encoder.length).weights
        copied = {p: w for p, w in caption_encoder_copy(encoder).items() if p in shapes}
    for path, weight in weights.items():
        if weight.shape != shapes[path]:
            raise UserError(
                f"{path} is {weight.shape} in the checkpoint and {shapes[path]} in this config. "
                "Give the config the checkpoint's sizes."
            )
    report = Report(
        loaded=(*weights, *copied),
        resized=tuple(path for path in weights if shapes[path] != original.weights[path].shape),
        fresh=tuple(path for path in shapes if path not in weights and path not in copied),
        dropped=source.unused + tuple(path for path in source.weights if path not in weights),
    )
    if "second_image_type" in report.fresh and "vision_type" in weights:
        weights["second_image_type"] = weights["vision_type"]  # as in the release
    if "stack/times" in report.fresh and original.config.vision:  # frames begin as pictures
        weights["stack/times"] = np.zeros(shapes["stack/times"], np.float32)
    return Bundle(model, weights | copied, tokenizer), report
