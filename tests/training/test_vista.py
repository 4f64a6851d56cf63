import json

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

import vlmo_jax
from tests.helpers import checked, logged, shrink, start_of
from vlmo_jax.checkpoints.bundle import weight_shapes
from vlmo_jax.configs import finetune, vista
from vlmo_jax.data import Example, build
from vlmo_jax.experiment.loss import loss_config
from vlmo_jax.inference import runner
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.media.ocr import recognise
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.pipeline.datasets import Dataset


@pytest.fixture(scope="module")
def reader(tmp_path_factory, data_dir):
    config, workdir = shrink(vista.get_config("tiny"), data_dir), tmp_path_factory.mktemp("vista")
    config.dataset, config.scene_text.ranking = "toy_signs,toy", "switch"
    config.model.update(patch_size=8, drop_path=0.1)
    vlmo_jax.train(config, workdir)
    return workdir


def test_eval_names_the_ranking(reader, data_dir, vlmo, tmp_path):
    assert all(line["ftc"] > 0 for line in logged(reader))
    command = ["eval", f"--checkpoint={reader}", f"--data_dir={data_dir}"]
    output = f"--output={tmp_path}/scores.json"
    assert "ranking: switch, OCR in" in vlmo(*command, "--dataset=toy_signs", output)[1]
    scores = json.loads((tmp_path / "scores.json").read_text())
    assert scores["ranking"] == "switch" and 0 < scores["with_ocr"] < 24
    # Every picture of this split has a sign, so there are boxes whichever ones rank first.
    vlmo(*command, "--dataset=toy_signs", "--split=test_quoted", f"--picture={tmp_path}/hits.png")
    pixels = np.asarray(Image.open(tmp_path / "hits.png"))[..., :3]
    assert (abs(pixels - (255, 0, 200)) < 50).all(axis=-1).any()  # the boxes' magenta
    assert "OCR shuffled" in vlmo(*command, "--dataset=toy_signs", "--shuffle_ocr")[1]
    assert "Unknown ranking" in vlmo(*command, "--dataset=toy", "--ranking=fuse")[1]


def test_eval_runs_ocr_where_a_split_stores_none(reader, data_dir, vlmo, tmp_path, monkeypatch):
    def scores_of(dataset, folder):
        flags = f"--dataset={dataset}", f"--data_dir={folder}", f"--output={tmp_path}/scores.json"
        code, text = vlmo("eval", f"--checkpoint={reader}", "--split=test_quoted", *flags)
        assert code == 0, text
        return json.loads((tmp_path / "scores.json").read_text()), text

    examples, words = [], {}
    for number, record in enumerate(Dataset("toy_signs", data_dir)["test_quoted"]):
        (file := tmp_path / f"{number}.png").write_bytes(record.frames[0])
        examples.append(Example(file.name, "test_quoted", [file], list(record.captions)))
        words[open_picture(file).tobytes()] = record.scene_text
    build(examples.copy, "bare", str(tmp_path))
    monkeypatch.setattr(runner, "recognise", lambda image: words.pop(image.tobytes()))
    (stored, _), (found, text) = scores_of("toy_signs", data_dir), scores_of("bare", tmp_path)
    assert not words and "OCR run on each picture" in text
    assert found | {"with_ocr": len(examples)} == pytest.approx(stored)


def test_an_export_runs_ocr_on_a_plain_picture(reader, vlmo, tmp_path):
    pytest.importorskip("rapidocr")
    picture = Image.new("RGB", (300, 200), "white")
    ImageDraw.Draw(picture).text((30, 70), "OPEN CAFE", "black", ImageFont.load_default(40))
    words = recognise(picture)
    assert [word.text for word in words] == ["OPEN", "CAFE"]
    vlmo("export", reader, f"--out={tmp_path}/export")
    model = vlmo_jax.load(tmp_path / "export")
    np.testing.assert_array_equal(model.embed_images(picture), model.embed_images(picture, [words]))
    assert not np.allclose(model.embed_images(picture), model.embed_images(picture, [[]]))
    with pytest.raises(vlmo_jax.UserError, match="in shares"):
        model.embed_images(picture, [[("OPEN", (30, 70, 130, 110))]])


def start(init_from, loss=(), **scene_text):
    config = finetune.get_config()
    config.init_from = str(init_from)
    config.loss.update(dict(loss))
    config.scene_text.update(scene_text)
    return start_of(config)


def test_fine_tuning_with_new_scene_text_begins_at_the_checkpoints_vectors(
    trained, reader, data_dir, tmp_path
):
    config = finetune.get_config()
    config.update(init_from=str(trained), dataset="toy_signs", data_dir=data_dir)
    config.update(steps=1, batch_size=4, learning_rate=0.0, eval_every=0)
    config.loss.ftc, config.scene_text.layers = 0.1, 2
    vlmo_jax.train(config, tmp_path)
    records = list(Dataset("toy_signs", data_dir)["test_quoted"])
    given = [each.frames[0] for each in records], [each.scene_text for each in records]
    before, after = (vlmo_jax.load(each).embed_images(*given) for each in (trained, tmp_path))
    np.testing.assert_allclose(after, before, atol=1e-6)
    weights = read_checkpoint(tmp_path).weights
    words = "word_embedding/words"
    np.testing.assert_array_equal(weights[f"aggregation/{words}"], weights[words])


def test_a_checkpoints_scene_text_is_kept_or_dropped_but_not_reshaped(reader):
    bundle, report = start(reader, {"ftc": 0.1})
    assert bundle.config.scene_text.ranking == "switch" and not report.fresh and not report.dropped
    bundle, report = start(reader, layers=0)
    assert not any("aggregation" in path for path in weight_shapes(bundle.config))
    assert "aggregation/fusion_token" in report.dropped
    with pytest.raises(vlmo_jax.UserError, match="must be the checkpoint's 2"):
        start(reader, {"ftc": 0.1}, layers=1)
    with pytest.raises(vlmo_jax.UserError, match="needs the fusion token's loss"):
        start(reader)


@pytest.mark.parametrize("size", "sbl")
@pytest.mark.parametrize("benchmark", ["", ",ctc", ",flickr30k", ",coco"])
def test_paper_presets(size, benchmark):
    config = vista.get_config(size + benchmark)
    checked(config)
    assert dict(loss_config(checked(config)).weights) == {"itc": 0.9, "ftc": 0.1}
    assert bool(config.init_from) != bool(benchmark)
