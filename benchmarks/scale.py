"""Prepares and trains on some pictures and on ten times as many, each in a new process.

python benchmarks/scale.py [--pictures=2000]
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image

VLMO = [sys.executable, "-c", "import sys, vlmo_jax.commands as c; sys.exit(c.main())"]
TRAINING = "--config=demo --config.steps=60 --config.log_every=10 --config.loss.itm=0"


def measured(*arguments: str) -> tuple[float, float]:
    """Seconds, and peak memory in GB."""
    start = time.perf_counter()
    process = subprocess.Popen([*VLMO, *arguments], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(1)
    return time.perf_counter() - start, usage.ru_maxrss / (1e9 if sys.platform == "darwin" else 1e6)


def write_table(folder: Path, count: int) -> Path:
    """The files are links to a hundred JPEGs. Preparation reads and decodes each all the same."""
    rng = np.random.default_rng(0)
    for number in range(count):
        if number < 100:
            blobs = Image.fromarray(rng.integers(256, size=(24, 32, 3), dtype=np.uint8))
            blobs.resize((320, 240)).save(folder / f"{number}.jpg", quality=90)
        else:
            (folder / f"{number}.jpg").hardlink_to(folder / f"{number % 100}.jpg")
    rows = (f"{number}.jpg,a picture of thing {number % 100}\n" for number in range(count))
    (folder / "table.csv").write_text("file,caption\n" + "".join(rows))
    return folder / "table.csv"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pictures", type=int, default=2000)
    fewest = parser.parse_args().pictures
    print("pictures  prepare: s    GB  train: ms a step    GB")
    for count in (fewest, 10 * fewest):
        with tempfile.TemporaryDirectory() as folder:
            table, data = str(write_table(Path(folder), count)), f"--data_dir={folder}/data"
            seconds, preparing = measured("prepare", "table", table, "--name=many", data)
            run = f"--workdir={folder}/run", "--config.dataset=many", "--config.loss.mlm=0"
            os.environ["JAX_COMPILATION_CACHE_DIR"] = f"{folder}/cache"  # both compile, or neither
            _, training = measured("train", *TRAINING.split(), *run, data)
            lines = map(json.loads, Path(folder, "run/metrics.jsonl").read_text().splitlines())
            step = 32_000 / statistics.median(line["samples_per_second"] for line in lines)
        print(f"{count:8,}{seconds:12.1f}{preparing:6.2f}{step:18.0f}{training:6.2f}", flush=True)


if __name__ == "__main__":
    main()
