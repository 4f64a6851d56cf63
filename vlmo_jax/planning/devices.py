"""Devices to compile for, which need not exist. JAX is imported only once it has been told so."""

import importlib.util
import math
import os
import re
from typing import Any, NamedTuple

from vlmo_jax.errors import UserError

EXAMPLES = "h100:8, a100:8 or h200:8; v5e:8x8 or v6e:8x8; v4:4x4x4 or v5p:4x4x4."
_SIDE = r"[1-9]\d{0,5}"
TOPOLOGY = re.compile(
    rf"(a100|h100|h200):{_SIDE}|(v5e|v6e):{_SIDE}x{_SIDE}|(v4|v5p):{_SIDE}x{_SIDE}x{_SIDE}"
)
MOST_CHIPS = {"tpu": 16_384, "gpu": 16_384, "cpu": 1024}  # by compiler
GPUS_IN_A_NODE = 8
# Each kind's name in TPU_ACCELERATOR_TYPE, and the cores of one chip.
TPUS = {"v4": ("v4", 2), "v5e": ("v5litepod", 1), "v5p": ("v5p", 2), "v6e": ("v6e", 1)}

# The SXM cards, in the text form of XLA's GpuTargetConfigProto. cost.CHIPS has their memory.
_HOPPER = """
    cuda_compute_capability {major: 9 feature_extension: ACCELERATED_FEATURES}
    core_count: 132 fpus_per_core: 128 clock_rate_ghz: 1.98 l2_cache_size: 52428800
    shared_memory_per_core: 233472 shared_memory_per_block_optin: 232448"""
_AMPERE = """
    cuda_compute_capability {major: 8}
    core_count: 108 fpus_per_core: 64 clock_rate_ghz: 1.41 l2_cache_size: 41943040
    shared_memory_per_core: 167936 shared_memory_per_block_optin: 166912"""
_EVERY_GPU = """
    threads_per_warp: 32 threads_per_block_limit: 1024 threads_per_core_limit: 2048
    thread_dim_limit_x: 1024 thread_dim_limit_y: 1024 thread_dim_limit_z: 64
    block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
    shared_memory_per_block: 49152 registers_per_core_limit: 65536 registers_per_block_limit: 65536
    driver_version: "13.0.0" runtime_version: "13.0.0" compile_time_toolkit_version: "13.0.0"
    dnn_version: "9.29.0" """
GPUS = {"a100": _AMPERE, "h100": _HOPPER, "h200": _HOPPER}


class Topology(NamedTuple):
    """A kind of chip and their layout, as in "h100:16" or "v5e:8x8"."""

    kind: str
    grid: str

    @classmethod
    def parse(cls, text: str) -> "Topology":
        if not TOPOLOGY.fullmatch(text.lower()):
            raise UserError(f"Cannot read {text!r}. Give {EXAMPLES}")
        topology = cls(*text.lower().split(":"))
        chips = topology.chips
        if topology.kind in GPUS and chips > GPUS_IN_A_NODE and chips % GPUS_IN_A_NODE:
            raise UserError(f"Past {GPUS_IN_A_NODE}, GPUs come in whole nodes: {chips} is none.")
        return topology

    @property
    def chips(self) -> int:
        return math.prod(map(int, self.grid.split("x")))

    @property
    def compiler(self) -> str:
        return "gpu" if self.kind in GPUS else "tpu"


def absent_devices(topology: Topology, compiler: str) -> list[Any]:
    """The topology's devices for its own compiler, or as many simulated ones for the CPU's."""
    if topology.chips > MOST_CHIPS[compiler]:
        raise UserError(f"The limit is {MOST_CHIPS[compiler]:,} chips, not {topology.chips:,}.")
    # Without these, libtpu asks a cloud's metadata server where it is.
    os.environ.update(TPU_SKIP_MDS_QUERY="1", TPU_WORKER_HOSTNAMES="localhost", TPU_WORKER_ID="0")
    return {"cpu": _simulated, "gpu": _gpus, "tpu": _tpus}[compiler](topology)


def has_gpu_compiler() -> bool:
    return any(importlib.util.find_spec(f"jax_cuda{major}_plugin") for major in (12, 13))


def _simulated(topology: Topology) -> list[Any]:
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", topology.chips)
    return jax.devices()


def _gpus(topology: Topology) -> list[Any]:
    if not has_gpu_compiler():
        raise _not_installed("GPU", "cuda13")
    import jax
    from jax.experimental import topologies

    from vlmo_jax.distributed.cost import CHIPS

    jax.config.update("jax_platforms", "cpu")
    jax.devices()  # which registers the plugin
    chip, in_a_node = CHIPS[topology.kind], min(topology.chips, GPUS_IN_A_NODE)
    target = f"""
        platform_name: "CUDA" device_description_str: "{chip.kind}"
        dnn_version_info {{major: 9 minor: 29}}
        gpu_device_info {{
            name: "{chip.kind}" memory_bandwidth: {chip.bandwidth:.0f}
            device_memory_size: {chip.gibibytes * 2**30:.0f} {GPUS[topology.kind]} {_EVERY_GPU}
        }}"""
    nodes = f"{topology.chips // in_a_node}x1x{in_a_node}"
    return topologies.get_topology_desc("", "cuda", target_config=target, topology=nodes).devices


def _tpus(topology: Topology) -> list[Any]:
    if not importlib.util.find_spec("libtpu"):
        raise _not_installed("TPU", "tpu")
    name, cores = TPUS[topology.kind]
    os.environ.update(TPU_ACCELERATOR_TYPE=f"{name}-{cores * topology.chips}")
    import jax
    from jax.experimental import topologies

    jax.config.update("jax_platforms", "cpu")
    try:
        return topologies.get_topology_desc(":".join(topology), "tpu").devices
    except jax.errors.JaxRuntimeError as error:
        raise UserError(f"The TPU compiler does not know {':'.join(topology)}: {error}") from error


def _not_installed(compiler: str, extra: str) -> UserError:
    return UserError(
        f"The {compiler} compiler is not installed. In a clone, and best in an environment of its "
        f"own: pip install -e '.[{extra}]'. Or pass --compiler=cpu for a rougher estimate."
    )
