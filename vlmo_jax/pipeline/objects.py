"""OA-Trans's object streams: which frame is the anchor, which objects count, and their patches."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from jaxtyping import Bool

from vlmo_jax.options import option

if TYPE_CHECKING:
    from vlmo_jax.media.resizing import Pixels
    from vlmo_jax.pipeline.augment import View
    from vlmo_jax.pipeline.record import Detection


@dataclass(frozen=True)
class ObjectOptions:
    """The keys `objects.*`."""

    count: int = option(10, low=1)
    drop: float = option(0.2, high=1)
    shift: bool = True
    shrink: bool = True
    # The tag stream's text. `in_caption` adds the tags to the caption itself.
    tags: str = option("alone", choices=("alone", "after_caption", "in_caption"))
    visual: str = option("clip", choices=("clip", "anchor"))  # what stands for the video
    symmetric: bool = False  # both directions of each loss, where the paper prints one

    @property
    def change_main_streams(self) -> bool:
        return self.tags == "in_caption" or self.visual == "anchor"


def choose_anchor(
    objects: Sequence[Detection], sampled: Sequence[int], shift: bool, rng: np.random.Generator
) -> int:
    """Of the frames that have objects, the nearest to the clip's centre, or one beside it."""
    centre = sum(sampled) // len(sampled)
    frames = sorted({each.frame for each in objects}) or [centre]
    nearest = int(np.argmin([abs(frame - centre) for frame in frames]))
    step = int(rng.integers(-1, 2)) if shift else 0
    return frames[min(max(nearest + step, 0), len(frames) - 1)]


def choose_objects(
    objects: Iterable[Detection], view: View, options: ObjectOptions, rng: np.random.Generator
) -> list[Detection]:
    """One frame's best object of each top class, as `view` shows them.

    Some are dropped at random, but at least one object is always kept.
    """
    best: dict[str, Detection] = {}
    for each in sorted(objects, key=lambda each: (-each.score, -np.prod(_sides(each.box)))):
        best.setdefault(each.tag, each)
    top = list(best.values())[: options.count]
    if options.shrink:
        top = [each._replace(box=_shrunk(each.box)) for each in top]
    moved = [each._replace(box=view.follow(each.box)) for each in top]
    visible = [each for each in moved if min(_sides(each.box)) > 0]
    kept = [each for each in visible if rng.random() >= options.drop]
    if visible and not kept:
        kept = [visible[rng.integers(len(visible))]]
    return kept


def touched_patches(boxes: Iterable[Sequence[float]], grid: int) -> Bool[np.ndarray, "grid grid"]:
    """The patches that hold any part of a box."""
    touched = np.zeros((grid, grid), bool)
    for box in boxes:
        scaled = np.round(np.multiply(box, grid), 4)  # so that an edge on a grid line stays on it
        (left, top), (right, bottom) = np.floor(scaled[:2]), np.ceil(scaled[2:])
        touched[int(top) : int(bottom), int(left) : int(right)] = True
    return touched


def blanked(pixels: Pixels, keep: Bool[np.ndarray, "grid grid"], patch_size: int) -> Pixels:
    kept = keep.repeat(patch_size, axis=0).repeat(patch_size, axis=1)
    rim = len(pixels) - len(kept)  # which no patch reads
    return pixels * np.pad(kept, (0, rim))[..., None]


def _sides(box: Sequence[float]) -> tuple[float, float]:
    return box[2] - box[0], box[3] - box[1]


def _shrunk(box: tuple[float, ...]) -> tuple[float, ...]:
    """A box with both sides over half the frame has both halved, about its centre."""
    width, height = _sides(box)
    if min(width, height) <= 0.5:
        return box
    return tuple(np.add(box, np.array([width, height, -width, -height]) / 4).tolist())
