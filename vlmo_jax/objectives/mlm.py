"""VLMo's masked language modelling."""

from collections.abc import Mapping
from dataclasses import dataclass

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float, Int

from vlmo_jax.models.compute import Compute
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.embeddings import TokenIds
from vlmo_jax.models.layers import ACTIVATIONS, Hidden, RowKeys, dense, fold, layer_norm
from vlmo_jax.models.model import Model
from vlmo_jax.models.text_tower import Lengths
from vlmo_jax.models.vision_tower import Frames
from vlmo_jax.objectives.base import Keys, Noise, Objective, RowLosses
from vlmo_jax.objectives.cross_entropy import cross_entropy
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.features import MaskedWords


@dataclass(frozen=True)
class MaskedLanguageModelling(Objective):
    """Masked language modelling (MLM), over the masked positions m of the whole batch:

        L = -mean_m log p(word_m | the other words, image)

    It sees the picture wherever another objective brings one. Alone, it is the paper's stage 2.
    """

    name = "mlm"
    inputs = (MaskedWords(),)
    uses_fusion_encoder = True
    standard_heads = ("mlm",)

    def heads(self, config: ModelConfig) -> Mapping[str, nn.Module]:
        return {"mlm_head": WordHead(config.text_side.vocab_size)}

    def row_losses(self, model: Model, batch: Batch, keys: Keys) -> RowLosses:
        text = batch.masked_tokens, batch.lengths, batch.masked_positions
        logits = masked_word_logits(
            model, batch.get("frames"), *text, fold(keys, Noise.MASKED_WORDS)
        )
        used = batch.masked_labels >= 0
        labels = jnp.where(used, batch.masked_labels, 0)
        return cross_entropy(logits, labels), used


class WordHead(nn.Module):
    """Names the word at each token. It is not tied to the word table."""

    vocab_size: int
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, x: Hidden) -> Float[Array, "batch tokens vocab"]:
        x = ACTIVATIONS["gelu"](dense(x.shape[-1], self.compute, "hidden")(x))
        x = layer_norm(1e-12, "norm")(x)
        return dense(self.vocab_size, self.compute, "out")(x).astype(jnp.float32)


def masked_word_logits(
    model: Model,
    frames: Frames | None,
    tokens: TokenIds,
    lengths: Lengths,
    positions: Int[Array, "batch masked"],
    keys: RowKeys = None,
) -> Float[Array, "batch masked vocab"]:
    """Predicts the words at `positions`, from the text alone where there are no frames."""
    if frames is None:
        hidden = model.text_tokens(tokens, lengths, keys)
    else:
        hidden = model.fuse(frames, tokens, lengths, keys, slice(-tokens.shape[1], None))
    return model.mlm_head(jnp.take_along_axis(hidden, positions[..., None], axis=1))
