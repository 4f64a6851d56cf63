"""Brings an index up to date with its folder. JAX is imported only if there is work for it."""

import os
from collections import defaultdict
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import filelock
from tqdm.auto import tqdm

from vlmo_jax.errors import UserError
from vlmo_jax.search.folder import read_segment, scan, split
from vlmo_jax.search.nearest import is_approximate, refresh_cells
from vlmo_jax.search.store import DATABASE, Header, Segment, Stamp, Store
from vlmo_jax.storage.paths import on_a_disk

if TYPE_CHECKING:
    from vlmo_jax.search.embedder import Embedder

DEFAULT_CHECKPOINT = "google/siglip-base-patch16-224"
SEGMENT_SECONDS = 10
BATCH_FRAMES = 32  # embedded and saved together, so a stopped run loses about this many
LOCK = "index.lock"


@dataclass(frozen=True)
class Summary:
    embedded: int  # files, as are the next two
    unchanged: int
    forgotten: int
    unreadable: dict[str, str]  # the cause, by name within the folder
    vectors: int
    approximate: bool


def build_index(
    folder: str | os.PathLike,
    out: str | os.PathLike,
    checkpoint: str | os.PathLike = "",
    segment_seconds: int = 0,
) -> Summary:
    """Embeds what is new or changed under `folder` into the index `out`, and forgets what is gone.

    A new index uses SigLIP and segments of 10 seconds, unless told otherwise. An old one keeps
    its own.
    """
    folder, out = Path(folder).expanduser().resolve(), on_a_disk(out)
    checkpoint = os.fspath(checkpoint)
    if not folder.is_dir():
        raise UserError(f"{folder} is no folder. Name one that holds pictures or videos.")
    if not isinstance(segment_seconds, int) or segment_seconds < 0:
        raise UserError(f"segment_seconds must be a whole number, not {segment_seconds!r}.")
    _check_free(out)
    stamps, unreadable = scan(folder)
    if not stamps:  # an unplugged drive looks like this, and must not empty the index
        raise UserError(f"{folder} holds no pictures or videos that can be read. Name another.")

    with _opened(out, folder, checkpoint, segment_seconds) as (store, embedder):
        known = store.files()
        gone = [n for n in known.keys() - stamps.keys() if not _is_under(n, unreadable)]
        saved = {n: known[n].saved for n in stamps if n in known and known[n].stamp == stamps[n]}
        pending = {
            n: s for n, s in stamps.items() if n not in saved or saved[n] < known[n].segments
        }
        writer = _Writer(store, embedder)
        if pending.keys() & known.keys():
            writer.load_model()  # it may be refused, and then nothing is to be forgotten
        store.forget([*gone, *(pending.keys() & known.keys()) - saved.keys()])
        failed = writer.write(pending, saved)
        refresh_cells(store)
        return Summary(
            embedded=len(pending) - len(failed),
            unchanged=len(stamps) - len(pending),
            forgotten=len(gone),
            unreadable=dict(sorted((unreadable | failed).items())),
            vectors=store.state()[0],
            approximate=is_approximate(store),
        )


