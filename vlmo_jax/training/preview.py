"""A picture of what the pipeline feeds: clip, masked anchor, caption and tags."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from vlmo_jax.evaluation.sheet import draw_sheet
from vlmo_jax.media.resizing import as_seen
from vlmo_jax.pipeline.rows import one_row
from vlmo_jax.pipeline.sample import Context
from vlmo_jax.pipeline.samples import Samples
from vlmo_jax.storage import paths

PREVIEW = "inputs.png"
ROWS, FRAMES = 6, 12


def draw_inputs(sources: Sequence[Samples], context: Context, path: Path) -> None:
    """The texts are decoded from their tokens, so they show what the length limit cut."""
    tokenizer, rng = context.tokenizer, np.random.default_rng(0)
    drawn = (sources[number % len(sources)] for number in range(ROWS))
    rows = [one_row(samples, context, int(rng.integers(len(samples))), rng) for samples in drawn]
    rows = [row for row in rows if "frames" in row]
    if not rows or not tokenizer:
        return
    count = min(max(len(row["frames"]) for row in rows), FRAMES)
    columns = {f"frame {index + 1}": ("frames", index) for index in range(count)}
    columns |= {"masked anchor": ("anchor", 0)} if any("anchor" in row for row in rows) else {}
    vision = context.model.vision_side
    texts = {"": "tokens", "tags: ": "tag_tokens"}
    sheet = [
        (
            "\n".join(
                name + tokenizer.decode(row[key]) for name, key in texts.items() if key in row
            ),
            [
                as_seen(row[key][i], vision) if i < len(row.get(key, ())) else None
                for key, i in columns.values()
            ],
        )
        for row in rows
    ]
    with tempfile.TemporaryDirectory() as scratch:  # `path` may be in a bucket
        draw_sheet(sheet, list(columns), Path(scratch, PREVIEW))
        paths.copy(Path(scratch, PREVIEW), path)
