"""BEiT's masked image modelling, which is VLMo's stage 1.

BEiT takes its targets from DALL-E's tokenizer, which we could not obtain. Ours are the clusters
that k-means finds among the training pictures' patches.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from vlmo_jax.models.compute import Compute
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.embeddings import PatchMask, patchify
from vlmo_jax.models.layers import Hidden, RowKeys, dense, fold
from vlmo_jax.models.model import Model
from vlmo_jax.models.vision_tower import Frames, middle_frame
from vlmo_jax.objectives.base import Keys, Noise, Objective, RowLosses
from vlmo_jax.objectives.cross_entropy import cross_entropy
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.features import MaskedPatches

CODEBOOK = "mim_head/codebook"  # fitted once, never trained
PATCHES_PER_CODE = 32
ROUNDS = 10

Patches = Float[Array, "*batch pixels"]
Predictions = tuple[Float[Array, "batch patches codes"], Int[Array, "batch patches"]]


@dataclass(frozen=True)
class MaskedImageModelling(Objective):
    """Masked image modelling (MIM), over the masked patches m:

    L = -mean_m log p(code_m | the other patches)
    """

    name = "mim"
    inputs = (MaskedPatches(),)
    standard_heads = ("mim",)

    def heads(self, config: ModelConfig) -> Mapping[str, nn.Module]:
        return {"mim_head": PatchHead(config.codebook_size)}

    def fit(
        self, config: ModelConfig, batches: Iterable[Batch], rng: np.random.Generator
    ) -> Mapping[str, np.ndarray]:
        wanted = PATCHES_PER_CODE * config.codebook_size
        sample: list[np.ndarray] = []
        for batch in (each for each in batches if "masked_patches" in each):
            patches = patchify(jnp.asarray(batch.frames[:, 0]), config.vision_side)
            sample.extend(np.concatenate(np.asarray(patches)))
            if len(sample) >= wanted:
                break
        chosen = rng.permutation(np.stack(sample))[:wanted]
        return {CODEBOOK: k_means(chosen, config.codebook_size, rng)}

    def row_losses(self, model: Model, batch: Batch, keys: Keys) -> RowLosses:
        keys = fold(keys, Noise.MASKED_PATCHES)
        logits, codes = predicted_codes(model, batch.frames, batch.masked_patches, keys)
        return cross_entropy(logits, codes), batch.masked_patches


class PatchHead(nn.Module):
    """Predicts each patch's code, which is the nearest entry of a fixed codebook."""

    codebook_size: int
    compute: Compute = Compute()

    @nn.compact
    def __call__(self, x: Hidden, patches: Patches) -> Predictions:
        shape = (self.codebook_size, patches.shape[-1])
        codebook = self.param("codebook", nn.initializers.normal(1.0), shape)
        logits = dense(self.codebook_size, self.compute, "out")(x).astype(jnp.float32)
        return logits, nearest_code(patches, codebook)


def predicted_codes(
    model: Model, frames: Frames, masked: PatchMask, keys: RowKeys = None
) -> Predictions:
    """Each patch's logits, and its true code."""
    vision = model.config.vision_side
    hidden = model.visual_tokens(frames, keys, masked)[:, int(vision.class_token) :]
    return model.mim_head(hidden, patchify(middle_frame(frames)[:, 0], vision))


def nearest_code(patches: Patches, codebook: Patches) -> Int[Array, "*batch"]:
    overlap = jnp.matmul(patches, codebook.T, precision=jax.lax.Precision.HIGHEST)
    return jnp.argmin(jnp.sum(codebook**2, axis=1) - 2 * overlap, axis=-1)


def k_means(patches: np.ndarray, size: int, rng: np.random.Generator) -> np.ndarray:
    # Starting from distinct patches keeps a plain background from taking most of the codes.
    codebook = np.resize(rng.permutation(np.unique(patches, axis=0)), (size, patches.shape[1]))
    for _ in range(ROUNDS):
        codebook = np.asarray(_move_to_means(patches, codebook))
    return codebook


@jax.jit
def _move_to_means(patches: Patches, codebook: Patches) -> Patches:
    codes = jax.lax.map(lambda patch: nearest_code(patch, codebook), patches, batch_size=4096)
    sums = jax.ops.segment_sum(patches, codes, len(codebook))
    counts = jnp.bincount(codes, length=len(codebook))[:, None]
    return jnp.where(counts > 0, sums / jnp.maximum(counts, 1), codebook)
