"""The authors' VLMo files. They hold only tensors, so all else is read off keys and shapes."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from vlmo_jax.errors import UserError
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.relative_bias import image_rows
from vlmo_jax.models.sizes import SIZES, Size, vlmo
from vlmo_jax.models.stack import LANGUAGE, VISION, VL
from vlmo_jax.pretrained.importer import Importer, attention, expert

TABLE = "relative_position_bias_table"
RELEASED_SPAN = 196
EXPERTS = {VISION: "imag", LANGUAGE: "text", VL: "vl"}
POOLED_HEADS = frozenset({"itm", "vqa", "nlvr2"})  # these read the release's pooler
HEAD_KEYS = {
    "itc": "logit_scale",
    "vl_itc": "logit_vl_scale",
    "itm": "itm_score.fc.weight",
    "mlm": "mlm_score.bias",
    "vqa": "vqa_classifier.0.weight",
    "nlvr2": "nlvr2_classifier.0.weight",
}


def infer_config(file: Importer, hints: Mapping[str, int]) -> ModelConfig:
    """`hints` give `image_size` or `heads` for a size that was never released."""
    width, _, patch, _ = file.shape("transformer.patch_embed.proj.weight")
    layers, span = file.count(r"\.norm1\.weight$"), RELEASED_SPAN
    if TABLE in file:
        rows, columns = file.shape(TABLE)
        grid = (math.isqrt(max(rows - 2 * span - 5, 0)) + 1) // 2
        if (index := file.buffers.get("relative_position_index")) is not None:
            grid = math.isqrt(len(index) - 1)
        elif image_rows(grid) + 2 + 2 * span != rows:
            grid = hints.get("image_size", 0) // patch
        span, attention_heads = (rows - image_rows(grid) - 2) // 2, columns // layers
    else:
        grid = math.isqrt(file.shape("transformer.pos_embed")[1] - 1)
        released = {size.width: size.heads for size in SIZES.values()}
        attention_heads = hints.get("heads") or released.get(width, 0)
    if not grid or not attention_heads:
        raise UserError(
            f"{file.origin} is in no released size, and its shapes do not give its resolution and "
            'attention heads. Put {"image_size": N, "heads": N} in a config.json beside it.'
        )
    heads = tuple(head for head, key in HEAD_KEYS.items() if key in file)
    reads_vl = (POOLED_HEADS | {"vl_itc"}).intersection(heads)
    size = Size(
        width,
        layers,
        attention_heads,
        vl_layers=file.count(r"norm2_vl\.weight$") if reads_vl else 0,
        patch_size=patch,
        relative_bias=TABLE in file,
        layer_scale=0.1 if file.count(r"\.gamma_1$") else 0.0,
    )
    vocab_size, _ = file.shape("text_embeddings.word_embeddings.weight")
    length, _ = file.shape("text_embeddings.position_embeddings.weight")
    config = vlmo(size, grid * patch, vocab_size, length, heads)
    return replace(config, text=replace(config.text_side, relative_span=span))


def convert(file: Importer, config: ModelConfig) -> None:
    vision, weights = config.vision_side, file.weights
    stack = vision.stack
    file.rename(r"^transformer\.", "")
    convert_vision_embedding(file)
    file.norm("stack/norm", "norm")
    for layer in range(stack.layers):
        experts = [VISION, LANGUAGE] + [VL] * (layer >= stack.layers - stack.vl_layers)
        convert_block(file, layer, {name: f"_{EXPERTS[name]}" for name in experts})
    if not stack.vl_layers:
        file.drop(r"\.(mlp|norm2)_vl\.")

    file.rename(r"^text_embeddings\.", "text.")
    file.table("word_embedding/words", "text.word_embeddings.weight")
    file.norm("word_embedding/norm", "text.LayerNorm")
    weights["word_embedding/segment"] = file.take("text.token_type_embeddings.weight")[0]
    types = file.take("token_type_embeddings.weight")
    weights.update(zip(["language_type", "vision_type", "second_image_type"], types, strict=False))
    if vision.relative_bias:
        table = file.take(TABLE).reshape(-1, stack.layers, stack.heads)
        parts = np.split(table, [image_rows(vision.grid), image_rows(vision.grid) + 2])
        for name, part in zip(["image", "cross", "text"], parts, strict=True):
            weights[f"relative_bias/{name}"] = part
        file.drop(r"^text\.position_embeddings")
    else:
        file.table("word_embedding/positions", "text.position_embeddings.weight")
    _convert_heads(file, config.heads)


def convert_vision_embedding(file: Importer) -> None:
    """BEiT's own files share this layout, and the block's."""
    file.linear("patch_embedding/patch", "patch_embed.proj")
    file.vector("patch_embedding/class_token", "cls_token")
    if "pos_embed" in file:
        file.table("patch_embedding/positions", "pos_embed")


def convert_block(file: Importer, layer: int, suffixes: dict[str, str]) -> None:
    ours, theirs = f"stack/layer_{layer}/", f"blocks.{layer}."
    file.unstack(f"{theirs}attn.qkv.weight", *(f"{theirs}attn.{part}.weight" for part in "qkv"))
    file.rename(rf"^({re.escape(theirs)}attn\.[qv])_bias$", r"\1.bias")
    names = {"attention_norm": "norm1"} | attention("q", "k", "v", "proj", within="attn.")
    for name, suffix in suffixes.items():
        names |= expert(name, f"norm2{suffix}", f"mlp{suffix}.fc1", f"mlp{suffix}.fc2")
    file.modules(ours, theirs, names)
    if f"{theirs}gamma_1" in file:
        file.vector(f"{ours}attention_scale", f"{theirs}gamma_1")
        file.vector(f"{ours}expert_scale", f"{theirs}gamma_2")


def _convert_heads(file: Importer, heads: tuple[str, ...]) -> None:
    for head, vl in [("itc", ""), ("vl_itc", "vl_")]:
        if head in heads:
            file.linear(f"{vl}vision_projection", f"itc_{vl}image_proj.fc")
            file.linear(f"{vl}text_projection", f"itc_{vl}text_proj.fc")
            file.weights[f"{head}_log_scale"] = file.take(HEAD_KEYS[head]).reshape(())
    if POOLED_HEADS.intersection(heads):
        file.linear("pooler", "pooler.dense")
    file.drop(r"^pooler\.")
    if "itm" in heads:
        file.linear("itm_head", "itm_score.fc")
    if "mlm" in heads:
        names = {"hidden": "transform.dense", "norm": "transform.LayerNorm", "out": "decoder"}
        file.rename(r"^mlm_score\.bias$", "mlm_score.decoder.bias")
        file.modules("mlm_head/", "mlm_score.", names)
    for task in {"vqa", "nlvr2"}.intersection(heads):
        file.modules(
            f"{task}_head/", f"{task}_classifier.", {"hidden": "0", "norm": "1", "out": "3"}
        )
