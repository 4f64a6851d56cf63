"""WebDataset tars as img2dataset and video2dataset write them: KEY.jpg or .mp4 by KEY.txt."""

import json
import posixpath
import tarfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO

from vlmo_jax.errors import UserError
from vlmo_jax.media.pictures import SUFFIXES
from vlmo_jax.media.video import MAY_MOVE, VIDEO_SUFFIXES, Video, is_animated

from .example import MEDIA_SUFFIXES, Example, Source, hidden, reading
from .layout import folder_split, nested_files, shard_split, warn_of_unnamed
from .load import MAX_FILE_BYTES
from .messages import brief, listed

END_OF_TAR = bytes(tarfile.BLOCKSIZE)
CAPTION_FIELDS = ("caption", "captions", "text")  # of KEY.json, where there is no KEY.txt

Members = dict[str, tarfile.TarInfo]  # by what follows the key in their names, such as ".jpg"


def read(source: Source) -> Iterator[Example]:
    unused: Counter[str] = Counter()
    for path, split in _splits(source, _tars(source)).items():
        name = path.relative_to(source.folder)
        with reading(path, "a WebDataset tar"):
            for key, members in _samples(_files(path, unused)):
                id = f"{name.with_suffix('').as_posix()}/{key}"
                yield _filled(Example(id, split, origin=f"{name}, {key}"), path, members)
                unused.update(members.keys())
    if unused:
        kinds = (
            f"{count:,} {brief(kind, 40) or 'unnamed'}" for kind, count in unused.most_common()
        )
        source.warn(f"Members of the tars that no record holds: {', '.join(kinds)}.")


def _tars(source: Source) -> list[Path]:
    if not source.path.is_dir():
        return [source.path]
    if packed := source.matching("*.tar.gz", "*.tgz", "*.tar.xz", "*.tar.bz2", "*.tar.zst"):
        source.warn(
            f"Compressed tars left out: {len(packed):,}, the first being {packed[0]}. To read "
            "them, decompress each to a .tar."
        )
    tars = source.matching("*.tar")
    if tars and (below := source.matching("*/*.tar")):
        names = [path.relative_to(source.path) for path in below]
        source.warn(
            f"Tars left out, as there are others above them: {listed(names)}. To read all, put "
            "each split's tars in a folder of its name."
        )
    return tars or nested_files(source, ["*.tar"]) or source.files("*.tar")


def _splits(source: Source, tars: list[Path]) -> dict[Path, str]:
    if source.split_given or not source.path.is_dir():
        return dict.fromkeys(tars, source.split)
    names = [path.relative_to(source.path) for path in tars]
    named = {name: folder_split(*name.parts[:-1]) or shard_split(name.stem) for name in names}
    unnamed = [name for name, split in named.items() if not split]
    if 0 < len(unnamed) < len(names):
        warn_of_unnamed(source, unnamed)
    return {source.path / name: split or source.split for name, split in named.items()}


