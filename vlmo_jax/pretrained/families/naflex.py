"""transformers' SigLIP 2 NaFlex, which is SigLIP on pictures of any shape."""

import json
import math
from dataclasses import replace

from vlmo_jax.errors import UserError
from vlmo_jax.media.resizing import resampling
from vlmo_jax.models.config import ModelConfig, VisionConfig
from vlmo_jax.pretrained.exporter import Exporter, Json, inexpressible
from vlmo_jax.pretrained.families import clip, siglip
from vlmo_jax.pretrained.family import Export, Family, read_stack, write_stack, write_vision
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.settings import IMAGE_PROCESSOR, Settings, colours_and_filter
from vlmo_jax.pretrained.table import under
from vlmo_jax.pretrained.tokenizer_options import OPTIONS

PROCESSOR = "Siglip2ImageProcessor"
USUAL_PATCHES = 256
TABLE = siglip.VISION_TABLE | {"patch_embedding/patch": "embeddings.patch_embedding"}


def read(file: Importer, settings: Settings) -> ModelConfig:
    return siglip.read_pair(file, settings, read_vision(file, settings))


def write(out: Exporter, config: ModelConfig) -> Json:
    vision = VISION_TOWER.write(out, config.vision, "vision_model.")
    text = {"model_type": "siglip2_text_model"} | siglip.write_text_and_heads(out, config.text_side)
    assert out.tokenizer
    if not json.loads(out.tokenizer.to_json())["model"].get("byte_fallback"):
        raise inexpressible("NaFlex there reads text only with a tokenizer like Gemma's")
    # Siglip2Processor has sizes of its own, which only the tokenizer's options overrule.
    out.files[OPTIONS] = {
        "padding_side": "right",
        "max_length": config.text_side.length,
        "max_num_patches": config.vision_side.max_patches,
        "patch_size": config.vision_side.patch_size,
    }
    return {"vision_config": vision, "text_config": text}


def read_vision(file: Importer, settings: Settings) -> VisionConfig:
    siglip.check_has_head(file, settings)
    images = settings.images
    processor = images.get("image_processor_type", PROCESSOR)
    if not processor.startswith(PROCESSOR) or images.get("do_resize") is False:
        raise UserError(f"{file.origin} needs a {PROCESSOR} that resizes, as NaFlex learned with.")
    file.rename(clip.UNPREFIXED, "vision_model.")
    file.table |= under("", "vision_model.", TABLE)
    patch = math.isqrt(file.shape("vision_model.embeddings.patch_embedding.weight")[1] // 3)
    grid = math.isqrt(file.shape("vision_model.embeddings.position_embedding.weight")[0])
    return VisionConfig(
        read_stack(siglip.DEFAULTS | settings.model.get("vision_config", settings.model)),
        grid * patch,
        patch,
        max_patches=images.get("max_num_patches") or USUAL_PATCHES,
        **siglip.VISION_FIELDS,
        **colours_and_filter(settings, resampling="bilinear"),
    )


def _write_vision(out: Exporter, vision: VisionConfig) -> Json:
    out.move(TABLE)
    write_vision(replace(vision, max_patches=0), "NaFlex", **siglip.VISION_FIELDS)
    out.files[IMAGE_PROCESSOR] = {
        "image_processor_type": PROCESSOR,
        "patch_size": vision.patch_size,
        "max_num_patches": vision.max_patches,
        "do_convert_rgb": True,
        "resample": resampling(vision).value,
        "image_mean": vision.mean,
        "image_std": vision.std,
    }
    sizes = {"num_patches": vision.grid**2, "patch_size": vision.patch_size}
    return sizes | write_stack(vision.stack, "NaFlex")


def takes_vision(vision: VisionConfig) -> bool:
    return vision.max_patches > 0


def takes(config: ModelConfig) -> bool:
    return takes_vision(config.vision_side) and siglip.takes(config)


VISION_TOWER = Family(
    "siglip2_vision_model",
    read_vision,
    Export("Siglip2VisionModel", VisionConfig, takes_vision, _write_vision),
)
FAMILIES = (
    Family("siglip2", read, Export("Siglip2Model", ModelConfig, takes, write), lowercases=True),
    VISION_TOWER,
)
