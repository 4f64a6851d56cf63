"""Times VLMo's step on this machine's first device, and each kind of kernel beside its estimate.

    python benchmarks/kernel_profile.py --output=profile.json

It has only ever run on a CPU, where the estimate, which is then an H100's, means nothing.
"""

import argparse
import json
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path

import jax

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks.sides import Shape, ours
from vlmo_jax.distributed.cost import CHIPS
from vlmo_jax.distributed.sharding import make_mesh
from vlmo_jax.models.hardware import choose_compute
from vlmo_jax.planning.hlo import Program
from vlmo_jax.planning.kernels import KINDS, kernels, totals

TIMED_STEPS, TRACED_STEPS, SLOWEST = 20, 3, 30


def seconds_a_step(step: Callable[[], object], steps: int) -> float:
    start = time.perf_counter()
    jax.block_until_ready([step() for _ in range(steps)])
    return (time.perf_counter() - start) / steps


def seconds_by_instruction(step: Callable[[], object]) -> dict[str, float]:
    """Of one step, from the profiler's trace."""
    with tempfile.TemporaryDirectory() as folder:
        with jax.profiler.trace(folder):
            seconds_a_step(step, TRACED_STEPS)
        (file,) = Path(folder).rglob("*.xplane.pb")
        trace = jax.profiler.ProfileData.from_file(str(file))
    seconds: dict[str, float] = defaultdict(float)
    # A GPU's kernels are on its streams. The host's events of the same name are only launches.
    planes = [plane for plane in trace.planes if plane.name.startswith("/device:GPU") == ours.GPU]
    lines = [line for plane in planes for line in plane.lines]
    for line in lines:
        for event in line.events if not ours.GPU or line.name.startswith("Stream") else ():
            if name := dict(event.stats).get("hlo_op"):
                seconds[str(name)] += event.duration_ns / 1e9 / TRACED_STEPS
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="without it, only fill the compile cache")
    parser.add_argument("--batch_size", type=int, default=128)
    for name in ("width", "layers", "pixels"):
        parser.add_argument(f"--{name}", type=int, default=getattr(Shape, name))
    flags, device = parser.parse_args(), jax.devices()[0]
    shape = Shape(flags.batch_size, flags.width, flags.layers, flags.pixels)
    compute, mesh = choose_compute(), make_mesh([device])
    job = ours.vlmo_step(shape, compute, mesh)
    _, compiled = ours.compile_job(job, mesh)
    if not flags.output:
        return

    step = ours.runner(job, compiled)
    seconds_a_step(step, 2)  # the first steps load the kernels
    seconds, measured = seconds_a_step(step, TIMED_STEPS), seconds_by_instruction(step)
    chip = next((c for c in CHIPS.values() if c.kind == device.device_kind), CHIPS["h100"])
    found = kernels(Program(compiled.as_text() or ""))
    groups = totals(found, chip)
    for kind in KINDS:
        groups[kind]["measured_seconds"] = sum(measured[k.name] for k in found if k.kind == kind)
    groups["all"]["measured_seconds"] = sum(measured.values())  # with any that matched no kernel
    slowest = sorted(found, key=lambda kernel: -measured[kernel.name])[:SLOWEST]
    result = {
        "device": device.device_kind,
        "cudnn": compute.cudnn,
        "batch": shape.batch,
        "samples_per_second": shape.batch / seconds,
        "peak_bytes": ours.peak_bytes(),
        "estimate_is_for": chip.kind,
        "estimated_samples_per_second": shape.batch / groups["all"]["estimated_seconds"],
        "kernels": groups,
        "slowest": [
            kernel._asdict()
            | {
                "measured_seconds": measured[kernel.name],
                "estimated_seconds": kernel.estimated_seconds(chip),
            }
            for kernel in slowest
        ],
    }
    flags.output.write_text(json.dumps(result, indent=2) + "\n")


if __name__ == "__main__":
    main()
