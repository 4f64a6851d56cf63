"""CPU-seconds of `vlmo search`, which in a small index with a small model is all start-up.

usage: python benchmarks/startup.py CKPT
"""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from PIL import Image

RUNS = 3
VLMO = [sys.executable, "-c", "import sys, vlmo_jax.commands as c; sys.exit(c.main())"]


def cpu_seconds(folder: Path, *arguments: str) -> float:
    """With a compile cache that starts empty, and Python's bytecode kept."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("JAX_PERSISTENT_CACHE", "PYTHONDONTWRITEBYTECODE"))
    }
    environment["JAX_COMPILATION_CACHE_DIR"] = str(folder / "compiled")
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    subprocess.run([*VLMO, *arguments], env=environment, check=True, stdout=subprocess.DEVNULL)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def main(checkpoint: str) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        pictures, index = folder / "pictures", str(folder / "index")
        pictures.mkdir()
        for colour in ("red", "green", "blue"):
            Image.new("RGB", (64, 64), colour).save(pictures / f"{colour}.png")
        cpu_seconds(folder, "index", str(pictures), f"--out={index}", f"--checkpoint={checkpoint}")
        first, *later = (cpu_seconds(folder, "search", index, "red") for _ in range(1 + RUNS))
    print(f"first search {first:.1f}, later ones {statistics.median(later):.1f} CPU-seconds")


if __name__ == "__main__":
    main(*sys.argv[1:])
