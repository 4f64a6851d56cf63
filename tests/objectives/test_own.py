"""What an objective of one's own may get wrong, and how it is told from another."""

import json
from dataclasses import dataclass, replace

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vlmo_jax
from tests.helpers import (
    checked,
    micro_model,
    model_of,
    random_batch,
    random_params,
    run,
    start_of,
    toy_config,
)
from vlmo_jax import Captions, Feature, Objective, Pictures, UserError
from vlmo_jax.checkpoints.runs import saved_step
from vlmo_jax.experiment.identity import identity
from vlmo_jax.experiment.start import starting_point
from vlmo_jax.objectives.heads import fitted_weights
from vlmo_jax.objectives.loss import LossConfig, total_loss
from vlmo_jax.pipeline.datasets import Dataset

CONFIG = micro_model(heads=("itc",))


def objective(**members):
    return type("Mine", (Objective,), {"name": "mine", "inputs": (Pictures(),)} | members)()


def term(mine):
    fixed = random_params(CONFIG), model_of(CONFIG), LossConfig((("mine", 1.0),), (mine,))
    return total_loss(*fixed, random_batch(CONFIG, 4), jax.random.key(0))[0]


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({}, "gives no loss"),
        ({"contrast": lambda *_: jnp.ones(4)}, "must give one number"),
        ({"row_losses": lambda *_: jnp.ones(())}, "Take no mean"),
        ({"row_losses": lambda _, model, batch, keys: batch.anchor}, "has no 'anchor'"),
        ({"mine": lambda *_: {"tokens": jnp.ones(4)}}, "mines 'tokens', a name that is taken"),
        ({"contrast": lambda *_: {"loss": 1.0}}, "'mine' must give one number, not a dict"),
        ({"contrast": lambda *_: (1.0, {})}, "'mine' must give one number, not a tuple"),
        ({"row_losses": lambda *_: {"loss": jnp.ones(4)}}, "'mine' must give losses, .* a dict"),
        ({"row_losses": lambda *_: (jnp.ones(4), {})}, "'mine' must give losses, .* a tuple"),
        ({"row_losses": lambda *_: (jnp.ones(4),) * 3}, "'mine' must give losses, .* a tuple"),
        ({"row_losses": lambda *_: 1.0}, "Take no mean"),
        ({"embed": lambda *_: jnp.ones(4)}, "`embed` of 'mine' must give a dict"),
        ({"embed": lambda *_: {"mean": jnp.ones(3)}}, r"4 rows each, not an array of shape \(3,"),
        ({"mine": lambda *_: None}, "`mine` of 'mine' must give a dict"),
        (
            {"row_losses": lambda _, model, batch, keys: batch.lengths[:, None] - batch.lengths},
            r"'mine' gives the shape \(4, 4\), which pairs each row with every other",
        ),
    ],
)
def test_a_wrong_method_is_named(members, message):
    with pytest.raises(UserError, match=message):
        term(objective(**members))


def test_a_weighted_mean_leaves_out_rows_of_no_weight():
    losses, weights = jnp.array([1, jnp.nan, 4, 9]), jnp.array([0.2, 0, 0.1, 0])
    assert term(objective(row_losses=lambda *_: (losses, weights))) == pytest.approx(2)


def test_text_tokens_read_padding_where_the_model_does():
    config = replace(CONFIG, text=replace(CONFIG.text, mask_padding=False))
    batch, fixed = random_batch(config, 4), (model_of(config), random_params(config))
    first = run(*fixed, "text_tokens", batch["tokens"], batch["lengths"])[:, 0]
    vectors = first @ fixed[1]["text_projection"]["kernel"]
    expected = run(*fixed, "encode_text", batch["tokens"], batch["lengths"])
    np.testing.assert_allclose(vectors / np.linalg.norm(vectors, axis=1)[:, None], expected, 1e-4)


class Words(Feature):
    requires = (Captions(),)

    def __init__(self, name):
        self.name = name

    def read(self, sample):
        return {self.name: len(sample.text.split())}


