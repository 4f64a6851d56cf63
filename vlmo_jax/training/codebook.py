"""The targets of masked image modelling: k-means on the training pictures' patches.

BEiT takes its targets from DALL-E's tokenizer, which we could not obtain.
"""

from collections.abc import Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from vlmo_jax.models.config import VisionConfig
from vlmo_jax.models.embeddings import patchify
from vlmo_jax.models.heads import nearest_code
from vlmo_jax.pipeline.batch import Batch

PATCHES_PER_CODE = 32
ROUNDS = 10

Patches = Float[Array, "patches pixels"]


def fit_codebook(
    batches: Iterable[Batch], vision: VisionConfig, size: int, seed: int
) -> Float[np.ndarray, "codes pixels"]:
    rng, wanted = np.random.default_rng(seed), PATCHES_PER_CODE * size
    sample: list[np.ndarray] = []
    for batch in (each for each in batches if "masked_patches" in each):
        images = jnp.asarray(batch.frames[:, 0])
        sample.extend(np.concatenate(np.asarray(patchify(images, vision))))
        if len(sample) >= wanted:
            break
    patches = rng.permutation(np.stack(sample))[:wanted]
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