class _Writer:
    """Embeds and saves segments in batches: one of pictures, and one of clips."""

    def __init__(self, store: Store, embedder: "Embedder | None") -> None:
        self.store, self.embedder, self.folder = store, embedder, Path(store.header.folder)
        self.batches: dict[int, list[tuple[Segment, tuple]]] = defaultdict(list)

    def load_model(self) -> "Embedder":
        from vlmo_jax.search.embedder import Embedder

        self.embedder = self.embedder or Embedder.of(self.store)
        self.embedder.check_ocr()
        return self.embedder

    def write(self, files: dict[str, Stamp], saved: dict[str, int]) -> dict[str, str]:
        """Gives the files that could not be read. A video keeps the segments before its fault."""
        failed: dict[str, str] = {}
        with tqdm(desc="indexing", total=len(files), disable=None if files else True) as bar:
            for name, stamp in files.items():
                for segment, frames in self._read(name, stamp, saved.get(name, 0), failed):
                    self._queue(segment, frames)
                    if segment.siblings > 1:
                        bar.set_postfix_str(f"{segment.end:.0f} s into a video")
                bar.set_postfix_str("", refresh=False)
                bar.update()
            for length in list(self.batches):
                self._save(length)
        return failed

    def _read(
        self, name: str, stamp: Stamp, saved: int, failed: dict[str, str]
    ) -> Iterator[tuple[Segment, list]]:
        header = self.store.header
        try:
            for segment in split(self.folder, name, stamp, header.segment_seconds)[saved:]:
                span = segment.start, segment.end
                yield segment, read_segment(self.folder / name, *span, header.frames)
        except UserError as error:
            cause = str(error).rpartition(f"{str(self.folder / name)!r}: ")[2]
            failed[name] = cause[:1].upper() + cause[1:]

    def _queue(self, segment: Segment, frames: list) -> None:
        batch = self.batches[len(frames)]
        batch.append((segment, self.load_model().row(frames)))
        # A power of two, which the runner does not pad.
        if 2 * len(batch) * len(frames) > BATCH_FRAMES and len(batch).bit_count() == 1:
            self._save(len(frames))

    def _save(self, frames: int) -> None:
        segments, rows = zip(*self.batches.pop(frames), strict=True)
        self.store.add(segments, self.load_model().visuals(rows))


def _check_free(out: Path) -> None:
    if (out / DATABASE).exists() or not out.exists():
        return
    if not out.is_dir() or any(
        not path.name.startswith((DATABASE, LOCK)) for path in out.iterdir()
    ):
        raise UserError(f"{out} exists, and is no index or empty folder. Choose another --out.")


def _is_under(name: str, names: dict[str, str]) -> bool:
    """A folder that cannot be listed today may still hold its files."""
    return any(parent.as_posix() in names for parent in Path(name).parents)


@contextmanager
def _opened(
    out: Path, folder: Path, checkpoint: str, segment_seconds: int
) -> Iterator[tuple[Store, "Embedder | None"]]:
    """The store, for this writer alone, and the model if it had to be loaded."""
    embedder = None
    if not (out / DATABASE).exists():
        from vlmo_jax.search.embedder import Embedder

        embedder = Embedder(checkpoint or DEFAULT_CHECKPOINT)
        embedder.check_ocr()
        out.mkdir(parents=True, exist_ok=True)
    try:
        lock = filelock.FileLock(out / LOCK).acquire(timeout=0)
    except filelock.Timeout as error:
        raise UserError(f"Another `vlmo index` is writing {out}. Wait for it to end.") from error
    with lock:
        if embedder and not (out / DATABASE).exists():
            model = embedder.checkpoint, embedder.fingerprint, embedder.run.config.embedding_width
            clips = embedder.run.clip_length(), segment_seconds or SEGMENT_SECONDS
            with closing(Store.create(out, Header(str(folder), *model, *clips))) as store:
                yield store, embedder
        else:
            with closing(Store(out)) as store:
                yield store, _take_over(store, folder, checkpoint, segment_seconds)


def _take_over(
    store: Store, folder: Path, checkpoint: str, segment_seconds: int
) -> "Embedder | None":
    """Checks that this run suits the index, and notes a folder or a model that has moved."""
    header, embedder = store.header, None
    if Path(header.folder).exists() and not folder.samefile(header.folder):
        raise UserError(f"{store.folder} is the index of {header.folder!r}. Choose another --out.")
    if segment_seconds not in (0, header.segment_seconds):
        raise UserError(
            f"{store.folder} has segments of {header.segment_seconds} s. Leave out "
            "--segment_seconds, or choose another --out."
        )
    if checkpoint:
        from vlmo_jax.search.embedder import Embedder

        embedder = Embedder.of(store, checkpoint)
        header = replace(header, checkpoint=embedder.checkpoint)
    store.set_header(replace(header, folder=str(folder)))
    return embedder
