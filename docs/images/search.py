"""Draws the README's picture: SigLIP's three best hits for some queries, among ten photos.

pip install scikit-image
python docs/images/search.py
"""

import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image, ImageOps
from skimage import data

import vlmo_jax

PHOTOS = {  # scikit-image's samples, with the credit and the terms that it gives for each
    "astronaut": "NASA, public domain",
    "brick": "CC0Textures, CC0",
    "camera": "Lav Varshney, CC0",
    "chelsea": "Stefan van der Walt, CC0",
    "clock": "Stefan van der Walt, public domain",
    "coffee": "Rachel Michetti, CC0",
    "gravel": "CC0Textures, CC0",
    "hubble_deep_field": "NASA, public domain",
    "retina": "Mikael Häggström, CC0",
    "rocket": "SpaceX, public domain",
}
QUERIES = [
    "an espresso, with a spoon",
    "a pet with green eyes",
    "ready for lift-off",
    "a man filming outdoors",
    "distant galaxies",
]


def draw(axes, hit, size):
    axes.imshow(ImageOps.fit(hit.picture(), (size, size)))
    label = {"facecolor": "white", "edgecolor": "none", "alpha": 0.85, "pad": 2}
    axes.text(0.06, 0.06, f"{hit.score:.3f}", transform=axes.transAxes, size=8, bbox=label)
    axes.set_axis_off()


def main():
    with tempfile.TemporaryDirectory() as photos, tempfile.TemporaryDirectory() as folder:
        for name in PHOTOS:
            Image.fromarray(getattr(data, name)()).save(f"{photos}/{name}.png")
        vlmo_jax.build_index(photos, folder)
        index = vlmo_jax.open_index(folder)

        figure = plt.figure(figsize=(11, 3.55), layout="constrained")
        for column, query in zip(figure.subfigures(1, len(QUERIES)), QUERIES, strict=True):
            cells = column.subplot_mosaic("AA;BC", height_ratios=[2, 1])
            cells["A"].set_title(f"“{query}”", size=11)
            for place, hit in zip("ABC", index.search(query, top=3), strict=True):
                draw(cells[place], hit, 400 if place == "A" else 200)
    figure.savefig(Path(__file__).with_suffix(".jpg"), dpi=150, pil_kwargs={"quality": 85})


if __name__ == "__main__":
    main()
