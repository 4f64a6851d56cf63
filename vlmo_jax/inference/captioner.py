"""Writes captions a token at a time, with the keys and values of all earlier tokens cached.

A row's beams lie side by side as tokens of one sequence, and a mask shows each only its own
ancestors. So the picture is cached once for all beams, and no key or value is ever moved:

    slots    [ picture ][ place 0 of each beam ][ place 1 of each beam ] ...

A step reads each beam's newest word and a [MASK] behind it. The next step's words then overwrite
the masks' slots.
"""

import copy
import os
import re
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Int

from vlmo_jax.errors import UserError
from vlmo_jax.inference.beam_search import Logits, PerBeam, Place, beam_search
from vlmo_jax.inference.runner import Rows, Runner
from vlmo_jax.media.pictures import Picture
from vlmo_jax.media.video import is_video
from vlmo_jax.models.attention import CACHE, KeyValueCache, mask_bias
from vlmo_jax.models.layers import Hidden
from vlmo_jax.models.model import Model
from vlmo_jax.models.tokens import Positions
from vlmo_jax.models.vision_tower import Frames
from vlmo_jax.objectives.captioning import mask_hints
from vlmo_jax.pipeline.tokenizer import Markers

BEAMS, MAX_BEAMS = 3, 64
# WordPiece forgets that "t-shirt" and "man's" had no spaces.
SPACED_JOINT = re.compile(r"(?<=\w) (-|'(?= (?:s|t|d|m|re|ve|ll)\b)) (?=\w)")


class Memory(NamedTuple):
    """What one step of decoding hands to the next."""

    caches: list[KeyValueCache]  # one for each layer
    seen: Bool[Array, "batch beams slots"]  # the picture, and each beam's own words


class Captioner(Model):
    """The model, with decoding. It predicts what `objectives.captioning.word_logits` does."""

    markers: Markers = Markers(0, 0, 0)
    beams: int = BEAMS

    def caption(self, frames: Frames) -> Int[Array, "batch length"]:
        shape = len(frames), self.beams, self.config.text_side.length
        memory = self.read_picture(frames)
        return beam_search(self.predict, memory, shape, self.markers.start, self.markers.end)

    def read_picture(self, frames: Frames) -> Memory:
        """The picture sees no text, so its keys and values hold for every step."""
        stack, picture = self.config.text_stack, self.fusion.picture(frames)
        batch, slots = len(frames), self._slot_positions()
        is_picture = jnp.asarray(slots) < picture.count
        shape = batch, len(slots), stack.heads, stack.width // stack.heads
        empty = jnp.zeros(shape, self.compute.stream)
        mask = jnp.broadcast_to(mask_bias(is_picture), (1, picture.count, len(slots)))
        _, caches = self._with_caches(
            [KeyValueCache(empty, empty, start=jnp.array(0))] * stack.layers,
            lambda model: model.fusion(picture, mask=mask, slots=slots),
        )
        return Memory(caches, jnp.broadcast_to(is_picture, (batch, self.beams, len(slots))))

    def _slot_positions(self) -> Positions:
        patches, length = self.config.vision_side.tokens, self.config.text_side.length
        return np.concatenate([np.arange(patches), patches + np.arange(length).repeat(self.beams)])

    def predict(
        self, memory: Memory, words: PerBeam, parents: PerBeam, place: Place
    ) -> tuple[Logits, Memory]:
        """The logits of the token after `words`, each of which continues its parent's beam."""
        beams, slots = self.beams, jnp.arange(memory.seen.shape[-1])
        tokens = jnp.concatenate([words, jnp.full_like(words, self.markers.mask)], axis=1)
        positions = jnp.repeat(jnp.array([place, place + 1]), beams)

        start = self.config.vision_side.tokens + place * beams
        word_slots = start + jnp.arange(beams)[:, None]
        inherited = jnp.take_along_axis(memory.seen, parents[..., None], axis=1)
        words_see = inherited | (slots == word_slots)
        masks_see = words_see | (slots == word_slots + beams)
        visible = jnp.concatenate([words_see, masks_see], axis=1)

        def logits_of_masks(model: Captioner) -> Logits:
            text = model.fusion.words(tokens, positions, mask_hints(self.config, words))
            mask, of_masks = mask_bias(visible)[:, None], slice(beams, None)
            return model.mlm_head(model.fusion(text, None, of_masks, mask, self._slot_positions()))

        caches = [cache._replace(start=start) for cache in memory.caches]
        logits, caches = self._with_caches(caches, logits_of_masks)
        return logits, Memory(caches, words_see)

    def _with_caches(
        self, caches: list[KeyValueCache], run: Callable[["Captioner"], Hidden]
    ) -> tuple[Hidden, list[KeyValueCache]]:
        """`run` on a model whose attentions read and write these caches, as a pure function."""
        layers = [f"layer_{number}" for number in range(len(caches))]
        tree = {
            layer: {"attention": {CACHE: cache}}
            for layer, cache in zip(layers, caches, strict=True)
        }
        variables = {"params": self.variables["params"], CACHE: {"stack": tree}}
        changed: Any
        output, changed = self.clone(parent=None).apply(variables, method=run, mutable=CACHE)
        return output, [changed[CACHE]["stack"][layer]["attention"][CACHE] for layer in layers]


def check_captioning(run: Runner, beams: int = BEAMS) -> None:
    run.require_head("caption", "Captioning")
    if not isinstance(beams, Integral) or not 1 <= beams <= MAX_BEAMS:
        raise UserError(f"beams must be a whole number from 1 to {MAX_BEAMS}, not {beams!r}.")


def caption_row(run: Runner, file: Picture) -> tuple:
    """The pixels of a picture, or of a video's middle frame."""
    if isinstance(file, str | os.PathLike) and is_video(file):
        return (run.frames(run.clip(file, 1)),)
    return (run.frames([file]),)


def write_captions(run: Runner, rows: Rows, count: int, beams: int = BEAMS) -> list[str]:
    """A caption for each row, which is a tuple of one array of frames."""
    check_captioning(run, beams)
    tokenizer = run.text_tokenizer
    # Each row has a mask of its own, which is no case for cuDNN, and there is no backward pass.
    compute = replace(run.model.compute, cudnn=False, remat=False)
    writer = copy.copy(run)  # the same weights on the same devices, under a module that decodes
    writer.model = Captioner(
        run.config, compute, run.model.heads, markers=tokenizer.markers, beams=int(beams)
    )
    blocks = writer.blocks(Captioner.caption, rows, count)
    return [close_up(tokenizer.decode(tokens)) for block in blocks for tokens in block]


def close_up(text: str) -> str:
    return SPACED_JOINT.sub(r"\1", text)
