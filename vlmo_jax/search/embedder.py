"""An index's model: how it is recognised, and how it reads a segment."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

import numpy as np
from jaxtyping import Float

from vlmo_jax.errors import UserError
from vlmo_jax.inference.encoder import Encoder, Visual
from vlmo_jax.inference.fused import Pairs, picture_row
from vlmo_jax.inference.model import open_runner
from vlmo_jax.inference.runner import Runner
from vlmo_jax.inference.sources import BEST
from vlmo_jax.media.pictures import Picture
from vlmo_jax.objectives.base import Objective
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.record import encodable
from vlmo_jax.search.migration import model_with_checksum
from vlmo_jax.search.store.database import Vectors
from vlmo_jax.search.store.formats import Header
from vlmo_jax.storage.hub import pinned

NONSENSE = (
    *("qzx vbnk", "jfkdls", "wug blick dax", "kxq zzt"),
    *("ptlm", "img_0042", "untitled", "xkcdq rwpl mnb"),
)


class Embedder:
    """Turns pictures, clips and words into unit vectors of the index's space."""

    def __init__(
        self,
        checkpoint: str,
        dtype: str = "auto",
        run: Runner | None = None,
        objectives: Sequence[Objective] = (),
    ) -> None:
        """`run` takes the place of the model that the checkpoint gives."""
        self.checkpoint = _lasting_name(checkpoint)
        self.run = run or open_runner(self.checkpoint, dtype=dtype, objectives=objectives)[0]
        self.run.require_vectors("Search")
        if self.run.config.text:  # a lone vision tower that was trained on pairs finds pictures
            self.run.text("")  # refuses a model that has no tokenizer
        self.encoder = Encoder(self.run)
        # Today's reading of the checkpoint, where this is an earlier one. None if it is refused.
        self.today: Embedder | None = self

    @classmethod
    def of(
        cls,
        index: Path,
        header: Header,
        checkpoint: str = "",
        dtype: str = "auto",
        objectives: Sequence[Objective] = (),
    ) -> "Embedder":
        """The model that made the index, from where it was then or from `checkpoint`."""
        own = header.checkpoint
        try:
            embedder = cls(checkpoint or own, dtype, objectives=objectives)
        except UserError as error:
            with suppress(UserError):
                if earlier := cls._with_checksum(header, checkpoint or own, dtype, today=None):
                    return earlier
            if checkpoint:
                raise
            raise UserError(
                f"Cannot open the model of {index}. If it has moved, give its new place "
                f"with --checkpoint. {error}"
            ) from error
        if embedder.fingerprint == header.fingerprint:
            return embedder
        if earlier := cls._with_checksum(header, embedder.checkpoint, dtype, today=embedder):
            return earlier
        changed = not checkpoint or embedder.checkpoint == own
        cause = "which has changed since" if changed else f"and {checkpoint!r} is another model"
        raise UserError(
            f"{index} was made with {own!r}, {cause}. Give the same model with "
            "--checkpoint, or make a new index with another --out."
        )

    @classmethod
    def _with_checksum(
        cls, header: Header, checkpoint: str, dtype: str, today: "Embedder | None"
    ) -> "Embedder | None":
        """The checkpoint as it was read for an index of format 1 or 2, if it made that index."""
        if not header.has_checksum:
            return None
        run = model_with_checksum(
            header.fingerprint, today.run if today else None, checkpoint, dtype
        )
        if not run:
            return None
        if today and run is today.run:
            return today
        earlier = cls(checkpoint, dtype, run)
        earlier.today = today
        return earlier

    @property
    def fingerprint(self) -> str:
        return self.encoder.fingerprint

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
        tokenizer, text = self.run.text_tokenizer, encodable(text)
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
        self, picture: Callable[[int], Picture], count: int, text: str
    ) -> Float[np.ndarray, "count"]:
        """The ITM head's logit for "matched"."""

        def row(number: int) -> Batch:
            return picture_row(self.run, Visual([picture(number)]))

        pairs = Pairs(self.run, row, [False] * count, [text])
        return pairs.matched(np.arange(count), np.zeros(count, int))[:, 1]


def _lasting_name(checkpoint: str) -> str:
    """One that means the same from another working folder, and after the hub's next commit."""
    name = checkpoint.removesuffix(BEST)
    local = Path(name).expanduser()
    lasting = str(local.resolve()) if name and local.exists() else pinned(name)
    return lasting + checkpoint.removeprefix(name)
