import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from vlmo_jax.build.lora import LoraOptions
from vlmo_jax.build.optimizer import OPTIMIZERS, OptimizerConfig, make_optimizer, make_schedule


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
    ours, plain = make_optimizer(OptimizerConfig(1, 9, **options)), optax.adam(0.05)

    def loss(kernel, bias):
        return jnp.square(inputs @ kernel + bias - targets).mean()

    @jax.jit
    def both_steps(params, state, factors, plain_state):
        gradients = jax.grad(lambda p: loss(p[path], p["head/bias"]))(params)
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
