"""How a machine computes: the type of its numbers, and its matrix product."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Rows = Float[Array, "rows inputs"]
Kernel = Float[Array, "inputs outputs"]
Product = Float[Array, "rows outputs"]


@dataclass(frozen=True)
class Compute:
    """Choices that belong to the machine and not to the checkpoint."""

    dtype: str = "float32"  # of what a linear layer multiplies
    cudnn: bool = False  # the program is for an NVIDIA GPU, whose fused attention it uses
    remat: bool = False  # keep only each layer's input, and run it again for the backward pass
    deterministic: bool = False  # on a GPU, only kernels that give the same bits on every run
    cpu: bool = False  # the program is for a CPU, whose only use of bfloat16 is to multiply it
    exact: bool = True  # pictures are decoded and resized just as Pillow does, at their full size

    @property
    def stream(self) -> str:
        """The type of a linear layer's output, and of the tokens between a stack's layers."""
        return "float32" if self.cpu else self.dtype

    def matmul(self, rows: Rows, kernel: Kernel) -> Product:
        if self.dtype != self.stream:
            return _mixed_matmul(rows.astype(self.stream), kernel)
        rows, kernel = rows.astype(self.dtype), kernel.astype(self.dtype)
        return jnp.matmul(rows, kernel, precision=precision_of(rows))


def precision_of(x: Array) -> jax.lax.Precision | None:
    """Left to its default, a GPU multiplies float32 as TF32, and a TPU as bfloat16."""
    return jax.lax.Precision.HIGHEST if x.dtype == jnp.float32 else None


# XLA uses a CPU's bfloat16 units only for two bfloat16 operands and a float32 result. JAX's own
# backward pass would bring a float32 gradient as one operand, and so run at half the speed.
@jax.custom_vjp
def _mixed_matmul(rows: Rows, kernel: Kernel) -> Product:
    return _forward(rows, kernel)[0]


def _forward(rows: Rows, kernel: Kernel) -> tuple[Product, tuple[Rows, Kernel]]:
    rows = rows.astype(jnp.bfloat16)
    return _contract(rows, kernel, kernel_axis=0), (rows, kernel)


def _backward(saved: tuple[Rows, Kernel], gradient: Product) -> tuple[Rows, Kernel]:
    rows, kernel = saved
    # XLA folds a plain transpose into the product, and that form has no bfloat16 kernel.
    columns = jax.lax.optimization_barrier(rows.T.ravel()).reshape(rows.T.shape)
    of_rows = _contract(gradient, kernel, kernel_axis=1)
    of_kernel = _contract(columns, gradient, kernel_axis=0)
    return of_rows, of_kernel.astype(kernel.dtype)


def _contract(rows: Array, kernel: Array, kernel_axis: int) -> Array:
    rows, kernel = rows.astype(jnp.bfloat16), kernel.astype(jnp.bfloat16)
    return jnp.tensordot(rows, kernel, (1, kernel_axis), preferred_element_type=jnp.float32)


_mixed_matmul.defvjp(_forward, _backward)
