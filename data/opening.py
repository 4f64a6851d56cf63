"""Opens datasets by their names. A rendered one is prepared on first use."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from vlmo_jax.data.rendered import RENDERED
from vlmo_jax.data.writing.builder import DatasetExistsError, build
from vlmo_jax.pipeline.datasets import Dataset


def open_dataset(name: str, data_dir: str = "") -> Dataset:
    if name in RENDERED:
        with suppress(DatasetExistsError):
            build(partial(RENDERED[name], 0), name, data_dir)
    return Dataset(name, data_dir)


def open_datasets(names: Collection[str], data_dir: str) -> list[Dataset]:
    """The leading host goes first, so that hosts with one disk prepare a rendered dataset once."""
    from vlmo_jax.distributed import hosts  # here, since `vlmo prepare` does without JAX

    for turn in (True, False):
        with hosts.together():
            if hosts.is_leader() == turn:
                datasets = [open_dataset(name, data_dir) for name in names]
    return datasets
