"""Work on a batch whose rows lie on many devices, or are too many to take at once."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from einops import rearrange
from jax.sharding import PartitionSpec
from jaxtyping import Array, Float, Int

from vlmo_jax.models.layers import Params, shard_batch

T = TypeVar("T")
Rows = Any  # a tree of arrays, each with a row of the batch along its first axis


def fetch_rows(arrays: T, wanted: Int[Array, "batch"]) -> T:
    """`array[wanted]` of each array. Blocks go round a ring, so no device holds the whole batch."""
    mesh = jax.sharding.get_abstract_mesh()
    if mesh.size <= 1:
        return jax.tree.map(lambda array: jnp.asarray(array)[wanted], arrays)
    axes, devices = mesh.axis_names, mesh.size
    ring = [(device, (device + 1) % devices) for device in range(devices)]

    def on_each_device(own: T, wanted: Int[Array, "rows"]) -> T:
        owner, row = jnp.divmod(wanted, len(wanted))

        def pass_on(hop: Array, held: tuple[T, T]) -> tuple[T, T]:
            block = jax.lax.ppermute(held[0], axes, ring)
            arrived = owner == (jax.lax.axis_index(axes) - hop) % devices
            pick = jax.vmap(jnp.where)
            return block, jax.tree.map(
                lambda b, found: pick(arrived, b[row], found), block, held[1]
            )

        found = jax.tree.map(lambda block: block[row], own)
        return jax.lax.fori_loop(1, devices, pass_on, (own, found))[1]

    by_row = PartitionSpec(axes)
    return jax.shard_map(on_each_device, in_specs=by_row, out_specs=by_row)(arrays, wanted)


def map_in_parts(work: Callable[[Rows], T], rows: Rows, parts: int) -> T:
    """`work(rows)`. The backward pass runs each part again, and so keeps one part's activations."""
    if parts == 1:
        return work(rows)
    results = jax.lax.map(jax.checkpoint(work, prevent_cse=False), _split(rows, parts))
    return jax.tree.map(lambda each: shard_batch(rearrange(each, "p b ... -> (b p) ...")), results)


def sum_in_parts(
    work: Callable[[Params, Rows], tuple[Float[Array, ""], T]],
    params: Params,
    rows: Rows,
    parts: int,
) -> tuple[Float[Array, ""], T]:
    """`work(params, rows)`, whose results are sums over rows. Only the first has a gradient.

    A sum's gradient waits for no other part, so it is taken at once and nothing runs twice.
    """

    @jax.custom_gradient
    def summed(params: Params) -> Any:
        def add_part(so_far: Params, part: Rows) -> tuple[Params, Any]:
            sums, gradient = jax.value_and_grad(work, has_aux=True)(params, part)
            return jax.tree.map(jnp.add, so_far, gradient), sums

        zeros = jax.tree.map(jnp.zeros_like, params)
        gradient, sums = jax.lax.scan(add_part, zeros, _split(rows, parts))
        return jax.tree.map(jnp.sum, sums), lambda by: (
            jax.tree.map(lambda leaf: by[0] * leaf, gradient),
        )

    return summed(params)


def _split(rows: Rows, parts: int) -> Rows:
    """Part p takes every `parts`-th row, which leaves each row on its device."""
    return jax.tree.map(lambda a: a.reshape(-1, parts, *a.shape[1:]).swapaxes(0, 1), rows)
