import numpy as np
import pytest

from vlmo_jax.build.optimizer import OptimizerConfig, make_optimizer, make_schedule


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
