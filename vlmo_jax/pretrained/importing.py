"""Recognises whose weights a file or folder holds, and has their family read them."""

from dataclasses import replace
from pathlib import Path

from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.errors import UserError
from vlmo_jax.models.config import ModelConfig, TextConfig, VisionConfig
from vlmo_jax.models.sizes import BERT_VOCAB_SIZE
from vlmo_jax.pipeline.answers import read_answers
from vlmo_jax.pipeline.tokenizer import BERT
from vlmo_jax.pretrained import adapters, image_processor, sentence_encoder
from vlmo_jax.pretrained.families import beit, frozen, open_clip, registry, vista, vlmo
from vlmo_jax.pretrained.files import TRANSFORMERS_WEIGHTS, Tensors, read_folder, read_tensors
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.resize import with_image_size
from vlmo_jax.pretrained.settings import Settings
from vlmo_jax.pretrained.tokenizer_options import folder_tokenizer, tokenizer_beside

FAMILIES = {family.model_type: family for family in registry.TRANSFORMERS if family.read}
READABLE = (
    f"vlmo-jax reads transformers models of the types {', '.join(sorted(FAMILIES))}; "
    "sentence-transformers models and LoRA adapters built on those; open_clip's ViT, SigLIP and "
    "Perception Encoder models; and the files that the authors of VLMo, ViSTA, Frozen-in-Time "
    "and BEiT released."
)


def weight_patterns(settings: Settings, name: str) -> tuple[str, ...]:
    """The files that may hold a folder's weights, best first. It refuses what we cannot load."""
    if _is_open_clip(settings):
        open_clip.read_config(settings.folder, registry.OPEN_CLIP)
        return open_clip.WEIGHTS
    family = str(settings.model.get("model_type", ""))
    if family in FAMILIES:
        sentence_encoder.read_modules(settings)
        return TRANSFORMERS_WEIGHTS
    if family:
        raise UserError(f"{name} is a model of type {family!r}. {READABLE}")
    if architecture := settings.model.get("architecture"):
        raise UserError(f"{name} is timm's model {architecture!r}. {READABLE}")
    raise UserError(f"The config.json of {name} names no model_type. {READABLE}")


def _is_open_clip(settings: Settings) -> bool:
    """Many of its repositories hold the same model in transformers' form too, which goes first."""
    has_config = (settings.folder / open_clip.CONFIG).exists()
    return has_config and settings.model.get("model_type") != "clip"


def import_folder(settings: Settings, image_size: int = 0) -> Bundle:
    """DINOv2 stores positions for 518 pixels, and reads 224. A caller that wants a third size
    gives `image_size`, so that they are resized only once.
    """
    folder, patterns = settings.folder, weight_patterns(settings, str(settings.folder))
    tensors = read_folder(settings.folder_with(*patterns), *patterns)
    tensors = adapters.merged(_unwrapped(tensors), settings.folder_with(adapters.CONFIG))
    file = Importer(tensors, folder)
    if _is_open_clip(settings):
        return _import_open_clip(file, folder)
    family = FAMILIES[settings.model["model_type"]]
    assert family.read
    config = sentence_encoder.with_modules(file, settings, _whole(family.read(file, settings)))
    tokenizer = folder_tokenizer(settings, config.text.length, family) if config.text else None
    bundle = file.finish(config, tokenizer)
    if config.vision and image_processor.is_known(settings.images):
        usual = settings.geometry
        if usual and usual.side != config.vision.image_size:
            return with_image_size(bundle, image_size or usual.side)
    return bundle


def _whole(config: VisionConfig | TextConfig | ModelConfig) -> ModelConfig:
    if isinstance(config, VisionConfig):
        return ModelConfig(config, None)
    return ModelConfig(None, config) if isinstance(config, TextConfig) else config


def _unwrapped(tensors: Tensors) -> Tensors:
    """A trainer's own module, such as Lightning's, holds the model under a name like `model.`.

    No family needs a prefix that all of its tensors share.
    """
    prefixes = {name.partition(".")[0] for name in tensors}
    if len(prefixes) != 1 or not all("." in name for name in tensors):
        return tensors
    return _unwrapped({name.partition(".")[2]: tensor for name, tensor in tensors.items()})


def _import_open_clip(file: Importer, folder: Path) -> Bundle:
    theirs, family = open_clip.read_config(folder, registry.OPEN_CLIP)
    config = family.read(file, theirs)
    return file.finish(config, family.tokenizer(theirs, config.text_side))


def import_file(path: Path, answers: str = "") -> Bundle:
    file = Importer(_unwrapped(read_tensors(path)), path)
    if beit.MARK in file:
        return file.finish(beit.read_authors(file))
    if vista.MARK in file:
        config = vista.convert(file, Settings(path.parent).model)
    elif frozen.MARK in file:
        config = frozen.convert(file, Settings(path.parent).model)
    elif vlmo.MARK in file:
        config = _convert_vlmo(file, path, answers)
    elif file.count(open_clip.MARK):
        return _import_open_clip(file, path.parent)
    else:
        example = f", such as {next(iter(file.left))}" if file.left else ""
        raise UserError(
            f"{path} is not a VLMo, ViSTA, Frozen-in-Time, BEiT or open_clip file: it holds "
            f"{len(file.left)} tensors{example}. For a transformers model, give its folder."
        )
    tokenizer = tokenizer_beside(path.parent, config.text_side, {BERT_VOCAB_SIZE: BERT})
    return file.finish(config, tokenizer)


def _convert_vlmo(file: Importer, path: Path, answers: str) -> ModelConfig:
    config = vlmo.infer_config(file, Settings(path.parent).model)
    if "vqa" in config.heads:
        classes = len(config.answers)
        config = replace(config, answers=read_answers(answers) if answers else ())
        if len(config.answers) != classes:
            raise UserError(
                f"{path} has {classes} answer classes and does not store their names. Give the "
                f"list, in order, as `answers` (--answers=FILE); {len(config.answers)} were given."
            )
    vlmo.convert(file, config)
    return config
