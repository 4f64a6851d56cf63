"""The CPU time that a sample takes in SigLIP's fine-tuning, with and without `cache_frozen`.

    python benchmarks/cache_frozen.py

Ten of the twelve layers are frozen. The figure is of the second epoch, with no compiling in it.
"""

import importlib
import os
import tempfile
import time
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image

import vlmo_jax

BATCH, STEPS_AN_EPOCH = 16, 2


def prepare(folder: str) -> None:
    data, rng = importlib.import_module("vlmo_jax.data"), np.random.default_rng(0)
    examples = []
    for number in range(BATCH * STEPS_AN_EPOCH):
        file = Path(folder, f"{number}.jpg")
        blobs = Image.fromarray(rng.integers(256, size=(24, 32, 3), dtype=np.uint8))
        blobs.resize((500, 375)).save(file)
        examples.append(data.Example(str(number), "train", [file], [f"photo number {number}"]))
    data.build(examples.copy, "photos", folder)


def seconds_a_sample(folder: str, cached: bool) -> float:
    config = importlib.import_module("vlmo_jax.configs.finetune").get_config()
    config.update(dataset="photos", data_dir=folder, batch_size=BATCH, epochs=2, augment=False)
    config.update(cache_frozen=cached, log_every=STEPS_AN_EPOCH, eval_every=0)
    config.optimizer.freeze_layers = 10
    times = []

    def note_time(step: int, metrics: Mapping[str, float]) -> None:
        times.append(time.process_time())

    vlmo_jax.train(config, f"{folder}/cached_{cached}", callbacks=[note_time])
    return (times[1] - times[0]) / (BATCH * STEPS_AN_EPOCH)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        hub = os.path.expanduser(os.environ.get("XDG_CACHE_HOME", "~/.cache") + "/huggingface")
        os.environ.setdefault("HF_HOME", hub)  # the model stays, and the frozen layers' cache goes
        os.environ["XDG_CACHE_HOME"] = folder
        prepare(folder)
        plain, cached = seconds_a_sample(folder, False), seconds_a_sample(folder, True)
    print(f"CPU-seconds a sample: {plain:.3f} without the cache and {cached:.3f} with it.")


if __name__ == "__main__":
    main()
