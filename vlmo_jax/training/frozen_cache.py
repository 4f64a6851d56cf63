"""`cache_frozen`: what the frozen lower layers make of a picture or a text is computed once.

An entry is named by the hash of its very pixels or tokens, in a folder that is named by the hash of
the program that computes it and of the weights that the program reads. So none can ever be stale.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any, TypeVar

import jax
import numpy as np
from einops import rearrange
from flax.traverse_util import unflatten_dict
from jax.sharding import Mesh
from jaxtyping import Array, Float

from vlmo_jax.checkpoints.bundle import Weights
from vlmo_jax.inference.runner import Method, Runner
from vlmo_jax.models.compiler import compiler_options
from vlmo_jax.models.embeddings import TokenIds
from vlmo_jax.models.layers import Hidden, Params
from vlmo_jax.models.model import Model, tower_paths, with_rounded_kernels
from vlmo_jax.models.text_tower import Lengths
from vlmo_jax.models.vision_tower import Frames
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
        self._objects, self._fuses = objects, bool(model.config.fusion)
        self.layers = model.cached_layers
        self.folder = cache_root() / "frozen"
        self.disk = CacheDisk(self.folder, reserve)
        self._image = _LowerHalf(model, "vision", frozen, self.disk)
        self._text = _LowerHalf(model, "text", frozen, self.disk)

    def __call__(self, batch: Batch, texts: bool = True) -> Batch:
        """The batch with a `cached_*` array for each input of a tower, or not for its `texts`."""
        self.disk.give_way()
        if self.layers.vision and "query_frames" in batch:
            images, queries = self.images(batch.frames), self.images(batch.query_frames)
            return batch | {"cached_image": images, "cached_query": queries}
        if not self._fuses and ("frames" not in batch or "tokens" not in batch):
            return batch
        if self.layers.vision and "frames" in batch:
            batch |= {"cached_image": self.images(batch.frames)}
            if self._objects and "anchor_patches" in batch:
                anchors = self._image(batch.anchor, among=batch.anchor_patches)
                batch |= {"cached_anchor": anchors}
        if self.layers.text and texts and "tokens" in batch:
            batch |= {"cached_text": self.texts(batch.tokens, batch.lengths)}
            if "hard_tokens" in batch:
                batch |= {"cached_hard": self.texts(batch.hard_tokens, batch.hard_lengths)}
            if self._objects and "tag_words" in batch:
                tags = self._text(batch.tag_tokens, batch.tag_lengths, among=batch.tag_words)
                batch |= {"cached_tags": tags}
        return batch

    @property
    def is_full(self) -> bool:
        return self.disk.was_full

    def images(self, frames: Frames | np.ndarray) -> Float[np.ndarray, "batch frames tokens width"]:
        """Each frame is an entry of its own, which any clip length can use."""
        hidden = self._image(rearrange(np.asarray(frames), "b t ... -> (b t) 1 ..."))
        return rearrange(hidden, "(b t) ... -> b t ...", b=len(frames))

    def texts(
        self, tokens: TokenIds | np.ndarray, lengths: Lengths | np.ndarray
    ) -> Float[np.ndarray, "batch tokens width"]:
        return self._text(tokens, lengths)


class _LowerHalf:
    """A tower's lower half, as a function with a memory on disk."""

    def __init__(self, model: Model, name: str, frozen: Weights, disk: CacheDisk) -> None:
        """It is given no weight but its own, so it can read none that learns."""
        layers = getattr(model.cached_layers, name)
        own = tower_paths(model.config)[name].lower(layers) if layers else ()
        weights = {path: frozen[path] for path in sorted(frozen) if path.startswith(own)}
        params = jax.device_put(unflatten_dict(weights, sep="/"), jax.local_devices()[0])
        self._weights = with_rounded_kernels(params, model)
        self._weights_hash = digest(
            *(x for path in weights for x in (path.encode(), weights[path]))
        )
        side = (
            model.config.vision_side.tokens if name == "vision" else model.config.text_side.length
        )
        self._disk, self._at_once = disk, _rows_at_once(tokens=side)
        self._caches: dict[tuple, ArrayCache] = {}  # by the shapes of the inputs
        plain = model.clone(compute=replace(model.compute, remat=False))

        def lower_half(params: Params, *inputs: Array, among: Array | None = None) -> Hidden:
            bound = plain.bind({"params": params})  # a tower works only while its model lives
            tower = getattr(bound, f"{name}_tower")
            return tower.lower(tower.embed(*inputs), among)

        options = compiler_options(jax.default_backend(), model.compute)
        self._compute = jax.jit(lower_half, compiler_options=options)

    def __call__(self, *inputs: Rows, **masks: Rows) -> Float[np.ndarray, "batch tokens width"]:
        """`masks` are OA-Trans's, of the tokens to pool. Their values change no layer's output.

        They are passed on because, without one, the last layer may compute only a class token.
        """
        inputs, masks = jax.tree.map(np.asarray, (inputs, masks))

        def compute(missing: list[int]) -> Iterator[np.ndarray]:
            for start in range(0, len(missing), self._at_once):
                rows = missing[start : start + self._at_once]
                own_inputs, own_masks = self._repeated((inputs, masks), rows)
                computed = self._compute(self._weights, *own_inputs, **own_masks)
                yield from np.asarray(computed)[: len(rows)]

        keys = [digest(*row) for row in zip(*inputs, strict=True)]
        return self._cache_for(inputs, masks).rows(keys, compute)

    def _cache_for(self, inputs: tuple[Rows, ...], masks: dict[str, Rows]) -> ArrayCache:
        shapes = tuple(array.shape[1:] for array in (*inputs, *masks.values()))
        if shapes not in self._caches:
            inputs, masks = self._repeated((inputs, masks), [0])
            program = self._compute.lower(self._weights, *inputs, **masks)
            name = digest(f"{FORMAT_VERSION} {self._weights_hash} {program.as_text()}".encode())
            output = program.out_info
            self._caches[shapes] = ArrayCache(self._disk, name, output.shape[1:], output.dtype)
        return self._caches[shapes]

    def _repeated(self, arrays: Tree, rows: list[int]) -> Tree:
        """Those rows of each array, repeated to fill the one shape."""
        return jax.tree.map(lambda array: array[np.resize(rows, self._at_once)], arrays)


def _rows_at_once(tokens: int) -> int:
    """One shape is compiled, so that an entry never depends on the rows that came with it.

    A few misses are padded to it, and a CPU is as quick on 128 tokens as on many.
    """
    return max(2, 128 // tokens) if jax.default_backend() == "cpu" else 32


class CachedRunner(Runner):
    """A runner whose towers start from the cache, for validation."""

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

    def _run_batch(self, method: Method, columns: list[Any]) -> Any:
        if self.config.fusion and isinstance(columns[0], Batch):
            batch = self._cache(columns[0], texts=self.config.fuses_text_tower)
            return self._on_devices(method, [batch])
        if method is Model.encode_visual and self._cache.layers.vision:
            return self._on_devices(method, columns, lower=self._cache.images(columns[0]))
        if method is Model.encode_text and self._cache.layers.text:
            return self._on_devices(method, columns, lower=self._cache.texts(*columns))
        return super()._run_batch(method, columns)
