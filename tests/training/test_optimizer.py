from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from flax.traverse_util import unflatten_dict

from tests.helpers import micro_model, model_of, random_batch, random_weights, vlmo
from vlmo_jax.distributed.cost import matrix_flops
from vlmo_jax.distributed.sharding import make_mesh
from vlmo_jax.experiment.freezing import optimizer_config
from vlmo_jax.experiment.lora import LoraOptions, as_layers_read_them, differentiated
from vlmo_jax.experiment.optimizer import (
    OPTIMIZERS,
    OptimizerConfig,
    OptimizerOptions,
    make_optimizer,
    make_schedule,
)
from vlmo_jax.experiment.settings import Settings
from vlmo_jax.models.compute import Compute
from vlmo_jax.models.layers import Dense
from vlmo_jax.models.sizes import SIZES
from vlmo_jax.objectives.loss import LossConfig
from vlmo_jax.training.step import make_init, make_step, state_layout


def test_schedules():
    linear = make_schedule(OptimizerConfig(2.0, steps=10, warmup=0.2))
    assert [float(linear(step)) for step in (0, 1, 2, 6, 10)] == [0, 1, 2, 1, 0]
    cosine = make_schedule(OptimizerConfig(2.0, steps=6, warmup=0, decay="cosine"))
    assert [float(cosine(step)) for step in (0, 2, 6)] == pytest.approx([2, 1.5, 0])


def test_adamw_with_groups_against_numpy():
    config = OptimizerConfig(
        0.1, 10, warmup=0, weight_decay=0.5, rate_multipliers=(("head", 20.0),)
    )
    groups = {"a/kernel": (0.5, 1), "a/norm/scale": (0, 1), "head/kernel": (0.5, 20)}
    rng, optimizer = np.random.default_rng(0), make_optimizer(config)
    params = {path: rng.normal(size=3).astype("f") for path in groups}
    state, first, second = (
        optimizer.init(params),
        dict.fromkeys(groups, 0),
        dict.fromkeys(groups, 0),
    )
    for t in (1, 2, 3):
        gradients = {path: rng.normal(size=3).astype("f") for path in groups}
        updates, state = optimizer.update(gradients, state, params)
        for path, (decay, factor) in groups.items():
            first[path] = 0.9 * first[path] + 0.1 * gradients[path]
            second[path] = 0.98 * second[path] + 0.02 * gradients[path] ** 2
            adam = first[path] / (1 - 0.9**t) / (np.sqrt(second[path] / (1 - 0.98**t)) + 1e-8)
            expected = -0.1 * (1 - (t - 1) / 10) * factor * (adam + decay * params[path])
            np.testing.assert_allclose(updates[path], expected, rtol=1e-4)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_each_optimizer_descends_and_decays_only_matrices(name):
    optimizer = make_optimizer(OptimizerConfig(0.02, 100, name=name, warmup=0, weight_decay=0.5))
    start = {"a/kernel": jnp.ones((2, 3)), "a/bias": jnp.ones(3), "b/bias": jnp.ones(3)}
    gradients = jax.tree.map(jnp.zeros_like, start) | {"b/bias": jnp.ones(3)}
    updates, _ = jax.jit(optimizer.update)(gradients, optimizer.init(start), start)
    assert (updates["a/kernel"] < 0).all() and (updates["b/bias"] < 0).all()
    assert not updates["a/bias"].any()


def test_lora_equals_training_the_factors_themselves():
    path, rng = "stack/layer_0/vision/up/kernel", np.random.default_rng(0)
    start, inputs, targets = (rng.normal(size=shape) for shape in [(6, 5), (9, 6), (9, 5)])
    options = {"factory": lambda schedule: optax.adam(0.05), "lora": LoraOptions(rank=2, alpha=6)}
    ours, plain = make_optimizer(OptimizerConfig(1, 9, adapted={path}, **options)), optax.adam(0.05)

    def loss(kernel, bias):
        return jnp.square(inputs @ kernel + bias - targets).mean()

    @jax.jit
    def both_steps(params, state, factors, plain_state):
        def through_the_layer(variables):
            weights = unflatten_dict(params | as_layers_read_them(variables), sep="/")
            layer = {"params": weights["stack"]["layer_0"]["vision"]["up"]}
            outputs = Dense(5, use_bias=False).apply(layer, inputs) + weights["head"]["bias"]
            return jnp.square(outputs - targets).mean()

        gradients = jax.grad(through_the_layer)(differentiated(params, state))
        updates, state = ours.update(gradients, state, params)
        gradients = jax.grad(lambda f: loss(start + 3 * f[0] @ f[1], f[2]))(factors)
        steps, plain_state = plain.update(gradients, plain_state)
        apply = optax.apply_updates
        return apply(params, updates), state, apply(factors, steps), plain_state

    params = {path: jnp.asarray(start), "head/bias": jnp.zeros(5)}
    state = ours.init(params)
    factors = state.factors[f"{path}/a"], state.factors[f"{path}/b"], jnp.zeros(5)
    carried = params, state, factors, plain.init(factors)
    for _ in range(8):
        carried = both_steps(*carried)
    params, _, (a, b, bias), _ = carried
    assert np.abs(a @ b).max() > 0.1
    np.testing.assert_allclose(params[path], start + 3 * a @ b, atol=1e-5)
    np.testing.assert_allclose(params["head/bias"], bias, atol=1e-5)


def test_a_lora_step_has_two_of_the_three_products_of_full_training():
    config, mesh = vlmo(SIZES["base"], 224, 30, 40, heads=("itc",)), make_mesh(jax.devices()[:1])

    def work(rank):
        optimizer = optimizer_config(Settings(steps=9, lora=LoraOptions(rank)), 1, config)
        step = make_step(model_of(config), LossConfig((("itc", 1.0),)), optimizer, mesh)
        state = state_layout(config, optimizer, mesh)
        return matrix_flops(step.trace(state, random_batch(config, 8), 0))

    assert work(rank=8) < 0.7 * work(rank=0)


def test_lora_above_frozen_layers_gives_the_same_gradients_with_remat_and_accumulation():
    config, mesh = micro_model(heads=("itc", "itm")), make_mesh(jax.devices()[:1])
    stack = replace(config.vision.stack, layers=5)
    config = replace(config, vision=replace(config.vision, stack=stack))
    lowest = OptimizerOptions(freeze=("^stack/layer_0/",))
    optimizer = optimizer_config(
        Settings(steps=9, lora=LoraOptions(2), optimizer=lowest), 1, config
    )

    def moments(remat, accumulation):
        model = model_of(config, Compute(remat=remat))
        loss = LossConfig((("itc", 1.0), ("itm", 1.0)), accumulation=accumulation)
        state = make_init(model, optimizer, mesh)(0, random_weights(config))
        state, _ = make_step(model, loss, optimizer, mesh)(state, random_batch(config, 4), 0)
        return state.optimizer.inner[1][0].mu

    plain, saving = moments(False, 1), moments(True, 2)
    assert plain["stack/layer_1/vision/up/kernel/b"].any()
    jax.tree.map(lambda a, b: np.testing.assert_allclose(a, b, atol=1e-5), plain, saving)
