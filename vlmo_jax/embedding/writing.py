"""Writes the vectors a chunk at a time, so that hosts share the work and a stopped run resumes.

Each chunk is saved as a part, named by a digest of its items and of the model. A run embeds only
the chunks that have no part, and at its end joins the parts into one file.
"""

import glob
import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import jax
import pyarrow as pa
import pyarrow.parquet as pq
from tqdm.auto import tqdm

from vlmo_jax.distributed import hosts
from vlmo_jax.embedding.drives import KEPT, check_nothing_is_lost, check_still_there, witnesses_of
from vlmo_jax.embedding.items import Item, Items
from vlmo_jax.embedding.parts import METADATA, is_ours, read_notes, read_rows, write_part
from vlmo_jax.embedding.tables import TableMaker
from vlmo_jax.errors import UserError
from vlmo_jax.parallel import read_ahead
from vlmo_jax.storage.full_disk import explain_full_disk
from vlmo_jax.storage.paths import replacing
from vlmo_jax.storage.workdir_lock import LOCK, exclusive

FORMAT_VERSION = 2  # format 1 had whole vectors of float32, and did not describe them
CHUNK = 1024  # items; a stopped run loses at most this many on each host
PART = re.compile(r"\.?\d{9}-[0-9a-f]{32}\.parquet.*")  # or its scratch file


@dataclass
class Summary:
    """What a finished file holds."""

    rows: int = 0
    skipped: int = 0
    first_skipped: str = ""
    unreadable: int = 0
    cut: int = 0
    resumed: int = 0  # items that an earlier run had embedded


def parts_folder(out: Path) -> Path:
    return out.with_name(f"{out.name}.parts")


def skipped_file(out: Path) -> Path:
    return out.with_name(f"{out.name}.skipped.jsonl")


@contextmanager
def reserved(out: Path, overwrite: bool) -> Iterator[None]:
    """Keeps other runs away from `out` and its parts. All hosts call this, and host 0 locks."""
    with ExitStack() as stack:
        with hosts.together():
            if hosts.is_leader():
                stack.enter_context(_locked(out))
                _check_free(out, overwrite)
        with hosts.together():
            if not parts_folder(out).is_dir():
                raise UserError(f"The hosts do not share {out.parent}. Write to a shared disk.")
        yield


@contextmanager
def _locked(out: Path) -> Iterator[None]:
    folder = parts_folder(out)
    folder.mkdir(exist_ok=True)
    taken = UserError(f"Another `vlmo embed` is writing {out}. Wait for it, or change --out.")
    with exclusive(folder / LOCK, taken):
        try:
            for file in (out, skipped_file(out)):
                _remove_scratch_files(file)
            yield
        finally:
            (folder / LOCK).unlink(missing_ok=True)
            with suppress(OSError):  # it still holds parts, or someone's own files
                folder.rmdir()


def _remove_scratch_files(file: Path) -> None:
    """Those of a run that was killed while it joined its parts."""
    for scratch in file.parent.glob(f".{glob.escape(file.name)}.{'[0-9a-f]' * 8}"):
        scratch.unlink()


def _check_free(out: Path, overwrite: bool) -> None:
    """Never replaces a file that this command did not write."""
    if out.exists() and not is_ours(out):
        raise UserError(f"{out} exists, and `vlmo embed` did not write it. Choose another --out.")
    if out.exists() and not overwrite:
        raise UserError(f"{out} is already written. Choose another --out, or pass --overwrite.")
    listed = skipped_file(out)
    if listed.exists():
        with listed.open("rb") as file:
            if not re.match(rb'\{"id": ".*", "problem": "', file.readline(100_000)):
                raise UserError(f"{listed} is in the way. Move it, or choose another --out.")


def write_vectors(maker: TableMaker, items: Items, out: Path, checkpoint: str) -> Summary | None:
    """All hosts call this, once `out` is `reserved`. Host 0 gets the summary."""
    folder = parts_folder(out)
    with hosts.together(), explain_full_disk(folder, KEPT):
        names, resumed = _write_own_parts(maker, items, folder)
    shares = hosts.gather([names, resumed])
    summary = None
    with hosts.together(), explain_full_disk(out, KEPT):
        if hosts.is_leader():
            parts = sorted(folder / name for names, _ in shares for name in names)
            description = {
                "format": FORMAT_VERSION,
                "checkpoint": checkpoint,
                **maker.description(),
            }
            schema = maker.schema.with_metadata({METADATA: json.dumps(description)})
            summary = _join(parts, schema, out, items.root)
            summary.resumed = sum(resumed for _, resumed in shares)
    return summary


