"""Pictures of results: sample queries beside their top hits, and attention maps."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image

from vlmo_jax.evaluation.direction import Direction
from vlmo_jax.evaluation.sheet import Row, draw_sheet, save
from vlmo_jax.evaluation.signature import GREEN
from vlmo_jax.evaluation.thumbnails import thumbnail
from vlmo_jax.inference.maps import Maps

QUERIES, HITS = 6, 5


def draw_hits(direction: Direction, title: str, path: Path) -> None:
    """The queries are evenly spaced through the split, not chosen for how they turn out."""
    asked, show = direction.ranks.queries, direction.gallery.show
    assert show
    queries = asked[np.unique(np.linspace(0, len(asked) - 1, QUERIES).astype(int))]
    figure = Figure(figsize=(10, 0.4 + 1.6 * len(queries)), layout="constrained")
    figure.suptitle(title)
    grid = figure.subplots(len(queries), 1 + HITS, width_ratios=[2] + [1] * HITS, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    found = direction.hits(queries, HITS)
    for query, hits, (label, *cells) in zip(queries, found, grid, strict=True):
        caption = textwrap.fill(direction.queries.names[query], 32, max_lines=6)
        label.text(0, 0.5, caption, verticalalignment="center", parse_math=False)
        for hit, score, right, cell in zip(*hits[:3], cells, strict=False):
            cell.imshow(thumbnail(*show(hit)))
            cell.set_title(f"{score:.2f}", fontsize=9, color=GREEN if right else "grey")
            if right:
                frame = Rectangle((0, 0), 1, 1, fill=False, color=GREEN, linewidth=4, clip_on=False)
                cell.add_patch(frame).set_transform(cell.transAxes)
    save(figure, path)


def draw_maps(maps: Maps, words: Sequence[str], path: Path) -> None:
    """A word's colours span its cosines over the whole clip, blended half and half with it."""

    def blended(frame: np.ndarray, heat: np.ndarray) -> np.ndarray:
        large = Image.fromarray(heat).resize(frame.shape[1::-1], Image.Resampling.BILINEAR)
        return (frame / 255 + colormaps["inferno"](np.asarray(large))[..., :3]) / 2

    rows: list[Row] = [("", list(maps.frames))]
    for word, cosines in zip(words, maps.cosines, strict=True):
        heats = (cosines - cosines.min()) / (np.ptp(cosines) or 1)
        label = f"{word}\n{cosines.min():.2f} to {cosines.max():.2f}"
        rows.append((label, list(map(blended, maps.frames, heats))))
    draw_sheet(rows, [f"frame {number + 1}" for number in range(len(maps.frames))], path)
