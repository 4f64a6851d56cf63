"""The families that import and export look up."""

from vlmo_jax.pretrained.families import (
    beit,
    bert,
    clip,
    dinov2,
    dinov3,
    naflex,
    open_clip,
    perception_encoder,
    siglip,
    timm_siglip,
    vit,
)

# An export goes to the first that takes it, so a special case stands above the general one.
TRANSFORMERS = (
    *naflex.FAMILIES,
    *siglip.FAMILIES,
    *bert.FAMILIES,
    *clip.FAMILIES,
    *beit.FAMILIES,
    *dinov3.FAMILIES,
    *dinov2.FAMILIES,
    *vit.FAMILIES,
)
# They differ by the `timm_model_name` of their vision tower.
OPEN_CLIP = (
    open_clip.PLAIN,
    timm_siglip.FAMILY,
    perception_encoder.FAMILY,
)
