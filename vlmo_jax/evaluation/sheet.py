"""Rows of frames, each beside a label: the form of attention maps and of a run's inputs."""

import textwrap
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from vlmo_jax.evaluation.signature import SIGNATURE
from vlmo_jax.storage.paths import replacing

Row = tuple[str, Sequence[np.ndarray | None]]  # None leaves a gap


def draw_sheet(rows: Sequence[Row], titles: Sequence[str], path: Path) -> None:
    """`titles` head the columns of frames."""
    columns = len(titles)
    figure = Figure(figsize=(3.2 + 1.7 * columns, 0.3 + 1.7 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), 1 + columns, width_ratios=[2] + [1] * columns, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    for cell, title in zip(grid[0, 1:], titles, strict=True):
        cell.set_title(title, fontsize=9)
    for (text, frames), (label, *cells) in zip(rows, grid, strict=True):
        lines = "\n".join(textwrap.fill(line, 36, max_lines=4) for line in text.splitlines())
        label.text(0, 0.5, lines, verticalalignment="center", parse_math=False)
        for cell, frame in zip(cells, frames, strict=True):
            if frame is not None:
                cell.imshow(frame)
    save(figure, path)


def save(figure: Figure, path: Path) -> None:
    """Signed, so that a later run knows that it may replace the file."""
    kind = path.suffix[1:].lower()
    signed: dict[str, Any] = {"metadata": {"Creator": SIGNATURE}}
    if kind == "jpg":  # for which Matplotlib takes no metadata
        signed = {"pil_kwargs": {"comment": SIGNATURE}}
    with warnings.catch_warnings(), replacing(path) as file:
        warnings.filterwarnings("ignore", "Glyph")  # a script that the font lacks shows as boxes
        figure.savefig(file, format=kind, dpi=100, **signed)
