"""SigLIP and SigLIP 2 in open_clip's form: timm's ViT, and open_clip's own text transformer.

Once read they are SigLIPs like any other, so `siglip.py` exports them.
"""

import json
import re
from dataclasses import replace

from vlmo_jax.errors import UserError, unknown
from vlmo_jax.models.config import ModelConfig, TextConfig, VisionConfig
from vlmo_jax.pipeline.tokenizer import Tokenizer
from vlmo_jax.pretrained import cleaning
from vlmo_jax.pretrained.families import open_clip, siglip, timm_vit
from vlmo_jax.pretrained.family import Family
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.settings import Settings
from vlmo_jax.pretrained.tokenizer_options import OPTIONS, WHOLE, folder_tokenizer
from vlmo_jax.storage.hub import local_or_hub

NAMES = r"vit_(base|large|so400m|giantopt)_patch\d+_siglip_\d+"
# timm has GELU's tanh form only in the sizes that came with SigLIP 2.
WITH_TANH = r"base_patch32|large_patch16_siglip_512|so400m_patch16|giantopt"
ACTIVATIONS = "gelu", "gelu_tanh"  # timm's names are ours

CONFIG_OPTIONS: open_clip.Options = {
    **open_clip.TIMM_OPTIONS,
    **dict.fromkeys(["text.hf_tokenizer_name", "text.no_causal_mask", "text.proj_bias"]),
    "vision.timm_proj": ("none",),
    "text.pool_type": ("last",),
    "text.proj_type": ("linear", "none"),
    "text.norm_kwargs": ({"eps": 1e-6},),
    "text.act_kwargs": ({"approximate": "tanh"},),
    "text.tokenizer_kwargs": ({"clean": "canonicalize"},),
}
# Without these, open_clip builds towers of another kind.
NEEDED_VISION = "timm_pool", "timm_proj"
NEEDED_TEXT = "no_causal_mask", "pool_type", "norm_kwargs", "hf_tokenizer_name", "tokenizer_kwargs"


def read(file: Importer, config: open_clip.Config) -> ModelConfig:
    path = config.folder / open_clip.CONFIG
    for section, keys in [(config.vision, NEEDED_VISION), (config.text, NEEDED_TEXT)]:
        if absent := [key for key in keys if not section.get(key)]:
            raise UserError(f"{path} has no {absent[0]}, so its towers are not SigLIP's.")
    text = open_clip.text_tower(file, config)
    assert text.stack
    activation = "gelu_tanh" if config.text.get("act_kwargs") else text.stack.activation
    stack = replace(text.stack, causal=False, norm_eps=1e-6, activation=activation)
    text = replace(text, stack=stack, **siglip.TEXT_FIELDS)
    return open_clip.pair(file, _vision(file, config), text)


def _vision(file: Importer, config: open_clip.Config) -> VisionConfig:
    name = config.vision["timm_model_name"]
    arguments = open_clip.timm_trunk(
        file,
        config,
        num_heads=12 if "base" in name else 16,
        act_layer="gelu_tanh" if re.search(WITH_TANH, name) else "gelu",
    )
    if (activation := arguments["act_layer"]) not in ACTIVATIONS:
        raise unknown("activation", activation, ACTIVATIONS)
    file.table |= timm_vit.TABLE | timm_vit.POOL
    vision = timm_vit.read_sizes(file, arguments["num_heads"])
    return replace(
        vision,
        stack=replace(vision.stack, activation=activation),
        image_size=config.vision.get("image_size", 224),
        **siglip.VISION_FIELDS,
        **open_clip.preprocessing(config),
    )


def read_tokenizer(config: open_clip.Config, text: TextConfig) -> Tokenizer:
    """The model reads its padding, and only the tokenizer's options say which token that is."""
    folder, name = config.folder, config.text["hf_tokenizer_name"]
    if not ((folder / WHOLE).exists() and (folder / OPTIONS).exists()):
        folder = local_or_hub(name, WHOLE, OPTIONS)
    tokenizer = folder_tokenizer(Settings(folder), text.length, Family("open_clip"))
    if not tokenizer:
        raise UserError(f"{name}, the tokenizer of {config.folder}, has no {WHOLE}.")

    # Added tokens such as a line break would be found before the cleaning, which leaves none.
    state, clean = json.loads(tokenizer.to_json()), cleaning.canonicalize()
    added = state["added_tokens"]
    gone = {
        token["content"]
        for token in added
        if not token["special"] and clean.normalize_str(token["content"]) != token["content"]
    }
    state["added_tokens"] = [token for token in added if token["content"] not in gone]
    if state["model"]["type"] == "Unigram":
        # T5's has 100 such tokens beyond the model's table.
        vocabulary, size = state["model"]["vocab"], text.vocab_size
        vocabulary[size:] = [piece for piece in vocabulary[size:] if piece[0] not in gone]
        # transformers drops a last space that T5's own steps make, as of a zero-width one.
        steps = [{"type": "WhitespaceSplit"}, state["pre_tokenizer"]]
        state["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    return Tokenizer(json.dumps(state)).starting_with(clean)


FAMILY = open_clip.Family(NAMES, read, CONFIG_OPTIONS, read_tokenizer)