def _filled(example: Example, path: Path, members: Members) -> Example:
    """Takes what it uses out of `members`. A broken sample is listed, which accounts for all."""
    video = _take(members, VIDEO_SUFFIXES)
    picture = None if video else _take(members, SUFFIXES)
    try:
        if picture and picture.size > MAX_FILE_BYTES:
            raise UserError(f"It is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
        if not picture and not video:
            raise UserError("It has no picture or video.")
        captions = _captions(path, members)
    except UserError as error:
        members.clear()
        return replace(example, problem=str(error))
    if picture and picture.name.lower().endswith(MAY_MOVE):
        with _opened(path, picture) as file:
            video = picture if is_animated(file) else None
    if video:
        return replace(example, captions=captions, video=Video(partial(_opened, path, video)))
    assert picture
    return replace(example, captions=captions, pictures=[partial(_content, path, picture)])


def _captions(path: Path, members: Members) -> list[str]:
    text = _take(members, [".txt"])
    member = text or members.get(".json")
    if not member:
        return [""]
    if member.size > MAX_FILE_BYTES:
        raise UserError(f"It is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
    try:
        content = _content(path, member).decode("utf-8-sig")
        if text:
            return [content]
        fields = json.loads(content)
    except ValueError as error:
        raise UserError(f"Its caption is not {'UTF-8 text' if text else 'valid JSON'}.") from error
    for name in CAPTION_FIELDS if isinstance(fields, dict) else ():
        captions = fields[name] if isinstance(fields.get(name), list) else [fields.get(name)]
        if captions and all(isinstance(caption, str) for caption in captions):
            del members[".json"]
            return captions
    return [""]


def _take(members: Members, suffixes: Sequence[str]) -> tarfile.TarInfo | None:
    """KEY.jpg if it is there, and else one such as KEY.image.jpg."""
    exact = [suffix for suffix in suffixes if suffix in members]
    found = exact or [suffix for suffix in members if suffix.endswith(tuple(suffixes))]
    return members.pop(found[0]) if found else None


def _samples(files: list[tuple[str, tarfile.TarInfo]]) -> Iterator[tuple[str, Members]]:
    """A key ends at its first dot, unless a.b.jpg has an a.b.txt. A repeated key gets a number."""
    names = [posixpath.splitext(name) for name, _ in files]
    captioned = {stem for stem, suffix in names if suffix.lower() == ".txt"}
    paired = {stem for stem, suffix in names if suffix.lower() in MEDIA_SUFFIXES} & captioned
    samples: dict[str, list[Members]] = defaultdict(lambda: [{}])
    for (name, member), (stem, _) in zip(files, names, strict=True):
        folder, file = posixpath.split(name)
        key = stem if stem in paired else posixpath.join(folder, file.partition(".")[0])
        suffix = name.removeprefix(key).lower()
        if suffix in samples[key][-1]:
            samples[key].append({})
        samples[key][-1][suffix] = member
    for key, repeats in samples.items():
        for number, members in enumerate(repeats, start=1):
            yield (key if number == 1 else f"{key}#{number}"), members


def _files(path: Path, unused: Counter[str]) -> list[tuple[str, tarfile.TarInfo]]:
    """Each file's name, and the member with its bytes: for a link, the one that it leads to."""
    members = [(posixpath.normpath(each.name), each) for each in _members(path) if not each.isdir()]
    by_name, files = dict(members), []
    for name, member in members:
        if member.islnk() or member.issym():
            start = posixpath.dirname(name) if member.issym() else ""
            member = by_name.get(posixpath.normpath(posixpath.join(start, member.linkname)), member)
        if hidden(posixpath.basename(name)):
            unused["hidden"] += 1
        elif not member.isfile():
            unused["links or devices"] += 1
        else:
            files.append((name, member))
    return files


def _members(path: Path) -> Iterator[tarfile.TarInfo]:
    """Those of every tar in the file, which `cat` may have joined.

    tarfile stops without a word at a bad header or a cut, so we check what it stopped at.
    """
    with path.open("rb") as file:
        while True:
            start = file.tell()
            try:
                with tarfile.open(fileobj=file, mode="r:") as archive:
                    yield from archive
                    start = file.seek(archive.offset)
                whole = file.read(tarfile.BLOCKSIZE) == END_OF_TAR
            except tarfile.TarError:
                whole = False
            if not whole:
                raise UserError(
                    f"{path} is not a whole, uncompressed tar: it cannot be read to its end from "
                    f"byte {start:,}. Decompress it, download it again or remove it."
                )
            while (block := file.read(tarfile.BLOCKSIZE)) and not any(block):
                pass
            if not block:
                return
            file.seek(-len(block), 1)


@contextmanager
def _opened(path: Path, member: tarfile.TarInfo) -> Iterator[IO[bytes]]:
    with tarfile.open(path, "r:") as archive:
        file = archive.extractfile(member)
        assert file
        yield file


def _content(path: Path, member: tarfile.TarInfo) -> bytes:
    with path.open("rb") as file:
        file.seek(member.offset_data)
        return file.read(member.size)
