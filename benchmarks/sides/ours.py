"""Our side of the model rows. It needs only jax, flax, optax, einops and jaxtyping."""

import math
import re
import time
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import optax
from flax.traverse_util import flatten_dict, unflatten_dict

from vlmo_jax.build.optimizer import OptimizerConfig, make_optimizer
from vlmo_jax.distributed.cost import matrix_flops, measured_flops
from vlmo_jax.distributed.sharding import batch_sharding, make_mesh
from vlmo_jax.models.attention import choose_compute
from vlmo_jax.models.compiler import compiler_options
from vlmo_jax.models.config import ModelConfig, StackConfig, TextConfig, VisionConfig
from vlmo_jax.models.model import Model, initial_params
from vlmo_jax.models.sizes import Size, vlmo
from vlmo_jax.objectives.loss import LossConfig
from vlmo_jax.training.step import make_init, make_step

from . import (
    FRAMES,
    SIGLIP_LENGTH,
    SIGLIP_VOCABULARY,
    TEXT_LENGTH,
    VOCABULARY,
    Shape,
    Work,
    pairs,
    pictures,
)

GPU = jax.default_backend() == "gpu"
OPTIONS = compiler_options(jax.default_backend())
OPTIMIZER = OptimizerConfig(learning_rate=1e-5, steps=10**6)
PRETRAINING = LossConfig((("itc", 1.0), ("itm", 1.0), ("mlm", 0.25)))


def vlmo_config(shape: Shape, drop_path: float = 0.1) -> ModelConfig:
    size = Size(shape.width, shape.layers, shape.heads, shape.vl_layers)
    return vlmo(size, shape.pixels, drop_path=drop_path)


def vlmo_step(shape: Shape) -> Work:
    return _training(vlmo_config(shape), PRETRAINING, pairs(shape, VOCABULARY, TEXT_LENGTH))


def siglip_step(shape: Shape) -> Work:
    batch = pairs(shape, SIGLIP_VOCABULARY, SIGLIP_LENGTH)
    return _training(_siglip(shape), LossConfig((("itc", 1.0),)), batch)


def siglip_embed(shape: Shape) -> Work:
    model = Model(ModelConfig(_siglip(shape).vision, None), choose_compute())
    embed = jax.jit(partial(model.apply, method="visual_vector"), compiler_options=OPTIONS)
    inputs = {"params": _params(model)}, jax.device_put(pictures(shape))
    compiled, facts = _compiled(embed, *inputs)
    return Work(lambda: compiled(*inputs), jax.block_until_ready, facts)


def video_step(shape: Shape) -> Work:
    stack = replace(_stack(shape), time_layers=shape.layers, frames=FRAMES)
    model = Model(ModelConfig(VisionConfig(stack, shape.pixels, 16), None), choose_compute())
    optimizer = make_optimizer(OPTIMIZER)

    @partial(jax.jit, donate_argnums=0, compiler_options=OPTIONS)
    def step(state: Any, clips: jax.Array) -> Any:
        def loss(params: dict[str, jax.Array]) -> jax.Array:
            variables = {"params": unflatten_dict(params, sep="/")}
            vectors: Any = model.apply(variables, clips, method="visual_vector")
            return vectors[:, 0].mean()

        value, gradients = jax.value_and_grad(loss)(state[0])
        updates, moments = optimizer.update(gradients, state[1], state[0])
        return (optax.apply_updates(state[0], updates), moments), value

    params = flatten_dict(_params(model), sep="/")
    state = params, jax.jit(optimizer.init)(params)
    return _stepping(step, state, jax.device_put(pictures(shape, FRAMES)))


def peak_bytes() -> int | None:
    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")


def _stack(shape: Shape) -> StackConfig:
    return StackConfig(shape.width, shape.layers, shape.heads, 4 * shape.width)


def _siglip(shape: Shape) -> ModelConfig:
    stack = replace(_stack(shape), activation="gelu_tanh")
    vision = VisionConfig(stack, shape.pixels, 16, class_token=False, pooling="attention")
    text = TextConfig(stack, SIGLIP_VOCABULARY, SIGLIP_LENGTH, segment=False, pooling="last")
    text = replace(text, embedding_norm_eps=0.0, mask_padding=False)
    text = replace(text, projection=shape.width, projection_bias=True)
    return ModelConfig(vision, text, ("itc",))


def _params(model: Model) -> Any:
    return jax.jit(partial(initial_params, model.config))(jax.random.key(0))


def _training(config: ModelConfig, loss: LossConfig, batch: Any) -> Work:
    model, mesh = Model(config, choose_compute()), make_mesh(jax.devices()[:1])
    state = make_init(model, OPTIMIZER, mesh)(0, {})
    step = make_step(model, loss, OPTIMIZER, mesh)
    return _stepping(step, state, jax.device_put(batch, batch_sharding(mesh)), 0)


def _stepping(function: Any, state: Any, *inputs: Any) -> Work:
    compiled, facts = _compiled(function, state, *inputs)

    def step() -> object:
        nonlocal state
        state, metrics = compiled(state, *inputs)
        return metrics

    return Work(step, jax.block_until_ready, facts)


def _compiled(function: Any, *inputs: Any) -> tuple[Any, dict[str, float]]:
    start = time.perf_counter()
    traced = function.trace(*inputs)
    compiled = traced.lower().compile()
    seconds, on_cpu = time.perf_counter() - start, jax.default_backend() == "cpu"
    return compiled, {
        "compile_seconds": seconds,
        # A GPU's program hides its products in library calls.
        "flops": _flops_of_dots(compiled.as_text()) if on_cpu else matrix_flops(traced),
        "machine_flops": measured_flops(choose_compute().dtype, 2048 if on_cpu else 0),
    }


def _flops_of_dots(program: str) -> float:
    """From the compiled text, in which repeated work has been merged and dead work dropped."""
    shapes = {
        name: [int(side) for side in sides.split(",") if side]
        for name, sides in re.findall(r"%(\S+) = \w+\[([\d,]*)\]", program)
    }
    dots = re.findall(r"%(\S+) = \S+ dot\(%([^,]+),.*lhs_contracting_dims=\{([\d,]+)\}", program)
    return sum(
        2 * math.prod(shapes[result]) * math.prod(shapes[left][int(a)] for a in axes.split(","))
        for result, left, axes in dots
    )
