"""Pictures, clips and texts to vectors. Python, every command and validation embed through it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from vlmo_jax.distributed import hosts
from vlmo_jax.errors import UserError
from vlmo_jax.inference.fingerprint import fingerprint
from vlmo_jax.inference.runner import Method, Runner
from vlmo_jax.inference.small_vectors import Vectors, unit_length
from vlmo_jax.media.clips import sample_indices
from vlmo_jax.media.pictures import Picture
from vlmo_jax.models.model import Model
from vlmo_jax.parallel import read_ahead
from vlmo_jax.pipeline.record import Word
from vlmo_jax.storage.digests import digest

Item = TypeVar("Item")


class Visual(NamedTuple):
    """A picture or a clip, not yet decoded."""

    pictures: Sequence[Picture]  # one, or a clip's frames
    words: Sequence[Word] | None = None  # if the model reads scene text, None has OCR find it


class Embedded(NamedTuple):
    """The vectors of some items, in their order."""

    vectors: Vectors
    inputs: list[str]  # a digest of what the model was given for each


class Encoder:
    """Reads items on all cores while the devices work, and gives their vectors.

    Within a call of `texts` or `visuals`, items that are the same to the model get the very same
    vector, so that they tie. Where the runner spans hosts, all make those calls together.
    """

    def __init__(self, run: Runner, unit_length: bool = True) -> None:
        """Only ViSTA's average of two vectors is not of unit length by itself."""
        if run.config.vision and run.config.text:  # a lone tower gives its pooled output
            run.require_vectors("Embedding")
        self.run, self._unit_length = run, unit_length

    @cached_property
    def fingerprint(self) -> str:
        """Equal for two models whose vectors can be compared."""
        return fingerprint(self.run.config, self.run.params, self.run.tokenizer)

    def texts(self, texts: Sequence[str]) -> Vectors:
        if wrong := [text for text in texts if not isinstance(text, str)]:
            raise UserError(f"A text must be a string, not {type(wrong[0]).__name__}.")
        # Each is embedded once, among texts of its own length, so that little is padding.
        distinct = sorted(dict.fromkeys(texts), key=len)
        row_of = {text: row for row, text in enumerate(distinct)}
        embedded = self._embed(
            Model.encode_text, lambda n: self.run.text(distinct[n]), len(distinct)
        )
        return embedded.vectors[[row_of[text] for text in texts]]

    def visuals(self, read: Callable[[int], Visual], count: int) -> Embedded:
        """Of `read(0)` to `read(count - 1)`, which all have one number of frames."""
        return self._embed(
            Model.encode_visual, lambda number: self.run.visual(*read(number)), count
        )

    def stream(
        self,
        items: Iterable[Item],
        read: Callable[[Item], Visual],
        skip: Callable[[Item, UserError], None],
    ) -> Iterator[tuple[list[Item], Vectors]]:
        """Batch after batch of any mixture of pictures and clips, on this host alone.

        An item that cannot be read is passed to `skip`, before any later item is yielded.
        """

        def load(item: Item) -> tuple[Item, tuple | UserError]:
            try:
                return item, self.run.visual(*read(item))
            except UserError as error:
                return item, error.with_traceback(None)  # which would hold on to the pixels

        # A batch has rows of one shape, so pictures and clips wait apart, by their frames.
        waiting: dict[int, list[tuple[Item, tuple]]] = defaultdict(list)
        for item, row in read_ahead(load, items, ahead=2 * self.run.batch_size):
            if isinstance(row, UserError):
                skip(item, row)
                continue
            frames = len(row[0])
            waiting[frames].append((item, row))
            if len(waiting[frames]) * frames >= self.run.batch_size:
                yield self._embed_batch(waiting.pop(frames))
        yield from map(self._embed_batch, waiting.values())

    def _embed_batch(self, batch: list[tuple[Item, tuple]]) -> tuple[list[Item], Vectors]:
        items, rows = zip(*batch, strict=True)
        return list(items), self._finished(self.run(Model.encode_visual, rows, len(rows)))

    def _embed(self, method: Method, make_row: Callable[[int], tuple], count: int) -> Embedded:
        if not count:
            return Embedded(np.empty((0, self.run.config.embedding_width), np.float32), [])
        digests: dict[int, str] = {}

        def make_and_note(number: int) -> tuple:
            row = make_row(number)
            digests[number] = digest(*row)
            return row

        vectors = self._finished(self.run(method, make_and_note, count))
        if self.run.spans_hosts:  # each has then made only its own rows
            for of_one_host in hosts.gather(list(digests.items())):
                digests.update(of_one_host)
        inputs = [digests[number] for number in range(count)]
        # Rounding may depend on the batch that a row was in.
        last_with = {each: number for number, each in enumerate(inputs)}
        return Embedded(vectors[[last_with[each] for each in inputs]], inputs)

    def _finished(self, vectors: Vectors) -> Vectors:
        if not np.isfinite(vectors).all():
            raise UserError("The model gives vectors that are not finite. Use another checkpoint.")
        return unit_length(vectors) if self._unit_length else vectors


def shown_frames(stored: Sequence[bytes], count: int) -> Sequence[bytes]:
    """A record's picture, or so many evenly spaced frames of its clip."""
    if len(stored) <= 1:
        return stored
    return [stored[index] for index in sample_indices(len(stored), count)]
