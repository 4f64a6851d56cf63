"""How the time and memory of preparing and training grow with the data, each in a new process.

python benchmarks/scale.py [--pictures=2000]  prepares and trains on so many, and on ten times that
python benchmarks/scale.py --rows=1000000     only prepares a table of so many tiny pictures
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

VLMO = [sys.executable, "-c", "import sys, vlmo_jax.commands as c; sys.exit(c.main())"]
TRAINING = "--config=demo --config.steps=60 --config.log_every=10 --config.loss.itm=0"
DISTINCT = 100  # pictures; all others are links to them


class Cost(NamedTuple):
    """What one command took."""

    cpu_seconds: float
    gigabytes: float  # at its peak
    silences: list[float]  # the seconds before each line that it printed


def measured(*arguments: str) -> Cost:
    times, lines = [time.perf_counter()], []
    command = [*VLMO, *arguments]
    process = subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    for line in process.stdout or ():
        times.append(time.perf_counter())
        lines.append(line)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit("".join(lines))
    gigabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e9
    silences = [later - earlier for earlier, later in pairwise(times)]
    return Cost(usage.ru_utime + usage.ru_stime, gigabytes, silences)


def write_table(folder: Path, count: int, size: tuple[int, int]) -> Path:
    """Each row has a file of its own. Preparation reads and decodes a link all the same."""
    rng = np.random.default_rng(0)
    with (folder / "table.csv").open("w") as table:
        print("file,caption", file=table)
        for number in range(count):
            name, thing = f"{number // 1000}/{number}.jpg", number % DISTINCT
            if number % 1000 == 0:
                (folder / name).parent.mkdir()
            if number < DISTINCT:
                blobs = Image.fromarray(rng.integers(256, size=(24, 32, 3), dtype=np.uint8))
                blobs.resize(size).save(folder / name, quality=90)
            else:
                os.link(f"{folder}/0/{thing}.jpg", f"{folder}/{name}")
            print(f"{name},a picture of thing {thing}", file=table)
    return folder / "table.csv"


def long_table(rows: int) -> None:
    with tempfile.TemporaryDirectory() as folder:
        table, data = str(write_table(Path(folder), rows, (32, 24))), f"--data_dir={folder}/data"
        cost = measured("prepare", "table", table, "--name=many", "--holdout=val:0.01", data)
    print(
        f"{rows:,} rows: {cost.cpu_seconds:.0f} CPU-seconds, {cost.gigabytes:.2f} GB, the first "
        f"line after {cost.silences[0]:.0f} s, the longest silence {max(cost.silences):.0f} s"
    )


def prepare_and_train(fewest: int) -> None:
    print("pictures  prepare: CPU-s    GB  train: ms a step    GB")
    for count in (fewest, 10 * fewest):
        with tempfile.TemporaryDirectory() as folder:
            table = str(write_table(Path(folder), count, (320, 240)))
            data = f"--data_dir={folder}/data"
            preparing = measured("prepare", "table", table, "--name=many", data)
            run = f"--workdir={folder}/run", "--config.dataset=many", "--config.loss.mlm=0"
            os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{folder}/cache"  # both compile, or neither
            training = measured("train", *TRAINING.split(), *run, data)
            lines = map(json.loads, Path(folder, "run/metrics.jsonl").read_text().splitlines())
            speeds = [line["samples_per_second"] for line in lines if "samples_per_second" in line]
        step = 32_000 / statistics.median(speeds)
        prepared = f"{preparing.cpu_seconds:16.1f}{preparing.gigabytes:6.2f}"
        print(f"{count:8,}{prepared}{step:18.0f}{training.gigabytes:6.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=int, default=2000)
    parser.add_argument("--rows", type=int, default=0)
    options = parser.parse_args()
    if options.rows:
        long_table(options.rows)
    else:
        prepare_and_train(options.pictures)


if __name__ == "__main__":
    main()
