"""Weight-space ensembling of a fine-tuned model and its start (WiSE-FT, Wortsman et al., 2022)."""

import json
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
from flax.traverse_util import flatten_dict

from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.checkpoints.layout import EXPERIMENT
from vlmo_jax.errors import UserError
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.model import tower_paths
from vlmo_jax.models.vision_tower import VisionTower
from vlmo_jax.objectives.vqa import OF_EACH_ANSWER
from vlmo_jax.objectives.words import WORD_BIAS
from vlmo_jax.pretrained.exporter import TRAINING_ONLY
from vlmo_jax.pretrained.report import module_names
from vlmo_jax.pretrained.resize import with_frames, with_image_size, with_text_length

# The fields that a run may change while the weights that it started from keep their meaning.
SET_BY_A_RUN = {
    *TRAINING_ONLY,
    *("vl_layers", "time_layers", "frames", "final_norm", "experts", "relative_span"),
    *("hinted_masks", "max_patches"),
    *("pooling", "projection", "projection_bias", "projection_relu"),
}
LEAST_COSINE = 0.2  # of two stacks' kernels: near 0 if trained apart, and near 1 after fine-tuning


def mix(tuned: Bundle, start: Bundle, share: float) -> tuple[Bundle, tuple[str, ...]]:
    """θ = share · θ_tuned + (1 - share) · θ_start, and the paths that only `tuned` has."""
    start = _resized_like(start, tuned.config)
    _check_related(tuned, start)
    shared = tuned.weights.keys() & start.weights.keys()
    if tuned.config.answers != start.config.answers:  # its classes are other ones
        shared = {path for path in shared if not path.startswith(OF_EACH_ANSWER)}
    if (
        tuned.config.fusion
        and start.config.fusion
        and tuned.config.fusion.words != start.config.fusion.words
    ):
        shared.discard(WORD_BIAS)
    if tuned.config.dual_encoder and not start.config.dual_encoder:  # the run made its own
        projection = VisionTower.paths(tuned.config).projection
        shared = {path for path in shared if not path.startswith(projection)}

    weights = dict(tuned.weights)
    for path in sorted(shared):
        new, old = tuned.weights[path], start.weights[path]
        if new.shape != old.shape:
            raise _unrelated(f"{path} is {new.shape} in the checkpoint, and {old.shape} in it")
        mixed = share * new + (1 - share) * old
        weights[path] = np.where(new == old, new, mixed)  # rounding must not move a frozen weight
    own = tuple(path for path in tuned.weights if path not in shared)
    return replace(tuned, weights=weights), own


def check_started_from(tuned: Bundle, start: Bundle) -> None:
    """Models that were trained apart have the same shapes, but their average computes nonsense."""
    for tower in tower_paths(tuned.config).values():
        cosines = [
            _cosine(tuned.weights[path], start.weights[path])
            for path in tower.kernels(tuned.weights)
            if path in start.weights
        ]
        if cosines and np.median(cosines) < LEAST_COSINE:
            raise _not_the_start(
                f"its weights under {tower.stack} are unrelated to the checkpoint's"
            )


def check_named_start(run: Path, name: str, start: Bundle) -> None:
    """A workdir names its start, which tells it from a relative such as another fine-tuning."""
    experiment = json.loads((run / EXPERIMENT).read_text(encoding="utf-8"))
    origins = [experiment[key] for key in ("init_from", "init_text_from") if experiment.get(key)]
    if not origins:
        raise _not_the_start("the run began with random weights")
    if not any(_may_be(origin, name, start) for origin in origins):
        raise _not_the_start(f"the run began with {' and '.join(origins)}, which has other weights")


def _may_be(origin: str, name: str, start: Bundle) -> bool:
    """Whether `start`, which was given as `name`, can be `origin` or a copy of it."""
    if origin in (name, name.partition("@")[0]):
        return True
    try:
        weights = read_checkpoint(origin).weights
    except UserError:  # it has moved, so only `check_started_from` can judge
        return True
    paths = weights.keys() & start.weights.keys()
    return bool(paths) and all(np.array_equal(weights[p], start.weights[p]) for p in paths)


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    """A kernel of zeros, as some layers start, agrees with any other."""
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    return float(np.sum(first * second) / lengths) if lengths else 1.0


def describe_mix(share: float, unmixed: Sequence[str]) -> str:
    text = (
        f"The weights are a mix: {share:g} of the checkpoint's, and {1 - share:g} of its start's."
    )
    if unmixed:
        names = ", ".join(module_names(unmixed, depth=3))
        text += f" These are in the checkpoint only, and are as it has them: {names}."
    return text


def _resized_like(start: Bundle, config: ModelConfig) -> Bundle:
    """As the run resized its position tables before the first step."""
    vision = start.config.vision
    if config.vision and vision and config.vision.patch_size == vision.patch_size:
        start = with_image_size(start, config.vision.image_size)
        if config.vision.stack.frames and vision.stack.frames:
            frames = config.vision.stack.frames
            if frames > vision.stack.frames:
                raise UserError(
                    f"The checkpoint knows {frames} frames and its start {vision.stack.frames}. "
                    "A checkpoint does not store how the others were filled in, so the two cannot "
                    "be mixed."
                )
            start = with_frames(start, frames, "zeros")
    if config.text and start.config.text:
        start = with_text_length(start, config.text.length)
    return start


def _check_related(tuned: Bundle, start: Bundle) -> None:
    """Equal shapes are not enough: another activation or number of heads changes none."""
    ours, theirs = _towers(tuned.config), _towers(start.config)
    if not ours.keys() & theirs.keys():
        raise _unrelated("one reads only pictures, and the other only text")
    if tuned.config.text and start.config.text and tuned.config.is_mome != start.config.is_mome:
        raise _unrelated("one has a text tower, and the other one stack for both modalities")
    for name, value in ours.items():
        if name[-1] not in SET_BY_A_RUN and theirs.get(name, value) != value:
            field = ".".join(name)
            raise _unrelated(f"{field} is {value} in the checkpoint, and {theirs[name]} in it")
    if tuned.tokenizer and start.tokenizer and _words(tuned) != _words(start):
        raise _unrelated("its tokenizer has other words")


def _towers(config: ModelConfig) -> dict[tuple[str, ...], Any]:
    sides = {"vision": config.vision, "text": config.text}
    return flatten_dict({name: asdict(side) for name, side in sides.items() if side})


def _words(bundle: Bundle) -> Any:
    assert bundle.tokenizer
    return json.loads(bundle.tokenizer.to_json())["model"]["vocab"]


def _not_the_start(cause: str) -> UserError:
    return UserError(
        f"--mix_with names a model that the run did not start from: {cause}. Give the run's "
        "init_from. If init_text_from replaced that model's text tower, the two cannot be mixed."
    )


def _unrelated(cause: str) -> UserError:
    return UserError(
        f"--mix_with names a model of another architecture: {cause}. Give the model that the run "
        "started from, which is its init_from. If init_text_from replaced that model's text tower, "
        "the two cannot be mixed."
    )
