"""A chunk of items to an Arrow table of their vectors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from vlmo_jax.embedding.drives import is_there
from vlmo_jax.embedding.items import Item, Items
from vlmo_jax.errors import UserError
from vlmo_jax.inference.encoder import Encoder, Visual, shown_frames
from vlmo_jax.inference.runner import Runner
from vlmo_jax.inference.small_vectors import Vectors, quantized, shortened
from vlmo_jax.media.clips import sample_indices
from vlmo_jax.media.ocr import ocr_engine
from vlmo_jax.media.pictures import Picture
from vlmo_jax.media.revisions import DECODER
from vlmo_jax.media.video import STORED_FRAMES, Video, read_frames
from vlmo_jax.pipeline.record import Record, encodable_name

OUR_COLUMNS = ("id", "embedding", "text", "text_embedding", "score", "split")


class Skipped(NamedTuple):
    """An item that could not be read."""

    number: int  # in its chunk
    id: str
    problem: str
    absent: bool  # whether its file is out of reach, and not just broken


class Notes(NamedTuple):
    """What there is to say of a chunk."""

    rows: int
    skipped: list[Skipped]
    unreadable: int  # texts that the tokenizer cannot read
    cut: int  # texts that are longer than the model reads


class Row(NamedTuple):
    """All of a row but its vectors."""

    id: str
    split: str
    text: str | None
    cells: tuple[str | None, ...]  # of the user's own columns


class TableMaker:
    """A row for each picture or clip, or where there are captions, for each of those.

    `embedding` is the picture's vector. Where the source or the model has no pictures, it is the
    text's.
    """

    def __init__(
        self,
        run: Runner,
        items: Items,
        frames: int = 0,
        dimensions: int | None = None,
        precision: str = "float32",
    ) -> None:
        config, self._run = run.config, run
        self.visuals = bool(config.vision) and items.has_visuals
        self.texts = bool(config.text) and items.has_texts
        if not (self.visuals or self.texts):
            kind, lacking = ("vision", "pictures") if config.vision else ("text", "texts")
            raise UserError(f"This is a {kind} model, and the source has no {lacking}.")
        self._encoder = Encoder(run)
        if self.texts:
            run.text("")  # refuses a model that has no tokenizer
        self._frames = run.clip_length(frames)
        self._dimensions, self._precision = dimensions, precision
        self._own_columns = _names_in_the_file(items.columns)
        # A trial refuses wrong dimensions before any work is done.
        trial = shortened(np.zeros((1, config.embedding_width), np.float32), dimensions)
        vector = self._column(trial).type
        fields = {"id": pa.string(), "embedding": vector}
        if self.texts:
            fields["text"] = pa.string()
        if self.texts and self.visuals:
            fields |= {"text_embedding": vector, "score": pa.float32()}
        if items.has_splits:
            fields["split"] = pa.string()
        self.schema = pa.schema(fields | dict.fromkeys(self._own_columns.values(), pa.string()))

    def description(self) -> dict[str, Any]:
        """The vectors of two files can be compared if this is equal for both."""
        return {
            "fingerprint": self._encoder.fingerprint,
            "dimensions": self._dimensions or self._run.config.embedding_width,
            "precision": self._precision,
        }

    def version(self) -> str:
        """Changes when anything does that the vectors depend on."""
        compute = self._run.model.compute
        settings = compute.dtype, compute.exact, DECODER, self._frames, self.schema.names
        return f"{self.description()} {settings} {self._own_columns}"

    def __call__(self, chunk: Sequence[Item]) -> tuple[pa.Table, Notes]:
        if self._run.config.scene_text and not all(item.ocr_done for item in chunk):
            ocr_engine()  # else a missing package would pass for one bad file after another
        loaded, visuals, skipped = self._read(chunk)
        rows = [row for of_one_item in loaded for row in of_one_item]
        visuals = np.repeat(visuals, list(map(len, loaded)), axis=0)
        texts = [row.text for row in rows]

        columns: dict[str, Any] = {
            "id": [row.id for row in rows],
            "split": [row.split for row in rows],
            "text": texts,
        }
        for number, name in enumerate(self._own_columns.values()):
            columns[name] = [row.cells[number] for row in rows]
        bare = np.array([text is None for text in texts], bool)
        written = [text for text in texts if text is not None]
        text_vectors = np.zeros((len(texts), visuals.shape[1]), np.float32)
        text_vectors[~bare] = self._encoder.texts(written)
        visuals = shortened(visuals, self._dimensions)
        text_vectors = shortened(text_vectors, self._dimensions)
        columns["embedding"] = self._column(visuals if self.visuals else text_vectors)
        # Zeros stand for no text, since PyArrow 18 cannot read a null list of a fixed size.
        columns["text_embedding"] = self._column(text_vectors)
        columns["score"] = pa.array(np.sum(visuals * text_vectors, axis=1), mask=bare)
        table = pa.table({name: columns[name] for name in self.schema.names}, self.schema)
        unreadable = sum(self._run.text_tokenizer.unreadable(text) for text in written)
        cut = round(self._run.text_tokenizer.share_cut(written) * len(written)) if written else 0
        return table, Notes(len(table), skipped, unreadable, cut)

    def _column(self, vectors: Vectors) -> pa.Array:
        stored = quantized(vectors, self._precision)
        return pa.FixedSizeListArray.from_arrays(stored.ravel(), stored.shape[1])

    def _read(self, chunk: Sequence[Item]) -> tuple[list[list[Row]], Vectors, list[Skipped]]:
        """Each good item's rows and its picture's vector, and the bad ones. It holds few pixels."""
        loaded: dict[int, list[Row]] = {}
        problems: dict[int, str] = {}
        vectors = np.zeros((len(chunk), self._run.config.embedding_width), np.float32)

        def read(number: int) -> Visual:
            loaded[number], visual = self._load(chunk[number])
            return visual

        def skip(number: int, error: UserError) -> None:
            problems[number] = str(error)

        if self.visuals:
            for numbers, batch in self._encoder.stream(range(len(chunk)), read, skip):
                vectors[numbers] = batch
        else:
            for number in range(len(chunk)):
                try:
                    read(number)
                except UserError as error:
                    skip(number, error)
        good = sorted(loaded.keys() - problems.keys())
        skipped = []
        for number, problem in problems.items():
            item = chunk[number]
            absent = not all(map(is_there, item.files))
            skipped.append(Skipped(number, item.name, encodable_name(problem), absent))
        return [loaded[number] for number in good], vectors[good], skipped

    def _load(self, item: Item) -> tuple[list[Row], Visual]:
        record = item.read()
        if isinstance(record, str):
            raise UserError(record)
        frames: Sequence[Picture] = shown_frames(record.frames, self._frames)
        if self.visuals and item.video:
            frames = self._shown_frames_of(item.video)
        if self.visuals and not frames:
            raise UserError("It has no picture.")
        if not self.visuals and not any(record.captions):
            raise UserError("It has no text.")
        words = record.scene_text if item.ocr_done else None
        return self._rows(record, item.split), Visual(frames, words)

    def _rows(self, record: Record, split: str) -> list[Row]:
        rows = []
        for number, caption in enumerate(record.captions or [""]):
            own = (record.columns.get(name) for name in self._own_columns)  # a split may lack one
            cells = tuple((column[number] or None) if column else None for column in own)
            rows.append(Row(record.id, split, (caption or None) if self.texts else None, cells))
        with_text = [row for row in rows if row.text]
        # A row with no text stays only for cells of its own, as when two products share a photo.
        seen = {row.cells for row in with_text}
        others = dict.fromkeys(row for row in rows if row.cells not in seen)
        return [*with_text, *others] if self.visuals else with_text

    def _shown_frames_of(self, video: Video) -> list[Picture]:
        """Of the frames that a dataset would store, only those that the model would be shown."""

        def shown(stored: int) -> Sequence[int]:
            return sample_indices(stored, self._frames) if stored > 1 else [0]

        return list(read_frames(video, STORED_FRAMES, shown, self._run.least_side))


def _names_in_the_file(columns: Sequence[str]) -> dict[str, str]:
    """A user's `id` becomes `source_id`. So does `ID`, since SQL ignores letter case."""
    taken, names = set(OUR_COLUMNS), {}
    for column in dict.fromkeys(columns):
        name = column
        while name.lower() in taken:
            name = f"source_{name}"
        names[column] = name
        taken.add(name.lower())
    return names
