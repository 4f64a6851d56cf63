"""Runs a model's methods over any number of rows, in batches of one shape on all local devices."""

import os
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property, partial
from itertools import islice
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxtyping import Array, Float, UInt8
from tqdm.auto import tqdm

from vlmo_jax.errors import UserError
from vlmo_jax.models.layers import Params
from vlmo_jax.models.model import Model
from vlmo_jax.pipeline.clips import MAX_FRAMES, default_frames
from vlmo_jax.pipeline.pictures import Picture, fit, open_picture
from vlmo_jax.pipeline.record import Word, encodable
from vlmo_jax.pipeline.scene_text import encode_words, recognise
from vlmo_jax.pipeline.tokenizer import Tokenizer

ROWS_PER_DEVICE = 32
HEAD_TRAINED_BY = {
    "itc": "loss.itc",
    "itm": "loss.itm",
    "vqa": "the vlmo_vqa config",
    "nlvr2": "the vlmo_nlvr2 config",
}


def use_compile_cache() -> None:
    """Keeps compiled programs on disk, in JAX_COMPILATION_CACHE_DIR if that is set."""
    if jax.config.values["jax_compilation_cache_dir"] is None:
        root = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser()
        jax.config.update("jax_compilation_cache_dir", str(root / "vlmo_jax"))


@partial(jax.jit, static_argnums=(0, 1))
def _apply(model: Model, method: str, params: Params, *inputs: Array) -> Array:
    outputs: Any = model.apply({"params": params}, *inputs, method=method)
    return outputs["itc"] if isinstance(outputs, dict) else outputs


class Runner:
    def __init__(
        self, model: Model, params: Params, tokenizer: Tokenizer | None, batch_size: int = 0
    ) -> None:
        mesh = Mesh(np.array(jax.local_devices()), ("data",))
        self.model, self.config, self.tokenizer = model, model.config, tokenizer
        self.params = jax.device_put(params, NamedSharding(mesh, PartitionSpec()))
        self._by_row, self._devices = NamedSharding(mesh, PartitionSpec("data")), mesh.size
        self._batch_size = batch_size or ROWS_PER_DEVICE * mesh.size

    def require(self, head: str, purpose: str) -> None:
        if head not in self.config.heads:
            raise UserError(
                f"{purpose} needs a model with an {head.upper()} head, and this one's heads are: "
                f"{', '.join(self.config.heads) or 'none'}. Train one with {HEAD_TRAINED_BY[head]}."
            )

    def frames(self, pictures: Iterable[Picture]) -> UInt8[np.ndarray, "frames height width 3"]:
        if not self.config.vision:
            raise UserError("This is a text model: it reads no pictures.")
        return np.stack([fit(open_picture(each), self.config.vision) for each in pictures])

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
        """A row for `visual_vector`. If the model needs `words` and has none, OCR finds them."""
        frames = self.frames(pictures)
        if not self.config.scene_text:
            return (frames,)
        if words is None:
            words = recognise(open_picture(pictures[len(pictures) // 2]))
        return frames, *encode_words(words, self._ocr_tokenizer)

    @cached_property
    def _ocr_tokenizer(self) -> Tokenizer:
        assert self.config.scene_text
        return self._text_tokenizer().with_length(self.config.scene_text.encoder.length)

    def _text_tokenizer(self) -> Tokenizer:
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
        return self._text_tokenizer()(encodable(text))[:2]

    def __call__(
        self, method: str, rows: Iterable[tuple], count: int
    ) -> Float[np.ndarray, "count outputs"]:
        """`method` of the model on `count` rows, each a tuple of its arguments."""
        outputs, done = np.empty((0, 0), np.float32), 0
        for block in self.blocks(method, rows, count):
            if not done:
                outputs = np.empty((count, block.shape[1]), np.float32)
            outputs[done : done + len(block)] = block
            done += len(block)
        return outputs

    def once(self, method: str, *row: np.ndarray, **options: Any) -> np.ndarray:
        """`method` on a single row."""
        apply = partial(self.model.apply, method=method, **options)
        return np.asarray(jax.jit(apply)({"params": self.params}, *(x[None] for x in row))[0])

    def blocks(self, method: str, rows: Iterable[tuple], count: int) -> Iterator[np.ndarray]:
        """The same, a batch at a time. The devices work on one while the next is being read."""
        # A few rows go in a small batch; powers of two keep the number of compilations low.
        size = min(self._batch_size, 1 << max(count - 1, 0).bit_length())
        size += -size % self._devices
        rows = iter(tqdm(rows, method, count, leave=False, disable=None, delay=3))
        running = []
        while batch := list(islice(rows, size)):
            padded = batch + batch[-1:] * (size - len(batch))
            inputs = jax.device_put([np.stack(c) for c in zip(*padded, strict=True)], self._by_row)
            running.append((_apply(self.model, method, self.params, *inputs), len(batch)))
            if len(running) > 1:
                outputs, real = running.pop(0)
                yield np.asarray(outputs)[:real]
        yield from (np.asarray(outputs)[:real] for outputs, real in running)
