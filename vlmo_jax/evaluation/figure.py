"""A picture of sample queries beside their top hits."""

import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image, ImageDraw, ImageOps

from vlmo_jax.evaluation.tasks import Evaluator, Gallery
from vlmo_jax.pipeline.pictures import open_picture
from vlmo_jax.pipeline.record import Word

QUERIES, HITS, THUMBNAIL = 6, 5, 192
GREEN, MAGENTA = "#12a150", "#ff00c8"


def draw_hits(gallery: Gallery, evaluator: Evaluator, path: Path) -> None:
    """The queries are evenly spaced through the split, not chosen for how they turn out."""
    texts, visuals = gallery.texts, gallery.visuals
    queries = np.unique(np.linspace(0, len(gallery.captions) - 1, QUERIES).astype(int))
    figure = Figure(figsize=(10, 0.4 + 1.6 * len(queries)), layout="constrained")
    split, reads = evaluator.split, evaluator.run.config.scene_text
    boxes = ", OCR in magenta" if reads and split.has_scene_text else ""
    figure.suptitle(f"{split.name}: top hits by similarity, right ones framed in green{boxes}")
    grid = figure.subplots(len(queries), 1 + HITS, width_ratios=[2] + [1] * HITS, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for query, (label, *cells) in zip(queries, grid, strict=True):
        caption = textwrap.fill(gallery.captions[query], 32, max_lines=6)
        label.text(0, 0.5, caption, verticalalignment="center", parse_math=False)
        scores = visuals.vectors @ texts.vectors[query]
        right = (texts.labels[[query]] @ visuals.labels.T).toarray()[0]
        for hit, cell in zip(np.lexsort((right, -scores)), cells, strict=False):
            (picture,), words = evaluator.shown(hit)
            cell.imshow(_thumbnail(picture, words if reads else ()))
            cell.set_title(f"{scores[hit]:.2f}", fontsize=9, color=GREEN if right[hit] else "grey")
            if right[hit]:
                frame = Rectangle((0, 0), 1, 1, fill=False, color=GREEN, linewidth=4, clip_on=False)
                cell.add_patch(frame).set_transform(cell.transAxes)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # a script that the font lacks shows as boxes
        figure.savefig(path, dpi=100)


def _thumbnail(picture: bytes, words: Sequence[Word]) -> Image.Image:
    image = open_picture(picture)
    scale = THUMBNAIL / max(image.size)
    image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    for word in words:
        corners = np.sort(np.reshape(word.box, (2, 2)) * image.size, axis=0)
        ImageDraw.Draw(image).rectangle(corners.ravel().tolist(), outline=MAGENTA, width=2)
    return ImageOps.pad(image, (THUMBNAIL, THUMBNAIL), color="white")
