"""Word-to-patch attention maps, as in OA-Trans's figures, for any dual encoder."""

from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Float, UInt8

from vlmo_jax.errors import UserError
from vlmo_jax.inference.encoder import Encoder
from vlmo_jax.inference.runner import Runner
from vlmo_jax.media.pictures import Picture
from vlmo_jax.media.resizing import as_seen
from vlmo_jax.media.video import is_video_file
from vlmo_jax.models.layers import Params
from vlmo_jax.models.model import Model
from vlmo_jax.models.vision_tower import Frames


class Maps(NamedTuple):
    """How near each word is to each patch of each frame."""

    frames: UInt8[np.ndarray, "frames height width 3"]  # as the model saw them
    cosines: Float[np.ndarray, "words frames rows columns"]


@partial(jax.jit, static_argnums=(0, 1))  # compiled once, since the page asks for map after map
def _patch_vectors(model: Model, layers: int, params: Params, clips: Frames) -> Any:
    bound = model.bind({"params": params})
    return bound.vision_tower.patch_vectors(clips, layers)


def patch_vectors(
    run: Runner, pixels: UInt8[np.ndarray, "frames height width 3"], layers: int = 0
) -> Float[np.ndarray, "frames rows columns width"]:
    """Each patch as a unit vector in the space of the texts, after so many layers, or all."""
    vision = run.config.vision_side
    vectors = _patch_vectors(run.model, layers or vision.stack.layers, run.params, pixels[None])
    rows, columns = np.array(as_seen(pixels[0], vision).shape[:2]) // vision.patch_size
    return np.asarray(vectors)[0, :, : rows * columns].reshape(len(pixels), rows, columns, -1)


def word_maps(run: Runner, file: Picture, words: Sequence[str], frames: int, layers: int) -> Maps:
    """Each word is encoded alone. With 0, `frames` and `layers` are the model's own numbers."""
    run.require_vectors("An attention map")
    vision = run.config.vision_side
    if not 0 <= layers <= vision.stack.layers:
        raise UserError(
            f"layers must be from 1 to the model's {vision.stack.layers}, not {layers}."
        )
    if not words:
        raise UserError("An attention map needs at least one word.")
    if is_video_file(file):
        pixels = run.frames(run.clip(file, run.clip_length(frames)))
    else:
        pixels = run.frames([file])
    texts = Encoder(run).texts(words)
    cosines = np.einsum("wd,fyxd->wfyx", texts, patch_vectors(run, pixels, layers))
    return Maps(np.stack([as_seen(frame, vision) for frame in pixels]), cosines)
