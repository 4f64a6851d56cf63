"""Draws a sample for the tutorial: a catalogue of tiles, whose patterns have made-up names.

python docs/tutorials/catalogue.py FOLDER
"""

import csv
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageColor

Y, X = np.mgrid[:224, :224]
PATTERNS = {  # where each has its colour
    "Alder": X // 28 % 2 == 0,
    "Birch": Y // 28 % 2 == 0,
    "Cedar": (X // 28 + Y // 28) % 2 == 0,
    "Hazel": np.hypot(X % 56 - 28, Y % 56 - 28) < 18,
    "Larch": np.hypot(X - 112, Y - 112) // 18 % 2 == 0,
    "Maple": X % 56 < Y % 56,
    "Rowan": (Y + abs(X % 56 - 28)) // 22 % 2 == 0,
    "Willow": (X % 32 < 6) | (Y % 32 < 6),
}
COLOURS = ["red", "orange", "green", "blue", "purple", "pink", "black", "turquoise"]

folder = Path(sys.argv[1])
folder.mkdir(parents=True, exist_ok=True)
rows = [("file", "caption")]
for name, pattern in PATTERNS.items():
    for colour in COLOURS:
        pixels = np.where(pattern[..., None], ImageColor.getrgb(colour), 255)
        Image.fromarray(pixels.astype(np.uint8)).save(folder / f"{name}-{colour}.png")
        rows.append((f"{name}-{colour}.png", f"the {name} tile in {colour}"))
with (folder / "captions.csv").open("w", newline="") as file:
    csv.writer(file).writerows(rows)
