"""What has changed in a folder since it was indexed. Nothing is forgotten on a guess."""

from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from posixpath import basename

from vlmo_jax.errors import UserError
from vlmo_jax.media.revisions import DECODER, reads_differently
from vlmo_jax.parallel import read_ahead
from vlmo_jax.search.indexing.folder import Listing
from vlmo_jax.search.indexing.splitting import day_of, has_pages_or_tiles
from vlmo_jax.search.store.database import Known, Store
from vlmo_jax.search.store.segments import Stamp

ANOTHER_DRIVE = "It was another drive, which is not there now. Its files stay in the index."
NOT_MOVED = "It is not in the folder's new place. It stays in the index until the next run."


@dataclass
class Changes:
    """The work of one run of `vlmo index`, by file name."""

    pending: dict[str, Stamp]  # to embed
    saved: dict[str, int]  # how many segments of these a stopped run has already saved
    edited: list[str]  # those of the pending whose stored vectors are out of date
    gone: list[str]  # to forget
    kept: dict[str, str]  # files and folders that are missing and not forgotten, and why
    mounts: list[str]  # the drives to remember
    absent: list[str]  # the index's files that are missing and not forgotten
    misread: list[str]  # those of the pending whose vectors stay until they have new ones
    confirmed: list[str]  # embedded with an earlier decoding, which read them as today's does
    days: dict[str, str]  # of the files that an earlier format stored whole, but with no day


def compare(store: Store, folder: Path, listing: Listing, force: bool) -> Changes:
    """With `force`, the folder is taken as it is, and whatever is not in it is forgotten."""
    known, stamps = store.files(), listing.stamps
    moved = not _is_same_place(folder, Path(store.header.folder))
    wanted = {name: each for name, each in known.items() if not _is_in(name, listing.excluded)}
    unplugged = [] if force or moved else _unplugged(store, listing)
    kept = dict.fromkeys(unplugged, ANOTHER_DRIVE)
    if moved and not force:
        _check_moved(store, folder, wanted, stamps)
        kept = dict.fromkeys(wanted.keys() - stamps.keys(), NOT_MOVED)
    elif not force:
        reachable = {name: each for name, each in wanted.items() if not _is_in(name, kept)}
        _check_not_swapped(store, folder, reachable, stamps)

    # What cannot be opened today may well be there tomorrow.
    spared = set() if force else kept.keys() | listing.unreachable.keys()
    gone = [name for name in known if name not in stamps and not _is_in(name, spared)]
    absent = [name for name in known if name not in stamps and _is_in(name, spared)]
    misread, confirmed = _check_decoding(folder, known, stamps)
    in_parts, days = _inspect(folder, known, stamps)
    misread |= in_parts
    confirmed = [name for name in confirmed if name not in misread]
    pending, saved, edited = {}, {}, []
    for name, stamp in stamps.items():
        if name not in known or name in misread:
            pending[name] = stamp
        elif known[name].stamp != stamp:
            pending[name] = stamp
            edited.append(name)
        elif known[name].saved < known[name].segments:
            pending[name], saved[name] = stamp, known[name].saved
    mounts = listing.mounts + unplugged
    return Changes(pending, saved, edited, gone, kept, mounts, absent, [*misread], confirmed, days)


def _check_decoding(
    folder: Path, known: dict[str, Known], stamps: dict[str, Stamp]
) -> tuple[set[str], list[str]]:
    """Of the unchanged files that an earlier decoding read, those it misread, and the others."""
    names = [
        name
        for name, each in known.items()
        if each.decoder < DECODER and stamps.get(name) == each.stamp
    ]
    differs = read_ahead(lambda name: reads_differently(folder / name), names)
    misread = {name for name, different in zip(names, differs, strict=True) if different}
    return misread, [name for name in names if name not in misread]


def _inspect(
    folder: Path, known: dict[str, Known], stamps: dict[str, Stamp]
) -> tuple[set[str], dict[str, str]]:
    """Of the unchanged files of an older format, those with pages or tiles, and others' days."""

    def day_if_whole(name: str) -> str | None:
        return None if has_pages_or_tiles(folder / name) else day_of(folder / name, stamps[name])

    names = [
        name
        for name, each in known.items()
        if not each.inspected and stamps.get(name) == each.stamp
    ]
    found = zip(names, read_ahead(day_if_whole, names), strict=True)
    days = {name: day for name, day in found if day}
    return set(names) - days.keys(), days


def _check_moved(
    store: Store, folder: Path, known: dict[str, Known], stamps: dict[str, Stamp]
) -> None:
    """Another folder is the moved one only if the old one is gone, and most files are here.

    Sizes are compared, since cameras reuse names. Times are not, since copying may change them.
    """
    whose = f"{store.folder} is the index of {store.header.folder!r}"
    way_on = f"Choose another --out, or add --force to index {folder} in its place."
    if Path(store.header.folder).exists():
        raise UserError(f"{whose}. {way_on}")
    found = sum(name in stamps and stamps[name].size == known[name].stamp.size for name in known)
    if known and found <= len(known) / 2:
        raise UserError(
            f"{whose}, which is not there now, and {folder} has {found:,} of its {len(known):,} "
            f"files. Nothing was changed. If a drive is unplugged, plug it in. {way_on}"
        )


def _check_not_swapped(
    store: Store, folder: Path, known: dict[str, Known], stamps: dict[str, Stamp]
) -> None:
    """Another drive at the same place has few of the index's files, and mostly others.

    A file counts under any name, since folders get renamed. If no name is missing, nothing would
    be forgotten, and the files have only been edited.
    """
    sizes = {(basename(name), stamp.size) for name, stamp in stamps.items()}
    here = set(stamps.values())
    found = sum(
        each.stamp in here or (basename(name), each.stamp.size) in sizes
        for name, each in known.items()
    )
    if found <= min(len(known), len(stamps)) / 5 and known.keys() - stamps.keys():
        raise UserError(
            f"{folder} has {found:,} of the {len(known):,} files in {store.folder}, as if another "
            "drive were in its place. Nothing was changed. Plug in the right drive, or add --force "
            "to forget the others."
        )


def _unplugged(store: Store, listing: Listing) -> list[str]:
    """The subfolders that were drives, and now hold no pictures or videos."""
    return [
        mount
        for mount in store.header.mounts
        if mount not in listing.mounts
        and not _is_in(mount, listing.excluded)
        and not any(name.startswith(f"{mount}/") for name in listing.stamps)
    ]


def _is_same_place(folder: Path, other: Path) -> bool:
    return other.exists() and folder.samefile(other)


def _is_in(name: str, names: Container[str]) -> bool:
    """Whether the file, or a folder above it, is among the names."""
    if not names:  # the usual case, and paths are slow to make
        return False
    return name in names or any(str(parent) in names for parent in PurePosixPath(name).parents)
