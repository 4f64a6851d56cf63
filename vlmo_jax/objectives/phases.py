"""A weighted sum of objectives, in three phases. This file knows none of them by name.

All is written on global arrays, with one random key per row, so value and gradient do not depend
on how the rows are split over devices or into parts.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Key

from vlmo_jax.errors import UserError
from vlmo_jax.models.layers import Params, fold, shard_batch
from vlmo_jax.models.model import Model
from vlmo_jax.models.scene_text import SceneText
from vlmo_jax.models.vision_tower import PATCH_DROPOUT
from vlmo_jax.objectives.base import Embedded, Keys, Losses, Noise, Objective, Scalar
from vlmo_jax.objectives.parts import map_in_parts, sum_in_parts
from vlmo_jax.pipeline.batch import Batch

Weighted = Sequence[tuple[float, Objective]]
Terms = dict[str, Scalar]  # by the objective's name, before its weight
NO_ROW = 2**31 - 1  # folded into the step's key for noise that all rows share


def weighted_loss(
    params: Params,
    model: Model,
    weighted: Weighted,
    batch: Batch,
    key: Key[Array, ""],
    parts: int = 1,
) -> tuple[Scalar, Terms]:
    """The loss and its terms. The row-by-row phases take the batch in that many `parts`."""
    objectives = [each for _, each in weighted if each.name not in batch.skipped]
    weights = {each.name: weight for weight, each in weighted}
    keys = row_keys(key, batch.size)

    def bound(params: Params) -> Model:
        return model.bind({"params": params}, rngs={PATCH_DROPOUT: jax.random.fold_in(key, NO_ROW)})

    def total(terms: Terms) -> Scalar:
        return sum((weights[name] * term for name, term in terms.items()), jnp.zeros(()))

    def embed_part(part: tuple[Batch, Keys]) -> Embedded:
        return embed(bound(params), objectives, *part)

    embedded = map_in_parts(embed_part, (batch, keys), parts)
    contrasts, batch = contrast(bound(params), objectives, embedded, batch, keys)

    whole = row_losses(bound(params), objectives, batch, keys)
    for objective in (each for each in objectives if each.name in whole):
        _check_unmixed(lambda: bound(params), objective, batch, keys, whole[objective.name][0])
    weight_sums = {name: row_weights.sum() for name, (_, row_weights) in whole.items()}

    def shares(losses: dict[str, tuple[Losses, Losses]]) -> Terms:
        """What these rows add to each weighted mean over the whole batch."""
        return {name: _share_of_mean(*losses[name], weight_sums[name]) for name in losses}

    def sum_part(params: Params, part: tuple[Batch, Keys]) -> tuple[Scalar, Terms]:
        terms = shares(row_losses(bound(params), objectives, *part))
        return total(terms), terms

    if parts == 1 or not whole:
        row_terms = shares(whole)
        row_total = total(row_terms)
    else:  # XLA drops the whole batch's losses, of which only the weights are used
        row_total, row_terms = sum_in_parts(sum_part, params, (batch, keys), parts)

    terms = {}
    for name in (each.name for each in objectives):
        if name not in contrasts and name not in row_terms:
            raise UserError(f"The objective {name!r} gives no loss in `contrast` or `row_losses`.")
        terms[name] = jnp.add(contrasts.get(name, 0), row_terms.get(name, 0))
    return total(contrasts) + row_total, terms


def row_keys(key: Key[Array, ""], rows: int) -> Keys:
    return jax.vmap(jax.random.fold_in, (None, 0))(key, shard_batch(jnp.arange(rows)))


def embed(model: Model, objectives: Sequence[Objective], batch: Batch, keys: Keys) -> Embedded:
    """Phase 1."""
    embedded: dict[str, Array] = {}
    if any(each.uses_dual_encoder for each in objectives):
        embedded |= embed_pairs(model, batch, keys)
    for objective in objectives:
        own = _rows_by_name(objective.embed(model, batch, keys), "embed", objective, batch)
        if taken := embedded.keys() & own.keys():
            raise UserError(f"{objective.name!r} embeds {taken.pop()!r}, a name that is taken.")
        embedded |= own
    return embedded


def embed_pairs(model: Model, batch: Batch, keys: Keys) -> Embedded:
    """The dual encoder's vectors: "image" and "text", and those that this model has besides."""
    config = model.config
    image_keys, image_lower = fold(keys, Noise.IMAGE), batch.get("cached_image")
    text_keys, text_lower = fold(keys, Noise.TEXT), batch.get("cached_text")
    if config.scene_text:
        ocr = SceneText(batch.ocr_tokens, batch.ocr_lengths, batch.ocr_boxes, batch.ocr_found)
        visual = model.scene_text_reader(batch.frames, ocr, image_keys, image_lower)
    else:
        visual = model.vision_tower(
            batch.frames, image_keys, lower=image_lower, second_pair=config.second_pair
        )
    if "query_frames" in batch:  # a picture takes the caption's place
        lower = batch.get("cached_query")
        text = model.vision_tower(batch.query_frames, text_keys, None, lower, config.second_pair)
    else:
        text = model.text_tower(
            batch.tokens, batch.lengths, text_keys, lower=text_lower, second_pair=config.second_pair
        )
    vectors = {
        "image": visual.vector,
        "text": text.vector,
        "vl_image": visual.second,
        "vl_text": text.second,
        "fusion": visual.fusion,
    }
    return {name: each for name, each in vectors.items() if each is not None}


