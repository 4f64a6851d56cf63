"""Gives a run's model the scene-text side that its config asks for."""

from collections.abc import Sequence
from dataclasses import replace

from vlmo_jax.checkpoints.bundle import Bundle, Weights
from vlmo_jax.errors import UserError
from vlmo_jax.experiment.settings import SceneTextOptions
from vlmo_jax.models.config import ModelConfig, SceneTextConfig, StackConfig, TextConfig
from vlmo_jax.models.scene_text import in_encoder
from vlmo_jax.models.text_tower import TextTower

OCR_LENGTH, MOME_ENCODER_LAYERS = 30, 4  # as in ViSTA-S
PROMPT, GAIN = "a sign that says", 0.3  # chosen for SigLIP, as docs/results.md describes


def with_scene_text(model: ModelConfig, source: Bundle, options: SceneTextOptions) -> ModelConfig:
    """A key that is not set keeps the checkpoint's value."""
    inherited, layers = source.config.scene_text, options.layers
    asked = layers or options.late
    kept = inherited and layers is None
    late = options.late or (inherited and inherited.late and layers != 0)
    if not late:
        _refuse_keys(options, ("prompt", "gain"), "applies only with scene_text.late=true")
    if not asked and not kept:
        if model.fusion_vector:
            raise UserError(
                "loss.ftc needs the fusion token. Set scene_text.layers above 0, or "
                "scene_text.late=true."
            )
        return model
    if not model.dual_encoder:
        if asked:
            off = "layers=0" if layers else "late=false"
            raise UserError(f"Only loss.itc and loss.ftc read scene text. Set scene_text.{off}.")
        return model

    if late:
        scene_text = _late(model, source, options)
    else:
        scene_text = _agreeing(inherited, options) if inherited else _fresh(model, source, options)
    ranking = options.ranking or scene_text.ranking
    if ranking == "image" and scene_text.layers == 1:
        raise UserError(
            "With one aggregation layer the image token cannot see scene text. Raise "
            "scene_text.layers, or set scene_text.ranking=switch and loss.ftc."
        )
    if ranking != "image" and not model.fusion_vector:
        raise UserError(
            f"scene_text.ranking={ranking} needs the fusion token's loss. Set loss.ftc above 0, "
            "or scene_text.ranking=image."
        )
    scene_text = replace(scene_text, ranking=ranking)
    return replace(model, scene_text=scene_text, second_pair=False)  # whose pass has no [FUS]


def caption_encoder_copy(source: Bundle) -> Weights:
    """A new scene-text encoder starts from the caption encoder, so both read a word alike."""
    trunk = TextTower.paths(source.config).trunk
    return {in_encoder(path): w for path, w in source.weights.items() if path.startswith(trunk)}


def _late(model: ModelConfig, source: Bundle, options: SceneTextOptions) -> SceneTextConfig:
    """Late fusion adds a text's vector to a picture's, so the two must already share a space."""
    own_layers = "layers", "encoder_layers", "length", "gated"
    _refuse_keys(options, own_layers, "does not apply to late fusion")
    if not source.config.dual_encoder:
        raise UserError(
            "scene_text.late needs a model that already matches pictures with texts. Set "
            "init_from to one, such as SigLIP, and leave out init_text_from."
        )
    if not model.fusion_vector or options.ranking == "image":
        raise UserError(
            "In late fusion only the fusion vector reads scene text. Set loss.ftc above 0, and "
            "leave scene_text.ranking unset. To drop scene text, set scene_text.layers=0 and "
            "scene_text.late=false."
        )
    text = model.text_side
    if late := source.config.scene_text:
        _check_same(options, late=late.late, prompt=late.prompt)
    else:
        prompt = PROMPT if options.prompt is None else options.prompt
        late = SceneTextConfig(text, layers=0, ranking="switch", prompt=prompt, gain=GAIN)
    if source.tokenizer and source.tokenizer(late.prompt).length >= text.length:
        raise UserError(
            f"scene_text.prompt fills the model's {text.length} tokens, which leaves none for the "
            "picture's words. Shorten it, or raise model.text_length."
        )
    return replace(late, encoder=text, gain=options.gain or late.gain)


def _refuse_keys(options: SceneTextOptions, keys: Sequence[str], reason: str) -> None:
    for key in keys:
        if getattr(options, key):
            raise UserError(f"scene_text.{key} {reason}. Leave it out.")


def _check_same(options: SceneTextOptions, **theirs: object) -> None:
    for key, value in theirs.items():
        if getattr(options, key) not in (None, value):
            raise UserError(f"scene_text.{key} must be the checkpoint's {value!r}, or not be set.")


def _agreeing(theirs: SceneTextConfig, options: SceneTextOptions) -> SceneTextConfig:
    assert theirs.encoder.stack
    _check_same(
        options,
        layers=theirs.layers,
        encoder_layers=theirs.encoder.stack.layers,
        length=theirs.encoder.length,
        gated=theirs.gated,
    )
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
