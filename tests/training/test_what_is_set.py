"""What a user sets wins or is refused, and a run keeps what its defaults meant at its start."""

import copy
import json
import shutil
from dataclasses import replace

import pytest

import vlmo_jax
from tests.helpers import checked, micro_model, toy_config
from vlmo_jax import UserError
from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.checkpoints.runs import read_run
from vlmo_jax.commands.configs import read_config
from vlmo_jax.commands.train import parse
from vlmo_jax.configs import demo, finetune
from vlmo_jax.experiment.overridden import check_overridden
from vlmo_jax.models.hardware import choose_compute
from vlmo_jax.training import run
from vlmo_jax.training.run import Run

MOME = micro_model(heads=("itc",))
TOWERS = replace(MOME, text=replace(MOME.text, stack=MOME.vision.stack))


def length(config):
    settings = checked(copy.deepcopy(config))
    return settings.steps, settings.epochs


def test_the_length_that_the_user_gives_wins_over_the_presets():
    by_steps, by_epochs = demo.get_config(), finetune.get_config()
    by_steps.epochs, by_epochs.steps = 2, 5
    assert (length(by_steps), length(by_epochs)) == ((0, 2), (5, 0))
    by_steps.steps = 7
    with pytest.raises(UserError, match=r"steps=7 and epochs=2\.0 both"):
        length(by_steps)


def test_a_small_presets_steps_replace_the_papers_epochs():
    config = read_config("vlmo_vqa:tiny")
    assert length(config) == (1000, 0)
    config.epochs = 2
    assert length(config) == (0, 2)


def test_a_flag_gives_the_length_unless_it_is_0():
    flags = "--config=demo", "--workdir=x"
    assert length(parse([*flags, "--config.epochs=0"])[0]) == (800, 0)
    with pytest.raises(UserError, match="both"):
        length(parse([*flags, "--config.steps=800", "--config.epochs=1"])[0])


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("tokenizer", "learn"),
        ("model.learned_vocab_size", 99),
        ("model.relative_bias", not TOWERS.vision.relative_bias),
        ("model.layer_scale", 0.5),
        ("model.experts", False),
        ("model.vl_layers", 1),
        ("model.embedding_width", 7),
        ("model.projections", "frozen_in_time"),
    ],
)
def test_a_key_that_the_checkpoint_overrides_is_refused(key, value):
    config = finetune.get_config()
    config.update_from_flattened_dict({key: value})
    with pytest.raises(UserError, match=f"^{key}={value} cannot apply"):
        check_overridden(checked(config), Bundle(TOWERS, {}), TOWERS)


def test_a_presets_value_yields_to_the_checkpoint_unless_a_flag_repeats_it():
    source = Bundle(TOWERS, {})
    assert "tokenizer=learn" in check_overridden(checked(demo.get_config()), source, TOWERS)
    config, _ = parse(["--config=demo", "--workdir=x", "--config.tokenizer=learn"])
    with pytest.raises(UserError, match="tokenizer=learn cannot apply"):
        check_overridden(checked(config), source, TOWERS)


def test_a_config_may_name_the_tokenizer_that_its_checkpoint_has(trained):
    source, config = read_run(trained), finetune.get_config()
    for name in ("learn", str(trained / "tokenizer.json")):
        config.tokenizer = name
        assert not check_overridden(checked(config), source, source.config)


def test_patience_without_validation_is_refused(data_dir, tmp_path):
    config = toy_config(data_dir)
    config.update(patience=2, eval_every=0)
    with pytest.raises(UserError, match="patience counts validations"):
        vlmo_jax.train(config, tmp_path)


@pytest.fixture
def workdir(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "run")


def as_released(workdir, **keys):
    saved = json.loads((workdir / "experiment.json").read_text())
    saved = {key: value for key, value in saved.items() if not key.startswith("run.")}
    (workdir / "experiment.json").write_text(json.dumps(saved | keys))


@pytest.mark.parametrize("released", [False, True])
def test_a_resumed_run_keeps_its_type(released, workdir, data_dir, tmp_path, monkeypatch):
    def with_bfloat16_units(dtype, deterministic):
        return choose_compute("bfloat16" if dtype == "auto" else dtype, deterministic)

    def dtype_in(folder, asked):
        config = toy_config(data_dir)
        config.dtype = asked
        return Run(config, folder).model.compute.dtype

    monkeypatch.setattr(run, "choose_compute", with_bfloat16_units)
    if released:
        as_released(workdir)
    assert dtype_in(tmp_path / "new", "auto") == "bfloat16"
    found = [dtype_in(workdir, asked) for asked in ("auto", "auto", "bfloat16", "auto")]
    assert found == ["float32", "float32", "bfloat16", "bfloat16"]


def test_a_run_that_began_with_flips_by_default_resumes_with_them(workdir, data_dir, capsys):
    as_released(workdir, **{"augmentation.flip": True, "remat": False, "accumulation": 1})
    config = toy_config(data_dir)
    config.augmentation.flip = False
    assert all(Run(config, workdir).config.augmentation.flip for _ in range(2))
    assert "began with augmentation.flip on" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("names", "flips"),
    [
        ("vlmo_stage1 vlmo_pretrain vlmo_retrieval vlmo_vqa vlmo_nlvr2", True),
        ("vista:s vista:l,ctc oa_trans:msrvtt", True),
        ("finetune linear_probe unified:base vlmo_captioning oa_trans:pretrain", False),
        ("vlmo_captioning:siglip vlmo_retrieval:small vlmo_pretrain:tiny oa_trans:siglip", False),
    ],
)
def test_only_a_papers_preset_flips(names, flips):
    assert all(read_config(name).augmentation.flip == flips for name in names.split())


@pytest.mark.parametrize("preset", ["s", "b", "l", "b,ctc"])
def test_vista_trains_on_no_coco_which_holds_ctcs_test_pictures(preset):
    assert "coco" not in read_config(f"vista:{preset}").dataset.split(",")
