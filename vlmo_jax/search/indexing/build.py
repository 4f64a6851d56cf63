"""Brings an index up to date with its folder. JAX is imported only if there is work for it."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from vlmo_jax.errors import UserError
from vlmo_jax.media.ocr import ocr_engine
from vlmo_jax.search.indexing.changes import Changes, compare
from vlmo_jax.search.indexing.folder import Listing, scan
from vlmo_jax.search.indexing.writer import Writer
from vlmo_jax.search.store import hubs
from vlmo_jax.search.store.database import DATABASE, Header, Store
from vlmo_jax.search.store.nearest import is_approximate, refresh_cells
from vlmo_jax.storage.full_disk import explain_full_disk
from vlmo_jax.storage.paths import on_a_disk
from vlmo_jax.storage.workdir_lock import exclusive, is_someone_elses

if TYPE_CHECKING:
    from vlmo_jax.search.embedder import Embedder

DEFAULT_CHECKPOINT = "google/siglip-base-patch16-224"
SEGMENT_SECONDS = 10
LOCK = "index.lock"
# What a killed run leaves: the scratch files of `replacing`, and those of formats 1 and 2.
DRAFT = re.compile(
    r"\.(index\.sqlite|cells-\d+-\d+\.faiss)\.[0-9a-f]{8}(-journal)?|\.vlmo-draft-.*"
)
NO_BANK = (
    "An earlier release embedded it, and its dataset is not here to embed again. Give --data_dir, "
    "or remove it with --query_bank=."
)
EARLIER_MODEL = (
    "An earlier release read this checkpoint otherwise. The index goes on with that reading until "
    "all that it holds is here to embed again."
)

Model = Callable[[], "Embedder"]


@dataclass(frozen=True)
class Summary:
    """What one run of `build_index` did."""

    embedded: int  # files, as are the next two
    unchanged: int
    forgotten: int
    unreadable: dict[str, str]  # the cause, by name within the folder
    vectors: int
    approximate: bool
    excluded: int = 0  # files and folders that a pattern matched
    ocr_read: int = 0  # pictures and segments
    kept: dict[str, str] = field(default_factory=dict)  # missing but not forgotten, and why


def build_index(
    folder: str | os.PathLike,
    out: str | os.PathLike,
    checkpoint: str | os.PathLike = "",
    segment_seconds: int = 0,
    *,
    ocr: bool = False,
    exclude: str | Sequence[str] | None = None,
    query_bank: str | None = None,
    data_dir: str = "",
    force: bool = False,
    dtype: str = "auto",
) -> Summary:
    """Embeds what is new or changed under `folder` into the index `out`, and forgets what is gone.

    A new index uses SigLIP and segments of 10 seconds, unless told otherwise. With `ocr` it also
    stores the words in each picture. `exclude` has glob patterns of what to leave out. The training
    captions of the dataset `query_bank`, in `data_dir`, correct hubs. An index remembers all of
    these. `force` accepts a folder that does not look like the indexed one. `dtype` is as for
    `load`.
    """
    folder, out = Path(folder).expanduser().resolve(), on_a_disk(out)
    checkpoint = os.fspath(checkpoint)
    if not folder.is_dir():
        raise UserError(f"{folder} is no folder. Name one that holds pictures or videos.")
    if not isinstance(segment_seconds, int) or segment_seconds < 0:
        raise UserError(f"segment_seconds must be a whole number, not {segment_seconds!r}.")
    before = _header_in(out)
    if before and segment_seconds not in (0, before.segment_seconds):
        raise UserError(
            f"{out} has segments of {before.segment_seconds} s. Leave out --segment_seconds, or "
            "choose another --out."
        )
    patterns = before.exclude if before and exclude is None else _patterns(exclude or (), folder)
    listing = scan(folder, patterns)
    if not listing.stamps:  # an unplugged drive looks like this, and must not empty the index
        raise _nothing_to_index(folder, listing.unsupported, patterns)
    if ocr:
        ocr_engine()  # refuses at once if its extra is missing
    captions = hubs.read_captions(query_bank, data_dir) if query_bank else ()
    model = _model_loader(out, before, checkpoint, dtype)
    if checkpoint or captions or not before or before.has_checksum:
        model()  # a model that is refused leaves nothing behind

    with (
        explain_full_disk(out, "What was indexed so far is kept."),
        _locked(out),
        closing(Store(out) if before else _create(out, folder, model(), segment_seconds)) as store,
    ):
        changes = compare(store, folder, listing, force)
        kept = dict(changes.kept)
        if query_bank is None and hubs.is_outdated(store.header):
            try:
                captions = hubs.read_captions(store.header.query_bank, data_dir)
                query_bank = store.header.query_bank
            except UserError:
                kept[f"the query bank {store.header.query_bank}"] = NO_BANK
        # These may be refused, and then nothing is to be forgotten.
        if changes.edited:
            model()
        has_successor = store.header.has_checksum and model().today not in (model(), None)
        if store.header.ocr and (changes.misread or has_successor):
            ocr_engine()

        store.upgrade()
        header = replace(
            store.header,
            folder=str(folder),
            checkpoint=model().checkpoint if checkpoint else store.header.checkpoint,
            ocr=ocr or store.header.ocr,
            exclude=patterns,
            mounts=changes.mounts,
            unfinished=len(listing.stamps),
        )
        store.set_header(header)
        lacks_bank = header.query_bank and query_bank is None
        if has_successor and (changes.absent or lacks_bank):
            kept[f"the model {header.checkpoint}"] = EARLIER_MODEL
        elif header.has_checksum and (today := model().today):
            if has_successor:  # vectors of two models are never mixed
                store.forget(store.files())
                changes = changes._replace(pending=listing.stamps, saved={})
            store.set_header(
                replace(header, fingerprint=today.fingerprint, checkpoint=today.checkpoint)
            )
            model = cache(lambda: today)
        if query_bank is not None:
            store.set_bank(query_bank, list(model().texts(captions)) if captions else [])
        return _update(store, model, changes._replace(kept=kept), listing)


def _update(store: Store, model: Model, changes: Changes, listing: Listing) -> Summary:
    store.forget(changes.gone + changes.edited)
    store.confirm_decoder(changes.confirmed)
    writer = Writer(store, model)
    writer.embed(changes.pending, changes.saved)
    embedded = len(changes.pending) - len(writer.failed)
    hubs.add_penalties(store)
    refresh_cells(store)
    ocr_read = writer.read_words(listing.stamps) if store.header.ocr else 0
    # If files went while they waited for their turn, so may their drive have.
    if all(os.path.exists(Path(store.header.folder, name)) for name in writer.failed):
        store.set_header(replace(store.header, unfinished=0))
    unreadable = listing.unsupported | listing.unreachable | writer.failed
    return Summary(
        embedded=embedded,
        unchanged=len(listing.stamps) - len(changes.pending),
        forgotten=len(changes.gone),
        unreadable=dict(sorted(unreadable.items())),
        vectors=store.state()[0],
        approximate=is_approximate(store),
        excluded=len(listing.excluded),
        ocr_read=ocr_read,
        kept=dict(sorted(changes.kept.items())),
    )


def _header_in(out: Path) -> Header | None:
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


def _patterns(exclude: str | Sequence[str], folder: Path) -> list[str]:
    patterns = [exclude] if isinstance(exclude, str | os.PathLike) else exclude
    return [_from_the_top(os.path.expanduser(each), folder) for each in patterns if each]


def _from_the_top(pattern: str, folder: Path) -> str:
    """A path that leads into the folder, as a shell completes it, becomes one from its top."""
    path = Path(pattern)
    place = Path(os.path.realpath(path.parent), path.name)
    starts_outside = path.is_absolute() or not Path.cwd().is_relative_to(folder)
    if starts_outside and folder in place.parents:
        return f"/{place.relative_to(folder).as_posix()}"
    return pattern


def _nothing_to_index(folder: Path, unsupported: dict[str, str], patterns: list[str]) -> UserError:
    message = f"{folder} holds no pictures or videos that can be read."
    if unsupported:
        formats = ", ".join(sorted({Path(name).suffix.lower() for name in unsupported}))
        message += f" {len(unsupported):,} are in formats that are not read: {formats}."
    if patterns:
        message += f" These patterns are excluded: {', '.join(patterns)}."
    return UserError(f"{message} Name another.")


def _model_loader(out: Path, before: Header | None, checkpoint: str, dtype: str) -> Model:
    """Loads at its first call, since a run with nothing to embed needs no model."""

    @cache
    def model() -> "Embedder":
        from vlmo_jax.search.embedder import Embedder

        if before:
            embedder = Embedder.of(out, before, checkpoint, dtype)
        else:
            embedder = Embedder(checkpoint or DEFAULT_CHECKPOINT, dtype)
        if embedder.run.config.scene_text:
            ocr_engine()  # or its absence would pass for one unreadable file after another
        return embedder

    return model


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    out.mkdir(parents=True, exist_ok=True)
    taken = UserError(f"Another `vlmo index` is writing {out}. Wait for it to end.")
    with exclusive(out / LOCK, taken):
        for draft in out.iterdir():
            if DRAFT.fullmatch(draft.name):
                draft.unlink()
        yield


def _create(out: Path, folder: Path, embedder: "Embedder", segment_seconds: int) -> Store:
    if (out / DATABASE).exists():
        raise UserError(f"Another `vlmo index` has just made {out}. Run this one again.")
    header = Header(
        folder=str(folder),
        checkpoint=embedder.checkpoint,
        fingerprint=embedder.fingerprint,
        width=embedder.run.config.embedding_width,
        frames=embedder.run.clip_length(),
        segment_seconds=segment_seconds or SEGMENT_SECONDS,
    )
    return Store.create(out, header)
