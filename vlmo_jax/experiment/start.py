"""The model that a run starts from: the config's, or `init_from`'s with this run's heads."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import fields, replace
from itertools import islice

import jax
import numpy as np

from vlmo_jax.checkpoints.bundle import Bundle, Weights, weight_shapes
from vlmo_jax.errors import UserError
from vlmo_jax.experiment.data import reads_texts
from vlmo_jax.experiment.examples import example_batches
from vlmo_jax.experiment.idle_vectors import vectors_are_idle
from vlmo_jax.experiment.loss import loss_config
from vlmo_jax.experiment.seeds import Stream, seed_key
from vlmo_jax.experiment.settings import ModelOptions, Settings, VideoOptions
from vlmo_jax.experiment.start_fusion import fusion_answers, with_fusion_layers, with_words
from vlmo_jax.experiment.start_heads import with_heads
from vlmo_jax.experiment.start_scene_text import caption_encoder_copy, with_scene_text
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.media.clips import CLIP_FRAMES
from vlmo_jax.models.config import BLANK, ModelConfig, TextConfig, VisionConfig
from vlmo_jax.models.fusion import SECOND_IMAGE_TYPE
from vlmo_jax.models.layers import FlatParams
from vlmo_jax.models.model import TOWERS
from vlmo_jax.models.similarity import log_scales
from vlmo_jax.models.sizes import Size, vlmo
from vlmo_jax.models.vision_tower import VisionTower
from vlmo_jax.objectives.base import Objective, features_of
from vlmo_jax.objectives.heads import first_weights, with_head_weights
from vlmo_jax.objectives.vqa import OF_EACH_ANSWER
from vlmo_jax.objectives.words import WORD_BIAS
from vlmo_jax.pipeline.answers import learn_answers, read_answers
from vlmo_jax.pipeline.datasets import Split
from vlmo_jax.pipeline.features import MaskedPatches, MaskedWords
from vlmo_jax.pipeline.object_features import Anchor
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


def starting_point(
    settings: Settings, splits: Sequence[Split], original: Bundle | None = None
) -> tuple[Bundle, Report]:
    """The bundle holds imported weights and the heads'. The step's `init` makes the rest."""
    original = original or read_sources(settings)
    source = _resized(original, settings)
    model, tokenizer = _model(settings, splits, source)

    heads = jax.device_get(new_heads(settings, splits, model, tokenizer))
    model = with_head_weights(model, heads)
    if not source.config.has_vectors and vectors_are_idle(settings, splits, model, tokenizer):
        model = replace(model, random_vectors=True)
    bundle, report = _transfer(original, source, model, tokenizer)
    bundle = replace(bundle, weights=heads | bundle.weights)
    if settings.model.temperature:
        for path in log_scales(model):
            bundle.weights[path] = np.array(-math.log(settings.model.temperature), np.float32)
    return bundle, report


def new_heads(
    settings: Settings, splits: Sequence[Split], model: ModelConfig, tokenizer: Tokenizer | None
) -> FlatParams:
    examples = example_batches(settings, splits, model, tokenizer)
    objectives, key = loss_config(settings).objectives, seed_key(settings.seed, Stream.WEIGHTS)
    return first_weights(model, objectives, examples, settings.batch_size, key)


def _model(
    settings: Settings, splits: Sequence[Split], source: Bundle
) -> tuple[ModelConfig, Tokenizer | None]:
    objectives = loss_config(settings).objectives
    vision, text, tokenizer = source.config.vision, source.config.text, source.tokenizer
    vision = _agreeing(vision, settings) if vision else _fresh_vision(settings)
    if text:
        _check_text_side(source, settings)
    elif reads_texts(splits, objectives):
        tokenizer = _fresh_tokenizer(settings, splits)
        vision, text = _with_language_experts(vision, tokenizer, settings.model)

    towers = ModelConfig(vision, text, source.config.dual_encoder, source.config.logit_bias)
    towers = with_fusion_layers(towers, source.config.fusion, settings, splits)
    model = with_heads(towers, objectives, settings)
    if (
        model.fusion
        and source.config.fusion
        and source.config.dual_encoder
        and not model.dual_encoder
    ):
        raise UserError(
            f"The fusion layers of {settings.init_from} read its towers' vectors, which no loss of "
            "this run would keep. Set optimizer.lock=both, or loss.itc=1."
        )
    model = _with_time(model, settings.video)
    model = with_scene_text(model, source, settings.scene_text)
    if model.vision_side.max_patches:
        _check_any_shape(model, settings, objectives)
    if model.scene_text and model.scene_text.late and settings.optimizer.lock == "vision":
        raise UserError(
            "In late fusion the text tower also reads the pictures' words, so optimizer.lock="
            "vision would not keep their vectors. Leave it out."
        )
    masks_words = MaskedWords() in features_of(objectives)
    if masks_words and not model.fusion and tokenizer and tokenizer.mask_id == BLANK:
        raise UserError("The tokenizer has no [MASK] token. Set loss.mlm to 0.")
    if "caption" in model.heads and tokenizer:
        tokenizer.check_can_write(at_masks=not model.fusion)
    if model.fusion and tokenizer and {"caption", "mlm"}.intersection(model.heads):
        model = with_words(model, tokenizer, splits)
    if "vqa" in model.heads:
        answers = _answers(source.config, settings, splits, model)
        model = replace(model, answers=answers)
    return model, tokenizer if text else None


def _check_any_shape(
    model: ModelConfig, settings: Settings, objectives: Sequence[Objective]
) -> None:
    """Nothing can follow a picture's padding, and a mask of patches is drawn on a square."""
    masks = {MaskedPatches(), Anchor()}.intersection(features_of(objectives))
    refused = {
        "a VLMo's one stack. Give it a text tower with init_text_from": model.is_mome,
        "scene_text.layers. Use scene_text.late": model.scene_text and model.scene_text.layers,
        "masks of patches. Leave out loss.mim and loss.mask": masks,
        "objects.visual=anchor. Leave it out": settings.objects.visual == "anchor",
    }
    for cause, applies in refused.items():
        if applies:
            raise UserError(f"A model that takes pictures of any shape cannot train with {cause}.")


