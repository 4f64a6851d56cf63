"""Each run in the manual builds its model from the one that it starts from, by shapes alone."""

from dataclasses import replace
from functools import cache

import pytest

from tests.docs import pages
from tests.docs.test_pages import parse, runnable
from tests.helpers import ROOT, checked, vlmo
from vlmo_jax.checkpoints.bundle import weight_shapes
from vlmo_jax.experiment.freezing import optimizer_config
from vlmo_jax.models.config import ModelConfig, StackConfig, TextConfig, VisionConfig
from vlmo_jax.models.sizes import SIZES
from vlmo_jax.planning import abstract_inputs
from vlmo_jax.planning.abstract_inputs import planned_model

BASE = StackConfig(768, 12, 12, 3072, activation="gelu_tanh")
SIGLIP = ModelConfig(
    VisionConfig(BASE, 224, 16, class_token=False, pooling="attention"),
    TextConfig(BASE, 32_000, 64, mask_padding=False, pooling="last", projection=768),
    dual_encoder=True,
)
BEIT = VisionConfig(replace(BASE, layer_scale=0.1), 224, 16, False, relative_bias=True)
DINOV2 = VisionConfig(StackConfig(384, 12, 6, 1536, layer_scale=1.0), 518, 14)
MINI_LM = StackConfig(384, 6, 12, 1536, post_norm=True, final_norm=False)
DOWNLOADS = {  # beside those whose shapes `vlmo plan` knows
    "google/siglip-base-patch16-224": SIGLIP,
    "google/siglip2-base-patch16-224": SIGLIP,
    "facebook/dinov2-small": ModelConfig(DINOV2, None),
    "facebook/dinov2-with-registers-small": ModelConfig(DINOV2, None),
    "sentence-transformers/all-MiniLM-L6-v2": ModelConfig(None, TextConfig(MINI_LM, 30_522, 256)),
    "beit_base_patch16_224_pt22k_ft22kto1k.pth": ModelConfig(BEIT, None),
    "vlmo_base_patch16_224.pt": vlmo(SIZES["base"]),
}


def runs(page):
    return [tuple(command) for command in runnable(page) if command[0] == "train"]


@cache
def model_of(command, page):
    settings = checked(parse(command), devices=1)
    start = settings.init_from.removesuffix(":best")
    source = model_of(*trainer_of(start, page)) if start.startswith("runs/") else None
    model = planned_model(settings, source)
    optimizer_config(settings, 100 * settings.batch_size, model)  # its patterns
    return model


def trainer_of(workdir, page):
    """The command that trains into `workdir`: on this page, or else on another."""
    for each in [page, *pages.PAGES]:
        for command in runs(each):
            if f"--workdir={workdir}" in command:
                return command, each
    pytest.fail(f"No command in the manual trains {workdir}.")


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(runs, pages.PAGES)), ids=pages.name)
def test_every_run_builds_its_model(page, monkeypatch):
    def refuse(name, answers):
        pytest.fail(f"Give the shapes of {name} in DOWNLOADS.")

    monkeypatch.chdir(ROOT)
    monkeypatch.setattr(abstract_inputs, "TOWERS", abstract_inputs.TOWERS | DOWNLOADS)
    monkeypatch.setattr(abstract_inputs, "read_checkpoint", refuse)
    for command in runs(page):
        assert weight_shapes(model_of(command, page)), command


def test_the_unified_model_starts_from_a_pretrained_vlmo():
    def shallow(config, *flags):
        command = ["train", f"--config={config}", "--config.model.layers=2", "--workdir=unused"]
        return checked(parse([*command, *flags]))

    pretrained = planned_model(shallow("vlmo_pretrain:base"))
    unified = shallow("unified:base", "--config.video.layers=1", "--config.scene_text.layers=1")
    assert planned_model(unified, pretrained).embedding_width == pretrained.embedding_width
