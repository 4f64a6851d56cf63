"""Moves our weights to transformers' names and layouts, and accounts for all of a model."""

from collections.abc import Collection, Mapping
from dataclasses import fields
from typing import Any

import numpy as np
from einops import rearrange

from vlmo_jax.checkpoints.bundle import Weights
from vlmo_jax.errors import UserError
from vlmo_jax.models.config import StackConfig

Json = dict[str, Any]

ACTIVATIONS = {"gelu": "gelu", "gelu_tanh": "gelu_pytorch_tanh", "quick_gelu": "quick_gelu"}
STACK_SIZES = ("width", "layers", "heads", "mlp_width", "norm_eps", "activation")
TRAINING_ONLY = ("drop_path", "patch_dropout", "dropout")  # these fields change no vector


def inexpressible(cause: str) -> UserError:
    return UserError(
        f"transformers cannot give this model's vectors: {cause}. Use --format=onnx, or leave out "
        "--format for this library's own."
    )


def require(config: Any, layout: str, written: Collection[str] = (), **fixed: Any) -> None:
    """Each field is `written` into the export, or has its `fixed` value, or else its default.

    So a field that is added to a config later is refused where it matters, and never ignored.
    """
    for field in fields(config):
        if field.name in written or field.name in TRAINING_ONLY:
            continue
        value, needed = getattr(config, field.name), fixed.get(field.name, field.default)
        if value != needed:
            raise inexpressible(f"it has {field.name}={value!r}, where {layout} has {needed!r}")


def stack_settings(
    stack: StackConfig, layout: str, written: Collection[str] = (), **fixed: Any
) -> Json:
    """The keys of config.json that all families share."""
    require(stack, layout, (*STACK_SIZES, *written), **fixed)
    if stack.activation not in ACTIVATIONS:
        raise inexpressible(f"{layout} has no activation {stack.activation!r}")
    return {
        "hidden_size": stack.width,
        "num_hidden_layers": stack.layers,
        "num_attention_heads": stack.heads,
        "intermediate_size": stack.mlp_width,
        "layer_norm_eps": stack.norm_eps,
        "hidden_act": ACTIVATIONS[stack.activation],
    }


class Exporter:
    """The importer's mirror. Weights move from `left` to `tensors`, each exactly once."""

    def __init__(self, weights: Weights) -> None:
        self.left = dict(weights)
        self.tensors: dict[str, np.ndarray] = {}
        self.notes: list[str] = []  # sentences for the model card

    def take(self, ours: str) -> np.ndarray:
        return self.left.pop(ours)

    def move(self, ours: str, theirs: str, dimensions: int = 0) -> None:
        """Leading axes of 1 are added, up to that many `dimensions`."""
        self.tensors[theirs] = np.array(self.take(ours), ndmin=dimensions, copy=None)

    def norm(self, ours: str, theirs: str) -> None:
        self.move(f"{ours}/scale", f"{theirs}.weight")
        self.move(f"{ours}/bias", f"{theirs}.bias")

    def linear(self, ours: str, theirs: str) -> None:
        weight = self.tensors[f"{theirs}.weight"] = self.take(f"{ours}/kernel").T
        if ours.endswith("attention/key"):  # any bias gives the same softmax
            self.tensors[f"{theirs}.bias"] = np.zeros(len(weight), np.float32)
        elif f"{ours}/bias" in self.left:
            self.move(f"{ours}/bias", f"{theirs}.bias")

    def convolution(self, ours: str, theirs: str, side: int) -> None:
        self.linear(ours, theirs)
        key = f"{theirs}.weight"
        self.tensors[key] = rearrange(self.tensors[key], "o (y x c) -> o c y x", y=side, x=side)

    def scaling(self, theirs: str, width: int, factor: float = 1.0) -> None:
        """A linear layer that ours does not have, and that only multiplies by `factor`."""
        self.tensors[f"{theirs}.weight"] = factor * np.eye(width, dtype=np.float32)
        self.tensors[f"{theirs}.bias"] = np.zeros(width, np.float32)

    def modules(self, ours: str, theirs: str, names: Mapping[str, str]) -> None:
        """`names` maps our modules to theirs, under the two prefixes."""
        for name, target in names.items():
            move = self.norm if name.endswith("norm") else self.linear
            move(ours + name, theirs + target)

    def join(self, whole: str, *parts: str) -> None:
        """Stacks linear layers that transformers keeps as one. `whole` is completed by the kind."""
        for kind in ("weight", "bias"):
            pieces = [self.tensors.pop(f"{part}.{kind}") for part in parts]
            self.tensors[whole + kind] = np.concatenate(pieces)
