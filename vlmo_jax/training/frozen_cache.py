"""`cache_frozen`: what the frozen lower layers make of a picture or a text is computed once.

An entry is named by the hash of its very pixels or tokens, in a folder that is named by the hash of
the program that computes it and of the weights that the program reads. So none can ever be stale.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from einops import rearrange
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh
from jaxtyping import Array, Float

from vlmo_jax.checkpoints.bundle import Weights, weight_shapes
from vlmo_jax.distributed import hosts
from vlmo_jax.experiment.cached_layers import weights_under
from vlmo_jax.inference.runner import Runner, apply_method
from vlmo_jax.models.cached_layers import lower_output, starting_from
from vlmo_jax.models.compiler import compiler_options
from vlmo_jax.models.dual_encoder import Frames, Lengths
from vlmo_jax.models.embeddings import TokenIds
from vlmo_jax.models.layers import Hidden, Params, with_rounded_kernels
from vlmo_jax.models.model import Model
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.tokenizer import Tokenizer
from vlmo_jax.storage.array_cache import ArrayCache, CacheDisk
from vlmo_jax.storage.digests import digest
from vlmo_jax.storage.paths import cache_root

FORMAT_VERSION = 3

Rows = np.ndarray | Array
Tree = TypeVar("Tree")


class FrozenCache:
    """The cache of one model's frozen layers, on this host."""

    def __init__(
        self, model: Model, frozen: Weights, objects: bool = False, reserve: int = 0
    ) -> None:
        """With `objects` it also holds OA-Trans's anchors and tags.

        `reserve` is the number of bytes that it leaves free for checkpoints.
        """
        self._objects = objects
        self.layers = image, text = model.cached_layers
        self.folder = cache_root() / "frozen"
        self._disk = disk = CacheDisk(self.folder, reserve)
        config = model.config
        # Neither scene text nor remat changes what the cached layers compute.
        plain = Model(replace(config, scene_text=None), replace(model.compute, remat=False))
        self._image = _LowerLayers(
            plain, "encode_visual", image, weights_under(config, "image", image, frozen), disk
        )
        self._text = _LowerLayers(
            plain, "encode_text", text, weights_under(config, "text", text, frozen), disk
        )

    def __call__(self, batch: Batch) -> Batch:
        """The batch with a `cached_*` array for each of the dual encoder's inputs that it holds."""
        self._disk.give_way()
        if "frames" not in batch or "tokens" not in batch:
            return batch
        if self.layers.image:
            batch |= {"cached_image": self.images(batch.frames)}
            if self._objects and "anchor_patches" in batch:
                anchors = self._image(batch.anchor, keep_patches=batch.anchor_patches)
                batch |= {"cached_anchor": anchors}
        if self.layers.text:
            batch |= {"cached_text": self.texts(batch.tokens, batch.lengths)}
            if self._objects and "tag_words" in batch:
                tags = self._text(batch.tag_tokens, batch.tag_lengths, words=batch.tag_words)
                batch |= {"cached_tags": tags}
        return batch

    def images(self, frames: Frames | np.ndarray) -> Float[np.ndarray, "batch frames tokens width"]:
        """Each frame is an entry of its own, which any clip length can use."""
        hidden = self._image(rearrange(np.asarray(frames), "b t ... -> (b t) 1 ..."))
        return rearrange(hidden, "(b t) ... -> b t ...", b=len(frames))

    def texts(
        self, tokens: TokenIds | np.ndarray, lengths: Lengths | np.ndarray
    ) -> Float[np.ndarray, "batch tokens width"]:
        return self._text(tokens, lengths)


