"""Compiles a config's real step for devices that are not here, and reads off what it needs."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import numpy as np

from vlmo_jax.build.freezing import optimizer_config
from vlmo_jax.build.loss import loss_config
from vlmo_jax.build.settings import Settings
from vlmo_jax.checkpoints.bundle import weight_shapes
from vlmo_jax.distributed.cost import Chip, matrix_flops
from vlmo_jax.distributed.memory import (
    Footprint,
    bytes_on_a_device,
    gpu_memory_fraction,
    is_out_of_memory,
)
from vlmo_jax.distributed.sharding import make_mesh
from vlmo_jax.errors import unknown
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.hardware import DTYPES
from vlmo_jax.models.layers import Compute
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.base import heads_of
from vlmo_jax.planning.abstract_inputs import planned_batch
from vlmo_jax.planning.hlo import Program
from vlmo_jax.planning.kernels import kernels, totals
from vlmo_jax.training.step import make_step, state_layout

WAITING_BATCHES = 3  # the loader keeps two on the devices, and moves a third


class Plan(NamedTuple):
    """What one device needs for one step."""

    settings: Settings
    figures: dict[str, Any]  # as `vlmo plan --output` writes them
    hlo: str  # the compiled program, or "" if the compiler refused it as too large


def plan(settings: Settings, model: ModelConfig, devices: Sequence[Any], chip: Chip) -> Plan:
    """Memory, work and traffic. For a GPU's compiler, also its kernels and their estimated time."""
    on_gpus = devices[0].platform == "gpu"
    shapes, batch = weight_shapes(model), planned_batch(settings, model)
    mesh = make_mesh(devices, settings.sharding, settings.shard_group)
    optimizer, loss = optimizer_config(settings, settings.batch_size, shapes), loss_config(settings)
    module = Model(model, _compute(settings, on_gpus), heads_of(loss.objectives, model))
    state, seed = state_layout(model, optimizer, mesh), jax.ShapeDtypeStruct((), np.int32)
    traced = make_step(module, loss, optimizer, mesh).trace(state, batch, seed)

    batch_bytes = sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(batch)) // mesh.size
    parts = {"state": bytes_on_a_device(state), "batches": (1 + WAITING_BATCHES) * batch_bytes}
    usable = gpu_memory_fraction() if chip.is_gpu else 1
    flops = matrix_flops(traced) / mesh.size
    figures: dict[str, Any] = {
        "parameters": sum(map(math.prod, shapes.values())),
        "memory_parts": parts,
        "capacity_bytes": int(usable * chip.gibibytes * 2**30),
        "matrix_flops": flops,
        "least_seconds": flops / chip.flops,
    }
    try:
        compiled = traced.lower().compile()
    except jax.errors.JaxRuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return Plan(settings, figures | {"fits": False, "refusal": str(error).splitlines()[0]}, "")

    memory: Any = compiled.memory_analysis()
    new_outputs = memory.output_size_in_bytes - memory.alias_size_in_bytes
    parts["state"] = memory.argument_size_in_bytes - batch_bytes  # with the compiler's padding
    parts["scratch"] = memory.temp_size_in_bytes
    parts["other"] = memory.generated_code_size_in_bytes + new_outputs
    figures["memory_bytes"] = sum(parts.values())
    figures["fits"] = figures["memory_bytes"] <= figures["capacity_bytes"]

    hlo = compiled.as_text() or ""
    program = Program(hlo)
    figures["collectives"] = program.traffic()
    figures["traffic_bytes"] = sum(figures["collectives"].values())
    if on_gpus:
        figures["kernels"] = totals(kernels(program), chip)
        seconds = figures["kernels"]["all"]["estimated_seconds"]
        figures["estimated_samples_per_second"] = settings.batch_size / seconds
    return Plan(settings, figures, hlo)


def smaller_plans(
    last: Plan, model: ModelConfig, devices: Sequence[Any], chip: Chip
) -> Iterator[Plan]:
    """Plans with more remat, accumulation or sharding, until one fits or nothing is left to try."""
    rows = last.settings.batch_size // len(devices)
    while not last.figures["fits"]:
        parts, capacity = last.figures["memory_parts"], last.figures["capacity_bytes"]
        room = max(capacity - parts["state"] - parts["batches"], 1)
        excess = parts.get("scratch", 2 * room) / room  # a refusal does not say by how much
        footprint = Footprint.of(last.settings)
        smaller = footprint.smaller(rows, len(devices), parts["state"] / capacity, excess)
        if smaller is None:
            return
        last = plan(replace(last.settings, **smaller._asdict()), model, devices, chip)
        yield last


def _compute(settings: Settings, on_gpus: bool) -> Compute:
    """What a run would choose on an accelerator whose cuDNN works."""
    if settings.dtype not in DTYPES:
        raise unknown("dtype", settings.dtype, DTYPES)
    dtype = "bfloat16" if settings.dtype == "auto" else settings.dtype
    return Compute(dtype, on_gpus and dtype == "bfloat16", settings.remat, settings.deterministic)
