"""Vectors in fewer bytes: fewer numbers, and fewer bits for each.

A vector is converted by itself, with nothing fitted to the others. So the pictures of one run can
be compared with the queries of another.
"""

from numbers import Integral

import numpy as np
from jaxtyping import Float, Shaped

from vlmo_jax.errors import UserError, unknown

Vectors = Float[np.ndarray, "items width"]
Quantized = Shaped[np.ndarray, "items stored"]

PRECISIONS = {"float32": np.float32, "float16": np.float16, "int8": np.int8, "binary": np.uint8}


def unit_length(vectors: Vectors) -> Vectors:
    """A vector of zeros stays as it is."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)


def check_dimensions(dimensions: int, width: int) -> None:
    """Refuses a number that vectors of this width cannot be cut to."""
    is_whole = isinstance(dimensions, Integral) and not isinstance(dimensions, bool)
    if not is_whole or not 1 <= dimensions <= width:
        raise UserError(
            f"dimensions must be a whole number from 1 to {width}, which is the width of the "
            f"model's vectors, and not {dimensions!r}."
        )


def shortened(vectors: Vectors, dimensions: int | None) -> Vectors:
    """The first numbers of each vector, at unit length. None leaves the vectors as they are."""
    if dimensions is None:
        return vectors
    check_dimensions(dimensions, vectors.shape[-1])
    return unit_length(vectors[..., :dimensions])


def quantized(vectors: Vectors, precision: str) -> Quantized:
    """The vectors as they are stored.

    int8 scales each vector so that its largest number is 127 or -127, so compare those by cosine.
    binary keeps a bit for each number, which is 1 if it is positive. The first is a byte's highest.
    """
    if precision not in PRECISIONS:
        raise unknown("precision", precision, PRECISIONS)
    if precision == "binary":
        if (width := vectors.shape[-1]) % 8:
            raise UserError(f"Binary vectors need a multiple of 8 dimensions, and not {width}.")
        return np.packbits(vectors > 0, axis=-1)
    if precision == "int8":
        largest = np.abs(vectors).max(axis=-1, keepdims=True)
        vectors = np.rint(127 * vectors / np.maximum(largest, 1e-12))
    return vectors.astype(PRECISIONS[precision])


def dequantized(stored: Quantized) -> Vectors:
    """Vectors of float32 and unit length, from any precision. The array's type tells which.

    The product of two that were binary is 1 - 2 * (their Hamming distance) / dimensions.
    """
    if stored.dtype == PRECISIONS["binary"]:
        stored = np.where(np.unpackbits(stored, axis=-1), np.float32(1), np.float32(-1))
    return unit_length(stored.astype(np.float32))
