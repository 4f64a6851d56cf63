"""The pictures, videos and documents under a folder."""

import glob
import mimetypes
import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path

from vlmo_jax.errors import UserError
from vlmo_jax.search.store.segments import MEDIA_SUFFIXES, Stamp
from vlmo_jax.storage.folders import files_and_errors

MAX_FILES = 10_000_000
LINKED_FOLDER = "It is a link to a folder elsewhere, which is not followed. Index that by itself."

# Photos and videos that are not read, and so are listed. `mimetypes` knows more, but not these
# on every system.
UNREAD_SUFFIXES = frozenset(
    """
    .3fr .ari .arw .bay .cr2 .cr3 .crw .dcr .dng .erf .fff .gpr .iiq .k25 .kdc .mef .mos .mrw .nef
    .nrw .orf .ori .pef .raf .raw .rw2 .rwl .sr2 .srf .srw .x3f
    .avifs .dib .exr .hdr .heics .hif .insp .j2k .jp2 .jpe .jpf .jps .jpx .jxl .jxr .mpo .pcd .pcx
    .pgm .ppm .psb .psd .qoi .tga .xcf
    .360 .3g2 .asf .braw .divx .dv .f4v .insv .m2t .m2v .mxf .r3d .rm .rmvb .tod .vob
    """.split()  # noqa: SIM905
)


@dataclass
class Listing:
    """What a folder holds now. Names are relative to it, with "/" between their parts."""

    stamps: dict[str, Stamp] = field(default_factory=dict)  # of the files that can be indexed
    unsupported: dict[str, str] = field(default_factory=dict)  # the cause, by name
    unreachable: dict[str, str] = field(default_factory=dict)  # files and folders, likewise
    excluded: set[str] = field(default_factory=set)  # files and folders that a pattern matched
    mounts: list[str] = field(default_factory=list)  # subfolders that are other drives


def scan(folder: Path, exclude: Sequence[str] = ()) -> Listing:
    """Leaves out what is hidden, system folders and what `exclude` matches."""
    listing = Listing()
    patterns = {*exclude, *map(glob.escape, exclude)}  # "Trip [2019]" also means just that name

    def note(error: OSError) -> None:
        name = Path(error.filename).relative_to(folder).as_posix()
        listing.unreachable[name] = f"{error.strerror}."

    def is_wanted(path: Path) -> bool:
        name = path.relative_to(folder).as_posix()
        if any(_matches(name, pattern) for pattern in patterns):
            listing.excluded.add(name)
        return name not in listing.excluded

    def enter(path: Path) -> bool:
        name = path.relative_to(folder).as_posix()
        if not is_wanted(path):
            return False
        if path.is_symlink():  # what it leads to is either walked anyway, or not this folder's
            if not path.resolve().is_relative_to(folder):
                listing.unreachable[name] = LINKED_FOLDER
            return False
        if os.path.ismount(path):
            listing.mounts.append(name)
        return True

    def add(path: Path) -> None:
        name, suffix = path.relative_to(folder).as_posix(), path.suffix.lower()
        try:
            if suffix in MEDIA_SUFFIXES:
                stamp = Stamp.of(path)
                if path.is_file():  # reading a pipe would wait for ever
                    listing.stamps[name] = stamp
            elif _is_other_media(suffix):
                listing.unsupported[name] = "This format is not read. Convert it to JPEG or MP4."
        except OSError as error:
            note(error)

    for found in files_and_errors(folder, enter):
        if isinstance(found, OSError):
            note(found)
        elif is_wanted(found):
            add(found)
        if len(listing.stamps) > MAX_FILES:
            raise UserError(f"{folder} has over {MAX_FILES:,} files. Index its parts separately.")
    return listing


def as_patterns(exclude: str | Sequence[str], folder: Path) -> list[str]:
    """What a user gave as `exclude`, in the form that `scan` takes and an index remembers."""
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


def _matches(name: str, pattern: str) -> bool:
    """Whether the name's last parts, or all of it, match. Case does not count."""
    pattern = pattern.lower().removeprefix("**/").rstrip("/")
    if pattern.startswith(("./", "/")):  # from the top of the folder only
        return fnmatchcase(name.lower(), pattern.partition("/")[2])
    return fnmatchcase(f"/{name.lower()}", f"*/{pattern}")


def _is_other_media(suffix: str) -> bool:
    kind = mimetypes.guess_type(f"file{suffix}")[0] or ""
    return suffix in UNREAD_SUFFIXES or kind.startswith(("image/", "video/"))
