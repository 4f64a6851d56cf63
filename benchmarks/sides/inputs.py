"""Both sides of the `input` row: JPEG photos and captions to augmented, tokenised batches."""

import atexit
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.photos import CAPTION, prepare_photos, write_photos
from vlmo_jax.models.sizes import SIZES, vlmo
from vlmo_jax.parallel import cores
from vlmo_jax.pipeline.augment import Augmentation, random_view
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.tokenizer import learn_tokenizer

from . import TEXT_LENGTH, Shape, Work

PHOTOS = 256
TOKENIZER = learn_tokenizer(map(CAPTION.format, range(PHOTOS)), 100, TEXT_LENGTH)


def temporary_photos() -> list[Path]:
    atexit.register((folder := tempfile.TemporaryDirectory()).cleanup)
    return write_photos(Path(folder.name), PHOTOS)


def ours(shape: Shape) -> Work:
    from vlmo_jax.pipeline.batches import Source, batches, stream
    from vlmo_jax.pipeline.features import Captions, Pictures
    from vlmo_jax.pipeline.sample import Context
    from vlmo_jax.pipeline.samples import Samples

    prepare_photos(files := temporary_photos(), files[0].parent)
    samples = Samples(Dataset("photos", str(files[0].parent))["train"], (Pictures(), Captions()))
    context = Context(vlmo(SIZES["base"], shape.pixels), TOKENIZER, Augmentation(), exact=False)
    loader = stream(batches([Source(samples, 1)], context, shape.batch, 0), cores(), dict)
    atexit.register(loader.close)
    return Work(lambda: next(loader))


class Photos:
    def __init__(self, pixels: int) -> None:
        self.files, self.vision = temporary_photos(), vlmo(SIZES["base"], pixels).vision_side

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
