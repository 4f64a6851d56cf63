"""How a step is fitted into memory, and what is said if it cannot be."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import vlmo_jax
from tests.helpers import logged, toy_config
from vlmo_jax.distributed import hosts, memory
from vlmo_jax.distributed.footprint import Footprint, Leeway, Need
from vlmo_jax.distributed.memory import explain_out_of_memory
from vlmo_jax.errors import UserError
from vlmo_jax.training import fitting
from vlmo_jax.training.run import Run

PLAIN, REMAT = Footprint(False, 1, "data"), Footprint(True, 1, "data")
GIB = 2**30


def too_large():
    return jnp.zeros((2**30, 2**20), "uint8")  # a petabyte, which is more than can be addressed


@pytest.mark.parametrize(
    ("given", "devices", "state", "flags"),
    [
        (PLAIN, 8, 10, "--config.remat=True"),
        (PLAIN, 8, 60, "--config.sharding=full"),
        (PLAIN, 1, 60, "--config.accumulation=6"),  # 5 would do, but does not divide 12 rows
        (Footprint(False, 12, "data"), 1, 60, "--config.remat=True"),
        (REMAT, 8, 10, "--config.accumulation=6"),
        (Footprint(True, 4, "data"), 8, 10, "--config.accumulation=12"),
        (Footprint(True, 12, "hybrid", 4), 8, 10, "--config.sharding=full --config.shard_group=0"),
        (Footprint(True, 12, "full"), 8, 10, None),
        (PLAIN, 1, 150, None),
    ],
)
def test_what_to_try_next(given, devices, state, flags):
    need = Need(capacity=100, state=state, scratch=5 * (100 - state))
    smaller = Leeway(12, devices).smaller(given, need)
    assert (smaller and smaller.flags(given)) == flags


@pytest.mark.parametrize("seed", range(40))
def test_what_is_set_stays_and_a_choice_fits_whenever_one_can(seed):
    rng = np.random.default_rng(seed)
    rows, activations = int(rng.choice([7, 12, 32])), int(rng.integers(3000))
    keys = [key for key in ("remat", "accumulation") if rng.random() < 0.7]
    tried = []

    def need_of(footprint):
        shrunk = activations // footprint.accumulation // (4 if footprint.remat else 1)
        return Need(capacity=100, state=30, scratch=20 + shrunk, gradients=20)

    leeway = Leeway(rows, int(rng.choice([1, 8])), keys=keys)
    chosen = leeway.shrink(PLAIN, lambda each: tried.append(each) or need_of(each))
    smallest = Footprint("remat" in keys, rows if "accumulation" in keys else 1, "data")
    assert need_of(chosen).fits == need_of(smallest).fits
    assert all(getattr(chosen, k) == getattr(PLAIN, k) for k in PLAIN._fields if k not in keys)
    assert rows % chosen.accumulation == 0 and len(tried) <= 3
    assert chosen == PLAIN or not need_of(PLAIN).fits


@pytest.mark.parametrize(
    ("listed", "files"),
    [
        ("0::/job/step", {"job/memory.max": 2 * GIB, "job/step/memory.max": "max"}),
        ("0::/outside/the/container", {"memory.max": 2 * GIB}),
        ("5:cpu:/\n4:memory:/job", {"memory/job/memory.limit_in_bytes": 2 * GIB}),
    ],
)
def test_a_cpu_takes_a_modest_share_of_its_control_group(listed, files, tmp_path, monkeypatch):
    for name, text in (files | {"cgroup": listed}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{text}\n")
    monkeypatch.setattr(memory, "OWN_CGROUPS", tmp_path / "cgroup")
    monkeypatch.setattr(memory, "CGROUP_ROOT", tmp_path)
    capacities = [memory.device_capacity(state * GIB) / GIB for state in (0.1, 0.5, 1)]
    assert capacities == [0.5, 1, 1.5]


@pytest.fixture
def needs(monkeypatch):
    """Those of the steps that are measured, in order."""
    found, measure = [], fitting.compile_and_measure

    def noted(*arguments):
        compiled, need = measure(*arguments)
        found.append(need)
        return compiled, need

    monkeypatch.setattr(fitting, "compile_and_measure", noted)
    return found


def one_loss(data_dir):
    config = toy_config(data_dir)
    config.update(steps=2, log_every=1, eval_every=0, batch_size=24)
    config.loss.update(itm=0.0, mlm=0.0)
    config.model.layers = 1
    return config


def test_a_step_that_fits_compiles_once_and_one_that_does_not_is_split(
    data_dir, tmp_path, needs, monkeypatch, capsys, caplog
):
    with jax.log_compiles():
        vlmo_jax.train(one_loss(data_dir), tmp_path / "plain")
    assert caplog.text.count("Finished XLA compilation of jit(step)") == 1
    assert "Using" not in capsys.readouterr().out

    # Only another host is short of memory.
    (plain,), gather = needs, hosts.gather
    short = plain.total - plain.scratch // 3

    def beside_a_smaller_host(own):
        return [own, own._replace(capacity=short)] if isinstance(own, Need) else gather(own)

    monkeypatch.setattr(hosts, "gather", beside_a_smaller_host)
    vlmo_jax.train(one_loss(data_dir), tmp_path / "split")
    assert needs[-1].total <= short
    assert capsys.readouterr().out.count("Using --config.accumulation=") == 1
    for split, whole in zip(logged(tmp_path / "split"), logged(tmp_path / "plain"), strict=True):
        assert split == pytest.approx(whole, rel=1e-4)

    needs.clear()
    config = one_loss(data_dir)
    config.update(remat=False, accumulation=1)
    vlmo_jax.train(config, tmp_path / "as set")
    assert len(needs) == 1 and "Using" not in capsys.readouterr().out


@pytest.mark.parametrize("name", [memory.FRACTION, memory.OLD_FRACTION, None])
def test_the_share_of_a_gpu_is_read_and_advised_by_the_name_in_use(name, monkeypatch):
    monkeypatch.setattr(memory.os, "environ", {name: "0.5"} if name else {})
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert memory.gpu_memory_fraction() == (0.5 if name else 0.75)
    advice = f" {name or 'XLA_CLIENT_MEM_FRACTION'}=0.9"
    with pytest.raises(UserError, match=advice), explain_out_of_memory(str):
        raise ValueError("RESOURCE_EXHAUSTED")


def test_out_of_memory_is_explained_in_a_few_lines_and_other_errors_pass():
    with pytest.raises(UserError) as caught, explain_out_of_memory(lambda: "--config.remat"):
        jax.block_until_ready(too_large())
    assert "--config.remat" in str(caught.value) and len(str(caught.value).splitlines()) <= 4
    with pytest.raises(ValueError, match="another"), explain_out_of_memory(str):
        raise ValueError("another")


def test_a_full_disk_is_not_taken_for_a_full_device():
    full_disk = UserError("RESOURCE_EXHAUSTED: Error writing local file: No space left on device")
    with pytest.raises(UserError) as caught, explain_out_of_memory(str):
        raise full_disk
    assert caught.value is full_disk


def test_a_run_that_is_out_of_memory_says_what_to_change(data_dir, tmp_path, monkeypatch):
    monkeypatch.setattr(Run, "first_state", lambda _: jax.block_until_ready(too_large()))
    config = toy_config(data_dir)
    config.remat = True
    with pytest.raises(UserError, match=r"Try --config\.accumulation=2, which"):
        vlmo_jax.train(config, tmp_path)