def contrast(
    model: Model, objectives: Sequence[Objective], embedded: Embedded, batch: Batch, keys: Keys
) -> tuple[Terms, Batch]:
    """Phase 2: the terms that compare rows, and the batch with what was mined."""
    terms = {}
    for objective in objectives:
        term = objective.contrast(model, embedded, batch)
        if term is not None:
            if not _is_array(term) or jnp.ndim(term):
                raise _wrong_result("contrast", objective, "one number", term)
            terms[objective.name] = term
        mined = objective.mine(model, embedded, batch, keys)
        mined = _rows_by_name(mined, "mine", objective, batch)
        if taken := batch.keys() & mined.keys():
            raise UserError(f"{objective.name!r} mines {taken.pop()!r}, a name that is taken.")
        batch |= jax.lax.stop_gradient(mined)
    return terms, batch


def row_losses(
    model: Model, objectives: Sequence[Objective], batch: Batch, keys: Keys
) -> dict[str, tuple[Losses, Losses]]:
    """Phase 3: the losses and their weights, for each objective that has some."""
    found = {}
    for objective in objectives:
        result: Any = objective.row_losses(model, batch, keys)  # a user's code may give anything
        if result is None:
            continue
        pair = (result, jnp.ones_like(result)) if _is_array(result) else result
        if not (isinstance(pair, tuple) and len(pair) == 2 and all(map(_is_array, pair))):
            raise _wrong_result("row_losses", objective, "losses, or (losses, weights)", result)
        losses, weights = map(jnp.asarray, pair)
        if losses.shape[:1] != (batch.size,) or weights.shape != losses.shape:
            raise UserError(
                f"`row_losses` of {objective.name!r} must give losses and weights of one shape, "
                f"with {batch.size} rows, not {losses.shape} and {weights.shape}. Take no mean."
            )
        found[objective.name] = losses, jax.lax.stop_gradient(weights.astype(jnp.float32))
    return found


def _check_unmixed(
    bind: Callable[[], Model], objective: Objective, batch: Batch, keys: Keys, losses: Losses
) -> None:
    """Refuses losses that pair each row with every other, as a wrong broadcast does.

    An axis may have the batch's size by chance, so it is the shape at twice the rows that tells.
    """
    if batch.size not in losses.shape[1:]:
        return

    def of_twice_the_rows() -> Losses:
        doubled = jax.tree.map(lambda each: jnp.concatenate([each, each]), (batch, keys))
        return row_losses(bind(), [objective], *doubled)[objective.name][0]

    if jax.eval_shape(of_twice_the_rows).shape[1:] != losses.shape[1:]:
        raise UserError(
            f"`row_losses` of {objective.name!r} gives the shape {losses.shape}, which pairs each "
            "row with every other. Look for an array [batch, 1] that meets one of [batch]. A loss "
            "that is meant to compare rows belongs in `contrast`."
        )


def _rows_by_name(result: Any, method: str, objective: Objective, batch: Batch) -> Embedded:
    """The result of `embed` or `mine`, checked so that the batch can be taken in parts."""
    wanted = f"a dict of arrays with {batch.size} rows each"
    if not isinstance(result, Mapping):
        raise _wrong_result(method, objective, wanted, result)
    for array in jax.tree.leaves(dict(result)):
        if not _is_array(array) or jnp.shape(array)[:1] != (batch.size,):
            raise _wrong_result(method, objective, wanted, array)
    return result


def _is_array(value: Any) -> bool:
    return isinstance(value, jax.Array | np.ndarray | np.number | int | float)


def _wrong_result(method: str, objective: Objective, wanted: str, result: Any) -> UserError:
    found = f"a {type(result).__name__}"
    if _is_array(result):
        found = f"an array of shape {jnp.shape(result)}"
    elif isinstance(result, tuple):
        found = f"a tuple of {len(result)}"
    return UserError(f"`{method}` of {objective.name!r} must give {wanted}, not {found}.")


def _share_of_mean(losses: Losses, weights: Losses, weight_sum: Scalar) -> Scalar:
    """Zero where nothing in the batch has any weight."""
    shares = weights / jnp.where(weight_sum > 0, weight_sum, 1)
    return jnp.sum(jnp.where(weights != 0, shares * losses, 0))
