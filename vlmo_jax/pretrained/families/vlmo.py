"""The authors' VLMo files. They hold only tensors, so all else is read off keys and shapes."""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from vlmo_jax.checkpoints.listed_parts import with_listed_parts
from vlmo_jax.errors import UserError
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.relative_bias import image_rows
from vlmo_jax.models.sizes import SIZES, Size, vlmo
from vlmo_jax.models.tokens import LANGUAGE, VISION, VL
from vlmo_jax.pretrained.families import beit, timm_vit
from vlmo_jax.pretrained.importer import Importer
from vlmo_jax.pretrained.table import Rows, Table, expert, under

MARK = "transformer.patch_embed.proj.weight"
RELEASED_SPAN = 196
POOLED_HEADS = frozenset({"itm", "vqa", "nlvr2"})  # these read the release's pooler
HEAD_KEYS = {
    "itc": "logit_scale",
    "vl_itc": "logit_vl_scale",
    "itm": "itm_score.fc.weight",
    "mlm": "mlm_score.bias",
    "vqa": "vqa_classifier.0.weight",
    "nlvr2": "nlvr2_classifier.0.weight",
}

EXPERTS: Table = {
    **expert(VISION, "norm2_imag", "mlp_imag.fc1", "mlp_imag.fc2"),
    **expert(LANGUAGE, "norm2_text", "mlp_text.fc1", "mlp_text.fc2"),
    **expert(VL, "norm2_vl", "mlp_vl.fc1", "mlp_vl.fc2"),
}
CLASSIFIER: Table = {"hidden": "0", "norm": "1", "out": "3"}
TABLE: Table = {
    **under("", "transformer.", beit.AUTHORS_TABLE | under(*timm_vit.LAYERS, EXPERTS)),
    "word_embedding/words": "text.word_embeddings.weight",
    "word_embedding/positions": "text.position_embeddings.weight",
    "word_embedding/segment": Rows("text.token_type_embeddings.weight"),
    "word_embedding/norm": "text.LayerNorm",
    "language_type": Rows("token_type_embeddings.weight", 0),
    "vision_type": Rows("token_type_embeddings.weight", 1),
    "second_image_type": Rows("token_type_embeddings.weight", 2),
    "vision_projection": "itc_image_proj.fc",
    "text_projection": "itc_text_proj.fc",
    "itc_log_scale": "logit_scale",
    "vl_vision_projection": "itc_vl_image_proj.fc",
    "vl_text_projection": "itc_vl_text_proj.fc",
    "vl_itc_log_scale": "logit_vl_scale",
    "pooler": "pooler.dense",
    "itm_head": "itm_score.fc",
    "mlm_head/hidden": "mlm_score.transform.dense",
    "mlm_head/norm": "mlm_score.transform.LayerNorm",
    "mlm_head/out": "mlm_score.decoder",
    "mlm_head/out/bias": "mlm_score.bias",
    **under("vqa_head/", "vqa_classifier.", CLASSIFIER),
    **under("nlvr2_head/", "nlvr2_classifier.", CLASSIFIER),
}


def infer_config(file: Importer, hints: Mapping[str, int]) -> ModelConfig:
    """`hints` give `image_size` or `heads` for a size that was never released."""
    width, _, patch, _ = file.shape(MARK)
    layers, span = file.count(r"\.norm1\.weight$"), RELEASED_SPAN
    if beit.BIAS in file:
        rows, columns = file.shape(beit.BIAS)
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
        relative_bias=beit.BIAS in file,
        layer_scale=0.1 if file.count(r"\.gamma_1$") else 0.0,
    )
    vocab_size, _ = file.shape("text_embeddings.word_embeddings.weight")
    length, _ = file.shape("text_embeddings.position_embeddings.weight")
    config = vlmo(size, grid * patch, vocab_size, length)
    projection = width if "itc" in heads else 0
    classes = file.shape("vqa_classifier.3.weight")[0] if "vqa" in heads else 0
    config = ModelConfig(
        replace(config.vision_side, projection=projection),
        replace(config.text_side, projection=projection, relative_span=span),
        answers=tuple(map(str, range(classes))),  # the file does not name them
    )
    return with_listed_parts(config, heads)


def convert(file: Importer, config: ModelConfig) -> None:
    vision, stack = config.vision_side, config.vision_side.stack
    file.rename(r"^text_embeddings\.", "text.")
    file.table |= TABLE
    if not stack.vl_layers:
        file.drop(r"\.(mlp|norm2)_vl\.")
    if not POOLED_HEADS.intersection(config.heads):
        file.drop(r"^pooler\.")
    if vision.relative_bias:
        file.drop(r"^text\.position_embeddings")
        bias = file.take(beit.BIAS).reshape(-1, stack.layers, stack.heads)
        parts = np.split(bias, [image_rows(vision.grid), image_rows(vision.grid) + 2])
        for name, part in zip(["image", "cross", "text"], parts, strict=True):
            file.weights[f"relative_bias/{name}"] = part
