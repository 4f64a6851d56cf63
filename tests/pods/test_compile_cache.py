import pytest

from tests.pods.jobs import Job

pytestmark = pytest.mark.slow

# The program is custom-partitioned, as cuDNN's attention is on several devices.
PROGRAM = """
import os
import jax, numpy as np
from jax.experimental.custom_partitioning import custom_partitioning
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from vlmo_jax.distributed import hosts
from vlmo_jax.distributed.compile_cache import use_compile_cache

hosts.join(os.environ["ADDRESS"], int(os.environ["HOSTS"]), int(os.environ["HOST"]))
os.chdir(os.environ["DISK"])
use_compile_cache(all_hosts=True)
rows = NamedSharding(Mesh(np.array(jax.devices()), ("data",)), PartitionSpec("data"))
double = custom_partitioning(lambda x: 2 * x)
double.def_partition(
    partition=lambda mesh, *_: (mesh, lambda x: 2 * x, rows, (rows,)), sharding_rule="i -> i"
)
inputs = hosts.to_devices(rows, np.ones(2, np.float32))
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))
jax.jit(lambda x: double(x) + 1)(inputs).block_until_ready()
print("found" if "/jax/compilation_cache/cache_hits" in events else "compiled")
hosts.wait_for_all()
"""


def run(*disks, devices=1):
    """A host for each disk. All call their cache by one name, as they would a home folder."""

    def environment(host, port):
        disks[host].mkdir(exist_ok=True)
        return {
            "ADDRESS": f"127.0.0.1:{port}",
            "HOSTS": str(len(disks)),
            "HOST": str(host),
            "DISK": str(disks[host]),
            "JAX_COMPILATION_CACHE_DIR": "cache",
            "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
        }

    job = Job("-c", PROGRAM, hosts=len(disks), devices=devices, environment=environment)
    job.ends_with(0)
    return [job.output(host) for host in range(len(disks))]


def test_a_custom_partitioned_program_is_found_again(tmp_path):
    assert "compiled" in run(tmp_path, devices=2)[0]
    assert "found" in run(tmp_path, devices=2)[0]


def test_host_0_never_finds_a_program_that_the_others_must_compile(tmp_path):
    leader, _ = run(tmp_path / "a", tmp_path / "a")
    assert "do not share" not in leader and not list(tmp_path.glob("a/cache/.shared*"))
    assert "found" in run(tmp_path / "a", tmp_path / "a")[0]
    leader, other = run(tmp_path / "a", tmp_path / "b")
    assert "found" not in leader + other and "do not share cache" in leader
