"""Writes the vectors a chunk at a time, so that hosts share the work and a stopped run resumes.

Each chunk is saved as a part, named by a digest of its items and of the model. A run embeds only
the chunks that have no part, and at its end joins the parts into one file.
"""

import hashlib
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

import jax
import pyarrow as pa
import pyarrow.parquet as pq
from tqdm.auto import tqdm

from vlmo_jax.distributed import hosts
from vlmo_jax.embedding.items import Item, Items
from vlmo_jax.embedding.tables import TableMaker
from vlmo_jax.errors import UserError
from vlmo_jax.parallel import read_ahead
from vlmo_jax.storage.full_disk import explain_full_disk

FORMAT_VERSION = 1
METADATA = b"vlmo_jax"  # the key of our JSON in a Parquet file's metadata
CHUNK = 1024  # items; a stopped run loses at most this many on each host
OUR_FILE = re.compile(r"(\d{9}-[0-9a-f]{32}|whole|skipped)\.\w+(\.\d+\.unfinished)?")
KEPT = "The parts that are done stay."


@dataclass
class Summary:
    """What a finished file holds."""

    rows: int = 0
    skipped: int = 0
    first_skipped: str = ""
    unreadable: int = 0
    resumed: int = 0  # items that an earlier run had embedded


def parts_folder(out: Path) -> Path:
    return out.with_name(f"{out.name}.parts")


def skipped_file(out: Path) -> Path:
    return out.with_name(f"{out.name}.skipped.jsonl")


def check_free(out: Path, overwrite: bool) -> None:
    """Never replaces a file that this command did not write."""
    if out.exists() and not _is_ours(out):
        raise UserError(f"{out} exists, and `vlmo embed` did not write it. Choose another --out.")
    if out.exists() and not overwrite:
        raise UserError(f"{out} is already written. Choose another --out, or pass --overwrite.")
    listed = skipped_file(out)
    if listed.exists():
        with listed.open("rb") as file:
            if not re.match(rb'\{"id": ".*", "problem": "', file.readline(100_000)):
                raise UserError(f"{listed} is in the way. Move it, or choose another --out.")


def write_vectors(maker: TableMaker, items: Items, out: Path, checkpoint: str) -> Summary | None:
    """All hosts call this. Host 0 gets the summary."""
    folder = parts_folder(out)
    with hosts.together():
        if hosts.is_leader():
            folder.mkdir(exist_ok=True)
    with hosts.together():
        if not folder.is_dir():
            raise UserError(f"The hosts do not share {out.parent}. Write to a shared disk.")
    with hosts.together(), explain_full_disk(folder, KEPT):
        names, resumed = _write_own_parts(maker, items, folder)
    shares = hosts.gather([names, resumed])
    summary = None
    with hosts.together(), explain_full_disk(out, KEPT):
        if hosts.is_leader():
            parts = sorted(folder / name for names, _ in shares for name in names)
            description = {"format": FORMAT_VERSION, "checkpoint": checkpoint}
            summary = _join(parts, maker.schema.with_metadata(_metadata(description)), out)
            summary.resumed = sum(resumed for _, resumed in shares)
    return summary


def _write_own_parts(maker: TableMaker, items: Items, folder: Path) -> tuple[list[str], int]:
    """Gives the names of this host's parts, and how many of its items were already done."""
    model, names, resumed = maker.version(), [], 0
    hidden = None if hosts.is_leader() else True
    with tqdm(total=items.total, unit=" items", leave=False, disable=hidden, delay=1) as bar:
        for number, chunk in enumerate(_chunks(items.stream)):
            if number % jax.process_count() == jax.process_index():
                part = folder / f"{number:09}-{_digest(model, chunk)}.parquet"
                if _is_ours(part):
                    resumed += len(chunk)
                else:
                    _write_part(maker, chunk, part)
                names.append(part.name)
            bar.update(len(chunk))
    return names, resumed


def _chunks(items: Iterable[Item]) -> Iterator[list[Item]]:
    remaining = iter(items)
    while chunk := list(islice(remaining, CHUNK)):
        yield chunk


def _digest(model: str, chunk: Sequence[Item]) -> str:
    versions = list(read_ahead(lambda item: item.version(), chunk))
    described = json.dumps([FORMAT_VERSION, model, versions])
    return hashlib.blake2b(described.encode(), digest_size=16).hexdigest()


def _write_part(maker: TableMaker, chunk: Sequence[Item], part: Path) -> None:
    table, skipped, unreadable = maker(chunk)
    notes = {"skipped": skipped, "unreadable": unreadable}
    scratch = _scratch(part)
    pq.write_table(
        table.replace_schema_metadata(_metadata(notes)), scratch, write_page_checksum=True
    )
    scratch.replace(part)


def _join(parts: Sequence[Path], schema: pa.Schema, out: Path) -> Summary:
    folder, summary = parts_folder(out), Summary()
    whole, listed = _scratch(folder / "whole.parquet"), _scratch(folder / "skipped.jsonl")
    try:
        with (
            pq.ParquetWriter(whole, schema, write_page_checksum=True) as writer,
            listed.open("w", encoding="utf-8") as report,
        ):
            for part in parts:
                table = _read_part(part)
                notes = json.loads(table.schema.metadata[METADATA])
                if len(table):
                    writer.write_table(table.cast(schema))
                summary.rows += len(table)
                summary.unreadable += notes["unreadable"]
                for each in notes["skipped"]:
                    report.write(json.dumps(each) + "\n")
                    summary.skipped += 1
                    if not summary.first_skipped:
                        summary.first_skipped = f"{each['id']}: {each['problem']}"
        if summary.rows:
            check_free(out, overwrite=True)  # again, since hours may have passed
            skipped_file(out).unlink(missing_ok=True)
            if summary.skipped:
                listed.replace(skipped_file(out))
            whole.replace(out)
    finally:
        whole.unlink(missing_ok=True)
        listed.unlink(missing_ok=True)
    # With no rows the source's drive may be unplugged, so what earlier runs saved is kept.
    _remove_parts(folder, list(folder.iterdir()) if summary.rows else parts)
    return summary


def _read_part(part: Path) -> pa.Table:
    try:
        return pq.ParquetFile(part, page_checksum_verification=True).read()
    except (OSError, pa.ArrowException) as error:
        part.unlink(missing_ok=True)
        raise UserError(
            f"{part} was lost or damaged. The same command embeds that part again."
        ) from error


def _remove_parts(folder: Path, files: Sequence[Path]) -> None:
    for file in files:
        if OUR_FILE.fullmatch(file.name):
            file.unlink()
    with suppress(OSError):  # it still holds parts, or someone's own files
        folder.rmdir()


def _scratch(file: Path) -> Path:
    return file.with_name(f"{file.name}.{os.getpid()}.unfinished")


def _metadata(notes: dict) -> dict[bytes, str]:
    return {METADATA: json.dumps(notes)}


def _is_ours(file: Path) -> bool:
    try:
        return METADATA in (pq.read_schema(file).metadata or {})
    except (OSError, pa.ArrowException):
        return False
