"""The CPU time that a sample takes in SigLIP's fine-tuning, with and without `cache_frozen`.

    python benchmarks/cache_frozen.py

Each figure is of the second epoch, with no compiling in it.
"""

import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

import vlmo_jax
from vlmo_jax import data
from vlmo_jax.configs import finetune

BATCH, STEPS_AN_EPOCH = 16, 2
ROWS = {  # a preset of `finetune`, and the optimizer's keys
    "ten layers frozen": ("full", {"freeze_layers": 10}),
    "ten layers frozen, and vision locked": ("full", {"freeze_layers": 10, "lock": "vision"}),
    "finetune:laptop": ("laptop", {}),
}


def prepare(folder: str) -> None:
    rng = np.random.default_rng(0)
    examples = []
    for number in range(BATCH * STEPS_AN_EPOCH):
        file = Path(folder, f"{number}.jpg")
        blobs = Image.fromarray(rng.integers(256, size=(24, 32, 3), dtype=np.uint8))
        blobs.resize((500, 375)).save(file)
        examples.append(data.Example(str(number), "train", [file], [f"photo number {number}"]))
    data.build(examples.copy, "photos", folder)


def seconds_a_sample(folder: str, row: str, cached: bool) -> float:
    preset, freezing = ROWS[row]
    config = finetune.get_config(preset)
    config.update(dataset="photos", data_dir=folder, batch_size=BATCH, epochs=2, augment=False)
    config.update(cache_frozen=cached, log_every=STEPS_AN_EPOCH, eval_every=0)
    config.optimizer.update(freezing)
    times = []

    def note_time(step: int, metrics: Mapping[str, float]) -> None:
        times.append(time.process_time())

    with tempfile.TemporaryDirectory() as workdir:
        vlmo_jax.train(config, workdir, callbacks=[note_time])
    return (times[1] - times[0]) / (BATCH * STEPS_AN_EPOCH)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        hub = os.path.expanduser(os.environ.get("XDG_CACHE_HOME", "~/.cache") + "/huggingface")
        os.environ.setdefault("HF_HOME", hub)  # the model stays, and the frozen layers' cache goes
        os.environ["XDG_CACHE_HOME"] = folder
        prepare(folder)
        seconds = {row: [seconds_a_sample(folder, row, on) for on in (False, True)] for row in ROWS}
    for row, (plain, cached) in seconds.items():
        print(f"{row}: {plain:.3f} CPU-seconds a sample without the cache, {cached:.3f} with it.")


if __name__ == "__main__":
    main()
