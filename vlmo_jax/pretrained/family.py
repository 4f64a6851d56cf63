"""What a family of transformers' models is, and the keys of config.json that all of them share."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from vlmo_jax.errors import unknown
from vlmo_jax.models.config import ModelConfig, StackConfig, TextConfig, VisionConfig
from vlmo_jax.pretrained.exporter import Exporter, Json, inexpressible, require
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.settings import Settings

STACK_KEYS = {
    "width": "hidden_size",
    "layers": "num_hidden_layers",
    "heads": "num_attention_heads",
    "mlp_width": "intermediate_size",
    "norm_eps": "layer_norm_eps",
}
# A config.json leaves out what equals a default. These are BERT's and ViT's.
DEFAULTS = {
    "hidden_size": 768,
    "num_hidden_layers": 12,
    "num_attention_heads": 12,
    "intermediate_size": 3072,
    "layer_norm_eps": 1e-12,
    "hidden_act": "gelu",
}
ACTIVATIONS = {  # by their name; export writes the first that fits
    "gelu": "gelu",
    "gelu_pytorch_tanh": "gelu_tanh",
    "gelu_new": "gelu_tanh",
    "quick_gelu": "quick_gelu",
}
# The fields that every export states: in the tower, its processor or the model around it.
TOWER_FIELDS = "stack", "projection", "projection_bias"
VISION_FIELDS = "image_size", "patch_size", "mean", "std", "resampling", "crop", "crop_to_even"
TEXT_FIELDS = "vocab_size", "length", "relative_span"  # a tower has no relative bias to span


@dataclass(frozen=True)
class Export:
    """Which of our towers, or pairs of towers, become one of transformers' classes, and how."""

    model_class: str
    kind: type[VisionConfig | TextConfig | ModelConfig]  # what the two functions are given
    takes: Callable[[Any], bool]  # by its marks alone, since `write` refuses what else differs
    write: Callable[[Exporter, Any], Json]  # moves the weights, and returns the config.json


@dataclass(frozen=True)
class Family:
    """One `model_type` of transformers."""

    model_type: str
    read: Callable[[Importer, Settings], VisionConfig | TextConfig | ModelConfig] | None = None
    export: Export | None = None
    # What the model learned with, where its tokenizer's files may not say.
    pad_token: str | None = None
    lowercases: bool = False

    def write(self, out: Exporter, config: Any, prefix: str = "") -> Json:
        """The config.json. The names of the tensors begin with `prefix`."""
        assert self.export
        own = replace(out, tensors={})
        model = {"model_type": self.model_type} | self.export.write(own, config)
        out.tensors |= {prefix + name: tensor for name, tensor in own.tensors.items()}
        return model


def read_stack(model: Mapping[str, Any], **fields: Any) -> StackConfig:
    model = {**DEFAULTS, **model}
    if model["hidden_act"] not in ACTIVATIONS:
        raise unknown("activation", model["hidden_act"], ACTIVATIONS)
    sizes = {ours: model[theirs] for ours, theirs in STACK_KEYS.items()}
    return StackConfig(**sizes, activation=ACTIVATIONS[model["hidden_act"]], **fields)


def write_stack(
    stack: StackConfig | None, layout: str, written: Collection[str] = (), **fixed: Any
) -> Json:
    """This and the next two take the arguments of `require`."""
    assert stack
    require(stack, layout, (*STACK_KEYS, "activation", *written), **fixed)
    names = [theirs for theirs, ours in ACTIVATIONS.items() if ours == stack.activation]
    if not names:
        raise inexpressible(f"{layout} has no activation {stack.activation!r}")
    sizes = {theirs: getattr(stack, ours) for ours, theirs in STACK_KEYS.items()}
    return sizes | {"hidden_act": names[0]}


def write_vision(
    vision: VisionConfig, layout: str, written: Collection[str] = (), **fixed: Any
) -> Json:
    require(vision, layout, (*TOWER_FIELDS, *VISION_FIELDS, *written), **fixed)
    return {"image_size": vision.image_size, "patch_size": vision.patch_size}


def write_text(
    out: Exporter, text: TextConfig, layout: str, written: Collection[str] = (), **fixed: Any
) -> Json:
    assert out.tokenizer
    require(text, layout, (*TOWER_FIELDS, *TEXT_FIELDS, *written), **fixed)
    return {
        "bos_token_id": None,
        "eos_token_id": None,
        "pad_token_id": int(out.tokenizer("").tokens[-1]),
        "vocab_size": text.vocab_size,
        "max_position_embeddings": text.length,
    }
