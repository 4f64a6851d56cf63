"""Checksums, evaluators and callbacks on two real hosts that each hold half of the weights."""

import json
import shutil

import pytest

import vlmo_jax
from tests.pods.jobs import Job, training
from vlmo_jax.checkpoints.runs import read_run, saved_step
from vlmo_jax.pipeline.datasets import Dataset

pytestmark = pytest.mark.slow

ZSTD_MAGIC = bytes.fromhex("28b52ffd")
RUN = {"steps": 8, "eval_every": 2, "sharding": "full"}
PROGRAM = """
import json, sys, jax, vlmo_jax
from vlmo_jax.commands.train import parse

config, flags = parse(sys.argv[1:])
flags.join_hosts()

def first_number(model, records):
    return {"x": model.embed_texts(records[0].captions[0])[0, 0]}

def stop_on_the_second_host(step, metrics):
    return step == 4 and jax.process_index() == 1

result = vlmo_jax.train(
    config, flags.values.workdir, evaluators=[first_number], callbacks=[stop_on_the_second_host]
)
print("RESULT", json.dumps(vars(result)))
"""


@pytest.fixture(scope="module")
def stopped(tmp_path_factory, data_dir):
    workdir = tmp_path_factory.mktemp("stopped")
    flags = [f"--config.{key}={value}" for key, value in RUN.items()]
    flags += ["--config=tests/pods/config.py", f"--workdir={workdir}", f"--data_dir={data_dir}"]
    return workdir, Job("-c", PROGRAM, *flags, hosts=2, devices=2).ends_with(0)


def test_one_hosts_callback_stops_both_and_evaluators_get_the_whole_model(stopped, data_dir):
    workdir, job = stopped
    first, second = (
        json.loads(job.output(host).split("RESULT")[1].splitlines()[0]) for host in (0, 1)
    )
    assert first == second and first["step"] == saved_step(workdir) == 4
    caption = Dataset("toy", data_dir)["val"][0].captions[0]
    expected = vlmo_jax.load(workdir).embed_texts(caption)[0, 0]
    assert first["history"][-1]["val/x"] == pytest.approx(expected, abs=1e-5)


def damage_the_second_hosts_shards(workdir):
    """A file begins with compressed arrays. Its later part is an index that is not read again."""
    for file in (workdir / "checkpoints/4/params/ocdbt.process_1/d").iterdir():
        content = bytearray(file.read_bytes())
        if content.startswith(ZSTD_MAGIC):
            content[500] ^= 1
            file.write_bytes(content)


def test_both_hosts_refuse_a_damaged_shard_and_go_on_from_a_whole_one(stopped, data_dir, tmp_path):
    workdir = shutil.copytree(stopped[0], tmp_path / "damaged")
    damage_the_second_hosts_shards(workdir)
    job = training(workdir, data_dir, **RUN, hosts=2, devices=2).ends_with(1)
    assert all("checkpoints/4" in job.output(host) for host in (0, 1))

    workdir = shutil.copytree(stopped[0], tmp_path / "whole")
    training(workdir, data_dir, **RUN, hosts=2, devices=2).ends_with(0)
    assert read_run(workdir).step == 8
