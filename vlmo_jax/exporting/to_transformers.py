"""A folder that transformers' `AutoModel` and `AutoProcessor` load. Writing it needs no torch."""

import json
import re
import shutil
from pathlib import Path

import numpy as np
import safetensors.numpy

from vlmo_jax.checkpoints.bundle import CONFIG, TOKENIZER, Bundle
from vlmo_jax.checkpoints.exports import CARD, WEIGHTS
from vlmo_jax.exporting.cards import transformers_card
from vlmo_jax.exporting.exporter import Exporter, Json, inexpressible, require
from vlmo_jax.exporting.text_towers import write_bert_pooler, write_text
from vlmo_jax.exporting.vision_towers import write_vision
from vlmo_jax.media.resizing import resampling
from vlmo_jax.models.config import ModelConfig, TextConfig, VisionConfig
from vlmo_jax.pipeline.tokenizer import Tokenizer

CLASSES = {  # by model_type
    "beit": "BeitModel",
    "bert": "BertModel",
    "clip": "CLIPModel",
    "clip_vision_model": "CLIPVisionModel",
    "dinov2": "Dinov2Model",
    "dinov2_with_registers": "Dinov2WithRegistersModel",
    "siglip": "SiglipModel",
    "siglip_vision_model": "SiglipVisionModel",
    "vision-text-dual-encoder": "VisionTextDualEncoderModel",
    "vit": "ViTModel",
}
# Weights that take no part in a vector, and that a class may have no place for.
OPTIONAL = r"itc_bias$|(mim|mlm)_head/|patch_embedding/mask_token$"


def write_transformers(bundle: Bundle, folder: Path) -> tuple[str, ...]:
    """Returns the paths of the weights that it left out."""
    config, out = bundle.config, Exporter(bundle.weights)
    model = _model(out, config, bundle.tokenizer)
    own_heads = dict(config.extra_weights)
    for path in out.left:
        if path not in own_heads and not re.match(OPTIONAL, path):
            raise inexpressible(f"{CLASSES[model['model_type']]} has no place for {path}")

    name = CLASSES[model["model_type"]]
    files: Json = {CONFIG: model | {"architectures": [name], "dtype": "float32"}}
    paired = config.vision and config.text
    processor = {"processor_class": name.replace("Model", "Processor")} if paired else {}
    if config.vision:
        files["preprocessor_config.json"] = _image_processor(config.vision) | processor
    if config.text and bundle.tokenizer:
        tokenizer = bundle.tokenizer.to_json()
        (folder / TOKENIZER).write_text(tokenizer, encoding="utf-8")
        files["tokenizer_config.json"] = _tokenizer(config.text, json.loads(tokenizer)) | processor
    if not config.vision:
        files |= _sentence_transformers(config)
    for file, content in files.items():
        (folder / file).parent.mkdir(exist_ok=True)
        (folder / file).write_text(json.dumps(content, indent=2), encoding="utf-8")
    (folder / CARD).write_text(transformers_card(bundle, name, out.notes), encoding="utf-8")
    # safetensors writes an array's buffer as it lies, so a transposed view has to be copied.
    tensors = {key: np.asarray(tensor, order="C") for key, tensor in out.tensors.items()}
    safetensors.numpy.save_file(tensors, folder / WEIGHTS, {"format": "pt"})
    shutil.copymode(folder / CARD, folder / WEIGHTS)  # safetensors' is owner-only
    return tuple(out.left)


