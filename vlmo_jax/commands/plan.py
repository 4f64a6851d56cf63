"""usage: vlmo plan --config=NAME[:preset] --topology=v5e:8x8 [--config.KEY=VALUE] [--output=F]

Compiles the config's step for a pod that you do not have, and prints what each chip needs. It reads
no dataset. It needs the `tpu` extra, unless --compiler=cpu asks for a rougher estimate.
"""

import importlib.util
import json
import math
import os
import re
from typing import Any

from vlmo_jax.commands.configs import parse_with_config, read_config
from vlmo_jax.commands.parsing import Flags, output_file
from vlmo_jax.errors import UserError

TOPOLOGY = re.compile(r"(v5e|v6e):[1-9]\d*x[1-9]\d*|(v4|v5p):[1-9]\d*x[1-9]\d*x[1-9]\d*")
ACCELERATORS = {"v4": ("v4", 2), "v5e": ("v5litepod", 1), "v5p": ("v5p", 2), "v6e": ("v6e", 1)}
ADVICE = "Try --config.remat, --config.sharding=full, --config.accumulation=N or more chips."
MOST_CHIPS = {"tpu": 16_384, "cpu": 1024}


def main(arguments: list[str]) -> None:
    # Before JAX is imported. Without these, libtpu asks a cloud's metadata server where it is.
    os.environ.update(TPU_SKIP_MDS_QUERY="1", TPU_WORKER_HOSTNAMES="localhost", TPU_WORKER_ID="0")
    flags = Flags(__doc__)
    flags.text("config", "", "The experiment.")
    flags.text("topology", "", "v5e:8x8 or v6e:8x8; v4:4x4x4 or v5p:4x4x4.")
    flags.text("after", "", "The config that will train `init_from`, if that does not exist yet.")
    flags.choice("compiler", list(MOST_CHIPS), "`cpu` compiles for as many simulated CPU devices.")
    flags.text("output", "", "Write the figures to this JSON file.")
    config, options = parse_with_config(flags, arguments, required=["topology"]), flags.values
    if not TOPOLOGY.fullmatch(options.topology):
        raise UserError(f"Cannot read {options.topology!r}. Give {options['topology'].help}")
    kind, _, grid = options.topology.partition(":")
    chips = math.prod(map(int, grid.split("x")))
    if chips > MOST_CHIPS[options.compiler]:
        raise UserError(f"The limit is {MOST_CHIPS[options.compiler]:,} chips, not {chips:,}.")
    output = options.output and output_file(options.output)
    devices = _simulated(chips) if options.compiler == "cpu" else _described(kind, grid, chips)

    from jax.errors import JaxRuntimeError

    from vlmo_jax.build.checks import check
    from vlmo_jax.build.config import read_settings
    from vlmo_jax.distributed.cost import CHIPS
    from vlmo_jax.planning.abstract_inputs import planned_model
    from vlmo_jax.planning.plan import plan

    settings = read_settings(config)
    check(settings, chips)
    after = planned_model(read_settings(read_config(options.after))) if options.after else None
    figures = {"topology": options.topology, "chips": chips, "compiler": options.compiler}
    try:
        figures |= plan(settings, planned_model(settings, after), devices)
    except JaxRuntimeError as error:
        if "RESOURCE_EXHAUSTED" not in str(error):
            raise
        # The TPU compiler gives no program that is too large, only its reason.
        raise UserError(f"It does not fit: {str(error).splitlines()[0]}\n{ADVICE}") from error
    figures["capacity_bytes"] = CHIPS[kind].gibibytes * 2**30
    figures["fits"] = figures["memory_bytes"] <= figures["capacity_bytes"]
    figures["least_seconds"] = figures["matrix_flops"] / CHIPS[kind].flops
    print(_report(figures, config.batch_size))
    if output:
        output.write_text(json.dumps(figures, indent=2) + "\n")


def _simulated(chips: int) -> list[Any]:
    import jax

    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", chips)
    return jax.devices()


def _described(kind: str, grid: str, chips: int) -> list[Any]:
    if not importlib.util.find_spec("libtpu"):
        raise UserError(
            "The TPU compiler is not installed. In a clone, and best in an environment of its own: "
            "pip install '.[tpu]'. Or pass --compiler=cpu for a rougher estimate."
        )
    name, cores = ACCELERATORS[kind]
    os.environ.update(TPU_ACCELERATOR_TYPE=f"{name}-{cores * chips}")
    import jax
    from jax.experimental import topologies

    jax.config.update("jax_platforms", "cpu")
    try:
        return topologies.get_topology_desc(f"{kind}:{grid}", "tpu").devices
    except jax.errors.JaxRuntimeError as error:
        raise UserError(f"The TPU compiler does not know {kind}:{grid}: {error}") from error


def _report(figures: dict[str, Any], batch: int) -> str:
    parts = ", ".join(f"{name} {n / 2**30:.2f}" for name, n in figures["memory_parts"].items())
    verdict = "It fits." if figures["fits"] else f"It does not fit. {ADVICE}"
    if figures["compiler"] == "cpu":
        verdict += " This is the CPU compiler's estimate: the TPU's lays memory out otherwise."
    return "\n".join(
        [
            f"{figures['parameters']:,} parameters on {figures['topology']}: "
            f"{figures['chips']} chips with {batch // figures['chips']} rows each. A chip's share:",
            f"  memory   {figures['memory_bytes'] / 2**30:.2f} of "
            f"{figures['capacity_bytes'] / 2**30:.0f} GiB ({parts})",
            f"  work     {figures['matrix_flops'] / 1e12:.3g} TFLOP a step, which take "
            f"{1000 * figures['least_seconds']:.3g} ms at the peak rate",
            f"  traffic  {figures['traffic_bytes'] / 1e9:.3g} GB a step",
            verdict,
        ]
    )
