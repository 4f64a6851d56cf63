"""Gives a run's model the scene-text side that its config asks for."""

from dataclasses import replace

from vlmo_jax.build.settings import SceneTextOptions
from vlmo_jax.checkpoints.bundle import Bundle, Weights
from vlmo_jax.errors import UserError
from vlmo_jax.models.config import ModelConfig, SceneTextConfig, StackConfig, TextConfig

OCR_LENGTH, MOME_ENCODER_LAYERS = 30, 4  # as in ViSTA-S


def with_scene_text(model: ModelConfig, source: Bundle, options: SceneTextOptions) -> ModelConfig:
    """A key that is not set keeps the checkpoint's value."""
    inherited, layers = source.config.scene_text, options.layers
    if not (inherited if layers is None else layers):
        if "ftc" in model.heads:
            raise UserError("loss.ftc needs the fusion token. Set scene_text.layers above 0.")
        return model
    if "itc" not in model.heads:
        if layers:
            raise UserError("Only loss.itc and loss.ftc read scene text. Set scene_text.layers=0.")
        return model

    scene_text = _agreeing(inherited, options) if inherited else _fresh(model, source, options)
    ranking = options.ranking or scene_text.ranking
    if ranking == "image" and scene_text.layers == 1:
        raise UserError(
            "With one aggregation layer the image token cannot see scene text. Raise "
            "scene_text.layers, or set scene_text.ranking=switch and loss.ftc."
        )
    if ranking != "image" and "ftc" not in model.heads:
        raise UserError(
            f"scene_text.ranking={ranking} needs the fusion token's loss. Set loss.ftc above 0, "
            "or scene_text.ranking=image."
        )
    heads = tuple(head for head in model.heads if head != "vl_itc")  # its pass has no [FUS]
    return replace(model, heads=heads, scene_text=replace(scene_text, ranking=ranking))


def caption_encoder_copy(weights: Weights) -> Weights:
    """A new scene-text encoder starts from the caption encoder, so both read a word alike."""
    shared = ("word_embedding/", "text_stack/")
    return {f"aggregation/{path}": w for path, w in weights.items() if path.startswith(shared)}


def _agreeing(theirs: SceneTextConfig, options: SceneTextOptions) -> SceneTextConfig:
    assert theirs.encoder.stack
    values = {
        "layers": theirs.layers,
        "encoder_layers": theirs.encoder.stack.layers,
        "length": theirs.encoder.length,
        "gated": theirs.gated,
    }
    for key, value in values.items():
        if getattr(options, key) not in (None, value):
            raise UserError(f"scene_text.{key} must be the checkpoint's {value}, or not be set.")
    return theirs


def _fresh(model: ModelConfig, source: Bundle, options: SceneTextOptions) -> SceneTextConfig:
    vision, text = model.vision_side.stack, model.text_side
    assert options.layers
    if options.layers > vision.layers:
        raise UserError(f"scene_text.layers must be at most the {vision.layers} vision layers.")
    bert = StackConfig(
        vision.width,
        min(vision.layers, MOME_ENCODER_LAYERS),
        vision.heads,
        vision.mlp_width,
        post_norm=True,
        final_norm=False,
    )
    stack = text.stack or bert
    encoder = TextConfig(
        replace(stack, layers=options.encoder_layers or stack.layers),
        text.vocab_size,
        options.length or OCR_LENGTH,
        segment=text.segment,
        embedding_norm_eps=text.embedding_norm_eps,
    )
    pretrained = source.config.vision is not None
    gated = pretrained if options.gated is None else options.gated
    return SceneTextConfig(encoder, options.layers, gated)
