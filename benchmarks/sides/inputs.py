"""Both sides of the `input` row: JPEG photos and captions to augmented, tokenised batches."""

import atexit
import importlib
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vlmo_jax.models.sizes import SIZES, vlmo
from vlmo_jax.pipeline.augment import Augmentation, random_view
from vlmo_jax.pipeline.datasets import Dataset, cores
from vlmo_jax.pipeline.tokenizer import learn_tokenizer

from . import TEXT_LENGTH, Shape, Work

PHOTOS, PHOTO_SIZE = 256, (640, 480)  # COCO's usual size
CAPTION = "a brown dog catches a red frisbee on the wet sand of beach number {}"
TOKENIZER = learn_tokenizer(map(CAPTION.format, range(PHOTOS)), 100, TEXT_LENGTH)


def write_photos() -> list[Path]:
    """Blobs with grain, which compress about as well as photos."""
    atexit.register((folder := tempfile.TemporaryDirectory()).cleanup)
    rng, files = np.random.default_rng(0), [Path(folder.name, f"{n}.jpg") for n in range(PHOTOS)]
    grain = rng.integers(24, size=(*PHOTO_SIZE[::-1], 3), dtype=np.uint8)
    for file in files:
        blobs = Image.fromarray(rng.integers(232, size=(24, 32, 3), dtype=np.uint8))
        Image.fromarray(np.asarray(blobs.resize(PHOTO_SIZE)) + grain).save(file, quality=92)
    return files


def ours(shape: Shape) -> Work:
    from vlmo_jax.pipeline.batches import Source, batches, stream
    from vlmo_jax.pipeline.features import Captions, Pictures
    from vlmo_jax.pipeline.rows import Context
    from vlmo_jax.pipeline.samples import Samples

    data, files = importlib.import_module("vlmo_jax.data"), write_photos()
    examples = [data.Example(f.stem, "train", [f], [CAPTION.format(f.stem)]) for f in files]
    data.build(examples.copy, "photos", str(files[0].parent))
    samples = Samples(Dataset("photos", str(files[0].parent))["train"], (Pictures(), Captions()))
    context = Context(vlmo(SIZES["base"], shape.pixels), TOKENIZER, Augmentation())
    loader = stream(batches([Source(samples, 1)], context, shape.batch, 0), cores(), dict)
    atexit.register(loader.close)
    return Work(lambda: next(loader))


class Photos:
    def __init__(self, pixels: int) -> None:
        self.files, self.vision = write_photos(), vlmo(SIZES["base"], pixels).vision_side

    def __getitem__(self, index: int) -> tuple[np.ndarray, ...]:
        file = self.files[index % PHOTOS]
        image = Image.open(file).convert("RGB")
        view = random_view(image.size, Augmentation(), np.random.default_rng(index))
        return view.show(image, self.vision), TOKENIZER(CAPTION.format(file.stem)).tokens


def peer(shape: Shape, compiled: bool) -> Work:
    from torch.utils.data import DataLoader

    warnings.filterwarnings("ignore", "The given NumPy array is not writable")
    photos: Any = Photos(shape.pixels)
    loader = iter(DataLoader(photos, shape.batch, sampler=range(10**9), num_workers=cores()))
    return Work(lambda: next(loader))
