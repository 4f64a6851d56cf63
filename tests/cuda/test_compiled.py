"""The real step, through XLA's GPU compiler. It needs the `cuda13` extra, and no card."""

import json
from dataclasses import replace

import pytest

from vlmo_jax.commands.configs import read_config
from vlmo_jax.distributed.cost import CHIPS
from vlmo_jax.experiment.config import read_settings
from vlmo_jax.planning.abstract_inputs import planned_model
from vlmo_jax.planning.devices import Topology, absent_devices, has_gpu_compiler
from vlmo_jax.planning.hlo import Program
from vlmo_jax.planning.plan import plan

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not has_gpu_compiler(), reason="`make test-cuda` runs it"),
]

ROWS = 3  # on each GPU
LAYERS = 2
PAPERS = ["vlmo_pretrain:base", "vista:s", "oa_trans:pretrain", "unified:base"]
SHARDING = {1: "data", 8: "full", 16: "hybrid"}
SMALL = ["--config=vlmo_retrieval:base", "--config.model.layers=1", "--config.model.vl_layers=0"]


def shallow(model):
    """Each stack at its real width, with no more than LAYERS layers."""

    def cut(side):
        if not side.stack:
            return side
        most = {"layers": LAYERS, "time_layers": LAYERS, "vl_layers": 1}
        depths = {name: min(getattr(side.stack, name), limit) for name, limit in most.items()}
        return replace(side, stack=replace(side.stack, **depths))

    ocr = model.scene_text
    ocr = ocr and replace(ocr, layers=1, encoder=cut(ocr.encoder))
    return replace(model, vision=cut(model.vision), text=cut(model.text), scene_text=ocr)


def planned(name, gpus, **keys):
    devices = absent_devices(Topology("h100", str(gpus)), "gpu")
    config = read_config(name)
    config.update_from_flattened_dict(
        {"batch_size": ROWS * gpus, "sharding": SHARDING[gpus]} | keys
    )
    settings = read_settings(config)
    return plan(settings, shallow(planned_model(settings)), devices, CHIPS["h100"])


def assert_all_attention_is_cudnns(hlo):
    assert "__cudnn$fmha" in hlo and "Backward" in hlo
    assert "bhqd,bhkd->bhqk" not in hlo  # the name that XLA's scores carry


@pytest.mark.parametrize("gpus", SHARDING)
@pytest.mark.parametrize("name", PAPERS)
def test_attention_is_cudnns_and_no_gpu_gathers_the_batchs_pixels(name, gpus):
    _, figures, hlo = planned(name, gpus)
    assert figures["fits"] and bool(figures["collectives"]) == (gpus > 1)
    assert_all_attention_is_cudnns(hlo)

    program = Program(hlo)
    arguments = (each for each in program.computations[program.entry].values())
    own_pixels = max(
        each.bytes
        for each in arguments
        if each.opcode == "parameter" and each.results[0].dtype == "u8"
    )
    for kind, instruction, _ in program.collectives():
        for shape in instruction.results:
            # The ring that fetches negatives passes one GPU's pictures on at a time.
            if shape.dtype == "u8":
                assert kind == "collective-permute" and shape.bytes <= own_pixels
            # Once they are floats, pixels and tokens have three axes or more, and a row's size.
            elif kind == "all-gather" and len(shape.sides) > 2:
                assert shape.size < own_pixels, instruction


def test_base_plus_gets_cudnn_by_padding_also_with_remat_and_deterministic_kernels():
    keys = {"remat": True, "deterministic": True, "model.patch_dropout": 0.5}
    _, figures, hlo = planned("vlmo_pretrain:base_plus", 1, **keys)
    assert_all_attention_is_cudnns(hlo)
    assert f"bf16[{ROWS},100,16,40]" in hlo  # 1 + 98 tokens and heads of 34, both filled up
    # JAX's count before compiling, against the count of the compiled kernels.
    assert figures["kernels"]["all"]["flops"] == pytest.approx(figures["matrix_flops"], rel=0.1)


@pytest.mark.parametrize("card", ["a100", "h200"])
def test_the_command_reports_and_writes_the_program(card, vlmo, tmp_path):
    files = f"--output={tmp_path}/plan.json", f"--hlo={tmp_path}/step.txt"
    code, said = vlmo("plan", *SMALL, "--config.batch_size=8", f"--topology={card}:1", *files)
    assert code == 0 and "This is an estimate" in said and said.endswith("It fits.\n")
    figures = json.loads((tmp_path / "plan.json").read_text())
    assert figures["kernels"]["all"]["estimated_seconds"] > figures["least_seconds"]
    assert_all_attention_is_cudnns((tmp_path / "step.txt").read_text())
