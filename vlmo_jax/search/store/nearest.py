"""Finds the stored vectors nearest to a query: exactly while they are few, by FAISS when many.

The FAISS file is derived from the store and named after the store's state. After a stopped run
the name no longer fits, so search is exact until the next run ends.
"""

import importlib.util
import math
import re
import shutil
from contextlib import suppress
from pathlib import Path

import numpy as np
from jaxtyping import Float
from tqdm.auto import tqdm

from vlmo_jax.errors import UserError
from vlmo_jax.search.store.database import DATABASE, OWNER_ONLY, Ids, Store
from vlmo_jax.search.store.filters import Allowed
from vlmo_jax.search.store.hubs import Penalties
from vlmo_jax.storage.paths import replacing

APPROXIMATE_FROM = 100_000  # vectors
SAMPLES_PER_CELL = 40  # FAISS warns below 39
PROBED_SHARE, LEAST_PROBES = 1 / 50, 16  # of the cells
SPARE = 10  # candidates beyond those asked for, since FAISS scores them at 8 bits
HUB_MARGIN = 10  # times as many candidates with a query bank, of which the cells know nothing
CELLS_NAME = re.compile(r"cells-\d+-\d+\.faiss")

Query = Float[np.ndarray, "width"]


def has_faiss() -> bool:
    return importlib.util.find_spec("faiss") is not None


class Exact:
    """Compares a query with every vector, all of which it holds in memory."""

    def __init__(self, store: Store) -> None:
        self.blocks = list(store.blocks())

    def candidates(
        self, query: Query, count: int, penalties: Penalties | None, allowed: Allowed | None
    ) -> Ids:
        if not self.blocks:
            return np.empty(0, int)
        ids = np.concatenate([ids for ids, _ in self.blocks])
        scores = np.concatenate([vectors @ query for _, vectors in self.blocks])
        if penalties is not None:
            scores -= penalties.take(ids, mode="clip")
        if allowed is not None:
            kept = allowed.take(ids, mode="clip")
            ids, scores = ids[kept], scores[kept]
        return ids[np.argpartition(-scores, min(count, len(ids)) - 1)[:count]]


class Approximate:
    """An inverted file: k-means cells of 8-bit vectors, of which a query scans the nearest."""

    def __init__(self, store: Store) -> None:
        import faiss

        file = cells_file(store)
        try:
            with file.open("rb") as stream:
                self.cells = faiss.read_index(faiss.PyCallbackIOReader(stream.read))
            whole = isinstance(self.cells, faiss.IndexIVF) and self.cells.d == store.header.width
        except (RuntimeError, MemoryError):
            whole = False
        if not whole:
            raise UserError(f"{file} is damaged. Remove it: `vlmo index` makes it again.")

    def candidates(
        self, query: Query, count: int, penalties: Penalties | None, allowed: Allowed | None
    ) -> Ids:
        import faiss

        count *= 1 if penalties is None else HUB_MARGIN
        probes, selector = self.cells.nprobe, None
        if allowed is not None:
            # As many vectors are compared as without a filter, which takes more cells.
            probes = math.ceil(probes * self.cells.ntotal / max(np.count_nonzero(allowed), 1))
            bits = np.packbits(allowed, bitorder="little")
            selector = faiss.IDSelectorBitmap(len(bits), faiss.swig_ptr(bits))
        while True:
            options = faiss.SearchParametersIVF(nprobe=min(probes, self.cells.nlist), sel=selector)
            ids = self.cells.search(query[None], count + SPARE, params=options)[1][0]
            if ids.min() >= 0 or probes >= self.cells.nlist:  # -1: the cells held too few
                return ids[ids >= 0]
            probes *= 4


def cells_file(store: Store) -> Path:
    count, last = store.state()
    return store.folder / f"cells-{count}-{last}.faiss"


def is_approximate(store: Store) -> bool:
    return has_faiss() and cells_file(store).exists()


def refresh_cells(store: Store) -> None:
    """Writes the FAISS file if the store is large and has changed, and removes older ones."""
    file, (count, _) = cells_file(store), store.state()
    for old in store.folder.iterdir():
        if old != file and CELLS_NAME.fullmatch(old.name):
            old.unlink()
    if not file.exists() and count >= APPROXIMATE_FROM and has_faiss():
        _write_cells(store, file, count)
    if file.exists():  # it is for whoever may read the store
        with suppress(PermissionError):  # it is another account's, or the disk has no modes
            shutil.copymode(store.folder / DATABASE, file)


def _write_cells(store: Store, file: Path, count: int) -> None:
    import faiss

    size, rng = 2 * math.isqrt(count), np.random.default_rng(0)
    cells = faiss.index_factory(store.header.width, f"IVF{size},SQ8", faiss.METRIC_INNER_PRODUCT)
    cells.nprobe = max(LEAST_PROBES, round(size * PROBED_SHARE))
    cells.cp.min_points_per_centroid = 1  # a random sample may fall a little short
    share = SAMPLES_PER_CELL * size / count
    with tqdm(desc="clustering", total=count, unit="vector", leave=False, disable=None) as bar:
        cells.train(np.concatenate([v[rng.random(len(v)) < share] for _, v in store.blocks()]))
        for ids, vectors in store.blocks():
            cells.add_with_ids(vectors, ids)
            bar.update(len(ids))
    with replacing(file) as draft:
        draft.touch(OWNER_ONLY)
        with draft.open("wb") as stream:  # FAISS's own file calls take only UTF-8 names
            faiss.write_index(cells, faiss.PyCallbackIOWriter(stream.write))
