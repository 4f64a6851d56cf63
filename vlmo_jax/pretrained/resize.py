"""Position tables for another resolution, text length or number of frames."""

import math
from dataclasses import replace

import numpy as np
from jaxtyping import Float
from PIL import Image

from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.errors import UserError
from vlmo_jax.models.config import TextConfig, VisionConfig

INFLATIONS = ("zeros", "nearest", "linear")

Resampler = Float[np.ndarray, "new old"]


def with_image_size(bundle: Bundle, size: int) -> Bundle:
    """For pictures of any shape, it sets the budget to the patches of a square of that size."""
    old = bundle.config.vision_side
    new: VisionConfig = replace(old, image_size=size)
    if size == old.image_size and not old.max_patches:
        return bundle
    check_image_size(new)
    provenance = bundle.provenance.after(f"Resized for pictures of {size} pixels a side.")
    bundle = replace(bundle, provenance=provenance)
    if old.max_patches:
        budgeted = replace(old, max_patches=new.grid**2)
        return replace(bundle, config=replace(bundle.config, vision=budgeted))
    weights = dict(bundle.weights)
    if old.absolute_positions:
        token, grid = np.split(weights["patch_embedding/positions"], [int(old.class_token)])
        # DINOv2 with registers antialiases, and so does timm for Perception Encoder.
        bicubic = _antialiased_bicubic if old.registers or old.rotary else _bicubic
        grid = _resample(grid, bicubic(old.grid, new.grid))
        weights["patch_embedding/positions"] = np.concatenate([token, grid])
    if old.relative_bias:
        grid, token = np.split(weights["relative_bias/image"], [-3])
        grid = _resample(grid, _stretched_spline(old.grid, new.grid))
        weights["relative_bias/image"] = np.concatenate([grid, token])
    return replace(bundle, config=replace(bundle.config, vision=new), weights=weights)


def with_text_length(bundle: Bundle, length: int) -> Bundle:
    """A shorter table is cut. A longer one repeats its edge, so short texts read as before."""
    old = bundle.config.text_side
    new: TextConfig = replace(old, length=length, relative_span=max(old.relative_span, length))
    if length == old.length:
        return bundle
    weights = dict(bundle.weights)
    if old.absolute_positions:
        rows = np.minimum(np.arange(length), old.length - 1)
        weights["word_embedding/positions"] = weights["word_embedding/positions"][rows]
    if "relative_bias/text" in weights:
        offsets, token = np.split(weights["relative_bias/text"], [-3])
        more = new.relative_span - old.relative_span
        offsets = np.pad(offsets, ((more, more), (0, 0), (0, 0)), "edge")
        weights["relative_bias/text"] = np.concatenate([offsets, token])
    tokenizer = bundle.tokenizer and bundle.tokenizer.with_length(length)
    config = replace(bundle.config, text=new)
    return replace(bundle, config=config, weights=weights, tokenizer=tokenizer)


def with_frames(bundle: Bundle, frames: int, inflation: str) -> Bundle:
    """Frozen-in-Time's rules. Fewer frames keep the first rows."""
    vision, times = bundle.config.vision_side, bundle.weights["stack/times"]
    old, rows = len(times), np.arange(frames)
    if frames <= old or inflation == "zeros":
        by = np.eye(frames, old)
    elif inflation == "nearest":
        by = np.eye(old)[rows * old // frames]
    else:
        centres = np.clip((rows + 0.5) * old / frames - 0.5, 0, old - 1)
        by = np.maximum(1 - abs(centres[:, None] - np.arange(old)), 0)
    vision = replace(vision, stack=replace(vision.stack, frames=frames))
    weights = bundle.weights | {"stack/times": (by @ times).astype(np.float32)}
    return replace(bundle, config=replace(bundle.config, vision=vision), weights=weights)


def check_image_size(vision: VisionConfig) -> None:
    if vision.grid < 2 or vision.image_size % vision.patch_size:
        raise UserError(
            f"image_size {vision.image_size} must be two or more whole patches of "
            f"{vision.patch_size} px. Try {max(vision.grid, 2) * vision.patch_size}."
        )


def _resample(rows: Float[np.ndarray, "old*old ..."], by: Resampler) -> np.ndarray:
    grid = rows.reshape(by.shape[1], by.shape[1], -1)
    resampled = np.einsum("Yy,yxc,Xx->YXc", by, grid, by, optimize=True)
    return resampled.reshape(-1, *rows.shape[1:]).astype(np.float32)


def _bicubic(old: int, new: int) -> Resampler:
    """PyTorch's rule: Keys' kernel with a = -0.75, taps clamped to the edge. JAX's differs."""
    matrix, a = np.zeros((new, old)), -0.75
    for row in range(new):
        centre = (row + 0.5) * old / new - 0.5
        for tap in range(math.floor(centre) - 1, math.floor(centre) + 3):
            d = abs(centre - tap)
            weight = (
                ((a + 2) * d - (a + 3)) * d * d + 1 if d <= 1 else a * (((d - 5) * d + 8) * d - 4)
            )
            matrix[row, min(max(tap, 0), old - 1)] += weight
    return matrix


def _antialiased_bicubic(old: int, new: int) -> Resampler:
    """PyTorch's rule with `antialias=True`, which is Pillow's."""
    identity = Image.fromarray(np.eye(old, dtype=np.float32))
    return np.asarray(identity.resize((old, new), Image.Resampling.BICUBIC))


def _stretched_spline(old: int, new: int) -> Resampler:
    """BEiT's rule: old offsets sit at geometrically growing gaps, so near ones keep their bias."""
    from scipy.interpolate import CubicSpline  # slow to import, and few models need it

    low, high, ratio = 1.01, 1.5, 1.0
    while high - low > 1e-6:
        ratio = (low + high) / 2
        too_far = sum(ratio**power for power in range(old - 1)) > new - 1
        low, high = (low, ratio) if too_far else (ratio, high)
    distances = np.cumsum(ratio ** np.arange(old - 1))
    known = np.concatenate([-distances[::-1], [0], distances])
    wanted = np.clip(np.arange(1 - new, new), known[0], known[-1])
    return CubicSpline(known, np.eye(len(known)))(wanted)
