"""Writes captions a token at a time, with the keys and values of all earlier tokens cached.

A row's beams lie side by side as tokens of one sequence, and a mask shows each only its own
ancestors. So the picture is cached once for all beams, and no key or value is ever moved:

    slots    [ picture ][ place 0 of each beam ][ place 1 of each beam ] ...

A step reads each beam's newest word. In a MoME it also reads a [MASK] behind that, whose slot the
next step's word then takes.
"""

import copy
import re
from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jaxtyping import Array, Bool, Int

from vlmo_jax.errors import UserError
from vlmo_jax.inference.beam_search import Logits, PerBeam, Place, beam_search
from vlmo_jax.inference.consensus import draw_texts, for_each_sample, most_agreed
from vlmo_jax.inference.fused import Flags, Numbers, by_kind
from vlmo_jax.inference.runner import Runner
from vlmo_jax.models.attention import CACHE, KeyValueCache, mask_bias
from vlmo_jax.models.config import BLANK, ModelConfig
from vlmo_jax.models.fusion import Side
from vlmo_jax.models.layers import Hidden
from vlmo_jax.models.model import Model
from vlmo_jax.models.tokens import Positions
from vlmo_jax.objectives.captioning import mask_hints
from vlmo_jax.objectives.fused import picture_of
from vlmo_jax.objectives.words import choices, word_logits
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.pipeline.tokenizer import Markers

BEAMS, MAX_BEAMS = 3, 64
# WordPiece forgets that "t-shirt" and "man's" had no spaces.
SPACED_JOINT = re.compile(r"(?<=\w) (-|'(?= (?:s|t|d|m|re|ve|ll)\b)) (?=\w)")


class Memory(NamedTuple):
    """What one step of decoding hands to the next."""

    picture: Side
    caches: list[KeyValueCache]  # one for each layer
    seen: Bool[Array, "batch beams slots"]  # the picture, and each beam's own words


