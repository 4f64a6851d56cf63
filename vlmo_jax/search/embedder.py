"""An index's model: how it is recognised, and how it reads a segment."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Float

from vlmo_jax.errors import UserError
from vlmo_jax.inference.encoder import Encoder, Visual
from vlmo_jax.inference.model import open_runner
from vlmo_jax.inference.runner import Runner
from vlmo_jax.inference.sources import BEST
from vlmo_jax.media.pictures import Picture
from vlmo_jax.models.config import VisionConfig
from vlmo_jax.pipeline.record import encodable
from vlmo_jax.pretrained.settings import simpler_readings
from vlmo_jax.search.store import Header, Vectors
from vlmo_jax.storage.hub import local_or_hub

NONSENSE = (
    *("qzx vbnk", "jfkdls", "wug blick dax", "kxq zzt"),
    *("ptlm", "img_0042", "untitled", "xkcdq rwpl mnb"),
)


class Embedder:
    """Turns pictures, clips and words into unit vectors of the index's space."""

    def __init__(self, checkpoint: str, dtype: str = "auto") -> None:
        self.run, _ = open_runner(checkpoint, dtype=dtype)
        self.run.require("itc", "Search")
        self.encoder = Encoder(self.run)
        self.run.text("")  # refuses a model that has no tokenizer
        local = Path(checkpoint.removesuffix(BEST)).expanduser()
        best = BEST if checkpoint.endswith(BEST) else ""
        self.checkpoint = f"{local.resolve()}{best}" if local.exists() else checkpoint
        self.fingerprint = self._fingerprint(self.run.config.vision_side)

    @classmethod
    def of(
        cls, index: Path, header: Header, checkpoint: str = "", dtype: str = "auto"
    ) -> "Embedder":
        """The model that made the index, from where it was then or from `checkpoint`."""
        own = header.checkpoint
        try:
            embedder = cls(checkpoint or own, dtype)
        except UserError as error:
            if checkpoint:
                raise
            raise UserError(
                f"Cannot open the model of {index}. If it has moved, give its new place "
                f"with --checkpoint. {error}"
            ) from error
        if embedder.fingerprint != header.fingerprint:
            embedder._take_the_preprocessing_of(header)
        if embedder.fingerprint != header.fingerprint:
            changed = embedder.checkpoint == own
            cause = "which has changed since" if changed else f"and {checkpoint!r} is another model"
            raise UserError(
                f"{index} was made with {own!r}, {cause}. Give the same model with "
                "--checkpoint, or make a new index with another --out."
            )
        return embedder

    @cached_property
    def temperature(self) -> float:
        """The difference of cosines that is one logit to this model, as it learnt in training."""
        return float(np.exp(-np.asarray(self.run.params["itc_log_scale"], np.float32)))

    @cached_property
    def nonsense(self) -> Float[np.ndarray, "width"]:
        """The mean vector of texts that describe nothing."""
        return np.mean([self.text(text) for text in NONSENSE], axis=0)

    def visual(self, frames: Sequence[Picture]) -> Float[np.ndarray, "width"]:
        return self.encoder.visuals(lambda _: Visual(frames), 1).vectors[0]

    def text(self, text: str) -> Float[np.ndarray, "width"]:
        return self.texts([text])[0]

    def texts(self, texts: Sequence[str]) -> Vectors:
        return self.encoder.texts(texts)

    def notices(self, text: str) -> list[str]:
        """What the model cannot read of a query."""
        tokenizer, text = self.run.tokenizer, encodable(text)
        assert tokenizer
        notices = []
        if tokenizer.unreadable(text):
            notices.append(
                "The model cannot read most of this query, so its hits may have nothing to do with "
                "it. Use the model's language, or index with a multilingual model."
            )
        if tokenizer.share_cut([text]):
            notices.append(
                f"The model reads only the first {self.run.config.text_side.length} tokens (words "
                "or parts of words) of a query. The end of this one was left out."
            )
        return notices

    def matched(
        self, pictures: Iterable[Picture], count: int, text: str
    ) -> Float[np.ndarray, "count"]:
        """The ITM head's logit for "matched"."""
        rows = ((self.run.frames([picture]), *self.run.text(text)) for picture in pictures)
        return self.run("itm", rows, count).reshape(-1, 2)[:, 1]

    def _take_the_preprocessing_of(self, header: Header) -> None:
        """An index keeps the preprocessing that made its vectors, so that new ones match them."""
        folder = local_or_hub(self.checkpoint.removesuffix(BEST), "*processor_config.json")
        for vision in simpler_readings(folder, self.run.config.vision_side):
            if self._fingerprint(vision) == header.fingerprint:
                model = self.run.model.clone(config=replace(self.run.config, vision=vision))
                self.run = Runner(model, self.run.params, self.run.tokenizer)
                self.encoder = Encoder(self.run)
                self.fingerprint = header.fingerprint
                return

    def _fingerprint(self, vision: VisionConfig) -> str:
        """The same for a workdir and its export. Stored indexes depend on it: never change it."""
        reads = self.run.config.scene_text
        settings = vision.image_size, vision.crop, *vision.mean, *vision.std
        checksum = zlib.crc32(np.array(settings, "<f4").tobytes())
        checksum = zlib.crc32(reads.ranking.encode() if reads else b"", checksum)
        if reads and reads.late:  # these change the vectors, and are no weights
            checksum = zlib.crc32(f"{reads.gain} {reads.prompt}".encode(), checksum)
        for path, weight in sorted(flatten_dict(self.run.params).items()):
            if path != ("itc_bias",):  # it moves no vector, and released indexes were made without
                checksum = zlib.crc32(np.ascontiguousarray(weight, "<f4").data, checksum)
        return f"{checksum:08x}"
