"""WebVid's `results_2M_train.csv` and the like, with clips at `videos/PAGE_DIR/VIDEOID.mp4`."""

from collections.abc import Iterator

from vlmo_jax.data.example import Example
from vlmo_jax.data.source import Source
from vlmo_jax.data.tables.rows import read_rows

COLUMNS = {"file": ["videoid"], "folder": ["page_dir"], "caption": ["name"]}


def read(source: Source) -> Iterator[Example]:
    for path in source.files("results_*.csv", "metadata/results_*.csv"):
        split = next((s for s in ("train", "val") if f"_{s}" in path.stem), source.split)
        for place, row in read_rows(path, COLUMNS, {}):
            if all(row.values()):  # the published files have incomplete rows
                video = source.video(f"{row['folder']}/{row['file']}.mp4", ["../videos"])
                yield Example(
                    row["file"], split, captions=[row["caption"]], origin=place, video=video
                )
