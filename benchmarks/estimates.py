"""Compiles speed.py's rows for a GPU that is not here, and prints what they would cost.

    python benchmarks/estimates.py [--rows=vlmo_step,remat] [--card=h100] [--layers=12]

It needs the `cuda13` extra, and no card. Bytes and memory are counted from the compiled program.
Speeds are estimates: docs/performance.md gives the method.
"""

import argparse
import json
import resource
import sys
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.sides import Shape
from vlmo_jax.planning.devices import GPUS, Topology, absent_devices

# By name: speed.py's row, the batch size, and that row's options.
ROWS: dict[str, tuple[str, int, dict[str, Any]]] = {
    "vlmo_step": ("vlmo_step", 128, {}),
    "remat": ("vlmo_step", 128, {}),
    "patch_dropout": ("vlmo_step", 128, {"patch_dropout": 0.25}),
    "one_negative": ("vlmo_step", 128, {"negatives": 1}),
    "siglip_step": ("siglip_step", 128, {}),
    "siglip_embed": ("siglip_embed", 256, {}),
    "video_step": ("video_step", 32, {}),
}
COLUMNS = {
    "batch": "batch",
    "mb_per_sample": "MB moved a sample",
    "estimated_samples_per_second": "estimated samples/s",
    "scratch_gib": "scratch GiB",
    "compile_cpu_seconds": "CPU-seconds to compile",
}


def cpu_seconds() -> float:
    """With those of children, since the assembler is one."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def estimate(name: str, card: str, layers: int) -> dict[str, Any]:
    devices = absent_devices(Topology(card, "1"), "gpu")  # before anything else starts JAX

    from benchmarks.sides import ours
    from vlmo_jax.distributed.cost import CHIPS
    from vlmo_jax.distributed.sharding import make_mesh
    from vlmo_jax.models.compute import Compute
    from vlmo_jax.planning.hlo import Program
    from vlmo_jax.planning.kernels import kernels, totals

    row, batch, options = ROWS[name]
    compute, mesh = Compute("bfloat16", cudnn=True, remat=name == "remat"), make_mesh(devices)
    job = ours.ROWS[row](Shape(batch, layers=layers), compute, mesh, **options)
    start = cpu_seconds()
    _, compiled = ours.compile_job(job, mesh)
    seconds = cpu_seconds() - start
    memory: Any = compiled.memory_analysis()
    groups = totals(kernels(Program(compiled.as_text() or "")), CHIPS[card])
    return {
        "name": name,
        "batch": batch,
        "mb_per_sample": groups["all"]["bytes"] / batch / 1e6,
        "estimated_samples_per_second": batch / groups["all"]["estimated_seconds"],
        "scratch_gib": memory.temp_size_in_bytes / 2**30,
        "compile_cpu_seconds": seconds,
        "kernels": groups,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default=",".join(ROWS))
    parser.add_argument("--card", choices=list(GPUS), default="h100")
    parser.add_argument("--layers", type=int, default=Shape.layers, help="fewer compile sooner")
    parser.add_argument("--output", type=Path, help="write the rows to this JSON file")
    flags, rows = parser.parse_args(), []
    if unknown := set(names := flags.rows.split(",")) - ROWS.keys():
        parser.error(f"no row {unknown.pop()!r}; choose from {', '.join(ROWS)}")

    print(f"| row | {' | '.join(COLUMNS.values())} |\n|{'---|' * (1 + len(COLUMNS))}")
    for name in names:
        rows.append(estimate(name, flags.card, flags.layers))
        cells = (f"{round(rows[-1][column], 1):,}" for column in COLUMNS)
        print(f"| `{name}` | {' | '.join(cells)} |", flush=True)
        if flags.output:
            flags.output.write_text(json.dumps(rows, indent=2) + "\n")


if __name__ == "__main__":
    main()
