"""Seconds from the command to the end of its first step: cold, and resumed with a compile cache.

python benchmarks/restart.py [flags of train.py]
"""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

TRAIN = Path(__file__).resolve().parents[1] / "train.py"
FLAGS = (
    "--config=vlmo_pretrain:base --config.dataset=scenes --config.tokenizer=learn "
    "--config.batch_size=2 --config.log_every=1 --config.eval_every=0"
)


def first_step(folder: str) -> float:
    command = [sys.executable, str(TRAIN), *FLAGS.split(), *sys.argv[1:], f"--workdir={folder}/run"]
    environment = os.environ | {
        "JAX_COMPILATION_CACHE_DIR": f"{folder}/cache",
        "TFDS_DATA_DIR": folder,
    }
    start = time.perf_counter()
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as trainer:
        assert trainer.stdout
        if not any(line.startswith("step ") for line in trainer.stdout):
            sys.exit("The trainer ended before its first step.")
        seconds = time.perf_counter() - start
        trainer.terminate()  # it saves a checkpoint
        trainer.communicate()
    return seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        prepare = "import vlmo_jax.data as d, sys; d.open_dataset('scenes', sys.argv[1])"
        subprocess.run([sys.executable, "-c", prepare, scratch], check=True)
        cold, warm = first_step(scratch), first_step(scratch)
    print(f"cold {cold:.0f} s, warm {warm:.0f} s: {warm / cold:.0%}")
