"""What the objectives on the fused pass share: its two sides, and the parts of their heads."""

from collections.abc import Iterable

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from vlmo_jax.models.attention import mask_bias
from vlmo_jax.models.compute import Compute
from vlmo_jax.models.config import BLANK
from vlmo_jax.models.fusion import Side, Signs
from vlmo_jax.models.layers import Hidden, RowKeys, dense
from vlmo_jax.models.model import Model
from vlmo_jax.pipeline.batch import Batch

# The arrays of a batch that make each side.
SIGNS = tuple(f"sign_{name}" for name in Signs._fields)
BY_FRAME = ("frames", "cached_image")  # whose second axis is a clip's frames
PICTURE = (*BY_FRAME, *SIGNS)
TEXT = ("tokens", "lengths", "cached_text")


def only(names: Iterable[str], batch: Batch) -> dict[str, Array]:
    """Those of these arrays that the batch has."""
    return {name: batch[name] for name in names if name in batch}


def picture_of(model: Model, batch: Batch, keys: RowKeys = None) -> Side:
    signs = Signs(*(batch[name] for name in SIGNS)) if "sign_tokens" in batch else None
    return model.fusion.picture(batch.frames, keys, batch.get("cached_image"), signs)


def text_of(model: Model, batch: Batch, keys: RowKeys = None) -> Side:
    return model.fusion.text(batch.tokens, batch.lengths, keys, batch.get("cached_text"))


class TiedHead(nn.Module):
    """Scores classes that have vectors:  z_c = h · v_c / sqrt(width) + b_c.

    The commonest class is the first, so b starts by Zipf's law.
    """

    compute: Compute = Compute()

    @nn.compact
    def __call__(
        self, x: Float[Array, "*rows width"], vectors: Float[Array, "classes width"]
    ) -> Float[Array, "*rows classes"]:
        classes, width = vectors.shape
        bias = self.param("bias", lambda _: -jnp.log1p(jnp.arange(classes, dtype=jnp.float32)))
        logits = self.compute.matmul(x.reshape(-1, width) / width**0.5, vectors.T)
        return logits.reshape(*x.shape[:-1], classes).astype(jnp.float32) + bias


class Pointer(nn.Module):
    """A logit for each token that OCR found, as in M4C (Hu et al., arXiv 1911.06258):

        z_j = (W_q · h) · (W_k · s_j) / sqrt(width)

    So a model can give a word that it has never seen.
    """

    compute: Compute = Compute()

    @nn.compact
    def __call__(self, hidden: Hidden, picture: Side) -> Float[Array, "batch tokens slots"]:
        assert picture.signs
        width, slots = hidden.shape[-1], picture.signs.tokens.shape[1]
        queries = dense(width, self.compute, "query")(hidden)
        keys = dense(width, self.compute, "key")(picture.x[:, -slots:])
        logits = jnp.einsum("bnd,bsd->bns", queries, keys).astype(jnp.float32) / width**0.5
        return logits + mask_bias(picture.signs.tokens != BLANK)[:, None]
