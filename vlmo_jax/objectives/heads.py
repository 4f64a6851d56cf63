"""Gives a model the heads that objectives bring, and finds their weights."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from flax.traverse_util import flatten_dict
from jaxtyping import Array, Key

from vlmo_jax.errors import UserError, unknown
from vlmo_jax.models.config import ModelConfig
from vlmo_jax.models.layers import FlatParams
from vlmo_jax.models.model import Heads, Model, param_shapes
from vlmo_jax.objectives import phases
from vlmo_jax.objectives.base import Objective
from vlmo_jax.objectives.loss import built_in
from vlmo_jax.pipeline.batch import Batch

POOLED_HEADS = {"itm", "vqa", "nlvr2"}  # a loaded model reads them through the pooler


def adapted(config: ModelConfig, objectives: Sequence[Objective]) -> ModelConfig:
    """The model with what these objectives need, and with the standard heads that they train."""
    standard = [built_in(name) for each in objectives for name in each.standard_heads]
    if headless := [each.name for each in standard if not each.standard_heads]:
        raise UserError(
            f"{headless[0]!r} has no head for standard_heads. For the vectors and the temperature, "
            "set uses_dual_encoder."
        )
    for objective in (*standard, *objectives):
        config = objective.adapt(config)
    names = {each.name for each in standard if each.heads(config)}
    return replace(config, heads=tuple(sorted(names)))


def heads_of(config: ModelConfig, objectives: Iterable[Objective] = ()) -> Heads:
    """Those of the built-in objectives that the config names, and those of `objectives`."""
    standard = {
        name: x for each in config.heads for name, x in built_in(each).heads(config).items()
    }
    own: dict[str, nn.Module] = {}
    for objective in objectives:
        for name, module in objective.heads(config).items():
            if not name.isidentifier() or not name.endswith("_head"):
                raise UserError(f"A head cannot be named {name!r}. End it in _head: 'colour_head'.")
            if not isinstance(module, nn.Module):
                raise UserError(f"The head {name!r} must be a module of flax.linen.")
            if name in standard and type(module) is type(standard[name]):
                continue  # objectives may share a standard head
            if name in standard or name in own:
                raise UserError(f"Two objectives bring a head named {name!r}. Rename one.")
            own[name] = module
    return Heads(standard | own)


def weights_of_other_heads(config: ModelConfig, heads: Heads) -> list[str]:
    """The paths of the model's heads that are not among `heads`."""
    owners = {path: path.partition("/")[0] for path, _ in config.head_weights}
    return [path for path, x in owners.items() if x.endswith("_head") and x not in heads.modules]


def first_weights(
    config: ModelConfig,
    objectives: Sequence[Objective],
    examples: Iterable[Batch],
    rows: int,
    key: Key[Array, ""],
) -> FlatParams:
    """Of the heads, and of whatever else only an objective's own pass calls, such as the pooler.

    Flax learns a head's shapes from its input, so the objectives are traced on batches of so many
    `rows`, which repeat the one row of each of the `examples`.
    """
    model = Model(config, heads=heads_of(config, objectives))
    if not model.heads.modules and not any(each.uses_fusion_encoder for each in objectives):
        return {}
    known = flatten_dict(param_shapes(config), sep="/")

    def use_heads(model: Model, batch: Batch) -> None:
        fed = [each for each in objectives if each.name not in batch.skipped]
        keys = phases.row_keys(jax.random.key(0), batch.size)
        embedded = phases.embed(model, fed, batch, keys)
        _, batch = phases.contrast(model, fed, embedded, batch, keys)
        phases.row_losses(model, fed, batch, keys)
        if POOLED_HEADS.intersection(config.heads):
            model.fusion.pooler(jnp.zeros((1, config.fused_stack.width)))

    @jax.jit  # which drops the rest of the model, since no head's start depends on it
    def init(key: Key[Array, ""], example: Batch) -> FlatParams:
        batch = jax.tree.map(lambda row: jnp.repeat(row, rows, axis=0), example)
        variables = model.init(key, batch, method=use_heads)
        if stateful := variables.keys() - {"params"}:
            raise UserError(f"A head keeps {stateful.pop()!r}, but only parameters are trained.")
        made = flatten_dict(variables["params"], sep="/")
        return {path: weight for path, weight in made.items() if path not in known}

    weights: FlatParams = {}
    for example in examples:
        weights = init(key, example) | weights
    if idle := model.heads.modules.keys() - {path.partition("/")[0] for path in weights}:
        raise UserError(f"The head {idle.pop()!r} has no parameters, or no objective calls it.")
    return weights


def fitted_weights(
    objective: Objective, config: ModelConfig, batches: Iterable[Batch], seed: int
) -> Mapping[str, np.ndarray]:
    """What the objective's `fit` gives, which have to be weights of heads."""
    fitted = objective.fit(config, batches, np.random.default_rng(seed))
    shapes = dict(config.head_weights)
    for path, weight in fitted.items():
        if path not in shapes:
            raise unknown(f"path in `fit` of {objective.name!r}:", path, shapes)
        if np.shape(weight) != shapes[path]:
            raise UserError(
                f"`fit` of {objective.name!r} gives {path} the shape {np.shape(weight)}, and the "
                f"head's is {shapes[path]}."
            )
    return fitted


def with_head_weights(config: ModelConfig, weights: FlatParams) -> ModelConfig:
    return replace(config, head_weights=tuple((path, x.shape) for path, x in weights.items()))
