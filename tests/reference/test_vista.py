"""Against the authors' Paddle code, from files in the release's own formats."""

import json
import pickle
from dataclasses import replace
from types import SimpleNamespace

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax.traverse_util import unflatten_dict
from PIL import Image

import vlmo_jax
from tests.helpers import REFERENCE, run, with_scene_text
from vlmo_jax.commands import main
from vlmo_jax.evaluation.ranking import rank
from vlmo_jax.evaluation.recall import recalls
from vlmo_jax.evaluation.similarity import sides
from vlmo_jax.inference.model import open_runner
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.models.embeddings import patchify
from vlmo_jax.models.model import Model
from vlmo_jax.models.scene_text import SceneText
from vlmo_jax.pipeline.datasets import Dataset

pytestmark = pytest.mark.reference
FOLDER = REFERENCE / "fusion_token"
SIZES = json.loads((FOLDER / "config.json").read_text(encoding="utf-8"))
REF = dict(np.load(FOLDER / "tensors.npz"))
FRAMES = REF["images"][:, None]


def close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=0, atol=tolerance)


def ocr(prefix="ocr"):
    lengths = REF[f"{prefix}_mask"].sum(axis=1)
    return SceneText(REF[f"{prefix}_ids"], lengths, REF[f"{prefix}_boxes"], lengths > 2)


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vista")
    weights = safetensors.numpy.load_file(FOLDER / "weights.safetensors")
    file = folder / "vista.pdparams"
    file.write_bytes(pickle.dumps(weights | {"StructuredToParameterName@@": {"a": "b"}}, 2))
    (folder / "config.json").write_text(json.dumps(SIZES))
    (folder / "vocab.txt").write_text("\n".join(SIZES["vocab"]) + "\n", encoding="utf-8")

    (folder / "ocr").mkdir()
    rows = []
    for n, sample in enumerate(SIZES["samples"]):
        Image.fromarray(REF[f"raw_image_{n}"]).save(folder / f"photo_{n}.png")
        (folder / f"ocr/res_photo_{n}.txt").write_text("\n".join(sample["ocr_lines"]), "utf-8")
        rows.append(f"{n}\t{n}\t{sample['caption']}\tphoto_{n}.png\t1")
    (pairs := folder / "CTC_1K_list_ocr_release.txt").write_text("\n".join(rows), "utf-8")
    flags = ["--name=ctc", f"--ocr_from={folder}/ocr", f"--data_dir={folder}"]
    assert main(["prepare", "pair_list", str(pairs), *flags]) == 0

    bundle = read_checkpoint(file)
    params, split = unflatten_dict(bundle.weights, sep="/"), Dataset("ctc", str(folder))["test_1k"]
    return SimpleNamespace(file=file, config=bundle.config, params=params, records=list(split))


def test_raw_files_become_the_releases_inputs(release):
    runner, _ = open_runner(release.file)
    rows = [runner.visual(record.frames, record.scene_text) for record in release.records]
    frames, *scene_text = map(np.stack, zip(*rows, strict=True))
    close(frames.astype(int), FRAMES, 1)
    for ours, theirs in zip(scene_text, ocr(), strict=True):
        close(ours.astype(float), theirs)
    assert list(scene_text[-1]) == list(REF["has_ocr"])

    tokens, lengths = zip(*(runner.text(each.captions[0]) for each in release.records), strict=True)
    np.testing.assert_array_equal(tokens, REF["caption_ids"])
    np.testing.assert_array_equal(lengths, REF["caption_mask"].sum(axis=1))
    whole = replace(release.config.vision, patch_size=SIZES["vision"]["image_size"])
    close(patchify(REF["images"], whole).ravel(), REF["pixels"].transpose(0, 2, 3, 1).ravel())


def test_embeddings_with_and_without_ocr(release):
    model = Model(release.config), release.params
    for prefix, words in {"": ocr(), "no_ocr_": ocr("empty_ocr")}.items():
        vectors = run(*model, with_scene_text, FRAMES, words)
        close(vectors.vector, REF[f"{prefix}image_embedding"])
        close(vectors.fusion, REF[f"{prefix}fusion_embedding"])
    close(run(*model, "encode_visual", FRAMES), REF["vision_only_embedding"])


def test_intermediate_values(release):
    def trace(params):
        model, inputs = Model(release.config), ({"params": params}, FRAMES, ocr())
        return model.apply(*inputs, method=with_scene_text, capture_intermediates=True)[1]

    seen = jax.jit(trace)(release.params)["intermediates"]
    real, side = REF["ocr_mask"].astype(bool), seen["aggregation"]
    close(side["text_stack"]["__call__"][0][real], REF["ocr_hidden"][real], 5e-5)
    close(side["adapter"]["__call__"][-1][real], REF["ocr_tokens"][real], 5e-5)
    close(seen["patch_embedding"]["__call__"][0], REF["vision_tokens"], 5e-5)
    before, *vision = seen["stack"]["__call__"]
    close(before, REF["vision_before_fusion"], 5e-5)
    real = np.pad(real, ((0, 0), (1, 0)), constant_values=True)
    for n in range(SIZES["vision"]["fusion_depth"] - 1):  # the last computes only what is read
        close(vision[n], REF[f"fusion_vision_out_{n}"], 5e-5)
        close(side["side"]["__call__"][n][real], REF[f"fusion_ocr_out_{n}"][real], 5e-5)
    close(seen["stack"]["norm"]["__call__"][0][:, 0], REF["image_feature"], 5e-5)


@pytest.mark.parametrize("ranking", ["image", "fusion", "average", "switch"])
def test_scores_of_each_ranking(release, ranking):
    runner, _ = open_runner(release.file, ranking=ranking)
    rows = [runner.visual(record.frames, record.scene_text) for record in release.records]
    visuals = runner(Model.encode_visual, rows, len(rows))
    model = vlmo_jax.load(release.file, ranking=ranking)
    texts = model.embed_texts([sample["caption"] for sample in SIZES["samples"]])
    close(texts, REF["text_embedding"])
    switch = np.where(REF["has_ocr"][:, None], REF["scores_fusion"], REF["scores_image"])
    close(visuals @ texts.T, REF.get(f"scores_{ranking}", switch))

    given = ([r.frames[0] for r in release.records], [r.scene_text for r in release.records])
    close(model.embed_images(*given), visuals / np.linalg.norm(visuals, axis=1, keepdims=True))


def test_recalls():
    vectors = REF["recall_text_vectors"], REF["recall_image_vectors"]
    texts, images = sides(*vectors, REF["recall_caption_owner"])
    for name, ranks in zip(["text_to_image", "image_to_text"], rank(texts, images), strict=True):
        places = 1 + ranks.above
        shares = [recalls("", ranks)[f"_r{k}"] / 100 for k in (1, 5, 10)]
        close([*shares, places.mean()], REF[f"recall_{name}"], 1e-4)
