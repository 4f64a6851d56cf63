"""The learned scale and shift that turn a cosine into a logit."""

import math

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from vlmo_jax.models.config import ModelConfig

FIRST_TEMPERATURE = 0.07
MIN_TEMPERATURE = 0.01  # ViSTA's; VLMo has no bound
FIRST_LOGIT_BIAS = -10.0  # SigLIP's: nearly all pairs of a batch do not match
LOG_SCALE, SECOND_LOG_SCALE, LOGIT_BIAS = "itc_log_scale", "vl_itc_log_scale", "itc_bias"


class Similarity(nn.Module):
    """logit = v · t / τ + b. Only SigLIP has the bias b, and VLMo's second pair has its own τ."""

    config: ModelConfig

    def setup(self) -> None:
        start = nn.initializers.constant(-math.log(FIRST_TEMPERATURE))
        self.log_scales = {path: self.param(path, start, ()) for path in log_scales(self.config)}
        if self.config.logit_bias:
            self.bias = self.param(LOGIT_BIAS, nn.initializers.constant(FIRST_LOGIT_BIAS), ())

    def __call__(self, path: str = LOG_SCALE) -> Float[Array, ""]:
        """1 / τ."""
        log_scale = self.log_scales[path]
        if self.config.scene_text:  # the gradient passes the bound, where SigLIP and CLIP start
            log_scale -= jax.lax.stop_gradient(nn.relu(log_scale + math.log(MIN_TEMPERATURE)))
        return jnp.exp(log_scale)


def log_scales(config: ModelConfig) -> list[str]:
    """The paths of the model's temperatures, each stored as log(1 / τ)."""
    present = {LOG_SCALE: config.dual_encoder, SECOND_LOG_SCALE: config.second_pair}
    return [path for path in present if present[path]]
