"""VLMo's sizes: the three released ones, and two for a laptop."""

from dataclasses import dataclass

from vlmo_jax.models.config import ModelConfig, StackConfig, TextConfig, VisionConfig

BERT_VOCAB_SIZE = 30_522


@dataclass(frozen=True)
class Size:
    """The fields in which one VLMo differs from another."""

    width: int
    layers: int
    heads: int
    vl_layers: int
    patch_size: int = 16
    relative_bias: bool = True  # if not, absolute positions
    layer_scale: float = 0.1


SIZES = {
    "tiny": Size(64, 3, 4, 1, patch_size=8, relative_bias=False, layer_scale=0.0),
    "small": Size(384, 12, 6, 2, patch_size=14, relative_bias=False),  # DINOv2-small's shape
    "base": Size(768, 12, 12, 2),
    "base_plus": Size(544, 24, 16, 3, relative_bias=False, layer_scale=0.0),
    "large": Size(1024, 24, 16, 3),
}


def vlmo(
    size: Size,
    image_size: int = 224,
    vocab_size: int = BERT_VOCAB_SIZE,
    text_length: int = 40,
    drop_path: float = 0.0,
) -> ModelConfig:
    """A VLMo in the form of the released checkpoints, without their heads."""
    stack = StackConfig(
        size.width,
        size.layers,
        size.heads,
        mlp_width=4 * size.width,
        vl_layers=size.vl_layers,
        layer_scale=size.layer_scale,
        drop_path=drop_path,
    )
    absolute = not size.relative_bias
    projection = size.width
    return ModelConfig(
        VisionConfig(
            stack, image_size, size.patch_size, absolute, size.relative_bias, projection=projection
        ),
        TextConfig(
            None, vocab_size, text_length, absolute, dropout=drop_path, projection=projection
        ),
        dual_encoder=True,
        second_pair=size.vl_layers > 0,
    )
