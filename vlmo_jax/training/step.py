"""The training state and the one jitted step."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import optax
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh
from jaxtyping import Array, ArrayLike, Float, Int

from vlmo_jax.distributed.sharding import batch_sharding, fsdp_shardings, replicated
from vlmo_jax.experiment.lora import as_layers_read_them, differentiated
from vlmo_jax.experiment.optimizer import (
    OptimizerConfig,
    make_optimizer,
    moving_average,
    rate_at,
    trainable,
)
from vlmo_jax.experiment.seeds import Stream, seed_key
from vlmo_jax.models.compiler import compiler_options
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.layers import FlatParams, Params
from vlmo_jax.models.model import Model, initial_params, param_shapes
from vlmo_jax.objectives.loss import LossConfig, total_loss
from vlmo_jax.objectives.phases import Terms
from vlmo_jax.pipeline.batch import Batch


class State(NamedTuple):
    """What a step takes and gives."""

    step: Int[Array, ""]
    params: Params
    optimizer: optax.OptState  # of the trainable parameters only
    # The peak. As an argument and not a constant, it lets a sweep reuse one compiled step.
    learning_rate: Float[Array, ""]
    average: FlatParams  # of the trainable parameters, with optimizer.ema; else empty


def scored_params(state: State) -> Params:
    """What is validated, and what a checkpoint loads as: the moving average, if there is one."""
    return unflatten_dict(flatten_dict(state.params, sep="/") | state.average, sep="/")


def to_trees(state: State) -> dict[str, Any]:
    """A checkpoint's trees. The weights that an average stands in for are kept beside it."""
    trees = {"params": scored_params(state), "optimizer": state.optimizer}
    if state.average:
        params = flatten_dict(state.params, sep="/")
        trees["unaveraged"] = {path: params[path] for path in state.average}
    return trees


def from_trees(trees: dict[str, Any], step: Array, learning_rate: Array) -> State:
    scored, unaveraged = flatten_dict(trees["params"], sep="/"), trees.get("unaveraged", {})
    params = unflatten_dict(scored | unaveraged, sep="/")
    average = {path: scored[path] for path in unaveraged}
    return State(step, params, trees["optimizer"], learning_rate, average)


def _first_state(params: FlatParams, optimizer: OptimizerConfig, learning_rate: float) -> State:
    learned = trainable(params, optimizer)
    moments = make_optimizer(optimizer, learning_rate).init(learned)
    average = jax.tree.map(jnp.copy, learned) if optimizer.ema else {}
    step, peak = jnp.zeros((), jnp.int32), jnp.asarray(learning_rate, jnp.float32)
    return State(step, unflatten_dict(params, sep="/"), moments, peak, average)


def state_layout(model: ModelConfig, optimizer: OptimizerConfig, mesh: Mesh) -> State:
    """The shape and the sharding of each of the state's arrays."""
    params = flatten_dict(param_shapes(model), sep="/")
    shapes = jax.eval_shape(lambda params: _first_state(params, optimizer, 0.0), params)
    return jax.tree.map(lambda a, s: a.update(sharding=s), shapes, fsdp_shardings(shapes, mesh))


def make_init(
    model: Model, optimizer: OptimizerConfig, mesh: Mesh
) -> Callable[[int, Mapping[str, ArrayLike]], State]:
    """`init(seed, imported)` gives a state. What is not imported is created in its shards."""

    def init(learning_rate: float, seed: int, imported: FlatParams) -> State:
        key = seed_key(seed, Stream.WEIGHTS)
        params = flatten_dict(initial_params(model.config, key), sep="/") | imported
        return _first_state(params, optimizer, learning_rate)

    shardings = fsdp_shardings(state_layout(model.config, optimizer, mesh), mesh)
    return partial(jax.jit(init, out_shardings=shardings), float(optimizer.learning_rate))


def make_step(
    model: Model, loss: LossConfig, optimizer: OptimizerConfig, mesh: Mesh
) -> jax.stages.Wrapped:
    """`step(state, batch, seed)` gives the next state and the metrics. It donates the state."""

    def step(state: State, batch: Batch, seed: int) -> tuple[State, Terms]:
        key = jax.random.fold_in(seed_key(seed, Stream.NOISE), state.step)
        params = flatten_dict(state.params, sep="/")

        # Frozen parameters are constants here, so no gradient is computed for them.
        def objective(variables: FlatParams) -> tuple[Float[Array, ""], Terms]:
            weights = unflatten_dict(params | as_layers_read_them(variables), sep="/")
            return total_loss(weights, model, loss, batch, key)

        learned = trainable(params, optimizer)
        variables = differentiated(learned, state.optimizer)
        with jax.sharding.use_abstract_mesh(mesh.abstract_mesh):  # which `shard_batch` reads
            (value, terms), gradients = jax.value_and_grad(objective, has_aux=True)(variables)
        gradients = jax.lax.with_sharding_constraint(gradients, fsdp_shardings(gradients, mesh))
        update = make_optimizer(optimizer, rate_at(value, state.learning_rate, optimizer)).update
        updates, moments = update(gradients, state.optimizer, learned)
        learned = optax.apply_updates(learned, updates)
        average = moving_average(state.average, learned, state.step, optimizer.ema)
        params = unflatten_dict(params | learned, sep="/")
        metrics = {"loss": value, **terms, "gradient_norm": optax.tree.norm(gradients)}
        return State(state.step + 1, params, moments, state.learning_rate, average), metrics

    shardings = fsdp_shardings(state_layout(model.config, optimizer, mesh), mesh)
    return jax.jit(
        step,
        in_shardings=(shardings, batch_sharding(mesh), replicated(mesh)),
        out_shardings=(shardings, replicated(mesh)),
        donate_argnums=0,
        compiler_options=compiler_options(mesh.devices.flat[0].platform, model.compute),
    )
