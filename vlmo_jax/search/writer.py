"""The slow parts of indexing: embedding segments, and reading the words in them."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm.auto import tqdm

from vlmo_jax.errors import UserError
from vlmo_jax.media import ocr
from vlmo_jax.search.folder import read_segment, split
from vlmo_jax.search.store import Segment, Stamp, Store
from vlmo_jax.search.words import searchable

if TYPE_CHECKING:
    from vlmo_jax.search.embedder import Embedder

BATCH_FRAMES = 32  # embedded and saved together, so a stopped run loses about this many


class Writer:
    """Adds to a store. It asks for the model only once a file has been read."""

    def __init__(self, store: Store, model: Callable[[], "Embedder"]) -> None:
        self.failed: dict[str, str] = {}  # why a file could not be read, by name
        self._store, self._model, self._folder = store, model, Path(store.header.folder)
        # A batch has rows of one shape, so pictures and clips wait apart, by their frames.
        self._batches: dict[int, list[tuple[Segment, tuple]]] = defaultdict(list)

    def embed(self, files: dict[str, Stamp], saved: dict[str, int]) -> None:
        """Skips a file's `saved` segments. A broken video keeps the segments before its fault."""
        with tqdm(desc="indexing", total=len(files), disable=None if files else True) as bar:
            for name, stamp in files.items():
                for segment, frames in self._read(name, stamp, saved.get(name, 0)):
                    self._queue(segment, frames)
                    if segment.siblings > 1:
                        bar.set_postfix_str(f"{segment.end:.0f} s into a video")
                bar.set_postfix_str("", refresh=False)
                bar.update()
            for length in list(self._batches):
                self._save(length)

    def read_words(self, present: dict[str, Stamp]) -> int:
        """Runs OCR on each picture and each segment's middle frame that it has not yet read."""
        unread = self._store.without_words()
        unread = {id: each for id, each in unread.items() if present.get(each.name) == each.stamp}
        done = 0
        for id, segment in tqdm(unread.items(), "reading words", disable=None if unread else True):
            try:
                (picture,) = read_segment(
                    self._folder / segment.name, segment.start, segment.end, 1
                )
            except UserError as error:
                self._note(segment.name, error)
                continue
            text = " ".join(word.text for word in ocr.recognise(picture))
            self._store.add_words(id, searchable(text))
            done += 1
        return done

    def _read(self, name: str, stamp: Stamp, saved: int) -> Iterator[tuple[Segment, list]]:
        header, file = self._store.header, self._folder / name
        try:
            for segment in split(self._folder, name, stamp, header.segment_seconds)[saved:]:
                yield segment, read_segment(file, segment.start, segment.end, header.frames)
        except UserError as error:
            self._note(name, error)

    def _note(self, name: str, error: UserError) -> None:
        cause = str(error).rpartition(f"{str(self._folder / name)!r}: ")[2]  # without the path
        self.failed[name] = cause[:1].upper() + cause[1:]

    def _queue(self, segment: Segment, frames: list) -> None:
        batch = self._batches[len(frames)]
        batch.append((segment, self._model().row(frames)))
        is_power_of_two = len(batch).bit_count() == 1  # which the runner does not pad
        if is_power_of_two and 2 * len(batch) * len(frames) > BATCH_FRAMES:
            self._save(len(frames))

    def _save(self, frames: int) -> None:
        segments, rows = zip(*self._batches.pop(frames), strict=True)
        self._store.add(segments, self._model().visuals(rows))
