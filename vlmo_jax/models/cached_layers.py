"""Cuts a stack in two, so that what its frozen lower layers compute can come from a cache.

Both halves are Flax interceptors around an ordinary call of `encode_visual` or `encode_text`. XLA
drops whatever the other half would have computed.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import flax.linen as nn

from vlmo_jax.models.layers import Hidden
from vlmo_jax.models.stack import Stack

Call = Callable[..., Hidden]


class CachedLayers(NamedTuple):
    """How many lower layers of each side come from the cache."""

    image: int = 0
    text: int = 0


def lower_output(encode: Callable[[], Any], layers: int) -> Hidden:
    """The tokens after that many layers, in the pass that `encode` runs.

    After all the layers, they are only those that the pooling reads, and have had no final norm.
    """
    found = []

    def stop_early(call: Call, stack: Stack, x: Hidden, *args: Any, **options: Any) -> Hidden:
        with nn.intercept_methods(_without_the_final_norm):
            found.append(call(x, *args, **options | {"layers": slice(layers)}))
        return found[0]  # nothing uses what is made of it

    with _around_the_bottom(stop_early):
        encode()
    return found[0]


@contextmanager
def starting_from(hidden: Hidden | None, layers: int) -> Iterator[None]:
    """Within it, a pass starts from `hidden` above that many layers. With None it is whole."""
    if hidden is None:
        yield
        return
    rows = hidden.reshape(-1, *hidden.shape[-2:])  # a row for each frame

    def start_late(call: Call, stack: Stack, x: Hidden, *args: Any, **options: Any) -> Hidden:
        if layers == stack.config.layers:
            return stack.finish(rows)
        top = options.get("layers", slice(None)).stop
        return call(rows, *args, **options | {"layers": slice(layers, top)})

    with _around_the_bottom(start_late):
        yield


def _around_the_bottom(replacement: Call) -> Any:
    """Replaces the first call that starts at a tower's first layer.

    The scene text's is left alone: its stack is no tower, or in late fusion is called second.
    """
    replaced = False

    def intercept(call: Callable[..., Any], args: Any, options: Any, context: Any) -> Any:
        nonlocal replaced
        module = context.module
        tower = isinstance(module, Stack) and len(module.path) == 1
        if tower and context.method_name == "__call__":
            from_the_bottom = not options.get("layers", slice(None)).start
            if from_the_bottom and not replaced:
                replaced = True
                return replacement(call, module, *args, **options)
        return call(*args, **options)

    return nn.intercept_methods(intercept)


def _without_the_final_norm(call: Callable[..., Any], args: Any, options: Any, context: Any) -> Any:
    if isinstance(context.module, Stack) and context.method_name == "finish":
        return args[0]
    return call(*args, **options)
