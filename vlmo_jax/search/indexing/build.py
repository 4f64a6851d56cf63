"""`build_index`: lists the folder, compares it with the index, and embeds the difference."""

import os
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

from vlmo_jax.errors import UserError
from vlmo_jax.media.ocr import ocr_engine
from vlmo_jax.search.indexing import upgrade
from vlmo_jax.search.indexing.changes import Changes, compare
from vlmo_jax.search.indexing.destination import header_in, locked
from vlmo_jax.search.indexing.folder import Listing, as_patterns, scan
from vlmo_jax.search.indexing.writer import Model, Writer
from vlmo_jax.search.store import hubs
from vlmo_jax.search.store.database import DATABASE, Store
from vlmo_jax.search.store.formats import Header
from vlmo_jax.search.store.nearest import is_approximate, refresh_cells
from vlmo_jax.search.store.words import forget_scant_words
from vlmo_jax.storage.full_disk import explain_full_disk
from vlmo_jax.storage.paths import on_a_disk

if TYPE_CHECKING:
    from vlmo_jax.search.embedder import Embedder

DEFAULT_CHECKPOINT = "google/siglip-base-patch16-224"
SEGMENT_SECONDS = 10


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
        raise UserError(f"{folder} is no folder. Name one that holds pictures, videos or PDFs.")
    before = header_in(out)
    _check_segments(segment_seconds, before, out)
    patterns = before.exclude if before and exclude is None else as_patterns(exclude or (), folder)
    listing = scan(folder, patterns)
    if not listing.stamps:  # an unplugged drive looks like this, and must not empty the index
        raise _nothing_to_index(folder, listing.unsupported, patterns)
    if ocr:
        ocr_engine()  # refuses at once if its extra is missing
    bank = None if query_bank is None else hubs.read_bank(query_bank, data_dir)
    model = _model_loader(out, before, checkpoint, dtype)
    if checkpoint or query_bank or not before or before.has_checksum:
        model()  # a model that is refused leaves nothing behind

    with (
        explain_full_disk(out, "What was indexed so far is kept."),
        locked(out),
        closing(Store(out) if before else _create(out, folder, model(), segment_seconds)) as store,
    ):
        changes = compare(store, folder, listing, force)
        _check_can_redo(store.header, changes, model)
        bank = bank or upgrade.outdated_bank(store.header, data_dir, changes)
        store.upgrade()
        if ocr and not store.header.ocr:
            forget_scant_words(store)
        store.change_header(
            folder=str(folder),
            checkpoint=model().checkpoint if checkpoint else store.header.checkpoint,
            ocr=ocr or store.header.ocr,
            exclude=patterns,
            mounts=changes.mounts,
            unfinished=len(listing.stamps),
        )
        model = upgrade.adopt_todays_model(store, model, changes, listing.stamps, bank)
        if bank:
            vectors = model().encoder.texts(bank.captions) if bank.dataset else ()
            hubs.set_bank(store, bank.dataset, vectors)
        return _update(store, model, changes, listing)


def _check_segments(seconds: int, before: Header | None, out: Path) -> None:
    if not isinstance(seconds, int) or seconds < 0:
        raise UserError(f"segment_seconds must be a whole number, not {seconds!r}.")
    if before and seconds not in (0, before.segment_seconds):
        raise UserError(
            f"{out} has segments of {before.segment_seconds} s. Leave out --segment_seconds, or "
            "choose another --out."
        )


def _check_can_redo(header: Header, changes: Changes, model: Model) -> None:
    """The model or OCR may be refused, and then nothing is to be forgotten."""
    if changes.edited:
        model()
    if header.ocr and (changes.misread or upgrade.has_successor(header, model)):
        ocr_engine()


def _update(store: Store, model: Model, changes: Changes, listing: Listing) -> Summary:
    store.forget(changes.gone + changes.edited)
    store.confirm_decoder(changes.confirmed)
    store.confirm_inspected(changes.days)
    writer = Writer(store, model)
    writer.embed(changes.pending, changes.saved)
    embedded = len(changes.pending) - len(writer.failed)
    hubs.add_penalties(store)
    refresh_cells(store)
    ocr_read = writer.read_words(listing.stamps) if store.header.ocr else 0
    # If files went while they waited for their turn, so may their drive have.
    if all(os.path.exists(Path(store.header.folder, name)) for name in writer.failed):
        store.change_header(unfinished=0)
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


def _nothing_to_index(folder: Path, unsupported: dict[str, str], patterns: list[str]) -> UserError:
    message = f"{folder} holds no pictures, videos or PDFs that can be read."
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
