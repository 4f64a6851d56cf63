"""A folder that transformers and sentence-transformers load. Writing it needs no torch."""

import json
import shutil
from pathlib import Path

import numpy as np
import safetensors.numpy

from vlmo_jax.checkpoints.bundle import CONFIG, TOKENIZER, Bundle
from vlmo_jax.checkpoints.exports import CARD, WEIGHTS
from vlmo_jax.exporting.cards import transformers_card
from vlmo_jax.exporting.to_sentence_transformers import sentence_transformers_files
from vlmo_jax.media.resizing import resampling
from vlmo_jax.models.config import ModelConfig, TextConfig, VisionConfig
from vlmo_jax.models.model import is_dual_encoders
from vlmo_jax.models.similarity import LOG_SCALE, LOGIT_BIAS
from vlmo_jax.pretrained.exporter import Exporter, Json, inexpressible, require
from vlmo_jax.pretrained.families import clip, registry
from vlmo_jax.pretrained.family import Export, Family
from vlmo_jax.pretrained.settings import IMAGE_PROCESSOR
from vlmo_jax.pretrained.tokenizer_options import OPTIONS


def write_transformers(bundle: Bundle, folder: Path) -> tuple[str, ...]:
    """Returns the paths of the weights that it left out."""
    config, out = bundle.config, Exporter(dict(bundle.weights), bundle.tokenizer)
    _check_whole(config)
    paired = config.vision and config.text
    part = config if paired else config.vision or config.text_side
    family = _family(part)
    assert family.export
    model, name = family.write(out, part), family.export.model_class
    for path in out.left:
        moves_vectors = path not in (LOG_SCALE, LOGIT_BIAS) and is_dual_encoders(path, config)
        if moves_vectors:
            raise inexpressible(f"{name} has no place for {path}")

    files: Json = {CONFIG: model | {"architectures": [name], "dtype": "float32"}, **out.files}
    processor = {"processor_class": name.replace("Model", "Processor")} if paired else {}
    if config.vision:
        pictures = files.get(IMAGE_PROCESSOR) or _image_processor(config.vision)
        files[IMAGE_PROCESSOR] = pictures | processor
    if config.text and bundle.tokenizer:
        tokenizer = bundle.tokenizer.to_json()
        (folder / TOKENIZER).write_text(tokenizer, encoding="utf-8")
        options = _tokenizer(config.text, json.loads(tokenizer)) | files.get(OPTIONS, {})
        files[OPTIONS] = options | processor
    files |= sentence_transformers_files(config)
    for file, content in files.items():
        (folder / file).parent.mkdir(exist_ok=True)
        (folder / file).write_text(json.dumps(content, indent=2), encoding="utf-8")
    (folder / CARD).write_text(transformers_card(bundle, name, out.notes), encoding="utf-8")
    # safetensors writes an array's buffer as it lies, so a transposed view has to be copied.
    tensors = {key: np.asarray(tensor, order="C") for key, tensor in out.tensors.items()}
    safetensors.numpy.save_file(tensors, folder / WEIGHTS, {"format": "pt"})
    shutil.copymode(folder / CARD, folder / WEIGHTS)  # safetensors' is owner-only
    return tuple(out.left)


def _check_whole(config: ModelConfig) -> None:
    """Refuses what no family has."""
    if config.is_mome:
        raise inexpressible("it is a MoME, whose one stack reads both pictures and text")
    if config.scene_text:
        raise inexpressible("it reads the text in a picture, as ViSTA does")
    if config.vision and config.vision.stack.time_layers:
        raise inexpressible("it attends across the frames of a video")
    if config.vision and config.vision.rotary and config.vision.absolute_positions:
        raise inexpressible("it is a Perception Encoder, for which transformers has no class")
    heads = "fusion", "heads", "answers", "codebook_size", "head_weights"
    require(config, "a dual encoder", ("vision", "text", "dual_encoder", "logit_bias", *heads))
    if not config.vision and not config.text_stack.post_norm:
        raise inexpressible("a text tower by itself has to be of BERT's kind")
    if config.vision and config.text and not config.has_vectors:
        raise inexpressible("its two towers have no common space")


def _family(part: VisionConfig | TextConfig | ModelConfig) -> Family:
    for family in (*registry.TRANSFORMERS, ANY_PAIR):
        if family.export and isinstance(part, family.export.kind) and family.export.takes(part):
            return family
    # ViT takes any vision tower, so this is a text tower in a pair.
    raise inexpressible("SigLIP's text tower pairs there only with SigLIP's own vision tower")


def _write_any_pair(out: Exporter, config: ModelConfig) -> Json:
    if config.vision_side.max_patches:  # that class would not pass it a picture's shape
        raise inexpressible("NaFlex's vision tower pairs there only with SigLIP's own text tower")
    vision = _family(config.vision_side).write(out, config.vision, "vision_model.")
    text = _family(config.text_side).write(out, config.text, "text_model.")
    if config.text_side.pooling == "mean":
        raise inexpressible("it averages a text's tokens, and a pair of towers there reads one")
    clip.write_heads(out, config)
    if text["model_type"] == "bert":
        factor = out.tensors["text_model.pooler.dense.weight"][0, 0]
        out.tensors["text_projection.weight"] = out.tensors["text_projection.weight"] / factor
        out.notes.append(
            f"BERT's pooler only multiplies by {factor:.3g}, where its tanh is linear, and the "
            "text projection undoes that. Run it in float32 or bfloat16, and freeze the pooler if "
            "you train it further."
        )
    return {"vision_config": vision, "text_config": text, "projection_dim": config.embedding_width}


ANY_PAIR = Family(
    "vision-text-dual-encoder",
    export=Export("VisionTextDualEncoderModel", ModelConfig, lambda config: True, _write_any_pair),
)


def _image_processor(vision: VisionConfig) -> Json:
    size = {"height": vision.image_size, "width": vision.image_size}
    if not vision.crop:
        fitting: Json = {
            "image_processor_type": "SiglipImageProcessor",
            "size": size,
            "do_center_crop": False,  # a CLIP would be taken to crop otherwise
        }
    elif vision.crop_to_even:
        raise inexpressible(
            "it rounds the offset of a centre crop to even, as open_clip does, and the processors "
            "there round it down"
        )
    else:
        fitting = {
            "image_processor_type": "CLIPImageProcessor",
            "size": {"shortest_edge": round(vision.image_size / vision.crop)},
            "do_center_crop": True,
            "crop_size": size,
        }
    if vision.float_pixels:
        fitting["image_processor_type"] = "DINOv3ViTImageProcessor"
    return {
        **fitting,
        "do_convert_rgb": True,
        "resample": resampling(vision).value,
        "image_mean": vision.mean,
        "image_std": vision.std,
    }


def _tokenizer(text: TextConfig, stored: Json) -> Json:
    """The generic class runs tokenizer.json as it is. A family's own would rebuild parts of it."""
    return {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_input_names": ["input_ids", "attention_mask"]
        if text.mask_padding
        else ["input_ids"],
        "model_max_length": text.length,
        "pad_token": stored["padding"]["pad_token"],
        "split_special_tokens": True,  # "[SEP]" in a caption is only text
        # A processor takes these two as the defaults of its calls.
        "padding": "longest" if text.mask_padding else "max_length",
        "truncation": True,
    }
