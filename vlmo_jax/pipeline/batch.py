"""The arrays that one training step reads."""

from collections.abc import Iterator, Mapping
from typing import Any

import jax
from jaxtyping import Array, Bool, Float, Int, UInt8

from vlmo_jax.errors import UserError


class MissingInput(UserError, AttributeError, KeyError):
    """An objective read an array that none of its `inputs` makes."""

    __str__ = UserError.__str__  # KeyError's would put the message in quotes


class Batch(Mapping[str, Array]):
    """A row for each sample. `batch.frames` and `batch["frames"]` are the same array.

    It holds what the run's objectives list as their `inputs`. Below are the arrays of the
    built-in features, and a feature of your own adds more.
    """

    # Pictures and PicturePair. A picture is a clip of one frame.
    frames: UInt8[Array, "batch frames height width 3"]
    picture_id: Int[Array, "batch"]  # equal for equal content, as are the other ids
    # Captions and Questions
    tokens: Int[Array, "batch length"]
    lengths: Int[Array, "batch"]
    text_id: Int[Array, "batch"]
    # QueryPictures, whose `text_id` is that of the picture
    query_frames: UInt8[Array, "batch 1 height width 3"]
    # HardCaption
    caption_ids: Int[Array, "batch captions"]
    hard_tokens: Int[Array, "batch length"]
    hard_lengths: Int[Array, "batch"]
    hard_id: Int[Array, "batch"]
    hard_found: Bool[Array, "batch"]
    # MaskedWords and MaskedPatches
    masked_tokens: Int[Array, "batch length"]
    masked_positions: Int[Array, "batch slots"]
    masked_labels: Int[Array, "batch slots"]  # negative in a slot that is not used
    masked_patches: Bool[Array, "batch patches"]
    # AnswerScores and Label
    answer_scores: Float[Array, "batch answers"]
    label: Int[Array, "batch"]
    # SceneTextWords
    ocr_tokens: Int[Array, "batch words"]
    ocr_lengths: Int[Array, "batch"]
    ocr_boxes: Float[Array, "batch words 4"]
    ocr_found: Bool[Array, "batch"]
    # SignWords
    sign_tokens: Int[Array, "batch slots"]
    sign_boxes: Float[Array, "batch slots 4"]
    sign_starts: Bool[Array, "batch slots"]
    # Objects, Anchor and Tags
    objects_found: Bool[Array, "batch"]
    anchor: UInt8[Array, "batch 1 height width 3"]
    anchor_patches: Bool[Array, "batch patches"]
    tag_tokens: Int[Array, "batch length"]
    tag_lengths: Int[Array, "batch"]
    tag_words: Bool[Array, "batch length"]
    tag_id: Int[Array, "batch"]

    def __init__(self, arrays: Mapping[str, Any], skipped: tuple[str, ...] = ()) -> None:
        """`skipped` names the objectives that this batch's datasets cannot feed."""
        self._arrays = dict(arrays)
        self.skipped = skipped

    @property
    def size(self) -> int:
        """The number of rows."""
        return len(next(iter(self._arrays.values())))

    def negative_pairs(self) -> Bool[Array, "batch batch"]:
        """True where two rows share neither picture nor text, and so may be negatives."""
        other_picture = self.picture_id[:, None] != self.picture_id
        other_text = self.text_id[:, None] != self.text_id
        if "query_frames" not in self:
            return other_picture & other_text
        crossed = self.picture_id[:, None] == self.text_id  # one row's query is another's picture
        return other_picture & other_text & ~crossed & ~crossed.T

    def __getitem__(self, name: str) -> Array:
        if name not in self._arrays:
            raise MissingInput(
                f"The batch has no {name!r}, only {', '.join(self)}. Add the feature that makes "
                "it to the objective's `inputs`."
            )
        return self._arrays[name]

    def __getattr__(self, name: str) -> Array:
        if name.startswith("_"):  # pickle asks for these before __init__ has run
            raise AttributeError(name)
        return self[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __or__(self, more: Mapping[str, Any]) -> "Batch":
        return Batch({**self, **more}, self.skipped)


jax.tree_util.register_pytree_node(
    Batch,
    lambda batch: ((dict(batch),), batch.skipped),
    lambda skipped, children: Batch(children[0], skipped),
)


def as_batch(arrays: Mapping[str, Any]) -> Batch:
    return arrays if isinstance(arrays, Batch) else Batch(arrays)
