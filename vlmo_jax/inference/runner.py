"""Runs a model's methods over any number of rows, in batches of a few shapes on many devices."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property
from itertools import accumulate, islice
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, Int, UInt8
from PIL import Image
from tqdm.auto import tqdm

from vlmo_jax.checkpoints.provenance import Provenance
from vlmo_jax.distributed import hosts
from vlmo_jax.distributed.compile_cache import use_compile_cache
from vlmo_jax.errors import UserError
from vlmo_jax.media.clips import MAX_FRAMES, default_frames
from vlmo_jax.media.ocr import recognise
from vlmo_jax.media.pictures import Picture, open_picture
from vlmo_jax.media.resizing import fit, least_side
from vlmo_jax.media.video import read_clip
from vlmo_jax.models.compiler import compiler_options
from vlmo_jax.models.layers import Params, replicate
from vlmo_jax.models.model import Model, with_rounded_kernels
from vlmo_jax.objectives.similarity import SimilarityObjective
from vlmo_jax.parallel import read_ahead
from vlmo_jax.pipeline.padding import needed_length
from vlmo_jax.pipeline.record import Word, encodable
from vlmo_jax.pipeline.scene_text import encode_words
from vlmo_jax.pipeline.tokenizer import Tokenizer

# The rows in order, or a function that makes row n. On many hosts only a function will do, since
# each host makes just its own rows. All get every result.
Rows = Iterable[tuple] | Callable[[int], tuple]

ROWS_PER_DEVICE = 32
PADDING_ON_A_CPU = 1 / 16  # the most, as a share of a call's rows
Method = Callable[..., Any]  # of the bound model and some columns, to arrays with a row for each


def apply_method(
    model: Model, method: Method, mesh: Mesh, params: Params, *inputs: Any, **options: Array
) -> Any:
    with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):
        return jax.tree.map(replicate, method(model.bind({"params": params}), *inputs, **options))


class Runner:
    """A model with its weights on the devices, and the way from pictures and texts to its rows."""

    def __init__(
        self,
        model: Model,
        params: Params,
        tokenizer: Tokenizer | None,
        batch_size: int = 0,
        mesh: Mesh | None = None,
    ) -> None:
        """It uses this host's devices or, given the `mesh` that `params` lie on, all of that."""
        self.model, self.config, self.tokenizer = model, model.config, tokenizer
        self._mesh = mesh or Mesh(np.array(jax.local_devices()), ("data",))
        everywhere = NamedSharding(self._mesh, PartitionSpec())
        self.params = params if mesh else jax.device_put(params, everywhere)
        self._rounded_params = with_rounded_kernels(self.params, model)
        self._by_row = NamedSharding(self._mesh, PartitionSpec(self._mesh.axis_names))
        self.step: int | None = None  # of the run that trained the weights, where that is known
        self.similarity: SimilarityObjective | None = None  # if it ranks, in place of the vectors
        self.provenance = Provenance()  # for the card of an export
        self._rows_at_once = batch_size
        options = compiler_options(jax.default_backend(), model.compute)
        self._apply = jax.jit(apply_method, static_argnums=(0, 1, 2), compiler_options=options)

    def on_all_hosts(self) -> "Runner":
        if jax.process_count() == 1:
            return self
        use_compile_cache(all_hosts=True)
        mesh = Mesh(np.array(jax.devices()), ("data",))
        params = hosts.to_devices(NamedSharding(mesh, PartitionSpec()), jax.device_get(self.params))
        runner = Runner(self.model, params, self.tokenizer, self._rows_at_once, mesh)
        runner.step, runner.similarity = self.step, self.similarity
        return runner

    @property
    def spans_hosts(self) -> bool:
        return self._mesh.is_multi_process

    @property
    def batch_size(self) -> int:
        return self._rows_at_once or ROWS_PER_DEVICE * self._mesh.size

    def require_vectors(self, purpose: str) -> None:
        if not self.config.has_vectors:
            raise UserError(
                f"{purpose} needs a dual encoder, whose pictures and texts share a space. Train "
                "one with loss.itc. A model that was trained with only a similarity of its own "
                "has no vectors, and is scored with `load(..., objectives=)` or `eval --config`."
            )

    def refuse_own_similarity(self, purpose: str) -> None:
        if self.similarity:
            raise UserError(
                f"{purpose} works on vectors, and this model ranks by the similarity of "
                f"{self.similarity.name!r}. Leave one of them out."
            )

    def require_head(self, name: str, purpose: str) -> None:
        """`name` is that of the built-in objective which brings it."""
        if name not in self.config.heads:
            raise UserError(
                f"{purpose} needs a model that was trained with loss.{name}, and this one's heads "
                f"are: {', '.join(self.config.heads) or 'none'}."
            )

    def frames(self, pictures: Iterable[Picture]) -> UInt8[np.ndarray, "frames height width 3"]:
        if not self.config.vision:
            raise UserError("This is a text model: it reads no pictures.")
        vision, exact = self.config.vision, self.model.compute.exact
        images = (open_picture(each, self.least_side) for each in pictures)
        return np.stack([fit(image, vision, exact) for image in images])

    def clip(self, file: str | os.PathLike, frames: int) -> list[Image.Image]:
        """So many evenly spaced frames of a video."""
        return read_clip(file, frames, least_side=self.least_side)

    @property
    def least_side(self) -> int:
        """The pixels that each side of a picture or a frame has to keep when it is decoded."""
        config = self.config
        if not config.vision or config.scene_text or config.sign_slots:  # OCR needs them all
            return 0
        return least_side(config.vision, self.model.compute.exact)

    def clip_length(self, frames: int = 0) -> int:
        """How many frames to take of a clip: `frames` if the model can, else with 0 its own."""
        if not 0 <= frames <= MAX_FRAMES:
            raise UserError(f"frames must be from 1 to {MAX_FRAMES}, not {frames}.")
        if 0 < (known := self.config.vision.stack.frames if self.config.vision else 0) < frames:
            raise UserError(
                f"This model knows clips of up to {known} frames, not {frames}. Fine-tuning with "
                f"--config.video.frames={frames} grows it."
            )
        return frames or default_frames(self.config.vision)

    def visual(self, pictures: Sequence[Picture], words: Sequence[Word] | None = None) -> tuple:
        """A row for `encode_visual`. If the model needs `words` and has none, OCR finds them."""
        if not self.config.scene_text:
            return (self.frames(pictures),)
        if words is None:  # OCR needs all the pixels, which then serve the model too
            pictures = images = [open_picture(each) for each in pictures]
            words = recognise(images[len(images) // 2])
        scene_text = encode_words(words, self._ocr_tokenizer, self.config.scene_text)
        return self.frames(pictures), *scene_text

    @cached_property
    def _ocr_tokenizer(self) -> Tokenizer:
        assert self.config.scene_text
        return self.text_tokenizer.with_length(self.config.scene_text.encoder.length)

    @property
    def text_tokenizer(self) -> Tokenizer:
        """The tokenizer, or the reason why there is none."""
        if not self.config.text:
            raise UserError("This is a vision model: it reads no text.")
        if not self.tokenizer:
            raise UserError(
                "The model has no tokenizer. Put its tokenizer.json beside the weights."
            )
        return self.tokenizer

    def text(self, text: str) -> tuple[np.ndarray, np.int32]:
        if not isinstance(text, str):
            raise UserError(f"A text must be a string, not {type(text).__name__}.")
        return self.text_tokenizer(encodable(text))[:2]

    def __call__(
        self, method: Method, rows: Rows, count: int
    ) -> Float[np.ndarray, "count outputs"]:
        """`method` of the model on `count` rows, each a tuple of its arguments."""
        outputs, done = np.empty((0, 0), np.float32), 0
        for block in self.blocks(method, rows, count):
            if not done:
                outputs = np.empty((count, block.shape[1]), np.float32)
            outputs[done : done + len(block)] = block
            done += len(block)
        return outputs

    def joined(self, method: Method, rows: Rows, count: int) -> Any:
        """The same, for a method that gives any tree of arrays. There must be a row."""
        return jax.tree.map(lambda *parts: np.concatenate(parts), *self.blocks(method, rows, count))

    def blocks(self, method: Method, rows: Rows, count: int) -> Iterator[Any]:
        """The same, a batch at a time. The devices work on one while the next is being read."""
        # On an accelerator, padding costs less than compiling another size.
        padding = count * PADDING_ON_A_CPU if jax.default_backend() == "cpu" else self.batch_size
        sizes = batch_sizes(count, self.batch_size, self._mesh.size, padding)
        own_rows = {size: hosts.rows_of_host(self._by_row, size) for size in set(sizes)}
        starts = accumulate(sizes, initial=0)
        batches = [start + own_rows[size] for start, size in zip(starts, sizes, strict=False)]
        if callable(rows):
            numbers = (int(number) for batch in batches for number in _unpadded(batch, count))
            rows = read_ahead(rows, numbers, ahead=2 * self.batch_size)
        rows, running = iter(rows), None
        hidden = None if hosts.is_leader() else True
        for own in tqdm(
            batches, method.__name__, leave=False, disable=hidden, delay=3, unit="batch"
        ):
            batch = list(islice(rows, len(_unpadded(own, count))))
            batch += batch[-1:] * (len(own) - len(batch))
            columns = list(jax.tree.map(lambda *column: np.stack(column), *batch))
            earlier, running = running, self._run_batch(method, columns)
            if earlier is not None:
                yield jax.tree.map(np.asarray, earlier)
        if running is not None:
            yield jax.tree.map(lambda each: np.asarray(each)[: count - sum(sizes[:-1])], running)

    def against(self, method: Method, rows: Any, others: Any) -> Float[np.ndarray, "rows others"]:
        """`method(model, rows, others)` for two trees of arrays, with a batch of rows at a time."""
        count = len(jax.tree.leaves(rows)[0])
        size = batch_sizes(count, self.batch_size, self._mesh.size, self.batch_size)[0]
        own = hosts.rows_of_host(self._by_row, size)
        others = hosts.to_devices(NamedSharding(self._mesh, PartitionSpec()), others)

        def from_row(start: int) -> np.ndarray:
            padded = jax.tree.map(lambda each: each.take(start + own, 0, mode="clip"), rows)
            inputs = hosts.to_devices(self._by_row, padded), others
            scores = self._apply(self.model, method, self._mesh, self._rounded_params, *inputs)
            return np.asarray(scores, np.float32)

        return np.concatenate([from_row(start) for start in range(0, count, size)])[:count]

    def _run_batch(self, method: Method, columns: list[Any]) -> Any:
        """`columns` are the method's arguments, for this host's rows."""
        if method is Model.encode_text:
            columns[0] = columns[0][:, : needed_length(columns[1], self.config.text_side)]
        return self._on_devices(method, columns)

    def _on_devices(self, method: Method, columns: list[Any], **named: np.ndarray) -> Any:
        inputs, options = hosts.to_devices(self._by_row, (columns, named))
        return self._apply(self.model, method, self._mesh, self._rounded_params, *inputs, **options)


def batch_sizes(count: int, most: int, devices: int, padding: float) -> list[int]:
    """Full batches, and then powers of two, since each size is compiled.

    The last is padded if that adds at most `padding` rows, and else it is split. All are multiples
    of the `devices`.
    """

    def dealt(size: int) -> int:
        return size + -size % devices

    full, rest = divmod(count, dealt(most))
    sizes = [dealt(most)] * full
    if full and rest and dealt(most) - rest <= padding:  # that size is compiled already
        return [*sizes, dealt(most)]
    while rest > 0:
        above = 1 << (rest - 1).bit_length()
        sizes.append(dealt(min(above, most) if min(above, most) - rest <= padding else above // 2))
        rest -= sizes[-1]
    return sizes


def _unpadded(numbers: Int[np.ndarray, "rows"], count: int) -> Int[np.ndarray, "fewer"]:
    """The rows that exist. A host whose share is all padding takes the last row to pad with."""
    return np.unique(np.minimum(numbers, count - 1))