def test_a_head_starts_from_a_batch_of_the_real_size(data_dir):
    def row_losses(self, model, batch, keys):
        assert batch.size == 8
        return model.count_head(batch["words"][:, None] * 1.0)

    def start(*features):
        heads = {"heads": lambda *_: {"count_head": nn.Dense(3)}, "row_losses": row_losses}
        config = toy_config(data_dir)
        config.loss.update(itc=0.0, itm=0.0, mlm=0.0)
        config.objectives = [(1, objective(inputs=features, **heads))]
        return starting_point(checked(config), [Dataset("toy", data_dir)["train"]])[0]

    assert start(Words("words"), Words("words")).weights["count_head/kernel"].shape == (1, 3)
    with pytest.raises(UserError, match="Two different features make the array 'lengths'"):
        start(Words("lengths"))


@dataclass(frozen=True)
class Options:
    margin: float


@pytest.mark.parametrize(
    "make",
    [float, Options, nn.Dense, lambda n: np.full(3, n), lambda n: {n, 9}, lambda n: Words(str(n))],
)
def test_a_changed_attribute_makes_another_run(make):
    def described(number):
        config = toy_config("")
        config.objectives = [(1, objective(setting=make(number)))]
        return json.dumps(identity(checked(config)))

    assert described(1) == described(1) != described(2)


def test_an_error_in_an_evaluator_loses_no_step(data_dir, tmp_path):
    config = toy_config(data_dir)
    config.checkpoint_every = 100
    with pytest.raises(ZeroDivisionError):
        vlmo_jax.train(config, tmp_path, evaluators=[lambda model, records: 1 / 0])
    assert saved_step(tmp_path) == config.steps


def test_an_axis_may_have_the_batchs_size_by_chance():
    mine = objective(row_losses=lambda _, model, batch, keys: jnp.full((batch.size, 4), 3.0))
    assert term(mine) == pytest.approx(3)


@pytest.mark.parametrize(
    ("loss", "what"), [(lambda x: x * jnp.nan, "loss"), (lambda x: jnp.sqrt(x * 0), "gradient")]
)
def test_an_objective_that_gives_a_nan_is_named_and_the_rate_is_not_blamed(
    loss, what, data_dir, tmp_path
):
    mine = objective(contrast=lambda _, model, *rest: loss(model.inverse_temperature()))
    config = toy_config(data_dir)
    config.loss.update(itm=0.0, mlm=0.0)
    config.model.layers = 1
    with pytest.raises(UserError, match=f"{what} of the objective 'mine' is not finite") as caught:
        vlmo_jax.train(config, tmp_path, objectives=[(1.0, mine)])
    assert "learning_rate" not in str(caught.value)


class Matching(Objective):
    """It trains the library's head on a token of its own choice, and so never calls the pooler."""

    name, inputs = "matching", (Pictures(), Captions())
    uses_fusion_encoder, standard_heads = True, ("itm",)

    def row_losses(self, model, batch, keys):
        return model.itm_head(model.fuse(batch.frames, batch.tokens, batch.lengths)[:, 0]) ** 2


def test_a_standard_head_brings_what_a_loaded_model_reads_it_through(data_dir):
    config = toy_config(data_dir)
    config.loss.update(itc=0.0, itm=0.0, mlm=0.0)
    config.objectives = [(1.0, Matching())]
    bundle, _ = start_of(config, [Dataset("toy", data_dir)["train"]])
    assert {"pooler/kernel", "itm_head/kernel"} <= bundle.weights.keys()


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ({"itm_head/bais": np.ones(2)}, "'itm_head/bias'"),
        ({"itm_head/bias": np.ones(3)}, r"\(3,\)"),
    ],
)
def test_fitted_weights_have_to_be_the_heads(weights, message):
    objective = Matching()
    objective.fit = lambda *_: weights
    with pytest.raises(UserError, match=message):
        fitted_weights(objective, micro_model(), [], seed=0)