def _model(out: Exporter, config: ModelConfig, tokenizer: Tokenizer | None) -> Json:
    if config.is_mome:
        raise inexpressible("it is a MoME, whose one stack reads both pictures and text")
    if config.scene_text:
        raise inexpressible("it reads the text in a picture, as ViSTA does")
    if config.vision and config.vision.stack.time_layers:
        raise inexpressible("it attends across the frames of a video")
    require(config, "a dual encoder", ("vision", "text", "heads", "codebook_size", "extra_weights"))
    if not config.text:
        return write_vision(out, config.vision_side, "")
    assert tokenizer
    if not config.vision:
        return _text_model(out, config.text, tokenizer)
    if "itc" not in config.heads:
        raise inexpressible("its two towers have no common space, as it has no ITC head")

    vision = write_vision(out, config.vision, "vision_model.")
    text = write_text(out, config.text, tokenizer, "text_model.")
    towers = {"vision_config": vision, "text_config": text}
    kinds = vision["model_type"], text["model_type"]
    if kinds == ("siglip_vision_model", "siglip_text_model") and not config.vision.projection:
        _siglip_heads(out, config.text)
        text["projection_size"] = config.embedding_width
        return {"model_type": "siglip", **towers}

    _projections(out, config, text["model_type"])
    is_clip = kinds == ("clip_vision_model", "clip_text_model")
    model_type = "clip" if is_clip else "vision-text-dual-encoder"
    for tower in towers.values() if is_clip else ():  # for CLIP's ...ModelWithProjection classes
        tower["projection_dim"] = config.embedding_width
    return {"model_type": model_type, **towers, "projection_dim": config.embedding_width}


def _text_model(out: Exporter, text: TextConfig, tokenizer: Tokenizer) -> Json:
    assert text.stack
    if not text.stack.post_norm:
        raise inexpressible("a text tower by itself has to be of BERT's kind")
    model = write_text(out, text, tokenizer, "")
    write_bert_pooler(out, text.stack, "")
    return model


def _siglip_heads(out: Exporter, text: TextConfig) -> None:
    if not text.projection_bias:
        raise inexpressible("SigLIP's text projection has a bias, and this one has none")
    out.linear("text_projection", "text_model.head")
    out.move("itc_log_scale", "logit_scale", dimensions=1)
    if "itc_bias" in out.left:
        out.move("itc_bias", "logit_bias", dimensions=1)
    else:
        out.tensors["logit_bias"] = np.zeros(1, np.float32)
        out.notes.append(
            "It was trained with a softmax, so `logit_bias` is 0, and the sigmoid of a logit is "
            "not a probability."
        )


def _projections(out: Exporter, config: ModelConfig, text_type: str) -> None:
    """The two linear layers and the temperature of CLIPModel and VisionTextDualEncoderModel."""
    vision, text, stack = config.vision_side, config.text_side, config.text_stack
    if text_type == "siglip_text_model":
        raise inexpressible("SigLIP's text tower pairs there only with SigLIP's own vision tower")
    if vision.projection_bias or text.projection_bias:
        raise inexpressible("its projections have a bias, and a pair of towers there has none")
    if text.pooling == "mean":
        raise inexpressible("it averages a text's tokens, and a pair of towers there reads one")
    if not (vision.projection and text.projection):
        raise inexpressible("a pair of towers there has a projection on each side")
    out.linear("vision_projection", "visual_projection")
    out.linear("text_projection", "text_projection")
    out.move("itc_log_scale", "logit_scale")
    if text_type == "bert":
        factor = write_bert_pooler(out, stack, "text_model.")
        out.tensors["text_projection.weight"] = out.tensors["text_projection.weight"] / factor
        out.notes.append(
            f"BERT's pooler only multiplies by {factor:.3g}, where its tanh is linear, and the "
            "text projection undoes that. Run it in float32 or bfloat16, and freeze the pooler if "
            "you train it further."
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


def _sentence_transformers(config: ModelConfig) -> Json:
    """Only sentence-transformers' files can say how a text model is pooled."""
    mean = config.text_side.pooling == "mean"
    modules = {"": "Transformer", "1_Pooling": "Pooling", "2_Normalize": "Normalize"}
    return {
        "modules.json": [
            {"idx": n, "name": str(n), "path": path, "type": f"sentence_transformers.models.{kind}"}
            for n, (path, kind) in enumerate(modules.items())
        ],
        "1_Pooling/config.json": {
            "word_embedding_dimension": config.text_stack.width,
            "pooling_mode_cls_token": not mean,
            "pooling_mode_mean_tokens": mean,
        },
    }