class Captioner(Model):
    """The model, with decoding. It predicts what `objectives.captioning` trains it to.

    The search works on the numbers of the model's `choices`, which in a MoME are the tokens.
    """

    markers: Markers = Markers(0, 0, 0)
    beams: int = BEAMS

    def caption(self, batch: Batch) -> Int[Array, "batch length"]:
        """The most probable one that the beams find."""
        picture, shape = picture_of(self, batch), (batch.size, self.beams, self._places)
        chosen = beam_search(self.predict, self.read_picture(picture), shape, *self._start_and_end)
        return self._tokens(chosen, picture)

    def agreed_caption(self, batch: Batch) -> Int[Array, "batch length"]:
        """The consensus of many samples, each of which is a row with one beam."""
        picture = jax.tree.map(for_each_sample, picture_of(self, batch))
        shape = len(picture.x), self._places
        chosen = draw_texts(self.predict, self.read_picture(picture), shape, *self._start_and_end)
        return most_agreed(self._tokens(chosen, picture), self.markers.end)

    @property
    def _start_and_end(self) -> tuple[int, int]:
        if self.config.fusion:
            return BLANK, self.config.fusion.words.index(self.markers.end)
        return self.markers.start, self.markers.end

    @property
    def _places(self) -> int:
        """Fusion layers start from a BLANK, which is no part of the text."""
        return self.config.fused_text_length + bool(self.config.fusion)

    def _tokens(self, chosen: Int[Array, "batch n"], picture: Side) -> Int[Array, "batch n"]:
        tokens = jnp.take_along_axis(choices(self.config, len(chosen), picture), chosen, axis=1)
        return jnp.where(chosen == BLANK, BLANK, tokens)

    def read_picture(self, picture: Side) -> Memory:
        """The picture sees no text, so its keys and values hold for every step."""
        stack, (batch, count, _) = self.config.fused_stack, picture.x.shape
        slots = self._slot_positions(count)
        is_picture = jnp.asarray(slots) < count
        shape = batch, len(slots), stack.heads, stack.width // stack.heads
        empty = jnp.zeros(shape, self.compute.stream)
        mask = jnp.broadcast_to(mask_bias(is_picture), (1, count, len(slots)))
        _, caches = self._with_caches(
            [KeyValueCache(empty, empty, start=jnp.array(0))] * stack.layers,
            lambda model: model.fusion(
                model.fusion.picture_tokens(picture), mask=mask, slots=slots
            ),
        )
        return Memory(
            picture, caches, jnp.broadcast_to(is_picture, (batch, self.beams, len(slots)))
        )

    def _slot_positions(self, of_picture: int) -> Positions:
        of_words = of_picture + np.arange(self._places).repeat(self.beams)
        return np.concatenate([np.arange(of_picture), of_words])

    def predict(
        self, memory: Memory, chosen: PerBeam, parents: PerBeam, place: Place
    ) -> tuple[Logits, Memory]:
        """The logits of what follows the `chosen` words, each of which continues its parent."""
        beams, picture, slots = self.beams, memory.picture, jnp.arange(memory.seen.shape[-1])
        start = picture.x.shape[1] + place * beams
        word_slots = start + jnp.arange(beams)[:, None]
        inherited = jnp.take_along_axis(memory.seen, parents[..., None], axis=1)
        words, words_see = self._tokens(chosen, picture), inherited | (slots == word_slots)

        tokens, positions, visible = words, jnp.full(beams, place), words_see
        if self.config.is_mome:
            tokens = jnp.concatenate([words, jnp.full_like(words, self.markers.mask)], axis=1)
            positions = jnp.concatenate([positions, positions + 1])
            visible = jnp.concatenate([visible, visible | (slots == word_slots + beams)], axis=1)

        def logits_of_last(model: Captioner) -> Logits:
            side = model.hinted(tokens, positions, mask_hints(self.config, words))
            text, mask = model.fusion.text_tokens(side, positions), mask_bias(visible)[:, None]
            all_slots = self._slot_positions(picture.x.shape[1])
            hidden = model.fusion(text, None, slice(-beams, None), mask, all_slots)
            return word_logits(model, hidden, picture)

        caches = [cache._replace(start=start) for cache in memory.caches]
        logits, caches = self._with_caches(caches, logits_of_last)
        return logits, Memory(picture, caches, words_see)

    def _with_caches(
        self, caches: list[KeyValueCache], run: Callable[["Captioner"], Hidden]
    ) -> tuple[Hidden, list[KeyValueCache]]:
        """`run` on a model whose attentions read and write these caches, as a pure function."""
        stack = self.fusion.layers.path
        paths = [(*stack, f"layer_{n}", "attention", CACHE) for n in range(len(caches))]
        tree = unflatten_dict(dict(zip(paths, caches, strict=True)))
        variables = {"params": self.variables["params"], CACHE: tree}
        changed: Any
        output, changed = self.clone(parent=None).apply(variables, method=run, mutable=CACHE)
        return output, [flatten_dict(changed[CACHE])[path] for path in paths]


def beams_of(config: ModelConfig, beams: int) -> int:
    """The beams to search with, or 0 to write by consensus.

    If `beams` is 0, fusion layers write by consensus. A MoME has too many layers to draw so many
    samples, and searches.
    """
    return beams or (0 if config.fusion else BEAMS)


def check_captioning(run: Runner, beams: int = 0) -> None:
    run.require_head("caption", "Captioning")
    if not isinstance(beams, Integral) or not 0 <= beams <= MAX_BEAMS:
        raise UserError(f"beams must be a whole number from 1 to {MAX_BEAMS}, not {beams!r}.")


def write_captions(
    run: Runner, row: Callable[[int], Batch], is_clip: Flags, beams: int = 0
) -> list[str]:
    """A caption for each picture or clip. `row` gives the `picture_row` of its number."""
    check_captioning(run, beams)
    tokenizer, beams = run.text_tokenizer, beams_of(run.config, int(beams))
    method = Captioner.caption if beams else Captioner.agreed_caption
    # Each row has a mask of its own, which is no case for cuDNN, and there is no backward pass.
    compute = replace(run.model.compute, cudnn=False, remat=False)
    writer = copy.copy(run)  # the same weights on the same devices, under a module that decodes
    same = run.config, compute, run.model.heads, run.model.cached_layers
    writer.model = Captioner(*same, markers=tokenizer.markers, beams=beams or 1)

    def write(numbers: Numbers) -> np.ndarray:
        return writer.joined(method, lambda n: (row(int(numbers[n])),), len(numbers))

    return [close_up(tokenizer.decode(tokens)) for tokens in by_kind(is_clip, write)]


def close_up(text: str) -> str:
    return SPACED_JOINT.sub(r"\1", text)
