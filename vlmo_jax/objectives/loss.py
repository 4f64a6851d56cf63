"""A run's loss: a weighted sum of terms, in three phases.

`embed` and `fuse` work row by row and `contrast` sees the whole batch. All are written on global
arrays with one random key per row, so value and gradient do not depend on how rows are split.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from einops import rearrange
from jaxtyping import Array, Bool, Float, Int, Key

from vlmo_jax.models.dual_encoder import Embeddings, Vectors
from vlmo_jax.models.layers import Params, fold, shard_batch
from vlmo_jax.models.model import Model, middle_frame
from vlmo_jax.models.scene_text import SceneText
from vlmo_jax.objectives.contrastive import (
    Logits,
    Pairs,
    contrastive_loss,
    distinct_rows,
    draw_negatives,
    info_nce,
)
from vlmo_jax.objectives.rows import fetch_rows, map_in_parts, sum_in_parts

Batch = dict[str, Array]
Terms = dict[str, Float[Array, ""]]
Keys = Key[Array, "batch"]

# The entries of a batch that each term reads. A batch that lacks one leaves that term out.
NEEDS = {
    "itc": {"frames", "tokens"},
    "ftc": {"frames", "tokens", "ocr_tokens"},
    "tag": {"frames", "tokens", "tag_tokens"},
    "mask": {"frames", "tokens", "anchor"},
    "itm": {"frames", "tokens"},
    "mlm": {"masked_tokens"},
    "mim": {"masked_patches"},
    "vqa": {"answer_scores"},
    "nlvr2": {"label"},
}
CONTRASTIVE = frozenset({"itc", "ftc", "tag", "mask"})  # they share ITC's heads and temperature
VISUAL_PASS, TEXT_PASS, IMAGE_DRAW, TEXT_DRAW, MLM_PASS, MIM_PASS, TASK_PASS, ITM_PASS = range(8)
TAG_PASS, ANCHOR_PASS = range(ITM_PASS + 3, ITM_PASS + 5)  # ITM has three

cross_entropy = optax.softmax_cross_entropy_with_integer_labels


@dataclass(frozen=True)
class LossConfig:
    weights: tuple[tuple[str, float], ...]
    hard_negatives: bool = True  # if not, ITM draws them uniformly
    negative_group: int = 0  # ITM draws within groups of this many rows; 0 is the whole batch
    mask_duplicates: bool = True
    symmetric_objects: bool = False  # `tag` and `mask` as the mean of both directions
    accumulation: int = 1  # `embed` and `fuse` take the batch in this many parts


class Negatives(NamedTuple):
    image: Int[Array, "batch"]  # the row whose picture is drawn against each row's text
    text: Int[Array, "batch"]
    valid: Bool[Array, "batch"]  # false where no row could be drawn


def total_loss(
    params: Params,
    model: Model,
    config: LossConfig,
    batch: Batch,
    key: Key[Array, ""],
    negatives: Negatives | None = None,
) -> tuple[Float[Array, ""], Terms]:
    """The loss, and each term before its weight. Given `negatives` replace ITM's own draw."""
    weights = {name: weight for name, weight in config.weights if NEEDS[name] <= batch.keys()}
    rows = shard_batch(jnp.arange(len(next(iter(batch.values())))))
    keys = jax.vmap(jax.random.fold_in, (None, 0))(key, rows)

    def embed_part(part: tuple[Batch, Keys]) -> tuple[Embeddings, Embeddings]:
        return embed(model.bind({"params": params}), *part)

    def fuse_part(params: Params, part: tuple[Batch, Keys, Batch]) -> tuple[Array, Terms]:
        batch, keys, shares = part
        losses = fuse(model.bind({"params": params}), set(shares), batch, keys)
        sums = {name: jnp.sum(shares[name] * losses[name]) for name in shares}
        return weighted(sums), sums

    def weighted(terms: Terms) -> Float[Array, ""]:
        return sum((weights[name] * term for name, term in terms.items()), jnp.zeros(()))

    terms: Terms = {}
    if weights.keys() & CONTRASTIVE:
        vectors = map_in_parts(embed_part, (batch, keys), config.accumulation)
        contrasts, drawn = contrast(model.bind({"params": params}), config, batch, keys, *vectors)
        terms = {name: term for name, term in contrasts.items() if name in weights}
        negatives = negatives or drawn
    if "itm" in weights and negatives:
        batch = with_negatives(batch, negatives)
    shares = {name: _shares(name, batch) for name in sorted(weights.keys() - CONTRASTIVE)}
    fused, sums = sum_in_parts(fuse_part, params, (batch, keys, shares), config.accumulation)
    return weighted(terms) + fused, terms | sums


def embed(model: Model, batch: Batch, keys: Keys) -> tuple[Embeddings, Embeddings]:
    vl = "vl_itc" in model.config.heads
    ocr = None
    if model.config.scene_text:
        ocr = SceneText(*(batch[f"ocr_{field}"] for field in SceneText._fields))
    visual = model.encode_visual(batch["frames"], ocr, fold(keys, VISUAL_PASS), vl)
    text = model.encode_text(batch["tokens"], batch["lengths"], fold(keys, TEXT_PASS), vl)
    if "anchor" in batch:
        anchor = batch["anchor"], None, fold(keys, ANCHOR_PASS)
        visual["mask"] = model.encode_visual(*anchor, keep_patches=batch["anchor_patches"])["itc"]
    if "tag_tokens" in batch:
        tags = batch["tag_tokens"], batch["tag_lengths"], fold(keys, TAG_PASS)
        text["tag"] = model.encode_text(*tags, words=batch["tag_words"])["itc"]
    return visual, text


