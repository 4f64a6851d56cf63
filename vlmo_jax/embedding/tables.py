"""A chunk of items to an Arrow table of their vectors."""

import zlib
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
import pyarrow as pa
from jaxtyping import Float

from vlmo_jax.embedding.items import Item, Items
from vlmo_jax.errors import UserError
from vlmo_jax.inference.runner import Runner
from vlmo_jax.media.clips import sample_indices
from vlmo_jax.media.ocr import ocr_engine
from vlmo_jax.pipeline.datasets import read_ahead
from vlmo_jax.pipeline.record import encodable

Vectors = Float[np.ndarray, "items width"]


class Embedded(NamedTuple):
    """A chunk's rows, and what went wrong in it."""

    table: pa.Table
    skipped: list[dict[str, str]]  # each with `id` and `problem`
    unreadable: int  # texts that the tokenizer cannot read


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
        if config.vision and config.text:  # a lone tower gives its pooled output
            run.require("itc", "Embedding")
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
        run = self._run
        tokenizer = run.tokenizer.to_json() if run.tokenizer else ""
        described = (
            run.config,
            run.model.compute.dtype,
            self._frames,
            self.schema.names,
            tokenizer,
        )
        checksum = zlib.crc32(repr(described).encode())
        for weight in jax.tree.leaves(run.params):
            checksum = zlib.crc32(np.asarray(weight).tobytes(), checksum)
        return f"{checksum:08x}"

    def __call__(self, chunk: Sequence[Item]) -> Embedded:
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
        if written:
            rows = map(self._run.text, written)
            text_vectors[~bare] = _unit(self._run("encode_text", rows, len(written)))
        columns["embedding"] = _column(visuals[owners] if self.visuals else text_vectors)
        # Zeros stand for no text, since PyArrow 18 cannot read a null list of a fixed size.
        columns["text_embedding"] = _column(text_vectors)
        columns["score"] = pa.array(np.sum(visuals[owners] * text_vectors, axis=1), mask=bare)
        table = pa.table({name: columns[name] for name in self.schema.names}, self.schema)
        unreadable = sum(self._run.text_tokenizer.unreadable(text) for text in written)
        return Embedded(table, skipped, unreadable)

    def _read(self, chunk: Sequence[Item]) -> tuple[list[Loaded], Vectors, list[dict[str, str]]]:
        """The good items with their pictures' vectors, and the bad ones. It holds few pixels."""
        loaded: list[Loaded] = []
        skipped = []
        vectors = np.zeros((len(chunk), self._run.config.embedding_width), np.float32)
        waiting: dict[int, dict[int, tuple]] = defaultdict(dict)  # rows, by their number of frames

        def embed(rows: dict[int, tuple]) -> None:
            if rows:
                vectors[list(rows)] = _unit(self._run("visual_vector", rows.values(), len(rows)))
                rows.clear()

        results = read_ahead(lambda number: self._load(chunk[number]), len(chunk))
        for item, result in zip(chunk, results, strict=True):
            if isinstance(result, str):
                skipped.append({"id": encodable(item.name), "problem": encodable(result)})
                continue
            each, row = result
            if row:
                alike = waiting[len(row[0])]
                alike[len(loaded)] = row
                if len(alike) == self._run.batch_size:
                    embed(alike)
            loaded.append(each)
        for rows in waiting.values():
            embed(rows)
        return loaded, vectors[: len(loaded)], skipped

    def _load(self, item: Item) -> tuple[Loaded, tuple] | str:
        """The item and its row for the model, or what is wrong with it."""
        record = item.read()
        if isinstance(record, str):
            return record
        loaded = Loaded(record.id, item.split, record.captions)
        if not self.visuals:
            return (loaded, ()) if record.captions else "It has no text."
        stored = len(record.frames)
        if not stored:
            return "It has no picture."
        chosen = sample_indices(stored, self._frames if stored > 1 else 1)
        words = record.scene_text if item.ocr_done else None
        try:
            return loaded, self._run.visual([record.frames[index] for index in chosen], words)
        except UserError as error:
            return str(error)


def _unit(vectors: Vectors) -> Vectors:
    if not np.isfinite(vectors).all():
        raise UserError("The model gives vectors that are not finite. Use another checkpoint.")
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _column(vectors: Vectors) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(vectors.ravel(), vectors.shape[1])
