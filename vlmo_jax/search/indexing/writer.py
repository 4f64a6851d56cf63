"""The slow parts of indexing: embedding segments, and reading the words in them."""

import math
from collections.abc import Callable, Iterator
from functools import lru_cache
from itertools import chain, groupby
from pathlib import Path
from typing import TYPE_CHECKING

from tqdm.auto import tqdm

from vlmo_jax.errors import UserError
from vlmo_jax.media import ocr
from vlmo_jax.media.documents import page_text
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.media.video import read_clip
from vlmo_jax.parallel import read_ahead
from vlmo_jax.search.indexing.splitting import split
from vlmo_jax.search.store.database import Store
from vlmo_jax.search.store.segments import Segment, Stamp, picture_of
from vlmo_jax.search.store.words import SCANT_TEXT, add_words, searchable, without_words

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
        self._broken_at: dict[str, float] = {}  # the place of a file's first unreadable segment

    def embed(self, files: dict[str, Stamp], saved: dict[str, int]) -> None:
        """Skips a file's `saved` segments. A broken file keeps the segments before its fault.

        Each batch is saved by itself, so a stopped run loses little.
        """
        segments = self._segments(files, saved)
        if not (first := self._first_readable(segments)):
            return
        from vlmo_jax.inference.encoder import Visual  # here, since it imports JAX

        encoder = self._model().encoder
        least_side = encoder.run.least_side
        decoded = lru_cache(2)(open_picture)  # a long picture, once for all of its tiles
        layers: dict[Segment, str] = {}

        def read(segment: Segment) -> Visual:
            file, frames = self._folder / segment.name, self._store.header.frames
            if segment.start is not None and segment.end is not None:
                return Visual(read_clip(file, frames, segment.start, segment.end, least_side))
            if segment.tile:
                return Visual([segment.tile.cut(decoded(file, least_side))])
            if segment.page:
                text = searchable(page_text(file, segment.page))
                if len(text) >= (SCANT_TEXT if self._store.header.ocr else 1):
                    layers[segment] = text
                return Visual([picture_of(file, segment, least_side)])
            return Visual([file])  # the encoder decodes it at the size that it needs

        for batch, vectors in encoder.stream(chain([first], segments), read, self._skip):
            kept = [row for row, segment in enumerate(batch) if not self._is_past_a_fault(segment)]
            words = {segment: layers.pop(segment) for segment in batch if segment in layers}
            self._store.add([batch[row] for row in kept], vectors[kept], words)

    def read_words(self, present: dict[str, Stamp]) -> int:
        """Runs OCR on each picture, page and segment's middle frame that has no words yet."""
        unread = without_words(self._store).items()
        wanted = sorted((id, each) for id, each in unread if present.get(each.name) == each.stamp)
        # A picture's tiles follow it, and are read with it.
        by_picture = groupby(wanted, lambda item: item[1]._replace(tile=None))
        pictures = [(whole, dict(parts)) for whole, parts in by_picture]
        if not pictures:
            return 0
        found = read_ahead(lambda each: self._words_in(*each), pictures, ahead=OCR_AT_ONCE - 1)
        done, bar = 0, tqdm(pictures, "reading words", disable=None)
        for (whole, _), texts in zip(bar, found, strict=True):
            if isinstance(texts, UserError):
                self._note(whole.name, texts)
                continue
            for id, text in texts.items():
                add_words(self._store, id, text)
            done += 1
        return done

    def _words_in(self, whole: Segment, parts: dict[int, Segment]) -> dict[int, str] | UserError:
        file = self._folder / whole.name
        try:
            picture = picture_of(file, whole)
            layer = [page_text(file, whole.page)] if whole.page else []
        except UserError as error:
            return error
        words, texts = ocr.recognise(picture), {}
        for id, part in parts.items():
            own = ocr.words_in(part.tile, words, picture.size) if part.tile else words
            texts[id] = " ".join([*layer, *(word.text for word in own)])
        return texts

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
                if segment.page:
                    bar.set_postfix_str(f"page {segment.page}", refresh=False)
                elif segment.end and segment.siblings > 1:
                    bar.set_postfix_str(f"{segment.end:.0f} s into a video")
                yield segment
            bar.set_postfix_str("", refresh=False)

    def _first_readable(self, segments: Iterator[Segment]) -> Segment | None:
        for segment in segments:
            try:
                picture_of(self._folder / segment.name, segment)
                return segment
            except UserError as error:
                self._skip(segment, error)
        return None

    def _skip(self, segment: Segment, error: UserError) -> None:
        if segment.name not in self._broken_at:
            self._broken_at[segment.name] = segment.place
            self._note(segment.name, error)
            if segment.page and segment.page > 1:
                self.failed[segment.name] += f" It is indexed up to page {segment.page - 1}."

    def _is_past_a_fault(self, segment: Segment) -> bool:
        """A file's saved segments have no gaps, since a later run goes on from their number."""
        return segment.place >= self._broken_at.get(segment.name, math.inf)

    def _note(self, name: str, error: UserError) -> None:
        cause = str(error).rpartition(f"{str(self._folder / name)!r}: ")[2]  # without the path
        self.failed[name] = cause[:1].upper() + cause[1:]
