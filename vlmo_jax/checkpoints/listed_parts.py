"""A model from a list of its parts' names, which is all that formats 1 and 2 store of them.

Their heads are those of VLMo's release, whose files are read with the same shapes.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace

from vlmo_jax.models.config import ModelConfig

Shapes = Iterator[tuple[str, tuple[int, ...]]]

FIELD_OF = {
    "itc": "dual_encoder",
    "sigmoid": "logit_bias",
    "vl_itc": "second_pair",
    "ftc": "fusion_vector",
}


def with_listed_parts(config: ModelConfig, names: Collection[str]) -> ModelConfig:
    return replace(
        config,
        **{field: name in names for name, field in FIELD_OF.items()},  # type: ignore[arg-type]
        heads=tuple(name for name in names if name not in FIELD_OF),
        head_weights=(*_head_weights(config, set(names)), *config.head_weights),
    )


def _head_weights(config: ModelConfig, names: set[str]) -> Shapes:
    if "mim" in names:
        vision, codes = config.vision_side, config.codebook_size
        yield "patch_embedding/mask_token", (vision.stack.width,)
        yield "mim_head/codebook", (codes, 3 * vision.patch_size**2)
        yield from _dense("mim_head/out", vision.stack.width, codes)
    if not config.text:
        return
    width = config.text_stack.width
    if names & {"itm", "vqa", "nlvr2"}:
        yield from _dense("pooler", width, width)
    if "itm" in names:
        yield from _dense("itm_head", width, 2)
    if "mlm" in names:
        yield from _two_layers("mlm_head", width, width, config.text.vocab_size)
    if "vqa" in names:
        yield from _two_layers("vqa_head", width, 2 * width, len(config.answers))
    if "nlvr2" in names:
        yield "second_image_type", (width,)
        yield from _two_layers("nlvr2_head", 2 * width, 2 * width, 2)


def _two_layers(head: str, inputs: int, hidden: int, outputs: int) -> Shapes:
    yield from _dense(f"{head}/hidden", inputs, hidden)
    yield from ((f"{head}/norm/{name}", (hidden,)) for name in ("scale", "bias"))
    yield from _dense(f"{head}/out", hidden, outputs)


def _dense(path: str, inputs: int, outputs: int) -> Shapes:
    yield f"{path}/kernel", (inputs, outputs)
    yield f"{path}/bias", (outputs,)
