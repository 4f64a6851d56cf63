"""How fast each way into the library gets pictures from their files to a model.

    python benchmarks/feeding.py [--rows=embed,index] [--width=768 --layers=12] [--output=FILE.json]

By default the model costs next to nothing, so the rates are those of reading and of all that
surrounds it. Each row runs twice in this process, and the second time counts.
"""

import argparse
import io
import json
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import redirect_stdout
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

import jax
import numpy as np
from flax.traverse_util import flatten_dict
from PIL import Image

import vlmo_jax
from benchmarks.photos import CAPTION, LARGE, SMALL, prepare_photos, write_photos
from benchmarks.sides import Shape
from benchmarks.sides.ours import siglip_config
from vlmo_jax import commands
from vlmo_jax.checkpoints.bundle import Bundle
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.configs import finetune
from vlmo_jax.models.model import initial_params
from vlmo_jax.pipeline.tokenizer import learn_tokenizer
from vlmo_jax.training.run import Run

ROWS = ("DataLoader", "python", "embed", "index", "eval", "training")
BATCH, TEXT_LENGTH = 32, 24


def write_model(folder: Path, shape: Shape) -> None:
    """Of SigLIP's architecture, with random weights."""
    tokenizer = learn_tokenizer(map(CAPTION.format, range(100)), 100, TEXT_LENGTH)
    config = siglip_config(shape)
    text = replace(config.text_side, vocab_size=tokenizer.vocab_size, length=TEXT_LENGTH)
    config = replace(config, text=text)
    params = jax.device_get(jax.jit(initial_params, static_argnums=0)(config, jax.random.key(0)))
    write_export(Bundle(config, flatten_dict(params, sep="/"), tokenizer), folder)


class Ways:
    """A method for each row, which reads each photo once. It may write to the new path `out`."""

    def __init__(self, files: list[Path], model: Path, data_dir: Path, pixels: int) -> None:
        self.files, self.model, self.data_dir, self.pixels = files, model, data_dir, pixels

    def DataLoader(self, out: Path) -> None:
        from torch.utils.data import DataLoader

        def read(files: list[Path]) -> np.ndarray:
            images = (Image.open(file).convert("RGB") for file in files)
            size = self.pixels, self.pixels
            return np.stack([np.asarray(image.resize(size)) for image in images])

        for _ in DataLoader(self.files, BATCH, collate_fn=read):
            pass

    def python(self, out: Path) -> None:
        vlmo_jax.load(self.model).embed_images(self.files)

    def embed(self, out: Path) -> None:
        self._command("embed", str(self.files[0].parent), f"--out={out}.parquet")

    def index(self, out: Path) -> None:
        self._command("index", str(self.files[0].parent), f"--out={out}")

    def eval(self, out: Path) -> None:
        self._command("eval", "--dataset=photos", "--split=train", f"--data_dir={self.data_dir}")

    def training(self, out: Path) -> Callable[[], None]:
        """An epoch of `finetune`'s batches, cropped at random, up to the device."""
        config = finetune.get_config()
        config.update(init_from=str(self.model), dataset="photos", data_dir=str(self.data_dir))
        config.update(epochs=1, batch_size=min(BATCH, len(self.files)), workers=0)
        run = Run(config, out)
        state, _ = run.first_state()

        def epoch() -> None:
            for _ in run.batches(state):
                pass

        return epoch

    def _command(self, *arguments: str) -> None:
        if commands.main([*arguments, f"--checkpoint={self.model}"]):
            raise RuntimeError(f"vlmo {arguments[0]} failed")


def rates(ways: Ways, row: str, scratch: Path) -> dict[str, float]:
    for turn in range(2):
        out = scratch / f"{row}_{turn}"
        with redirect_stdout(io.StringIO()):
            work = ways.training(out) if row == "training" else partial(getattr(ways, row), out)
            cpu, wall = time.process_time(), time.perf_counter()
            work()
    return {
        "a_cpu_second": len(ways.files) / (time.process_time() - cpu),
        "a_second": len(ways.files) / (time.perf_counter() - wall),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", default=",".join(ROWS))
    parser.add_argument("--output", type=Path, help="write the rates to this JSON file")
    parser.add_argument("--small", type=int, default=2048, help="photos of 640 x 480")
    parser.add_argument("--large", type=int, default=64, help="photos of 12 megapixels")
    for name, default in {"width": 16, "layers": 1, "pixels": 224}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    flags = parser.parse_args()
    if unknown := set(rows := flags.rows.split(",")) - set(ROWS):
        parser.error(f"no row {unknown.pop()!r}; choose from {', '.join(ROWS)}")

    table: dict[str, Any] = {}
    for size, count in (SMALL, flags.small), (LARGE, flags.large):
        with tempfile.TemporaryDirectory() as folder:
            scratch = Path(folder)
            files = write_photos(scratch / "pictures", count, size)
            write_model(scratch / "model", Shape(BATCH, flags.width, flags.layers, flags.pixels))
            if {"eval", "training"} & set(rows):
                prepare_photos(files, scratch / "datasets")
            ways = Ways(files, scratch / "model", scratch / "datasets", flags.pixels)
            for row in rows:
                table[name := f"{row}, {size[0]} x {size[1]}"] = found = rates(ways, row, scratch)
                cpu, wall = found.values()
                print(f"{name}: {cpu:,.0f} pictures a CPU-second, {wall:,.0f} a second", flush=True)
    if flags.output:
        flags.output.write_text(json.dumps(table, indent=2) + "\n")


if __name__ == "__main__":
    main()
