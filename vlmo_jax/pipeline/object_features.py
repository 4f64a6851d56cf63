"""OA-Trans's inputs: the objects of an anchor frame, as a masked picture and as tags."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from vlmo_jax.pipeline.feature import Feature, Row, Stage, content_id
from vlmo_jax.pipeline.features import Captions, Pictures
from vlmo_jax.pipeline.objects import blanked, choose_anchor, choose_objects, touched_patches

if TYPE_CHECKING:
    from vlmo_jax.pipeline.datasets import Split
    from vlmo_jax.pipeline.sample import Sample


@dataclass(frozen=True)
class Objects(Feature):
    """`objects_found`. It chooses the anchor frame and its objects for the features below."""

    stage = Stage.OBJECTS
    requires = (Pictures(),)

    def read(self, sample: Sample) -> Row:
        options, detected = sample.context.objects, sample.record.objects
        sample.anchor = choose_anchor(detected, sample.frame_numbers, options.shift, sample.rng)
        in_anchor = [each for each in detected if each.frame == sample.anchor]
        sample.objects = choose_objects(in_anchor, sample.view, options, sample.rng)
        return {"objects_found": np.array(bool(sample.objects))}

    def lacking(self, split: Split) -> str:
        return "" if split.has_objects else "objects, which `vlmo annotate NAME --objects` adds"


@dataclass(frozen=True)
class Anchor(Feature):
    """`anchor`, the frame with all but its objects blanked, and the `anchor_patches` that stay."""

    requires = (Objects(),)

    def read(self, sample: Sample) -> Row:
        vision = sample.vision
        stretch = vision.image_size / vision.covered  # from shares of the picture to the grid's
        boxes = [[stretch * edge for edge in each.box] for each in sample.objects]
        keep = touched_patches(boxes, vision.grid)
        if not keep.any():  # with no object nothing is masked
            keep[:] = True
        # RandAugment's turns and shears would move pixels out from under their boxes.
        view = replace(sample.view, operations=())
        pixels = sample.show(sample.picture(sample.anchor), view)
        anchor = blanked(pixels, keep, vision.patch_size)
        return {"anchor": anchor[None], "anchor_patches": keep.ravel()}


@dataclass(frozen=True)
class Tags(Feature):
    """The objects' names as a text: `tag_tokens`, `tag_lengths`, `tag_words` and `tag_id`."""

    requires = (Objects(), Captions())

    def read(self, sample: Sample) -> Row:
        tags = [each.tag for each in sample.objects]
        before = [sample.text] if sample.context.objects.tags == "after_caption" else []
        encoded = sample.tokenizer(" ".join(before + tags))
        return {
            "tag_tokens": encoded.tokens,
            "tag_lengths": np.array(encoded.length),
            "tag_words": np.array([word is not None for word in encoded.words]),
            "tag_id": content_id(" ".join(before + sorted(tags)).encode()),
        }


@dataclass(frozen=True)
class AnchorAsClip(Feature):
    """The ablation `objects.visual=anchor`: the masked anchor takes the place of `frames`."""

    replaces = ("frames",)
    requires = (Objects(),)

    def read(self, sample: Sample) -> Row:
        return {"frames": Anchor().read(sample)["anchor"]}


@dataclass(frozen=True)
class TagsInCaption(Feature):
    """The ablation `objects.tags=in_caption`: the tags are added to the caption itself."""

    stage = Stage.OBJECTS
    requires = (Objects(),)

    def read(self, sample: Sample) -> Row:
        sample.text = " ".join([sample.text, *(each.tag for each in sample.objects)])
        return {}
