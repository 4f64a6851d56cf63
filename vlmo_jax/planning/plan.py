"""Compiles a config's real step for devices that are not here, and reads off what it needs."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import jax
import numpy as np

from vlmo_jax.checkpoints.bundle import weight_shapes
from vlmo_jax.distributed.cost import Chip, matrix_flops
from vlmo_jax.distributed.footprint import GIB, Footprint, Leeway, Need
from vlmo_jax.distributed.memory import gpu_memory_fraction
from vlmo_jax.distributed.sharding import make_mesh
from vlmo_jax.experiment.freezing import optimizer_config
from vlmo_jax.experiment.loss import loss_config, with_calibration
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.models.compute import Compute
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.heads import heads_of
from vlmo_jax.planning.abstract_inputs import planned_batch
from vlmo_jax.planning.hlo import Program
from vlmo_jax.planning.kernels import kernels, totals
from vlmo_jax.training.fitting import compile_and_measure, step_with
from vlmo_jax.training.step import state_layout


class Plan(NamedTuple):
    """What one device needs for one step."""

    need: Need
    figures: dict[str, Any]  # as `vlmo plan --output` writes them
    hlo: str  # the compiled program, or "" if the compiler refused it as too large


class Planner:
    """One config's plans, each of which is compiled once."""

    def __init__(
        self, settings: Settings, model: ModelConfig, devices: Sequence[Any], chip: Chip
    ) -> None:
        def plan_with(footprint: Footprint) -> Plan:
            return plan(replace(settings, **footprint._asdict()), model, devices, chip)

        self.plan_with = cache(plan_with)
        self.given, self._settings = Footprint.of(settings), settings
        self._leeway = Leeway(settings.batch_size // len(devices), len(devices))

    def chosen(self) -> Footprint:
        """What a run would choose, within the keys that are not set."""
        leeway = self._leeway.unset_in(self._settings)
        return leeway.shrink(self.given, lambda each: self.plan_with(each).need)

    def advised(self, on_try: Callable[[Footprint, Need], None]) -> Footprint | None:
        """What fits if any key may change, sharding too. None if nothing does."""

        def measure(footprint: Footprint) -> Need:
            on_try(footprint, need := self.plan_with(footprint).need)
            return need

        nearest = self._leeway.shrink(self.given, measure)
        return nearest if self.plan_with(nearest).need.fits else None


def plan(settings: Settings, model: ModelConfig, devices: Sequence[Any], chip: Chip) -> Plan:
    """Memory, work and traffic. For a GPU's compiler, also its kernels and their estimated time."""
    on_gpus = devices[0].platform == "gpu"
    shapes, batch = weight_shapes(model), planned_batch(settings, model)
    mesh = make_mesh(devices, settings.sharding, settings.shard_group)
    optimizer, loss = optimizer_config(settings, settings.batch_size, model), loss_config(settings)
    module = Model(model, _compute(settings, on_gpus), heads_of(model, loss.objectives))
    loss = with_calibration(loss, model, optimizer)
    state, seed = state_layout(model, optimizer, mesh), jax.ShapeDtypeStruct((), np.int32)
    step = step_with(Footprint.of(settings), module, loss, optimizer, mesh)
    traced = step.trace(state, batch, seed)

    usable = gpu_memory_fraction() if chip.is_gpu else 1
    capacity = int(usable * chip.gibibytes * GIB)
    compiled, need = compile_and_measure(traced, state, batch, mesh.size, capacity)
    flops = matrix_flops(traced) / mesh.size
    figures: dict[str, Any] = {
        "parameters": sum(map(math.prod, shapes.values())),
        "memory_parts": {"state": need.state, "batches": need.batches},
        "capacity_bytes": capacity,
        "fits": need.fits,
        "matrix_flops": flops,
        "least_seconds": flops / chip.flops,
    }
    if compiled is None:
        return Plan(need, figures | {"refusal": need.refusal}, "")
    figures["memory_parts"] |= {"scratch": need.scratch, "other": need.other}
    figures["memory_bytes"] = need.total

    hlo = compiled.as_text() or ""
    program = Program(hlo)
    figures["collectives"] = program.traffic()
    figures["traffic_bytes"] = sum(figures["collectives"].values())
    if on_gpus:
        figures["kernels"] = totals(kernels(program), chip)
        seconds = figures["kernels"]["all"]["estimated_seconds"]
        figures["estimated_samples_per_second"] = settings.batch_size / seconds
    return Plan(need, figures, hlo)


def _compute(settings: Settings, on_gpus: bool) -> Compute:
    """What a run would choose on an accelerator whose cuDNN works."""
    dtype = "bfloat16" if settings.dtype == "auto" else settings.dtype
    return Compute(dtype, on_gpus and dtype == "bfloat16", deterministic=settings.deterministic)
