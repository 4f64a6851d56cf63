import numpy as np
import pytest
from scipy.spatial.distance import cdist

from vlmo_jax.errors import UserError
from vlmo_jax.inference.small_vectors import PRECISIONS, dequantized, quantized, shortened


def random_vectors(seed, width=64):
    vectors = np.random.default_rng(seed).standard_t(4, (50, width)).astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


@pytest.mark.parametrize("dimensions", [1, 7, np.int64(16), 64])
def test_shortened_vectors_give_the_cosine_of_the_first_numbers(dimensions):
    first, second = random_vectors(0), random_vectors(1)
    ours = shortened(first, dimensions) @ shortened(second, dimensions).T
    theirs = 1 - cdist(first[:, :dimensions], second[:, :dimensions], "cosine")
    np.testing.assert_allclose(ours, theirs, atol=1e-6)


@pytest.mark.parametrize("dimensions", [0, -8, 65, 8.0, "8", True])
def test_bad_dimensions_are_refused(dimensions):
    with pytest.raises(UserError, match="from 1 to 64"):
        shortened(random_vectors(0), dimensions)


@pytest.mark.parametrize(
    ("precision", "size", "error"),
    [("float32", 256, 1e-6), ("float16", 128, 1e-3), ("int8", 64, 1e-2)],
)
def test_a_round_trip_keeps_the_vectors(precision, size, error):
    vectors = random_vectors(0)
    stored = quantized(vectors, precision)
    assert stored[0].nbytes == size and dequantized(stored).dtype == np.float32
    np.testing.assert_allclose(dequantized(stored), vectors, atol=error)


def test_binary_vectors_rank_by_hamming_distance():
    first, second = random_vectors(0), random_vectors(1)
    ours = dequantized(quantized(first, "binary")) @ dequantized(quantized(second, "binary")).T
    np.testing.assert_allclose(ours, 1 - 2 * cdist(first > 0, second > 0, "hamming"), atol=1e-6)
    assert quantized(np.array([[1.0, -1, 0, 0, 0, 0, 0, 1]]), "binary").tolist() == [[0b10000001]]


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_vector_does_not_depend_on_the_others(precision):
    vectors = random_vectors(0)
    alone = [quantized(vector[None], precision)[0] for vector in vectors]
    np.testing.assert_array_equal(quantized(vectors, precision), alone)
    assert not quantized(np.zeros((1, 8), np.float32), precision).any()
    assert dequantized(quantized(vectors[:0], precision)).shape == (0, 64)


def test_bad_precisions_are_refused():
    with pytest.raises(UserError, match="Did you mean 'int8'"):
        quantized(random_vectors(0), "uint8")
    with pytest.raises(UserError, match="multiple of 8"):
        quantized(random_vectors(0, width=12), "binary")
