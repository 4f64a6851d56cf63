"""Recognises whose weights a file or folder holds."""

from dataclasses import replace
from pathlib import Path

from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.errors import UserError, unknown
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.sizes import BERT_VOCAB_SIZE
from vlmo_jax.pipeline.answers import read_answers
from vlmo_jax.pipeline.tokenizer import BERT, fetch_tokenizer, read_tokenizer
from vlmo_jax.pretrained import beit, bert, clip, frozen, vista, vit, vlmo
from vlmo_jax.pretrained.files import read_tensors
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.resize import with_image_size
from vlmo_jax.pretrained.settings import Settings

FAMILIES = {  # by transformers' model_type
    "beit": beit.convert,
    "bert": bert.convert,
    "clip": clip.convert,
    "dinov2": vit.convert_dinov2,
    "distilbert": bert.convert_distilbert,
    "siglip": clip.convert_siglip,
    "vit": vit.convert,
}
SAFETENSORS, PICKLES = "model*.safetensors", "pytorch_model*.bin"


def check_family(settings: Settings) -> str:
    family = settings.model.get("model_type", "")
    if family not in FAMILIES:
        raise unknown("model_type", family, FAMILIES)
    return family


def import_folder(folder: Path) -> Bundle:
    settings = Settings(folder)
    convert = FAMILIES[check_family(settings)]
    paths = sorted(folder.glob(SAFETENSORS)) or sorted(folder.glob(PICKLES))
    if not paths:
        raise UserError(f"{folder} has no weights: no {SAFETENSORS} and no {PICKLES}.")
    file = Importer({k: v for path in paths for k, v in read_tensors(path).items()}, folder)
    config = convert(file, settings)
    tokenizer = (
        read_tokenizer(folder, config.text.length, settings.pad_token, settings.lowercase)
        if config.text
        else None
    )
    # SigLIP 2 learned on lower case, which its tokenizer.json does not say. Other families ignore
    # `do_lower_case` where they have that file, and some state it wrongly.
    if tokenizer and settings.model["model_type"] == "siglip" and settings.lowercase:
        tokenizer = tokenizer.lowercasing()
    bundle = file.finish(config, tokenizer)
    if config.vision and settings.input_size:  # DINOv2 stores positions for 518 px and reads 224
        return with_image_size(bundle, settings.input_size)
    return bundle


def import_file(path: Path, answers: str = "") -> Bundle:
    file = Importer(read_tensors(path), path)
    if "patch_embed.proj.weight" in file:
        return file.finish(beit.convert_original(file))
    if vista.MARK in file:
        config = vista.convert(file, Settings(path.parent).model)
    elif frozen.MARK in file:
        config = frozen.convert(file, Settings(path.parent).model)
    elif "transformer.patch_embed.proj.weight" in file:
        config = _convert_vlmo(file, path, answers)
    else:
        raise UserError(
            f"{path} is not a VLMo, ViSTA, Frozen-in-Time or BEiT file. For a transformers model, "
            "give its folder."
        )
    text = config.text_side
    tokenizer = read_tokenizer(path.parent, text.length)
    if not tokenizer and text.vocab_size == BERT_VOCAB_SIZE:
        tokenizer = fetch_tokenizer(BERT, text.length)
    return file.finish(config, tokenizer)


def _convert_vlmo(file: Importer, path: Path, answers: str) -> ModelConfig:
    config = vlmo.infer_config(file, Settings(path.parent).model)
    if "vqa" in config.heads:
        classes, _ = file.shape("vqa_classifier.3.weight")
        config = replace(config, answers=read_answers(answers) if answers else ())
        if len(config.answers) != classes:
            raise UserError(
                f"{path} has {classes} answer classes and does not store their names. Give the "
                f"list, in order, as `answers` (--answers=FILE); {len(config.answers)} were given."
            )
    vlmo.convert(file, config)
    return config