def _check_text_side(source: Bundle, settings: Settings) -> None:
    has_experts = source.config.is_mome and source.config.vision_side.stack.experts
    if has_experts and not settings.model.experts:
        raise UserError(f"{settings.init_from} has experts. Leave model.experts at true.")
    if not source.tokenizer:
        raise UserError("The checkpoint has no tokenizer. Put its tokenizer.json beside it.")


def _with_language_experts(
    vision: VisionConfig, tokenizer: Tokenizer, options: ModelOptions
) -> tuple[VisionConfig, TextConfig]:
    """A vision model becomes a VLMo, whose one stack also reads text."""
    length = options.text_length or TEXT_LENGTH
    text = TextConfig(None, tokenizer.vocab_size, length, not vision.relative_bias)
    text = replace(text, relative_span=max(text.relative_span, length))
    stack = replace(vision.stack, final_norm=True, experts=options.experts)
    pooling = "first" if vision.class_token else vision.pooling
    return replace(vision, stack=stack, pooling=pooling), text


def read_sources(settings: Settings, read: Callable[..., Bundle] = read_checkpoint) -> Bundle:
    source = Bundle(ModelConfig(None, None), {})
    if settings.init_from:
        source = read(settings.init_from, settings.answers)
        if not source.config.vision:
            raise UserError(f"{settings.init_from} is a text model. Give it as init_text_from.")
    if not settings.init_text_from:
        return source

    if source.config.scene_text:
        raise UserError(
            f"{settings.init_from} has its own text encoders. Set init_text_from to ''."
        )
    other = read(settings.init_text_from)
    text = other.config.text
    if not text or not text.stack:
        raise UserError(
            f"init_text_from needs a text tower, and {settings.init_text_from} has none."
        )
    pair = ModelConfig(source.config.vision, text)
    weights: Weights = {}
    unused = [*source.unused, *other.unused]
    for bundle, tower in [(source, "vision"), (other, "text")]:
        trunk = TOWERS[tower].paths(pair).trunk
        weights |= {path: w for path, w in bundle.weights.items() if path.startswith(trunk)}
        unused += [path for path in bundle.weights if not path.startswith(trunk)]
    provenance = source.provenance.joined(other.provenance)
    return Bundle(pair, weights, other.tokenizer, tuple(unused), provenance=provenance)


def _resized(source: Bundle, settings: Settings) -> Bundle:
    if source.config.vision and settings.image_size:
        source = with_image_size(source, settings.image_size)
    if "stack/times" in source.weights and settings.video.frames:
        source = with_frames(source, settings.video.frames, settings.video.inflation)
    if text := source.config.text:
        length = settings.model.text_length or min(text.length, LONGEST_INHERITED_TEXT)
        if length != text.length and not text.mask_padding:
            raise UserError(
                f"This model reads its padding, so another length would change every text's "
                f"vector. Set model.text_length to {text.length}."
            )
        source = with_text_length(source, length)
    return source


