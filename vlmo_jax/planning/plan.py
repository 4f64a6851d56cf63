"""Compiles a config's real step for devices that are not here, and reads off what it needs."""

import math
import re
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from vlmo_jax.build.freezing import optimizer_config
from vlmo_jax.build.loss import loss_config
from vlmo_jax.build.settings import Settings
from vlmo_jax.checkpoints.bundle import weight_shapes
from vlmo_jax.distributed.cost import matrix_flops
from vlmo_jax.distributed.sharding import make_mesh
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.layers import Compute
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.base import heads_of
from vlmo_jax.planning.abstract_inputs import planned_batch
from vlmo_jax.training.step import make_step, state_layout

WAITING_BATCHES = 3  # the loader keeps two on the devices, and moves a third
COLLECTIVE = re.compile(
    r" = (.*?) (all-gather|all-reduce|reduce-scatter|all-to-all|collective-permute)(?:-done)?\("
)
ARRAY = re.compile(r"\b(?:pred|[a-z]+(\d+))\[([\d,]*)\]")


def plan(config: Settings, model: ModelConfig, devices: Sequence[Any]) -> dict[str, Any]:
    """Memory, work and traffic of one device in one step."""
    shapes, batch = weight_shapes(model), planned_batch(config, model)
    mesh = make_mesh(devices, config.sharding, config.shard_group)
    optimizer = optimizer_config(config, config.batch_size, shapes)
    compute = Compute("bfloat16" if config.dtype == "auto" else config.dtype, remat=config.remat)
    loss = loss_config(config)
    step = make_step(Model(model, compute, heads_of(loss.objectives, model)), loss, optimizer, mesh)
    seed = jax.ShapeDtypeStruct((), np.int32)
    traced = step.trace(state_layout(model, optimizer, mesh), batch, seed)
    compiled = traced.lower().compile()
    memory: Any = compiled.memory_analysis()
    batch_bytes = sum(x.size * x.dtype.itemsize for x in batch.values()) // mesh.size
    parts = {
        "state": memory.argument_size_in_bytes - batch_bytes,
        "batches": (1 + WAITING_BATCHES) * batch_bytes,
        "scratch": memory.temp_size_in_bytes,
        "other": memory.generated_code_size_in_bytes
        + (memory.output_size_in_bytes - memory.alias_size_in_bytes),
    }
    return {
        "parameters": sum(map(math.prod, shapes.values())),
        "memory_bytes": sum(parts.values()),
        "memory_parts": parts,
        "matrix_flops": matrix_flops(traced) / mesh.size,
        "traffic_bytes": traffic(compiled.as_text() or ""),
    }


def traffic(program: str) -> int:
    """The bytes that a compiled program's collectives give one device, over all its loops."""
    bodies = dict(re.findall(r"^(?:ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", program, re.M | re.S))

    def trips(line: str) -> int:
        """A compiler states a loop's count, or leaves it as the bound in the loop's condition."""
        if known := re.search(r'"known_trip_count":\{"n":"(\d+)"', line):
            return int(known[1])
        conditions = re.findall(r"condition=%([\w.-]+)", line)
        bounds = [n for name in conditions for n in re.findall(r"constant\((\d+)\)", bodies[name])]
        return max(map(int, bounds), default=1)

    def received(name: str) -> int:
        total = 0
        for line in bodies[name].splitlines():
            if collective := COLLECTIVE.search(line):
                for bits, shape in ARRAY.findall(collective[1]):
                    total += int(bits or 8) * math.prod(map(int, re.findall(r"\d+", shape))) // 8
            elif "-done(" not in line and "-update(" not in line:  # their start has the same callee
                for callee in re.findall(r"(?:body|calls|to_apply)=%([\w.-]+)", line):
                    total += trips(line) * received(callee)
        return total

    return received(re.findall(r"^ENTRY %(\S+)", program, re.M)[0])