class _LowerLayers:
    """The lower `layers` of the pass that `method` runs, as a function with a memory on disk."""

    def __init__(
        self, model: Model, method: str, layers: int, weights: Weights, disk: CacheDisk
    ) -> None:
        params = jax.device_put(unflatten_dict(weights, sep="/"), jax.local_devices()[0])
        self._weights = flatten_dict(with_rounded_kernels(params, model.compute), sep="/")
        self._disk = disk
        self._weights_hash = digest(
            *(part for path in sorted(weights) for part in (path.encode(), weights[path]))
        )
        self._caches: dict[tuple, ArrayCache] = {}  # by the shapes of the inputs

        def lower_layers(weights: dict[str, Array], *inputs: Array, **masks: Array) -> Hidden:
            encode = getattr(_bound(model, weights), method)
            return lower_output(partial(encode, *inputs, **masks), layers)

        options = compiler_options(jax.default_backend(), model.compute)
        self._compute = jax.jit(lower_layers, compiler_options=options)

    def __call__(self, *inputs: Rows, **masks: Rows) -> Float[np.ndarray, "batch tokens width"]:
        """`masks` are OA-Trans's, of the tokens to pool. Their values change no layer's output.

        They are passed on because, without one, the last layer may compute only a class token.
        """
        inputs, masks = jax.tree.map(np.asarray, (inputs, masks))
        cache = self._cache_for(inputs, masks)
        keys = [digest(*row) for row in zip(*inputs, strict=True)]
        found = {key: hidden for key in set(keys) if (hidden := cache.get(key)) is not None}
        row_of = {key: row for row, key in enumerate(keys)}  # equal rows are computed once
        missing = [row for key, row in row_of.items() if key not in found]
        at_once = _rows_at_once()
        for start in range(0, len(missing), at_once):
            rows = missing[start : start + at_once]
            own_inputs, own_masks = _repeated((inputs, masks), rows)
            computed = np.asarray(self._compute(self._weights, *own_inputs, **own_masks))
            for row, hidden in zip(rows, computed, strict=False):
                found[keys[row]] = hidden
                cache.put(keys[row], hidden)
        return np.stack([found[key] for key in keys])

    def _cache_for(self, inputs: tuple[Rows, ...], masks: dict[str, Rows]) -> ArrayCache:
        shapes = tuple(array.shape[1:] for array in (*inputs, *masks.values()))
        if shapes not in self._caches:
            inputs, masks = _repeated((inputs, masks), [0])
            program = self._compute.lower(self._weights, *inputs, **masks)
            name = digest(f"{FORMAT_VERSION} {self._weights_hash} {program.as_text()}".encode())
            output = program.out_info
            self._caches[shapes] = ArrayCache(self._disk, name, output.shape[1:], output.dtype)
        return self._caches[shapes]


def _rows_at_once() -> int:
    """One shape is compiled, so that an entry never depends on the rows that came with it.

    A few misses are padded to it, and a CPU is as quick on two rows as on many.
    """
    return 2 if jax.default_backend() == "cpu" else 32


def _repeated(arrays: Tree, rows: list[int]) -> Tree:
    """Those rows of each array, repeated to fill the one shape."""
    return jax.tree.map(lambda array: array[np.resize(rows, _rows_at_once())], arrays)


def _bound(model: Model, weights: dict[str, Array]) -> Model:
    """Every other weight is NaN here, so the run would stop if a cached layer read one."""
    shapes = weight_shapes(model.config)
    params = {path: weights.get(path, jnp.full(shape, jnp.nan)) for path, shape in shapes.items()}
    return model.bind({"params": unflatten_dict(params, sep="/")})


class CachedRunner(Runner):
    """A runner whose dual encoder starts from the cache, for validation."""

    def __init__(
        self,
        cache: FrozenCache,
        model: Model,
        params: Params,
        tokenizer: Tokenizer | None,
        mesh: Mesh | None = None,
    ) -> None:
        super().__init__(model, params, tokenizer, mesh=mesh)
        self._cache = cache
        options = compiler_options(jax.default_backend(), model.compute)
        self._apply_above: Callable[..., Array] = jax.jit(
            _apply_above, static_argnums=(0, 2, 3, 4), compiler_options=options
        )

    def _run_batch(self, method: str, columns: list[np.ndarray]) -> Array:
        image, text = self._cache.layers
        if method == "visual_vector" and image:
            layers, hidden = image, self._cache.images(columns[0])
        elif method == "encode_text" and text:
            layers, hidden = text, self._cache.texts(*columns)
        else:
            return super()._run_batch(method, columns)
        hidden, *inputs = hosts.to_devices(self._by_row, [hidden, *columns])
        arguments = self.model, method, self._mesh, self._rounded_params, *inputs
        return self._apply_above(layers, hidden, *arguments)


def _apply_above(layers: int, hidden: Hidden, *arguments: Any) -> Array:
    with starting_from(hidden, layers):
        return apply_method(*arguments)