def _write_own_parts(maker: TableMaker, items: Items, folder: Path) -> tuple[list[str], int]:
    """Gives the names of this host's parts, and how many of its items were already done."""
    model, names, resumed = maker.version(), [], 0
    witnesses: list[Path] = []
    hidden = None if hosts.is_leader() else True
    with tqdm(total=items.total, unit=" items", leave=False, disable=hidden, delay=1) as bar:
        for number, chunk in enumerate(_chunks(items.stream)):
            if number % jax.process_count() == jax.process_index():
                newest = witnesses_of(chunk)
                part = folder / f"{number:09}-{_digest(model, chunk)}.parquet"
                if _is_done(maker, chunk, part):
                    resumed += len(chunk)
                else:
                    table, notes = maker(chunk)
                    if notes.skipped:
                        items.check_unchanged()
                        check_still_there(witnesses[-2:] + newest)
                    write_part(part, table, notes)
                witnesses += newest
                names.append(part.name)
            bar.update(len(chunk))
    check_still_there(witnesses)  # a reader that lists as it goes may just have found no more
    return names, resumed


def _is_done(maker: TableMaker, chunk: Sequence[Item], part: Path) -> bool:
    """Whether an earlier run wrote the part, and none of the items that it skipped reads now."""
    if not is_ours(part):
        return False
    skipped = [chunk[each.number] for each in read_notes(part).skipped]
    return not skipped or len(maker(skipped)[1].skipped) == len(skipped)


def _chunks(items: Iterable[Item]) -> Iterator[list[Item]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, CHUNK)):
        yield chunk


def _digest(model: str, chunk: Sequence[Item]) -> str:
    versions = list(read_ahead(lambda item: item.version(), chunk))
    described = json.dumps([FORMAT_VERSION, model, versions])
    return hashlib.blake2b(described.encode(), digest_size=16).hexdigest()


def _join(parts: Sequence[Path], schema: pa.Schema, out: Path, root: Path | None) -> Summary:
    summary, absent = _summarise(parts)
    if not summary.rows:  # the source's drive may be unplugged, so earlier runs' parts are kept
        _remove(parts)
        return summary
    _check_free(out, overwrite=True)  # again, since hours may have passed
    saved = [file for file in parts_folder(out).iterdir() if PART.fullmatch(file.name)]
    unused = sorted(set(saved) - set(parts))  # of earlier runs
    check_nothing_is_lost([out, *unused], absent, root)
    with replacing(out) as whole:
        with pq.ParquetWriter(whole, schema, write_page_checksum=True) as writer:
            for table in filter(len, map(read_rows, parts)):
                writer.write_table(table.cast(schema))
        if summary.skipped:
            _list_skipped(parts, skipped_file(out))
        else:
            skipped_file(out).unlink(missing_ok=True)
    _remove(saved)
    return summary


def _summarise(parts: Sequence[Path]) -> tuple[Summary, set[str]]:
    """With the ids of the skipped items that are out of reach."""
    summary, absent = Summary(), set()
    for notes in map(read_notes, parts):
        summary.rows += notes.rows
        summary.unreadable += notes.unreadable
        summary.cut += notes.cut
        summary.skipped += len(notes.skipped)
        for each in notes.skipped:
            summary.first_skipped = summary.first_skipped or f"{each.id}: {each.problem}"
            if each.absent:
                absent.add(each.id)
    return summary, absent


def _list_skipped(parts: Sequence[Path], file: Path) -> None:
    with replacing(file) as scratch, scratch.open("w", encoding="utf-8") as report:
        for part in parts:
            for each in read_notes(part).skipped:
                report.write(json.dumps({"id": each.id, "problem": each.problem}) + "\n")


def _remove(parts: Iterable[Path]) -> None:
    for part in parts:
        part.unlink()
