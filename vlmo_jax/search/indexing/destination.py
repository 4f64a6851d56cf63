"""The folder that `--out` names: nothing of others is touched, and one run writes at a time."""

import re
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from vlmo_jax.errors import UserError
from vlmo_jax.search.store.database import DATABASE, Store
from vlmo_jax.search.store.formats import Header
from vlmo_jax.storage.workdir_lock import exclusive, is_someone_elses

LOCK = "index.lock"
# What a killed run leaves: the scratch files of `replacing`, and those of formats 1 and 2.
DRAFT = re.compile(
    r"\.(index\.sqlite|cells-\d+-\d+\.faiss)\.[0-9a-f]{8}(-journal)?|\.vlmo-draft-.*"
)


def header_in(out: Path) -> Header | None:
    """None where there is room for a new index. Refuses a folder that holds others' files."""
    lock = out / LOCK
    if lock.is_symlink() or is_someone_elses(lock):
        raise UserError(f"{lock} is not ours. Move it, or choose another --out.")
    if (out / DATABASE).exists():
        with closing(Store(out)) as store:
            return store.header
    if out.exists() and not (out.is_dir() and all(map(_is_left_by_us, out.iterdir()))):
        raise UserError(f"{out} exists, and is no index or empty folder. Choose another --out.")
    return None


def _is_left_by_us(path: Path) -> bool:
    return path.name == LOCK or bool(DRAFT.fullmatch(path.name))


@contextmanager
def locked(out: Path) -> Iterator[None]:
    out.mkdir(parents=True, exist_ok=True)
    taken = UserError(f"Another `vlmo index` is writing {out}. Wait for it to end.")
    with exclusive(out / LOCK, taken):
        for draft in out.iterdir():
            if DRAFT.fullmatch(draft.name):
                draft.unlink()
        yield
