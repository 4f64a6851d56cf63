"""Everything that needs a real GPU, in nine minutes on one H100, written to one JSON file.

    python benchmarks/card.py --output=card.json

IT HAS NEVER RUN ON A CARD. With --rehearse it runs on a CPU, at a toy size.

First all programs compile side by side, into caches. Then each part has the card to itself. A part
that fails, or that the time does not reach, is recorded as such, and the others still run.
"""

import argparse
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from dataclasses import astuple
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from benchmarks import speed
from benchmarks.photos import prepare_photos, write_photos
from benchmarks.sides import Shape

ROOT = Path(__file__).resolve().parents[1]
PEER_ROWS = ("vlmo_step", "siglip_step", "siglip_embed", "video_step")
TOY = {"width": 16, "layers": 2, "pixels": 32, "batch_size": 2}
COMPILING_SHARE = 0.45  # of the time; what has not compiled by then compiles in its own turn
TARGETS = {"samples_per_second": 600, "ratio_to_peer": 1.2, "input_wait": 0.05}


class Child:
    """A command with a log, in a process group of its own, so that its workers end with it."""

    def __init__(self, command: list[str], log: Path) -> None:
        self.log, self.start = log, time.monotonic()
        with log.open("w") as file:
            self.process = subprocess.Popen(
                command,
                cwd=ROOT,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )

    def finish(self, deadline: float) -> dict[str, Any]:
        try:
            status = "failed" if self.process.wait(max(deadline - time.monotonic(), 0)) else "done"
        except subprocess.TimeoutExpired:
            status = "out of time"
        finally:
            self.stop()
        ending = self.log.read_text(errors="replace")[-2000:]
        return {"status": status, "seconds": time.monotonic() - self.start, "log_ends": ending}

    def stop(self) -> None:
        with suppress(ProcessLookupError):
            os.killpg(self.process.pid, signal.SIGKILL)
        self.process.wait()


