"""Our speed beside PyTorch's, on one device. docs/performance.md explains the rows.

    python benchmarks/speed.py [--rows=vlmo_step,input] [--output=FILE.json]

Each side has its own process. They take turns, so that a machine's moods reach both alike.
"""

import argparse
import importlib
import json
import os
import resource
import shutil
import statistics
import subprocess
import sys
import time
from dataclasses import astuple
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))  # so that it needs no install

from benchmarks.sides import Shape

GPU = bool(shutil.which("nvidia-smi")) and os.environ.get("JAX_PLATFORMS") != "cpu"
# The batch size on a CPU and on a GPU, where both sides must fit at once.
BATCHES = {
    "vlmo_step": (4, 48),
    "siglip_step": (8, 128),
    "siglip_embed": (16, 256),
    "video_step": (2, 32),
    "input": (64, 64),
}
QUEUED = 8 * (2 + (os.cpu_count() or 1))  # more than a loader holds ready: 20 batches on two cores
HEADER = "row          samples/s: ours     peer  ratio  GFLOP  of machine  peak GiB: ours  peer"


def serve(cpu_time: bool, side: str, row: str, sizes: list[int], *compiled: bool) -> None:
    """Sets one side up. Then it answers each line of seconds with a timing that long."""
    answers, sys.stdout, shape = sys.stdout, sys.stderr, Shape(*sizes)
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    loader = row == "input"
    # A loader's work is done in other processes, whose CPU time this one cannot see.
    clock = time.process_time if cpu_time and not loader else time.perf_counter
    module = importlib.import_module(f"benchmarks.sides.{'inputs' if loader else side}")
    if not loader and module.GPU != GPU:
        sys.exit(f"The {side} side is {'not ' * GPU}on a GPU, so the two would not be comparable.")
    if side == "ours" and not loader:
        work = module.work(row, shape)
    else:
        work = getattr(module, side if loader else row)(shape, *compiled)

    def timed(steps: int) -> float:
        start = clock()
        for _ in range(steps):
            result = work.step()
        work.wait(result)
        return (clock() - start) / steps

    def answer(**facts: float) -> None:
        unit = 1 if sys.platform == "darwin" else 1024
        resident = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit
        peak = (not loader and module.peak_bytes()) or resident
        print(json.dumps(facts | {"peak_bytes": peak}), file=answers, flush=True)

    first = timed(1)
    each = timed(3) if GPU else first
    answer(first_step_seconds=first, **work.facts)
    for seconds in sys.stdin:
        each = timed(QUEUED) if loader else each  # what was made while it waited does not count
        each = timed(max(QUEUED if loader else 1, round(float(seconds) / each)))
        time.sleep(loader * QUEUED * each)  # its workers fill up again, and then are quiet
        answer(rate=shape.batch / each)


class Side(subprocess.Popen):
    """One side of a row, in a process of its own."""

    def __init__(self, python: str, side: str, row: str, shape: Shape, *compiled: bool) -> None:
        """Only a peer is told whether to use torch.compile."""
        arguments = [side, row, astuple(shape), *compiled]
        command = [python, __file__, *sys.argv[1:], f"--serve={json.dumps(arguments)}"]
        super().__init__(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        self.facts: dict[str, float] = {}

    def ask(self, seconds: float = 0) -> float:
        """With no seconds, it waits until the side is ready."""
        assert self.stdin and self.stdout
        if seconds:
            print(seconds, file=self.stdin, flush=True)
        if not (line := self.stdout.readline()):
            raise EOFError
        self.facts |= json.loads(line)
        return self.facts.pop("rate", 0)


def compare(row: str, shape: Shape, flags: argparse.Namespace) -> dict[str, Any]:
    """The peer counts at the better of its settings."""
    results: list[dict[str, Any]] = []
    with Side(sys.executable, "ours", row, shape) as ours:
        ours.ask()
        on_a_gpu = (True,) if flags.compiled_peer_only else (False, True)
        for compiled in on_a_gpu if GPU and row != "input" else (False,):
            try:
                with Side(flags.peer_python, "peer", row, shape, compiled) as peer:
                    peer.ask()
                    seconds = [flags.seconds] * flags.rounds
                    turns = [(ours.ask(each), peer.ask(each)) for each in seconds]
            except EOFError:
                if not results:
                    raise
                print(f"torch.compile failed on {row}, so its peer is the eager one.")
                continue
            own, theirs = map(statistics.median, zip(*turns, strict=True))
            result = {"name": row, "ours": own, "peer": theirs, "ratio": own / theirs}
            result |= {"batch": shape.batch, "turns": turns, "peer_compiled": compiled}
            results.append(result | {f"peer_{name}": x for name, x in peer.facts.items()})
    best = max(results, key=lambda result: result["peer"]) | ours.facts
    if flops := best.pop("flops", 0) / shape.batch:
        best["gflop_per_sample"] = flops / 1e9
        best["share_of_machine"] = best["ours"] * flops / best["machine_flops"]
    return best


def described(row: dict[str, Any]) -> str:
    flops, share = row.get("gflop_per_sample"), row.get("share_of_machine")
    work = f"{flops:7.1f}{share:12.0%}" if flops else ""
    rates = f"{row['name']:19}{row['ours']:9.3f}{row['peer']:9.3f}{row['ratio']:7.2f}{work:19}"
    return f"{rates}{row['peak_bytes'] / 2**30:16.1f}{row['peer_peak_bytes'] / 2**30:6.1f}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default=",".join(BATCHES))
    parser.add_argument("--output", type=Path, help="write the rows to this JSON file")
    parser.add_argument("--batch_size", type=int, help="else each row's own")
    parser.add_argument("--rounds", type=int, default=3, help="turns of each side")
    parser.add_argument("--seconds", type=float, default=10, help="of a turn; at least one step")
    parser.add_argument("--cpu_time", action="store_true", help="for one core of a busy machine")
    parser.add_argument("--peer_python", default=sys.executable, help="one that has torch")
    parser.add_argument("--compiled_peer_only", action="store_true", help="on a GPU, to save time")
    parser.add_argument("--serve", type=json.loads, help=argparse.SUPPRESS)
    for name in ("width", "layers", "pixels"):
        parser.add_argument(f"--{name}", type=int, default=getattr(Shape, name))
    flags, rows = parser.parse_args(), []
    if flags.serve:
        return serve(flags.cpu_time, *flags.serve)
    if unknown := set(names := flags.rows.split(",")) - BATCHES.keys():
        parser.error(f"no row {unknown.pop()!r}; choose from {', '.join(BATCHES)}")

    print(HEADER)
    for name in names:
        batch = flags.batch_size or BATCHES[name][GPU]
        try:
            rows.append(compare(name, Shape(batch, flags.width, flags.layers, flags.pixels), flags))
        except EOFError:
            print(f"{name} failed, as printed above. Is the `bench` extra installed?")
            continue
        print(described(rows[-1]), flush=True)
        if flags.output:
            flags.output.write_text(json.dumps(rows, indent=2) + "\n")
    sys.exit(len(rows) < len(names))


if __name__ == "__main__":
    main()
