import importlib.util
import json
import subprocess
import sys

import jax
import jax.numpy as jnp
import pytest

from tests.helpers import toy_config
from vlmo_jax.checkpoints.bundle import read_description
from vlmo_jax.commands.configs import read_config
from vlmo_jax.distributed.cost import matrix_flops
from vlmo_jax.errors import UserError
from vlmo_jax.experiment.config import read_settings
from vlmo_jax.planning.abstract_inputs import planned_batch, planned_model
from vlmo_jax.planning.devices import Topology
from vlmo_jax.planning.hlo import Program

PROGRAM = """
%test (p: (s32[], f32[2,3])) -> pred[] {
  %bound = s32[] constant(5)
}
%hop (p: (s32[], f32[2,3])) -> (s32[], f32[2,3]) {
  %a = (u8[7], u8[7], u32[]) collective-permute-start(%x)
  %b = u8[7]{0} collective-permute-done(%a)
}
ENTRY %main (p: f32[2,3]) -> f32[2,3] {
  %c = (f32[2,3]{1,0}, bf16[4]{0}) all-reduce(%p, %q), channel_id=1
  %d = f32[2,3] while(%c), condition=%test, body=%hop
  %e = f32[2,3] while(%d), condition=%test, body=%hop, backend_config={"known_trip_count":{"n":"2"}}
}
"""


def test_traffic_counts_each_trip_of_a_loop():
    expected = {"all-reduce": 2 * 3 * 4 + 4 * 2, "collective-permute": (5 + 2) * 7}
    assert Program(PROGRAM).traffic() == expected


def test_flops_count_loops_and_no_dead_work():
    def work(x, weights):
        _ = x.T @ x
        return jax.lax.scan(lambda x, w: (x @ w, None), x, weights)[0]

    assert matrix_flops(jax.jit(work).trace(jnp.ones((3, 5)), jnp.ones((7, 5, 5)))) == 7 * 150


def test_the_planned_model_is_the_one_that_trains(trained, data_dir):
    config, (real, _) = toy_config(data_dir), read_description(trained)
    config.model.learned_vocab_size = real.text.vocab_size
    assert planned_model(read_settings(config)) == real


def test_a_fine_tuning_is_planned_before_its_start_exists():
    config = read_config("oa_trans:msrvtt,12f")
    model = planned_model(
        read_settings(config), after=planned_model(read_settings(read_config("oa_trans:pretrain")))
    )
    assert (model.vision.stack.time_layers, model.text.stack.layers) == (12, 6)
    assert planned_batch(read_settings(config), model)["frames"].shape == (64, 12, 224, 224, 3)


def planned(folder, *flags):
    script = "import sys, vlmo_jax.commands as c; sys.exit(c.main())"
    output = f"--output={folder}/plan.json"
    subprocess.run([sys.executable, "-c", script, "plan", output, *flags], check=True)
    return json.loads((folder / "plan.json").read_text())


@pytest.mark.parametrize("flag", ["--output", "--hlo"])
@pytest.mark.parametrize("content", ['{\n  "topology": "mine"\n}\n', "HloModule mine,\n"])
def test_a_plan_replaces_no_file_of_the_users(flag, content, vlmo, tmp_path):
    (file := tmp_path / "mine").write_text(content)
    code, text = vlmo("plan", "--config=demo", "--topology=h100:1", f"{flag}={file}")
    assert code == 1 and f"{flag} would overwrite" in text and file.read_text() == content


def test_sharding_divides_the_state(tmp_path):
    """The second plan also shows that the files of the first may be replaced."""
    flags = "--config=vista:tiny", "--topology=v5e:2x2", "--compiler=cpu"
    flags += (f"--hlo={tmp_path}/step.txt",)
    whole, cut = (planned(tmp_path, *flags, f"--config.sharding={s}") for s in ("data", "full"))
    assert whole["memory_parts"]["state"] == pytest.approx(3 * 4 * whole["parameters"], rel=0.01)
    assert cut["memory_parts"]["state"] < 0.3 * whole["memory_parts"]["state"]
    assert whole["traffic_bytes"] > 0.9 * 4 * whole["parameters"]  # the gradient
    assert whole["fits"] and whole["matrix_flops"] == cut["matrix_flops"]


@pytest.mark.slow
@pytest.mark.skipif(not importlib.util.find_spec("libtpu"), reason="`make test-tpu` runs it")
def test_the_tpu_compiler_fits_base_and_its_memory_stays_level(tmp_path):
    flags = "--config=vlmo_pretrain:base", "--config.remat"
    small = planned(tmp_path, *flags, "--topology=v5e:4x4", "--config.batch_size=256")
    large = planned(tmp_path, *flags, "--topology=v5e:16x16", "--config.batch_size=4096")
    assert small["fits"] and large["memory_bytes"] <= 1.1 * small["memory_bytes"]


@pytest.mark.parametrize(
    ("text", "reason"),
    [("h100:12", "whole nodes"), ("h100:0", "Cannot read"), ("h100:2x4", "Cannot read")],
)
def test_a_topology_that_does_not_exist_is_refused(text, reason):
    with pytest.raises(UserError, match=reason):
        Topology.parse(text)


@pytest.mark.slow
def test_the_flags_that_are_chosen_or_advised_do_fit(tmp_path, monkeypatch):
    flags = "--config=vlmo_stage1:tiny", "--topology=H100:1", "--compiler=cpu"
    flags += "--config.batch_size=512", "--config.model.layers=2"
    monkeypatch.setenv("XLA_CLIENT_MEM_FRACTION", "0.0006")  # 49 MiB
    unset = planned(tmp_path, *flags)
    assert unset["fits"] and "--config.accumulation" in unset["chosen"]
    too_large = planned(tmp_path, *flags, "--config.accumulation=1", f"--hlo={tmp_path}/step.txt")
    assert not too_large["fits"] and too_large["fits_with"] == unset["chosen"]
    assert "ENTRY" in (tmp_path / "step.txt").read_text()
