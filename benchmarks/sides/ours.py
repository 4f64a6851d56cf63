"""Our side of the model rows. It needs only jax, flax, optax, einops and jaxtyping."""

import math
import re
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh

from vlmo_jax.distributed.cost import matrix_flops, measured_flops
from vlmo_jax.distributed.sharding import make_mesh, replicated
from vlmo_jax.experiment.optimizer import OptimizerConfig, make_optimizer
from vlmo_jax.models.compiler import compiler_options
from vlmo_jax.models.compute import Compute
from vlmo_jax.models.config import ModelConfig, StackConfig, TextConfig, VisionConfig
from vlmo_jax.models.hardware import choose_compute
from vlmo_jax.models.model import Model, initial_params, with_rounded_kernels
from vlmo_jax.models.sizes import Size, vlmo
from vlmo_jax.objectives.heads import adapted, first_weights, heads_of, with_head_weights
from vlmo_jax.objectives.itm import ImageTextMatching
from vlmo_jax.objectives.loss import LossConfig
from vlmo_jax.objectives.pairs import NegativeOptions
from vlmo_jax.pipeline.batch import Batch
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
OPTIMIZER = OptimizerConfig(learning_rate=1e-5, steps=10**6)
PRETRAINING = LossConfig((("itc", 1.0), ("itm", 1.0), ("mlm", 0.25)))


def vlmo_config(shape: Shape, drop_path: float = 0.1) -> ModelConfig:
    size = Size(shape.width, shape.layers, shape.heads, shape.vl_layers)
    config = adapted(vlmo(size, shape.pixels, drop_path=drop_path), PRETRAINING.objectives)
    row = Batch(pairs(replace(shape, batch=1), VOCABULARY, TEXT_LENGTH))
    start = partial(first_weights, config, PRETRAINING.objectives, [row], shape.batch)
    return with_head_weights(config, jax.eval_shape(start, jax.random.key(0)))


class Job(NamedTuple):
    """A row before anything is compiled or allocated, so that it can be planned as well as run."""

    function: jax.stages.Wrapped
    inputs: Callable[[], tuple]
    trains: bool = True  # it takes a state first, and gives the next one first
    placed: bool = False  # the function itself says where its arguments are


def vlmo_step(
    shape: Shape, compute: Compute, mesh: Mesh, patch_dropout: float = 0, negatives: int = 2
) -> Job:
    config = vlmo_config(shape)
    config = replace(config, vision=replace(config.vision_side, patch_dropout=patch_dropout))
    loss = replace(PRETRAINING, given=(ImageTextMatching(NegativeOptions(per_row=negatives)),))
    model = Model(config, compute, heads_of(config))
    return _training(model, loss, mesh, pairs(shape, VOCABULARY, TEXT_LENGTH))


def siglip_step(shape: Shape, compute: Compute, mesh: Mesh) -> Job:
    batch = pairs(shape, SIGLIP_VOCABULARY, SIGLIP_LENGTH)
    return _training(Model(siglip_config(shape), compute), LossConfig((("itc", 1.0),)), mesh, batch)


def siglip_embed(shape: Shape, compute: Compute, mesh: Mesh) -> Job:
    model = Model(ModelConfig(siglip_config(shape).vision, None), compute)
    embed = jax.jit(
        partial(model.apply, method="encode_visual"), compiler_options=_options(mesh, compute)
    )

    def inputs() -> tuple:
        return {"params": with_rounded_kernels(_params(model), model)}, pictures(shape)

    return Job(embed, inputs, trains=False)