def _agreeing(vision: VisionConfig, settings: Settings) -> VisionConfig:
    """A checkpoint sets the form. Its size has to be the one that the config names, if any."""
    stack = vision.stack
    theirs = {"width": stack.width, "layers": stack.layers, "heads": stack.heads}
    for key, value in (theirs | {"patch_size": vision.patch_size}).items():
        ours = getattr(settings.model, key)
        if ours not in (None, value):
            raise UserError(
                f"model.{key} is {ours}, but {settings.init_from} has {value}. Choose "
                "the preset of that size, or the finetune config, which takes any size."
            )
    return vision


def _fresh_vision(settings: Settings) -> VisionConfig:
    values = {field.name: getattr(settings.model, field.name) for field in fields(Size)}
    if None in values.values():
        raise UserError(
            "This config takes its model from a checkpoint. Name one, as in "
            "--config.init_from=google/siglip-base-patch16-224."
        )
    size = Size(**values)
    if size.width % size.heads:
        raise UserError(f"model.width {size.width} must be a multiple of model.heads {size.heads}.")
    vision = vlmo(size, settings.image_size or IMAGE_SIZE).vision_side
    check_image_size(vision)
    return vision


def _fresh_tokenizer(settings: Settings, splits: Sequence[Split]) -> Tokenizer:
    length = settings.model.text_length or TEXT_LENGTH
    if settings.tokenizer != "learn":
        return fetch_tokenizer(settings.tokenizer, length)
    texts = (text for split in splits for text in islice(_texts(split), TOKENIZER_TEXTS))
    return learn_tokenizer(texts, settings.model.learned_vocab_size, length)


def _texts(split: Split) -> Iterator[str]:
    for record in split:
        yield from record.captions
        yield from (word.text for word in record.scene_text)
        yield from (question.text for question in record.questions)


def _answers(
    source: ModelConfig, settings: Settings, splits: Sequence[Split], model: ModelConfig
) -> tuple[str, ...]:
    if settings.answers:
        return read_answers(settings.answers)
    if model.fusion:
        return fusion_answers(model, source.answers, splits, settings.model.min_answer_count)
    questions = (question for split in splits for r in split for question in r.questions)
    return source.answers or learn_answers(questions, settings.model.min_answer_count)


def _with_time(model: ModelConfig, options: VideoOptions) -> ModelConfig:
    """A key that is not set keeps the checkpoint's value. Only the dual encoder reads a clip."""
    vision, stack = model.vision_side, model.vision_side.stack
    layers = stack.time_layers if options.layers is None else options.layers
    if layers > stack.layers:
        raise UserError(f"video.layers must be at most the {stack.layers} vision layers.")
    if options.layers and not model.dual_encoder:
        raise UserError("Only loss.itc reads a whole clip. Set video.layers=0.")
    layers = layers if model.dual_encoder else 0
    frames = (options.frames or stack.frames or CLIP_FRAMES) if layers else 0
    stack = replace(stack, time_layers=layers, frames=frames)
    return replace(model, vision=replace(vision, stack=stack))


def _transfer(
    original: Bundle, source: Bundle, model: ModelConfig, tokenizer: Tokenizer | None
) -> tuple[Bundle, Report]:
    shapes = weight_shapes(model)
    weights = {path: weight for path, weight in source.weights.items() if path in shapes}
    if not source.config.dual_encoder:  # a lone tower's projection leads to another text's space
        projection = VisionTower.paths(model).projection
        weights = {p: w for p, w in weights.items() if not p.startswith(projection)}
    if model.answers != source.config.answers:
        weights = {p: w for p, w in weights.items() if not p.startswith(OF_EACH_ANSWER)}
    if model.fusion and WORD_BIAS in weights:  # a new word starts as the rarest
        new_words = len(model.fusion.words) - len(weights[WORD_BIAS])
        weights[WORD_BIAS] = np.pad(weights[WORD_BIAS], (0, new_words), "minimum")
    copied = {}
    new_encoder = model.scene_text and not model.scene_text.late and not source.config.scene_text
    if model.scene_text and new_encoder and source.config.text:
        encoder = with_text_length(original, model.scene_text.encoder.length)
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
    if SECOND_IMAGE_TYPE in report.fresh and "vision_type" in weights:
        weights[SECOND_IMAGE_TYPE] = weights["vision_type"]  # as in the release
    if "stack/times" in report.fresh and original.config.vision:  # frames begin as pictures
        weights["stack/times"] = np.zeros(shapes["stack/times"], np.float32)
    return Bundle(model, weights | copied, tokenizer, provenance=original.provenance), report
