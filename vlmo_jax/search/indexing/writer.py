"""The slow parts of indexing: embedding segments, and reading the words in them."""

import math
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING

from PIL import Image
from tqdm.auto import tqdm

from vlmo_jax.errors import UserError
from vlmo_jax.media import ocr
from vlmo_jax.media.video import read_clip
from vlmo_jax.parallel import read_ahead
from vlmo_jax.search.indexing.folder import split
from vlmo_jax.search.store.database import Store
from vlmo_jax.search.store.segments import Segment, Stamp, middle_frame
from vlmo_jax.search.store.words import add_words, without_words

if TYPE_CHECKING:
    from vlmo_jax.search.embedder import Embedder

# ONNX Runtime spreads each picture over all cores, but not the steps between its networks. The
# detector takes gigabytes for a large photo, so only a few pictures are read at once.
OCR_AT_ONCE = 4

Model = Callable[[], "Embedder"]  # which may have to load it


class Writer:
    """Adds to a store. It asks for the model only once a file has been read."""

    def __init__(self, store: Store, model: Model) -> None:
        self.failed: dict[str, str] = {}  # why a file could not be read, by name
        self._store, self._model, self._folder = store, model, Path(store.header.folder)
        self._broken_at: dict[str, float] = {}  # the start of a file's first unreadable segment

    def embed(self, files: dict[str, Stamp], saved: dict[str, int]) -> None:
        """Skips a file's `saved` segments. A broken video keeps the segments before its fault.

        Each batch is saved by itself, so a stopped run loses little.
        """
        segments = self._segments(files, saved)
        if not (first := self._first_readable(segments)):
            return
        from vlmo_jax.inference.encoder import Visual  # here, since it imports JAX

        encoder = self._model().encoder
        least_side = encoder.run.least_side

        def read(segment: Segment) -> Visual:
            file, frames = self._folder / segment.name, self._store.header.frames
            if segment.start is None or segment.end is None:
                return Visual([file])  # the encoder decodes it at the size that it needs
            return Visual(read_clip(file, frames, segment.start, segment.end, least_side))

        for batch, vectors in encoder.stream(chain([first], segments), read, self._skip):
            kept = [row for row, segment in enumerate(batch) if not self._is_past_a_fault(segment)]
            self._store.add([batch[row] for row in kept], vectors[kept])

    def read_words(self, present: dict[str, Stamp]) -> int:
        """Runs OCR on each picture and each segment's middle frame that it has not yet read."""
        unread = without_words(self._store)
        unread = {id: each for id, each in unread.items() if present.get(each.name) == each.stamp}
        if not unread:
            return 0
        done, texts = 0, read_ahead(self._words_in, unread.values(), ahead=OCR_AT_ONCE - 1)
        for id, text in zip(tqdm(unread, "reading words", disable=None), texts, strict=True):
            if isinstance(text, UserError):
                self._note(unread[id].name, text)
            else:
                add_words(self._store, id, text)
                done += 1
        return done

    def _words_in(self, segment: Segment) -> str | UserError:
        try:
            picture = self._middle_frame(segment)
        except UserError as error:
            return error
        return " ".join(word.text for word in ocr.recognise(picture))

    def _segments(self, files: dict[str, Stamp], saved: dict[str, int]) -> Iterator[Segment]:
        def segments_of(name: str) -> list[Segment] | UserError:  # it opens a video for its length
            try:
                return split(self._folder, name, files[name], self._store.header.segment_seconds)
            except UserError as error:
                return error

        bar = tqdm(files, "indexing", disable=None if files else True)
        for name, segments in zip(bar, read_ahead(segments_of, files), strict=True):
            if isinstance(segments, UserError):
                self._note(name, segments)
                continue
            for segment in segments[saved.get(name, 0) :]:
                if self._is_past_a_fault(segment):
                    break
                if segment.siblings > 1:
                    bar.set_postfix_str(f"{segment.end:.0f} s into a video")
                yield segment
            bar.set_postfix_str("", refresh=False)

    def _middle_frame(self, segment: Segment) -> Image.Image:
        return middle_frame(self._folder / segment.name, segment.start, segment.end)

    def _first_readable(self, segments: Iterator[Segment]) -> Segment | None:
        for segment in segments:
            try:
                self._middle_frame(segment)
                return segment
            except UserError as error:
                self._skip(segment, error)
        return None

    def _skip(self, segment: Segment, error: UserError) -> None:
        if segment.name not in self._broken_at:
            self._broken_at[segment.name] = segment.start or 0
            self._note(segment.name, error)

    def _is_past_a_fault(self, segment: Segment) -> bool:
        """A file's saved segments have no gaps, since a later run goes on from their number."""
        return (segment.start or 0) >= self._broken_at.get(segment.name, math.inf)

    def _note(self, name: str, error: UserError) -> None:
        cause = str(error).rpartition(f"{str(self._folder / name)!r}: ")[2]  # without the path
        self.failed[name] = cause[:1].upper() + cause[1:]
