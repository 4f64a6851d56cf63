"""Generated JPEG files that cost as much to decode as photos do."""

from pathlib import Path

import numpy as np
from PIL import Image

SMALL, LARGE = (640, 480), (4032, 3024)  # COCO's usual size, and a phone's 12 megapixels
CAPTION = "a brown dog catches a red frisbee on the wet sand of beach number {}"


def write_photos(folder: Path, count: int, size: tuple[int, int] = SMALL) -> list[Path]:
    """Blobs with grain, which compress about as well as photos."""
    folder.mkdir(parents=True, exist_ok=True)
    rng, files = np.random.default_rng(0), [folder / f"{number}.jpg" for number in range(count)]
    grain = rng.integers(24, size=(*size[::-1], 3), dtype=np.uint8)
    for file in files:
        blobs = Image.fromarray(rng.integers(232, size=(24, 32, 3), dtype=np.uint8))
        Image.fromarray(np.asarray(blobs.resize(size)) + grain).save(file, quality=92)
    return files


def prepare_photos(files: list[Path], data_dir: Path) -> None:
    """As the train split of the dataset `photos`."""
    from vlmo_jax import data

    examples = [data.Example(f.stem, "train", [f], [CAPTION.format(f.stem)]) for f in files]
    data.build(examples.copy, "photos", str(data_dir))
