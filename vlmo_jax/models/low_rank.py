"""The gradient of LoRA's factors, taken without the gradient of the matrix that they adapt."""

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from vlmo_jax.models.compute import Product, Rows, precision_of

A = Float[Array, "inputs rank"]
B = Float[Array, "rank outputs"]

FACTORS = ("lora_a", "lora_b")  # their names beside a `kernel`, during a training step only


@jax.custom_vjp
def with_factor_gradients(y: Product, x: Rows, a: A, b: B) -> Product:
    """Gives y = x W as it is, where W already holds A B. Backward, with g = dL/dy:

        dL/dA = xᵀ (g Bᵀ)        dL/dB = (x A)ᵀ g

    Each of these products has the rank as one of its sides, where dL/dW = xᵀ g has not.
    """
    return y


def _forward(y: Product, x: Rows, a: A, b: B) -> tuple[Product, tuple[Rows, A, B]]:
    return y, (x, a, b)


def _backward(saved: tuple[Rows, A, B], g: Product) -> tuple[Product, None, A, B]:
    x, a, b = (each.astype(g.dtype) for each in saved)
    precision = precision_of(g)

    def over_rows(left: Array, right: Array) -> Array:
        return jnp.matmul(left.T, right, precision=precision, preferred_element_type=jnp.float32)

    of_a = over_rows(x, jnp.matmul(g, b.T, precision=precision))
    of_b = over_rows(jnp.matmul(x, a, precision=precision), g)
    return g, None, of_a, of_b


with_factor_gradients.defvjp(_forward, _backward)
