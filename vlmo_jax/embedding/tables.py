"""A chunk of items to an Arrow table of their vectors."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from vlmo_jax.embedding.drives import is_there
from vlmo_jax.embedding.items import Item, Items
from vlmo_jax.errors import UserError
from vlmo_jax.inference.encoder import Encoder, Vectors, Visual, shown_frames
from vlmo_jax.inference.runner import Runner
from vlmo_jax.media.clips import sample_indices
from vlmo_jax.media.ocr import ocr_engine
from vlmo_jax.media.pictures import Picture
from vlmo_jax.media.revisions import DECODER
from vlmo_jax.media.video import STORED_FRAMES, Video, read_frames
from vlmo_jax.pipeline.record import encodable_name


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


class Loaded(NamedTuple):
    """An item that could be read, without its pixels."""

    id: str
    split: str
    captions: Sequence[str]


class TableMaker:
    """A row for each picture or clip, or where there are captions, for each of those.

    `embedding` is the picture's vector. Where the source or the model has no pictures, it is the
    text's.
    """

    def __init__(self, run: Runner, items: Items, frames: int = 0) -> None:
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
        vector = pa.list_(pa.float32(), config.embedding_width)
        fields = {"id": pa.string(), "embedding": vector}
        if self.texts:
            fields["text"] = pa.string()
        if self.texts and self.visuals:
            fields |= {"text_embedding": vector, "score": pa.float32()}
        if items.has_splits:
            fields["split"] = pa.string()
        self.schema = pa.schema(fields)

    def version(self) -> str:
        """Changes when anything does that the vectors depend on."""
        compute = self._run.model.compute
        settings = compute.dtype, compute.exact, DECODER, self._frames, self.schema.names
        return f"{self._encoder.fingerprint} {settings}"

    def __call__(self, chunk: Sequence[Item]) -> tuple[pa.Table, Notes]:
        if self._run.config.scene_text and not all(item.ocr_done for item in chunk):
            ocr_engine()  # else a missing package would pass for one bad file after another
        loaded, visuals, skipped = self._read(chunk)
        owners, texts = [], []  # of each row
        for number, each in enumerate(loaded):
            captions: Sequence[str | None] = each.captions if self.texts else ()
            for caption in captions or [None]:
                owners.append(number)
                texts.append(caption)

        columns: dict[str, Any] = {
            "id": [loaded[owner].id for owner in owners],
            "split": [loaded[owner].split for owner in owners],
            "text": texts,
        }
        bare = np.array([text is None for text in texts], bool)
        written = [text for text in texts if text is not None]
        text_vectors = np.zeros((len(texts), visuals.shape[1]), np.float32)
        text_vectors[~bare] = self._encoder.texts(written)
        columns["embedding"] = _column(visuals[owners] if self.visuals else text_vectors)
        # Zeros stand for no text, since PyArrow 18 cannot read a null list of a fixed size.
        columns["text_embedding"] = _column(text_vectors)
        columns["score"] = pa.array(np.sum(visuals[owners] * text_vectors, axis=1), mask=bare)
        table = pa.table({name: columns[name] for name in self.schema.names}, self.schema)
        unreadable = sum(self._run.text_tokenizer.unreadable(text) for text in written)
        cut = round(self._run.text_tokenizer.share_cut(written) * len(written)) if written else 0
        return table, Notes(len(table), skipped, unreadable, cut)

    def _read(self, chunk: Sequence[Item]) -> tuple[list[Loaded], Vectors, list[Skipped]]:
        """The good items with their pictures' vectors, and the bad ones. It holds few pixels."""
        loaded: dict[int, Loaded] = {}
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

    def _load(self, item: Item) -> tuple[Loaded, Visual]:
        record = item.read()
        if isinstance(record, str):
            raise UserError(record)
        frames: Sequence[Picture] = shown_frames(record.frames, self._frames)
        if self.visuals and item.video:
            frames = self._shown_frames_of(item.video)
        if self.visuals and not frames:
            raise UserError("It has no picture.")
        if not self.visuals and not record.captions:
            raise UserError("It has no text.")
        words = record.scene_text if item.ocr_done else None
        return Loaded(record.id, item.split, record.captions), Visual(frames, words)

    def _shown_frames_of(self, video: Video) -> list[Picture]:
        """Of the frames that a dataset would store, only those that the model would be shown."""

        def shown(stored: int) -> Sequence[int]:
            return sample_indices(stored, self._frames) if stored > 1 else [0]

        return list(read_frames(video, STORED_FRAMES, shown, self._run.least_side))


def _column(vectors: Vectors) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
