"""Fits a run's step into memory, by choosing the `remat` and `accumulation` that are not set."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

import jax
from jax.sharding import Mesh

from vlmo_jax.console import log
from vlmo_jax.distributed import hosts
from vlmo_jax.distributed.cost import matrix_flops
from vlmo_jax.distributed.footprint import GIB, Footprint, Leeway, Need
from vlmo_jax.distributed.memory import (
    bytes_on_a_device,
    device_capacity,
    is_out_of_memory,
    return_freed_memory,
    total_bytes,
)
from vlmo_jax.experiment.optimizer import OptimizerConfig
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.models.model import Model
from vlmo_jax.objectives.loss import LossConfig
from vlmo_jax.pipeline.batch import Batch
from vlmo_jax.training.step import State, make_step

WAITING_BATCHES = 3  # the loader keeps two on the devices, and moves a third


def step_with(
    footprint: Footprint, model: Model, loss: LossConfig, optimizer: OptimizerConfig, mesh: Mesh
) -> jax.stages.Wrapped:
    model = model.clone(compute=replace(model.compute, remat=footprint.remat))
    return make_step(model, replace(loss, accumulation=footprint.accumulation), optimizer, mesh)


def compile_and_measure(
    traced: jax.stages.Traced, state: State, batch: Batch, devices: int, capacity: float
) -> tuple[jax.stages.Compiled | None, Need]:
    """There is no program if the compiler refuses it as too large."""
    batch_bytes = total_bytes(batch) // devices
    need = Need(capacity, bytes_on_a_device(state), (1 + WAITING_BATCHES) * batch_bytes)
    try:
        compiled = traced.lower().compile()
    except jax.errors.JaxRuntimeError as error:
        if not is_out_of_memory(error):
            raise
        return None, need._replace(refusal=str(error).splitlines()[0])

    memory: Any = compiled.memory_analysis()
    new_outputs = memory.output_size_in_bytes - memory.alias_size_in_bytes
    return compiled, need._replace(
        state=memory.argument_size_in_bytes - batch_bytes,  # with the compiler's padding
        scratch=memory.temp_size_in_bytes,
        # One part's gradient and the sum of them all are as large as Adam's two moments.
        gradients=bytes_on_a_device(state.optimizer),
        other=memory.generated_code_size_in_bytes + new_outputs,
    )


class FittedStep(NamedTuple):
    """The jitted step for one kind of batch, and the work of its matrix products."""

    take: jax.stages.Wrapped
    flops: float


class Fitter:
    """Chooses a footprint for each kind of batch, such as pictures, clips or longer texts.

    A choice depends only on the batch's shapes and on the size of the memory. So on the same
    machine a resumed run makes the same ones, and gives the same bits.
    """

    def __init__(
        self, settings: Settings, make: Callable[[Footprint], jax.stages.Wrapped], layout: State
    ) -> None:
        devices, on_a_cpu = jax.device_count(), jax.default_backend() == "cpu"
        self._settings, self._layout = settings, layout
        self._leeway = Leeway(settings.batch_size // devices, devices, on_a_cpu)
        self._step_with = cache(make)  # each keeps what it has compiled, so measuring costs nothing
        self._given = self._latest = Footprint.of(settings)
        self._announced = {self._given}
        self._fitted: dict[Hashable, FittedStep] = {}
        self.given_step = self._step_with(self._given)

    def __call__(self, state: State, batch: Batch) -> FittedStep:
        """Every host has to make this call."""
        kind = batch.skipped, tuple((name, array.shape) for name, array in batch.items())
        if kind not in self._fitted:
            self._latest = self._choose(state, batch)
            step = self._step_with(self._latest)
            flops = matrix_flops(step.trace(state, batch, self._settings.seed))
            self._fitted[kind] = FittedStep(step, flops)
            return_freed_memory()
        return self._fitted[kind]

    def next_flags(self) -> str:
        """What is left to try after a device has run out of memory, if anything."""
        need = Need(self._capacity(), bytes_on_a_device(self._layout), refusal="out of memory")
        smaller = self._leeway.smaller(self._latest, need)
        return smaller.flags(self._given) if smaller else ""

    def _capacity(self) -> float:
        return device_capacity(bytes_on_a_device(self._layout))

    def _choose(self, state: State, batch: Batch) -> Footprint:
        needs: dict[Footprint, Need] = {}

        def measure(footprint: Footprint) -> Need:
            traced = self._step_with(footprint).trace(state, batch, self._settings.seed)
            _, own = compile_and_measure(traced, state, batch, jax.device_count(), self._capacity())
            # All hosts go by the one that is shortest of room, and so choose alike.
            of_each_host = (Need(*each) for each in hosts.gather(own))
            needs[footprint] = max(of_each_host, key=_shortage)
            return needs[footprint]

        chosen = self._leeway.unset_in(self._settings).shrink(self._given, measure)
        if chosen not in self._announced:
            self._announced.add(chosen)
            log.info(_announcement(chosen.flags(self._given), needs[self._given], needs[chosen]))
        return chosen


def _shortage(need: Need) -> tuple[bool, float]:
    return bool(need.refusal), need.total - need.capacity


def _announcement(flags: str, before: Need, after: Need) -> str:
    size = "is too large to compile" if before.refusal else f"needs {before.total / GIB:.3g} GiB"
    return (
        f"The plain step {size}, and may take {before.capacity / GIB:.3g} GiB of each device. "
        f"Using {flags}, which needs {after.total / GIB:.3g} GiB and changes no result."
    )
