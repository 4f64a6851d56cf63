"""A shortcut for layers that differ only in their weights: trace one block, and repeat it.

It gives the numbers of the submodules in a quarter of the time to trace. It is taken only where
nothing could tell the two apart.
"""

from functools import partial
from itertools import groupby
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from vlmo_jax.models.block import Block, LayerInputs, Route
from vlmo_jax.models.layers import Hidden, Params

Layer = tuple[Params, LayerInputs]


def is_observed(module: nn.Module) -> bool:
    """Whether there is an interceptor, or a mutable collection, as in `init` or a capture."""
    # Flax has no public name for its interceptors. Should this one go, the shortcut is never taken.
    interceptors = getattr(nn.module, "_global_interceptor_stack", True)
    return bool(interceptors or (module.scope and module.scope.mutable))


def run_traced_once(
    block: Block, route: Route, x: Hidden, params: list[Params], inputs: list[LayerInputs]
) -> Hidden:
    """Under remat the layers are a loop, which is also compiled once."""
    idle = route.idle_modules()
    used = [{name: each[name] for name in each.keys() - idle} for each in params]
    layers, step = list(zip(used, inputs, strict=True)), partial(_step, block, route)
    if not block.compute.remat:
        for layer in layers:
            x, _ = step(x, layer)
        return x
    for _, group in groupby(layers, jax.tree.structure):  # only some may have LoRA's factors
        if len(alike := list(group)) == 1:
            x, _ = jax.checkpoint(step)(x, alike[0])
        else:
            stacked = jax.tree.map(lambda *each: jnp.stack(each), *alike)
            x, _ = jax.lax.scan(jax.checkpoint(step, prevent_cse=False), x, stacked)
    return x


@partial(jax.jit, static_argnums=(0, 1))
def _step(block: Block, route: Route, x: Hidden, layer: Layer) -> tuple[Any, None]:
    params, inputs = layer
    return block.apply({"params": params}, x, route, inputs), None
