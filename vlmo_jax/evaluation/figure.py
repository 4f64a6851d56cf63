"""Pictures of results: sample queries beside their top hits, and attention maps."""

import textwrap
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from PIL import Image, ImageDraw, ImageOps

from vlmo_jax.evaluation.gallery import Gallery
from vlmo_jax.evaluation.sheet import Row, draw_sheet, save
from vlmo_jax.evaluation.signature import GREEN
from vlmo_jax.evaluation.similarity import scores_by_query
from vlmo_jax.inference.maps import Maps
from vlmo_jax.media.clips import sample_indices
from vlmo_jax.media.pictures import Picture, open_picture
from vlmo_jax.pipeline.record import Word

QUERIES, HITS, THUMBNAIL = 6, 5, 192
MAGENTA = "#ff00c8"


def draw_hits(gallery: Gallery, path: Path) -> None:
    """The queries are evenly spaced through the split, not chosen for how they turn out."""
    exam, texts, visuals = gallery.exam, gallery.texts, gallery.visuals
    queries = np.unique(np.linspace(0, len(gallery.captions) - 1, QUERIES).astype(int))
    figure = Figure(figsize=(10, 0.4 + 1.6 * len(queries)), layout="constrained")
    split, reads = exam.split, exam.run.config.scene_text
    boxes = ", OCR in magenta" if reads and split.has_scene_text else ""
    figure.suptitle(f"{split.name}: top hits by similarity, right ones framed in green{boxes}")
    grid = figure.subplots(len(queries), 1 + HITS, width_ratios=[2] + [1] * HITS, squeeze=False)
    for axes in grid.flat:
        axes.set_axis_off()
    scored = scores_by_query(texts, visuals, queries)
    for query, scores, (label, *cells) in zip(queries, scored, grid, strict=True):
        caption = textwrap.fill(gallery.captions[query], 32, max_lines=6)
        label.text(0, 0.5, caption, verticalalignment="center", parse_math=False)
        right = (texts.labels[[query]] @ visuals.labels.T).toarray()[0]
        for hit, cell in zip(np.argsort(-scores, kind="stable"), cells, strict=False):
            frames, words = exam.shown(hit)
            cell.imshow(_thumbnail(frames, words if reads else ()))
            cell.set_title(f"{scores[hit]:.2f}", fontsize=9, color=GREEN if right[hit] else "grey")
            if right[hit]:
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


def _thumbnail(frames: Sequence[Picture], words: Sequence[Word] | None) -> Image.Image:
    """Four frames of a clip, in reading order, unless there are words to show on its middle one."""
    if len(frames) > 1 and not words:
        shown = [frames[index] for index in sample_indices(len(frames), 4)]
        a, b, c, d = (np.asarray(_thumbnail([frame], ())) for frame in shown)
        return Image.fromarray(np.vstack([np.hstack([a, b]), np.hstack([c, d])]))
    image = open_picture(frames[len(frames) // 2], THUMBNAIL)
    scale = THUMBNAIL / max(image.size)
    image = image.resize((max(1, round(image.width * scale)), max(1, round(image.height * scale))))
    for word in words or ():
        corners = np.sort(np.reshape(word.box, (2, 2)) * image.size, axis=0)
        ImageDraw.Draw(image).rectangle(corners.ravel().tolist(), outline=MAGENTA, width=2)
    return ImageOps.pad(image, (THUMBNAIL, THUMBNAIL), color="white")
