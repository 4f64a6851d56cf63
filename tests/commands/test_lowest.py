"""One walk through the product that meets every dependency. `make test-lowest` runs it."""

import json

import fsspec
import numpy as np
import pillow_heif
import pyarrow
import pyarrow.parquet
import pytest

import vlmo_jax
from tests.helpers import noise_picture, toy_config, write_video

pytestmark = pytest.mark.slow


def test_prepare_train_resume_score_export_and_search(vlmo, tmp_path):
    def succeeds(*arguments):
        code, text = vlmo(*arguments)
        assert code == 0, text
        return text

    media, data, run = (tmp_path / name for name in ("media", "data", "run"))
    pillow_heif.register_heif_opener()
    write_video(media / "clip.mp4")
    files = [f"{n}.{('jpg', 'png', 'heic', 'webp')[n % 4]}" for n in range(24)]
    for n, file in enumerate(files):
        noise_picture(n).save(media / file)
    table = pyarrow.table({"file": files, "caption": [f"picture number {n}" for n in range(24)]})
    pyarrow.parquet.write_table(table, media / "table.parquet")
    dataset = "--name=toy", "--holdout=val:0.3", f"--data_dir={data}"
    succeeds("prepare", "table", media / "table.parquet", *dataset)

    config = toy_config(str(data))
    config.update(workers=2, steps=3, eval_every=3)
    vlmo_jax.train(config, run)
    config.update(workers=0, steps=4)
    vlmo_jax.train(config, run)

    outputs = f"--output={tmp_path}/scores.json", f"--picture={tmp_path}/hits.png"
    succeeds("eval", f"--checkpoint={run}", "--dataset=toy", "--split=val", dataset[2], *outputs)
    assert json.loads((tmp_path / "scores.json").read_text())["visuals"] > 0
    assert (run / "checkpoints" / "4").exists()
    succeeds("export", run, f"--out={tmp_path}/export")
    succeeds("index", media, f"--checkpoint={tmp_path}/export", f"--out={tmp_path}/index")
    assert "clip.mp4" in succeeds("search", tmp_path / "index", "a picture", "--top=100")

    resized = vlmo_jax.load(tmp_path / "export", image_size=24).embed_images(media / files[0])
    assert np.linalg.norm(resized) == pytest.approx(1, abs=1e-4)


def test_the_client_for_buckets_is_installed():
    assert "gs" in fsspec.get_filesystem_class("gs").protocol