class Commands:
    """The command line of each part. Their files go in `folder`."""

    def __init__(self, folder: Path, rehearse: bool, peer_python: str) -> None:
        self.folder, self.rehearse, self.peer_python = folder, rehearse, peer_python
        self.sizes = [f"--{name}={size}" for name, size in TOY.items()] if rehearse else []

    def tests(self) -> list[str]:
        return [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "tests/models"]

    def profile(self) -> list[str]:
        return [sys.executable, "benchmarks/kernel_profile.py", *self.sizes]

    def row(self, name: str) -> list[str]:
        timing = ["--rounds=2", f"--seconds={0.01 if self.rehearse else 1.5}"]
        peer = [f"--peer_python={self.peer_python}", "--compiled_peer_only"]
        return [sys.executable, speed.__file__, f"--rows={name}", *timing, *peer, *self.sizes]

    def files(self) -> list[str]:
        """`vlmo embed` and `vlmo index`, from JPEG files through a model of SigLIP's size."""
        toy = ["--small=4", "--large=1", f"--pixels={TOY['pixels']}"]
        real = ["--small=4096", "--large=128", "--width=768", "--layers=12"]
        sizes = toy if self.rehearse else real
        return [sys.executable, "benchmarks/feeding.py", "--rows=embed,index", *sizes]

    def first_steps(self, name: str, side: str) -> list[str]:
        """One side of a row. With no input, it ends as soon as it has compiled and run."""
        toy = Shape(TOY["batch_size"], TOY["width"], TOY["layers"], TOY["pixels"])
        shape = astuple(toy if self.rehearse else Shape(speed.BATCHES[name][speed.GPU]))
        python, compiled = (
            (sys.executable, []) if side == "ours" else (self.peer_python, [speed.GPU])
        )
        return [python, speed.__file__, f"--serve={json.dumps([side, name, shape, *compiled])}"]

    def train(self, workdir: str) -> list[str]:
        size, batch, steps = ("tiny", 8, 4) if self.rehearse else ("base", 64, 120)
        keys = {"dataset": "photos", "tokenizer": "learn", "batch_size": batch, "steps": steps}
        keys |= {"log_every": steps // 4, "eval_every": 0, "checkpoint_every": 0}
        return [
            *(sys.executable, "train.py", f"--config=vlmo_pretrain:{size}"),
            *(f"--config.{key}={value}" for key, value in keys.items()),
            *(f"--data_dir={self.folder}", f"--workdir={self.folder / workdir}"),
        ]


def compile_everything(commands: Commands, rows: list[str], deadline: float) -> dict[str, Any]:
    """The tests run meanwhile, as nothing in them is timed."""
    parts = {"tests": commands.tests(), "profile": commands.profile()}
    parts |= {
        f"{r}_{side}": commands.first_steps(r, side) for r in rows for side in ("ours", "peer")
    }
    children = {name: Child(each, commands.folder / f"{name}.log") for name, each in parts.items()}
    try:
        prepare_photos(write_photos(commands.folder / "pictures", 256), commands.folder)
        children["train"] = Child(commands.train("first"), commands.folder / "first.log")
        return {name: child.finish(deadline) for name, child in children.items()}
    finally:
        for child in children.values():
            child.stop()


def training_figures(metrics: Path) -> dict[str, Any]:
    """Medians, without the first line, in which the workers start."""
    lines = [json.loads(line) for line in metrics.read_text().splitlines()]
    names = "samples_per_second", "input_wait", "utilisation"
    figures = {name: statistics.median(line[name] for line in lines[1:]) for name in names}
    return figures | {"losses": [line["loss"] for line in lines]}


def measure(commands: Commands, name: str, deadline: float) -> dict[str, Any]:
    output = commands.folder / f"{name}.json"
    if name == "train":
        command = commands.train("timed")
    else:
        command = commands.row(name) if name in PEER_ROWS else getattr(commands, name)()
        command.append(f"--output={output}")
    part = Child(command, commands.folder / f"{name}.log").finish(deadline)
    if part["status"] == "done" and name == "train":
        part["figures"] = training_figures(commands.folder / "timed" / "metrics.jsonl")
    elif part["status"] == "done":
        figures = json.loads(output.read_text())
        part["figures"] = figures[0] if name in PEER_ROWS else figures
    return part


def beside_targets(parts: dict[str, Any]) -> dict[str, Any]:
    def figure(part: str, name: str) -> float | None:
        return parts.get(part, {}).get("figures", {}).get(name)

    measured = {
        "samples_per_second": figure("profile", "samples_per_second"),
        "ratio_to_peer": figure("vlmo_step", "ratio"),
        "input_wait": figure("train", "input_wait"),
    }
    return {name: {"target": TARGETS[name], "measured": measured[name]} for name in TARGETS}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, required=True, help="the JSON file")
    parser.add_argument("--minutes", type=float, default=9)
    parser.add_argument("--rows", nargs="*", choices=PEER_ROWS, default=list(PEER_ROWS))
    parser.add_argument("--peer_python", default=sys.executable, help="one that has torch")
    parser.add_argument("--rehearse", action="store_true", help="at a toy size, with no GPU")
    flags = parser.parse_args()
    if not speed.GPU and not flags.rehearse:
        parser.error("there is no GPU here; --rehearse tries the script on a CPU")
    start, seconds = time.monotonic(), 60 * flags.minutes - 5
    result: dict[str, Any] = {"rehearsal": flags.rehearse, "parts": {}}

    def record(name: str, part: dict[str, Any]) -> None:
        result["parts"][name] = part
        result.update(targets=beside_targets(result["parts"]), seconds=time.monotonic() - start)
        flags.output.write_text(json.dumps(result, indent=2) + "\n")
        print(f"{name}: {part['status']}", flush=True)

    flags.output.write_text("{}\n")  # so that a wrong path shows at once
    with tempfile.TemporaryDirectory() as folder:
        os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", f"{folder}/jax")
        os.environ.setdefault("CUDA_VISIBLE_DEVICES", "0")
        os.environ.update(VLMO_TEST_ON_GPU="1", XLA_PYTHON_CLIENT_PREALLOCATE="false")
        commands = Commands(Path(folder), flags.rehearse, flags.peer_python)
        compiling = compile_everything(commands, flags.rows, start + COMPILING_SHARE * seconds)
        result["compiling"] = compiling
        tests = compiling.pop("tests")
        if not flags.rehearse and tests["status"] == "done" and "skipped" in tests["log_ends"]:
            tests["status"] = "failed"  # they skip where JAX finds no GPU
        record("tests", tests)
        for name in ["profile", "files", *flags.rows[:1], "train", *flags.rows[1:]]:
            record(name, measure(commands, name, start + seconds))
    print(json.dumps(result["targets"], indent=2))
    sys.exit(any(part["status"] != "done" for part in result["parts"].values()))


if __name__ == "__main__":
    main()
