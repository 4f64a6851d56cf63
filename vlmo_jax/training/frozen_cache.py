"""`cache_frozen`: adds to each batch what the frozen lower layers make of its pictures and texts.

An entry is named by the hash of its very pixels or tokens, in a folder that is named by the hash of
the frozen weights, the architecture and the number format. So none can ever be stale.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from flax.traverse_util import unflatten_dict
from jaxtyping import Array

from vlmo_jax.checkpoints.bundle import Weights, weight_shapes
from vlmo_jax.models.cached_layers import lower_output
from vlmo_jax.models.compiler import compiler_options
from vlmo_jax.models.layers import Hidden
from vlmo_jax.models.model import Model
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.storage.array_cache import ArrayCache, cache_root, digest
from vlmo_jax.storage.full_disk import explain_full_disk

FORMAT_VERSION = 1
ROWS_AT_ONCE = 8  # one shape is compiled, and a few misses do not cost a whole batch


class FrozenCache:
    """The cache of one model's frozen layers, on this host."""

    def __init__(self, model: Model, frozen: Weights) -> None:
        self._layers = model.cached_layers
        # Neither scene text nor remat changes what the cached layers compute.
        self._model = Model(
            replace(model.config, scene_text=None), replace(model.compute, remat=False)
        )
        self._frozen = jax.device_put(frozen, jax.local_devices()[0])
        described = FORMAT_VERSION, model.config, self._model.compute, self._layers, sorted(frozen)
        fingerprint = digest(repr(described).encode(), *(frozen[path] for path in sorted(frozen)))
        self.folder = cache_root() / "frozen" / fingerprint
        options = compiler_options(jax.default_backend(), model.compute.deterministic)
        self._images = jax.jit(self._lower_image, compiler_options=options)
        self._texts = jax.jit(self._lower_text, compiler_options=options)

    def __call__(self, batch: Batch) -> Batch:
        """The batch with `cached_image` and `cached_text`, if it holds pictures and captions."""
        if "frames" not in batch or "tokens" not in batch:
            return batch
        config, dtype = self._model.config, jnp.dtype(self._model.compute.dtype)
        if self._layers.image:
            shape = config.vision_side.tokens, config.vision_side.stack.width
            frames = rearrange(np.asarray(batch.frames), "b t ... -> (b t) 1 ...")
            hidden = self._rows(
                ArrayCache(self.folder / "image", shape, dtype), self._images, frames
            )
            batch |= {"cached_image": hidden.reshape(batch.size, -1, *shape)}
        if self._layers.text:
            shape = config.text_side.length, config.text_stack.width
            cache = ArrayCache(self.folder / "text", shape, dtype)
            batch |= {"cached_text": self._rows(cache, self._texts, batch.tokens, batch.lengths)}
        return batch

    def _rows(
        self, cache: ArrayCache, compute: Callable[..., Hidden], *inputs: np.ndarray | Array
    ) -> np.ndarray:
        keys = [digest(*row) for row in zip(*inputs, strict=True)]
        found = {key: hidden for key in set(keys) if (hidden := cache.get(key)) is not None}
        row_of = {key: row for row, key in enumerate(keys)}  # equal rows are computed once
        missing = [row for key, row in row_of.items() if key not in found]
        for start in range(0, len(missing), ROWS_AT_ONCE):
            rows = missing[start : start + ROWS_AT_ONCE]
            padded = np.resize(rows, ROWS_AT_ONCE)  # by repeating rows
            computed = np.asarray(compute(self._frozen, *(array[padded] for array in inputs)))
            with explain_full_disk(self.folder, "Set XDG_CACHE_HOME to a folder on a larger disk."):
                for row, hidden in zip(rows, computed, strict=False):
                    found[keys[row]] = hidden
                    cache.put(keys[row], hidden)
        return np.stack([found[key] for key in keys])

    def _lower_image(self, frozen: dict[str, Array], frames: Array) -> Hidden:
        return lower_output(partial(self._bound(frozen).encode_visual, frames), self._layers.image)

    def _lower_text(self, frozen: dict[str, Array], tokens: Array, lengths: Array) -> Hidden:
        encode = partial(self._bound(frozen).encode_text, tokens, lengths)
        return lower_output(encode, self._layers.text)

    def _bound(self, frozen: dict[str, Array]) -> Model:
        """A weight that learns is NaN here, so the run would stop if a cached layer read one."""
        shapes = weight_shapes(self._model.config)
        params = {
            path: frozen.get(path, jnp.full(shape, jnp.nan)) for path, shape in shapes.items()
        }
        return self._model.bind({"params": unflatten_dict(params, sep="/")})
