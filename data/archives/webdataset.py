"""WebDataset tars as img2dataset and video2dataset write them: KEY.jpg or .mp4 by KEY.txt."""

import json
import posixpath
import tarfile
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import IO

from vlmo_jax.data.archives.tars import whole_members
from vlmo_jax.data.example import MAX_FILE_BYTES, Example
from vlmo_jax.data.locating import MEDIA_SUFFIXES
from vlmo_jax.data.messages import brief, listed
from vlmo_jax.data.source import Source
from vlmo_jax.data.splits import folder_split, nested_files, shard_split
from vlmo_jax.data.text_files import reading
from vlmo_jax.errors import UserError
from vlmo_jax.media.pictures import SUFFIXES
from vlmo_jax.media.video import MAY_MOVE, VIDEO_SUFFIXES, Video, is_animated
from vlmo_jax.pipeline.tokenizer import MAX_CHARACTERS
from vlmo_jax.storage.folders import hidden

TEXTS_TRIED = 200  # of a split, to tell whether a line is a caption
CAPTION_FIELDS = ("caption", "captions", "text")  # of KEY.json, where there is no KEY.txt

Members = dict[str, tarfile.TarInfo]  # by what follows the key in their names, such as ".jpg"


def read(source: Source) -> Iterator[Example]:
    unused: Counter[str] = Counter()
    splits, one_a_line = _splits(source, _tars(source)), {}
    for path, split in splits.items():
        name = path.relative_to(source.folder)
        if split not in one_a_line:
            one_a_line[split] = _list_captions([tar for tar in splits if splits[tar] == split])
        with reading(path, "a WebDataset tar"):
            for key, members in _samples(_files(path, unused)):
                id = f"{name.with_suffix('').as_posix()}/{key}"
                example = Example(id, split, origin=f"{name}, {key}")
                yield _filled(example, path, members, one_a_line[split])
                unused.update(members.keys())
    if unused:
        kinds = (
            f"{count:,} {brief(kind, 40) or 'unnamed'}" for kind, count in unused.most_common()
        )
        source.warn(f"Members of the tars that no record holds: {', '.join(kinds)}.")


def _tars(source: Source) -> list[Path]:
    if not source.path.is_dir():
        return [source.path]
    tars = source.matching("*.tar")
    for packed in source.matching("*.tar.gz", "*.tgz", "*.tar.xz", "*.tar.bz2", "*.tar.zst"):
        if packed.with_suffix(".tar" if packed.suffix == ".tgz" else "") not in tars:
            raise UserError(f"{packed} is compressed. Decompress it to a .tar, or move it away.")
    if not tars:
        return nested_files(source, ["*.tar"]) or source.files("*.tar")
    below = source.matching("*/*.tar")
    if others := [path for path in below if not folder_split(path.parent.name)]:
        names = [path.relative_to(source.path) for path in others]
        source.warn(
            f"Tars left out, as there are others above them: {listed(names)}. To read all, put "
            "each split's tars in a folder of its name."
        )
    return tars + [path for path in below if path not in others]


def _splits(source: Source, tars: list[Path]) -> dict[Path, str]:
    """--split is for the tars that name none or, if there is no such tar, for all."""
    if not source.path.is_dir():
        return dict.fromkeys(tars, source.split)
    names = [path.relative_to(source.path) for path in tars]
    named = {name: folder_split(*name.parts[:-1]) or shard_split(name.stem) for name in names}
    if source.split_given and all(named.values()):
        return dict.fromkeys(tars, source.split)
    return {source.path / name: split or source.split for name, split in named.items()}


def _list_captions(tars: list[Path]) -> bool:
    """Whether each KEY.txt holds a caption on each line, as CLIP_benchmark writes them.

    Then most have several lines. A caption from the web seldom does, and prose has blank ones.
    """
    texts = list(islice(_texts(tars), TEXTS_TRIED))
    lines = [text.strip().splitlines() for text in texts]
    breaks = [len(each) - 1 for each in lines if len(each) > 1 and all(map(bytes.strip, each))]
    return len(breaks) > len(texts) / 2 and sum(breaks) > 1


def _texts(tars: list[Path]) -> Iterator[bytes]:
    for path in tars:
        with reading(path, "a WebDataset tar"):
            for name, member in _files(path, Counter()):
                if name.lower().endswith(".txt") and member.size <= MAX_CHARACTERS:
                    yield _content(path, member)


def _filled(example: Example, path: Path, members: Members, one_a_line: bool) -> Example:
    """Takes what it uses out of `members`. A broken sample is listed, which accounts for all."""
    video = _take(members, VIDEO_SUFFIXES)
    picture = None if video else _take(members, SUFFIXES)
    try:
        if picture and picture.size > MAX_FILE_BYTES:
            raise UserError(f"It is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
        if not picture and not video:
            raise UserError("It has no picture or video.")
        captions = _captions(path, members, one_a_line)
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


def _captions(path: Path, members: Members, one_a_line: bool) -> list[str]:
    text = _take(members, [".txt"])
    member = text or members.get(".json")
    if not member:
        return [""]
    if member.size > MAX_FILE_BYTES:
        raise UserError(f"It is over the limit of {MAX_FILE_BYTES >> 20} MiB.")
    try:
        content = _content(path, member).decode("utf-8-sig")
        if text and "\0" in content:
            raise UserError("Its caption holds zeros, as a damaged download does.")
        if text:
            lines = content.split("\n") if one_a_line else []
            return list(filter(str.strip, lines)) or [content]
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
    members = [
        (posixpath.normpath(each.name), each) for each in whole_members(path) if not each.isdir()
    ]
    by_name, files = dict(members), []
    for name, member in members:
        if member.islnk() or member.issym():
            start = posixpath.dirname(name) if member.issym() else ""
            member = by_name.get(posixpath.normpath(posixpath.join(start, member.linkname)), member)
        if any(hidden(part) for part in name.split("/") if part != ".."):
            unused["hidden"] += 1
        elif not member.isfile():
            unused["links or devices"] += 1
        else:
            files.append((name, member))
    return files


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
