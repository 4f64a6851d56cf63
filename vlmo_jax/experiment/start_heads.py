"""Gives a run's model the heads and experts that its objectives train, and drops the idle ones."""

from collections.abc import Sequence
from dataclasses import replace

from vlmo_jax.errors import UserError
from vlmo_jax.experiment.settings import ModelOptions, Settings
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.objectives.base import Objective, features_of
from vlmo_jax.objectives.heads import adapted
from vlmo_jax.pipeline.feature import pictures_read


def with_heads(
    source: ModelConfig, objectives: Sequence[Objective], settings: Settings
) -> ModelConfig:
    options = settings.model
    # Locked towers keep their vectors, whatever else trains.
    dual = source.dual_encoder and settings.optimizer.lock == "both"
    dual = dual or any(each.uses_dual_encoder for each in objectives)
    fused = any(each.uses_fusion_encoder for each in objectives)
    fused = fused and pictures_read(features_of(objectives)) > 0  # a text alone fuses with nothing
    model = _with_vl_experts(source, fused, options)
    model = _regularised(model, options)
    model = _with_projections(model, dual, options)

    # A start's bias stays, since `match` reads it. The run keeps it calibrated.
    model = replace(model, dual_encoder=dual, logit_bias=dual and source.logit_bias)
    model = adapted(model, objectives)
    return replace(
        model,
        second_pair=model.second_pair and options.second_itc,
        codebook_size=options.codebook_size if "mim" in model.heads else 0,
    )


def _with_vl_experts(model: ModelConfig, fused: bool, options: ModelOptions) -> ModelConfig:
    if fused and not (model.is_mome or model.fusion):
        raise UserError(
            "Two towers cannot fuse a picture with a text, which this run's losses need. Give them "
            "layers that do, with --config.fusion.layers=2."
        )
    if model.fusion and not fused:
        raise UserError(
            "No loss of this run fuses a picture with a text. Set fusion.layers=0, or add one, "
            "such as loss.caption."
        )
    stack = model.vision_side.stack
    vl_layers = stack.vl_layers if options.vl_layers is None else options.vl_layers
    if vl_layers > stack.layers:
        raise UserError(f"model.vl_layers must be at most the {stack.layers} layers.")
    stack = replace(stack, vl_layers=vl_layers if fused and model.is_mome and stack.experts else 0)
    return replace(model, vision=replace(model.vision_side, stack=stack))


def _regularised(model: ModelConfig, options: ModelOptions) -> ModelConfig:
    vision, text, rate = model.vision_side, model.text, options.drop_path
    vision = replace(vision, stack=replace(vision.stack, drop_path=rate))
    vision = replace(vision, patch_dropout=options.patch_dropout)
    if text and text.stack:
        text = replace(text, stack=replace(text.stack, drop_path=rate), dropout=0.0)
    elif text:  # as in VLMo's release
        text = replace(text, dropout=rate)
    return replace(model, vision=vision, text=text)


def _with_projections(model: ModelConfig, dual: bool, options: ModelOptions) -> ModelConfig:
    """The checkpoint's own, new ones, or none."""
    vision, text = model.vision_side, model.text
    if text and options.text_pooling:
        text = replace(text, pooling=options.text_pooling)
    if dual and model.dual_encoder:
        return replace(model, text=text)

    # Pictures that are compared only with pictures share a space already.
    width = (options.embedding_width or (vision.stack.width if text else 0)) if dual else 0
    biased = options.projections == "frozen_in_time"
    vision = replace(vision, projection=width, projection_bias=biased)
    if text:
        text = replace(text, projection=width, projection_bias=biased, projection_relu=biased)
    return replace(model, vision=vision, text=text)
