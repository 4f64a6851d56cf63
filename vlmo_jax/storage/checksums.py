"""Checksums that find accidental damage. They are no defence against someone who forges them."""

import zlib
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Shaped, UInt32

Words = TypeVar("Words", Array, np.ndarray)  # of uint32

STRIDE = np.uint32(0x9E3779B9)  # odd, so that each position adds another number
CHUNK = 1 << 16  # words that NumPy takes at once, which stay in the CPU's cache


def text_checksum(text: str) -> str:
    return f"{zlib.crc32(text.encode()):08x}"


def tree_checksums(tree: Any) -> dict[str, str]:
    """Of each array, by its path. Where arrays span hosts, every host has to make this call."""
    checksums = {}
    for path, array in jax.tree.leaves_with_path(tree):
        checksum = _on_the_devices if isinstance(array, jax.Array) else _on_the_host
        name = jax.tree_util.keystr(path, simple=True, separator="/")
        # int() waits. Dozens of programs with collectives in flight at once deadlock CPU devices.
        checksums[name] = f"{int(checksum(array)):08x}"
    return checksums


@jax.jit
def _on_the_devices(array: Shaped[Array, "..."]) -> UInt32[Array, ""]:
    """The sum of mix(bits[i] + i * STRIDE) over the elements i, modulo 2^32.

    A sum of integers is the same in any order. So each device reads only its own shard, and an
    array that was saved on one mesh can be checked on another. Stored checkpoints hold this
    value, so it must never change.
    """
    if jnp.issubdtype(array.dtype, jax.dtypes.prng_key):
        array = jax.random.key_data(array)
    words = _words(array)
    index = jnp.zeros(words.shape, jnp.uint32)
    for axis, length in enumerate(words.shape):
        index = index * length + jax.lax.broadcasted_iota(jnp.uint32, words.shape, axis)
    return jnp.sum(_mix(words + index * STRIDE), dtype=jnp.uint32)


def _on_the_host(array: Shaped[np.ndarray, "..."]) -> int:
    """The same sum with nothing to compile, which takes a second off loading a model."""
    words, total = np.ravel(array).view(f"u{min(array.itemsize, 4)}"), 0
    for start in range(0, len(words), CHUNK):
        chunk = words[start : start + CHUNK]
        index = np.arange(start, start + len(chunk), dtype=np.uint32)
        total += int(_mix(chunk + index * STRIDE).sum(dtype=np.uint32))
    return total % 2**32


def _words(array: Shaped[Array, "..."]) -> UInt32[Array, "..."]:
    """Each element's bits. An element of 64 bits becomes two words, along a new last axis."""
    if array.dtype != bool:
        bits = min(8 * array.dtype.itemsize, 32)
        array = jax.lax.bitcast_convert_type(array, jnp.dtype(f"uint{bits}"))
    return array.astype(jnp.uint32)


def _mix(word: Words) -> Words:
    """MurmurHash3's finalizer. It is one-to-one, so one changed word always changes the sum."""
    word = (word ^ (word >> 16)) * np.uint32(0x85EBCA6B)
    word = (word ^ (word >> 13)) * np.uint32(0xC2B2AE35)
    return word ^ (word >> 16)
