"""The training state and the one jitted step."""

from functools import cache, partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh
from jaxtyping import Array, Float, Int

from vlmo_jax.build.optimizer import FlatParams, OptimizerConfig, make_optimizer, trainable
from vlmo_jax.distributed.sharding import batch_sharding, fsdp_shardings, replicated
from vlmo_jax.models.compiler import compiler_options
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.layers import Params
from vlmo_jax.models.model import Model, initial_params
from vlmo_jax.objectives.loss import Batch, LossConfig, Terms, total_loss

INITIALISATION, NOISE = range(2)  # what the seed's key is folded with


class State(NamedTuple):
    step: Int[Array, ""]
    params: Params
    optimizer: optax.OptState  # of the trainable parameters only


def _init(model: ModelConfig, optimizer: OptimizerConfig, seed: int, imported: FlatParams) -> State:
    key = jax.random.fold_in(jax.random.key(seed), INITIALISATION)
    params = flatten_dict(initial_params(model, key), sep="/") | imported
    moments = make_optimizer(optimizer).init(trainable(params, optimizer))
    return State(jnp.zeros((), jnp.int32), unflatten_dict(params, sep="/"), moments)


@cache
def state_layout(model: ModelConfig, optimizer: OptimizerConfig, mesh: Mesh) -> State:
    """The shape and the sharding of each of the state's arrays."""
    shapes = jax.eval_shape(partial(_init, model, optimizer, 0, {}))
    return jax.tree.map(lambda a, s: a.update(sharding=s), shapes, fsdp_shardings(shapes, mesh))


def make_init(model: Model, optimizer: OptimizerConfig, mesh: Mesh) -> jax.stages.Wrapped:
    """`init(seed, imported)` gives a state. What is not imported is created in its shards."""
    shardings = fsdp_shardings(state_layout(model.config, optimizer, mesh), mesh)
    return jax.jit(partial(_init, model.config, optimizer), out_shardings=shardings)


def make_step(
    model: Model, loss: LossConfig, optimizer: OptimizerConfig, mesh: Mesh
) -> jax.stages.Wrapped:
    """`step(state, batch, seed)` gives the next state and the metrics. It donates the state."""

    def step(state: State, batch: Batch, seed: int) -> tuple[State, Terms]:
        key = jax.random.fold_in(jax.random.fold_in(jax.random.key(seed), NOISE), state.step)
        params = flatten_dict(state.params, sep="/")

        # Frozen parameters are constants here, so no gradient is computed for them.
        def objective(learned: FlatParams) -> tuple[Float[Array, ""], Terms]:
            return total_loss(unflatten_dict(params | learned, sep="/"), model, loss, batch, key)

        learned = trainable(params, optimizer)
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):  # which `shard_batch` reads
            (value, terms), gradients = jax.value_and_grad(objective, has_aux=True)(learned)
        gradients = jax.lax.with_sharding_constraint(gradients, fsdp_shardings(gradients, mesh))
        updates, moments = make_optimizer(optimizer).update(gradients, state.optimizer, learned)
        params = unflatten_dict(params | optax.apply_updates(learned, updates), sep="/")
        metrics = {"loss": value, **terms, "gradient_norm": optax.tree.norm(gradients)}
        return State(state.step + 1, params, moments), metrics

    shardings = fsdp_shardings(state_layout(model.config, optimizer, mesh), mesh)
    return jax.jit(
        step,
        in_shardings=(shardings, batch_sharding(mesh), replicated(mesh)),
        out_shardings=(shardings, replicated(mesh)),
        donate_argnums=0,
        compiler_options=compiler_options(mesh.devices.flat[0].platform),
    )