def video_step(shape: Shape, compute: Compute, mesh: Mesh) -> Job:
    stack = replace(_stack(shape), time_layers=shape.layers, frames=FRAMES)
    model = Model(ModelConfig(VisionConfig(stack, shape.pixels, 16), None), compute)
    optimizer = make_optimizer(OPTIMIZER)

    @partial(jax.jit, donate_argnums=0, compiler_options=_options(mesh, compute))
    def step(state: Any, clips: jax.Array) -> Any:
        def loss(params: dict[str, jax.Array]) -> jax.Array:
            variables = {"params": unflatten_dict(params, sep="/")}
            vectors: Any = model.apply(variables, clips, method="encode_visual")
            return vectors[:, 0].mean()

        params, moments = state
        value, gradients = jax.value_and_grad(loss)(params)
        updates, moments = optimizer.update(gradients, moments, params)
        return (optax.apply_updates(params, updates), moments), value

    def inputs() -> tuple:
        params = flatten_dict(_params(model), sep="/")
        return (params, jax.jit(optimizer.init)(params)), pictures(shape, FRAMES)

    return Job(step, inputs)


ROWS: dict[str, Callable[..., Job]] = {
    row.__name__: row for row in (vlmo_step, siglip_step, siglip_embed, video_step)
}


def compile_job(job: Job, mesh: Mesh) -> tuple[jax.stages.Traced, jax.stages.Compiled]:
    """For the mesh's one device, which need not exist."""
    sharding = None if job.placed else replicated(mesh)
    shapes = jax.tree.map(
        lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=sharding),
        jax.eval_shape(job.inputs),
    )
    traced = job.function.trace(*shapes)
    return traced, traced.lower().compile()


def runner(job: Job, compiled: jax.stages.Compiled) -> Callable[[], object]:
    """A function that starts one more step each time that it is called."""
    state, *others = jax.device_put(job.inputs(), compiled.input_shardings[0])

    def step() -> object:
        nonlocal state
        if not job.trains:
            return compiled(state, *others)
        state, metrics = compiled(state, *others)
        return metrics

    return step


def work(row: str, shape: Shape) -> Work:
    """A row on this machine's first device."""
    compute, mesh = choose_compute(), make_mesh(jax.devices()[:1])
    job, start = ROWS[row](shape, compute, mesh), time.perf_counter()
    traced, compiled = compile_job(job, mesh)
    facts = {
        "compile_seconds": time.perf_counter() - start,
        # A GPU's program hides its products in library calls.
        "flops": matrix_flops(traced) if GPU else _flops_of_dots(compiled.as_text() or ""),
        "machine_flops": measured_flops(compute.dtype, 0 if GPU else 2048),
    }
    return Work(runner(job, compiled), jax.block_until_ready, facts)


def peak_bytes() -> int | None:
    return (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use")


def _stack(shape: Shape) -> StackConfig:
    return StackConfig(shape.width, shape.layers, shape.heads, 4 * shape.width)


def siglip_config(shape: Shape) -> ModelConfig:
    stack = replace(_stack(shape), activation="gelu_tanh")
    vision = VisionConfig(stack, shape.pixels, 16, class_token=False, pooling="attention")
    text = TextConfig(stack, SIGLIP_VOCABULARY, SIGLIP_LENGTH, segment=False, pooling="last")
    text = replace(text, embedding_norm_eps=0.0, mask_padding=False)
    text = replace(text, projection=shape.width, projection_bias=True)
    return ModelConfig(vision, text, dual_encoder=True)


def _params(model: Model) -> Any:
    return jax.jit(partial(initial_params, model.config))(jax.random.key(0))


def _options(mesh: Mesh, compute: Compute) -> dict[str, Any]:
    return compiler_options(mesh.devices.flat[0].platform, compute)


def _training(model: Model, loss: LossConfig, mesh: Mesh, batch: Any) -> Job:
    def inputs() -> tuple:
        rng, shapes = np.random.default_rng(0), model.config.head_weights
        heads = {path: 0.02 * rng.standard_normal(shape, np.float32) for path, shape in shapes}
        state = make_init(model, OPTIMIZER, make_mesh(jax.devices()[:1]))(0, heads)
        return state, batch, np.int32(0)

    return Job(make_step(model, loss, OPTIMIZER, mesh), inputs, placed=True)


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