def contrast(
    model: Model, config: LossConfig, batch: Batch, keys: Keys, visual: Embeddings, text: Embeddings
) -> tuple[Terms, Negatives]:
    """The contrastive terms, and the hard negatives that ITC's similarities pick for ITM."""
    rows = jnp.arange(len(keys))
    ids = (batch["picture_id"], batch["text_id"]) if config.mask_duplicates else (rows,)
    allowed = distinct_rows(*ids)

    def scaled(queries: Vectors, candidates: Vectors, head: str = "itc") -> Logits:
        similarity = jnp.matmul(queries, candidates.T, precision=jax.lax.Precision.HIGHEST)
        return shard_batch(model.inverse_temperature(head) * similarity)

    def among(rows_with: str) -> Pairs:
        return allowed & batch[rows_with][:, None] & batch[rows_with]

    logits = {head: scaled(visual[head], text[head], head) for head in visual if head in text}
    terms = {"itc": jnp.stack([contrastive_loss(each, allowed) for each in logits.values()]).mean()}
    if "ftc" in visual:
        terms["ftc"] = contrastive_loss(scaled(visual["ftc"], text["itc"]), among("ocr_found"))
    # OA-Trans crosses its streams: tags pick their clip, and a masked anchor picks its caption.
    object_loss = contrastive_loss if config.symmetric_objects else info_nce
    if "tag" in text:
        other_tags = distinct_rows(batch["tag_id"] if config.mask_duplicates else rows)
        pairs = among("objects_found") & other_tags
        terms["tag"] = object_loss(scaled(text["tag"], visual["itc"]), pairs)
    if "mask" in visual:
        terms["mask"] = object_loss(scaled(visual["mask"], text["itc"]), among("objects_found"))

    if config.negative_group:
        allowed &= ~distinct_rows(rows // config.negative_group)
    hardness = logits["itc"] if config.hard_negatives else jnp.zeros_like(logits["itc"])
    return terms, Negatives(
        draw_negatives(fold(keys, IMAGE_DRAW), hardness.T, allowed),
        draw_negatives(fold(keys, TEXT_DRAW), hardness, allowed),
        allowed.any(axis=1),
    )


def with_negatives(batch: Batch, negatives: Negatives) -> Batch:
    """Brings each row the picture and the text that were drawn against it."""
    picture = fetch_rows(middle_frame(batch["frames"])[:, None], negatives.image)
    tokens, lengths = fetch_rows((batch["tokens"], batch["lengths"]), negatives.text)
    return batch | {
        "drawn_frames": picture,
        "drawn_tokens": tokens,
        "drawn_lengths": lengths,
        "drawn": negatives.valid,
    }


def fuse(
    model: Model, terms: set[str], batch: Batch, keys: Keys
) -> dict[str, Float[Array, "batch ..."]]:
    """The losses of the terms that are not contrastive, row by row."""
    losses = {}
    if "itm" in terms:
        logits = itm_logits(model, batch, keys)
        matched = jnp.broadcast_to(jnp.array([1, 0, 0]), logits.shape[:2])
        losses["itm"] = cross_entropy(logits, matched)
    if "mlm" in terms:
        text = batch["masked_tokens"], batch["lengths"], batch["masked_positions"]
        logits = model.mlm(batch.get("frames"), *text, fold(keys, MLM_PASS))
        losses["mlm"] = cross_entropy(logits, jnp.maximum(batch["masked_labels"], 0))
    if "mim" in terms:
        logits, codes = model.mim(batch["frames"], batch["masked_patches"], fold(keys, MIM_PASS))
        losses["mim"] = cross_entropy(logits, codes)
    if "vqa" in terms:
        logits = model.vqa(*_pair(batch), fold(keys, TASK_PASS))
        losses["vqa"] = optax.sigmoid_binary_cross_entropy(logits, batch["answer_scores"]).sum(1)
    if "nlvr2" in terms:
        logits = model.nlvr2(*_pair(batch), fold(keys, TASK_PASS))
        losses["nlvr2"] = cross_entropy(logits, batch["label"])
    return losses


def _shares(term: str, batch: Batch) -> Float[Array, "batch ..."]:
    """What each of a term's losses weighs in its mean over the whole batch."""
    counts = jnp.ones(len(next(iter(batch.values()))), bool)
    if term == "itm":
        counts = jnp.stack([counts, batch["drawn"], batch["drawn"]], axis=1)
    elif term == "mlm":
        counts = jnp.asarray(batch["masked_labels"] >= 0)
    elif term == "mim":
        counts = batch["masked_patches"]
    return counts / jnp.maximum(counts.sum(), 1)


def itm_logits(model: Model, batch: Batch, keys: Keys) -> Float[Array, "batch 3 2"]:
    """For each row: its own pair, (drawn image, own text) and (own image, drawn text)."""
    image, text = model.patches(batch["frames"]), (batch["tokens"], batch["lengths"])
    passes = [
        (image, *text),
        (model.patches(batch["drawn_frames"]), *text),
        (image, batch["drawn_tokens"], batch["drawn_lengths"]),
    ]
    keyed = [(*inputs, fold(keys, ITM_PASS + number)) for number, inputs in enumerate(passes)]
    # A row's passes lie side by side, which keeps them on the row's device.
    inputs = [jax.lax.collapse(jnp.stack(each, axis=1), 0, 2) for each in zip(*keyed, strict=True)]
    return rearrange(model.itm_on_patches(*inputs), "(b p) c -> b p c", p=len(passes))


def _pair(batch: Batch) -> tuple[Array, Array, Array]:
    return batch["frames"], batch["tokens"], batch["lengths"]
