from functools import cache
from types import SimpleNamespace

import pytest

import vlmo_jax
from tests.helpers import MICRO, noise_picture, random_weights, write_video
from vlmo_jax.checkpoints import bundle
from vlmo_jax.checkpoints.exports import write_export
from vlmo_jax.models.sizes import vlmo
from vlmo_jax.pipeline.tokenizer import learn_tokenizer

AWKWARD_NAMES = [
    "say \"hi\" & 'bye'.png",
    '<img src=x onerror="document.title=1"><b>bold.png',
    "two\nlines \x1b[31m.png",
    "犬と猫 قطة.png",
    "**stars** $x$ ${1+1} {{x}} 100%#?.png",
]


def export_random_model(folder, seed=0, heads=("itc", "itm")):
    tokenizer = learn_tokenizer(["a red dog", "a blue cat"], 30, 7)
    config = vlmo(MICRO, 16, tokenizer.vocab_size, 7, heads)
    write_export(bundle.Bundle(config, random_weights(config, seed), tokenizer), folder)
    return folder


@pytest.fixture(scope="package", autouse=True)
def shapes_traced_once():
    """These tests open one model dozens of times, and tracing its shapes is most of that."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(bundle, "weight_shapes", cache(bundle.weight_shapes))
        yield


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    return export_random_model(tmp_path_factory.mktemp("model") / "export")


@pytest.fixture(scope="session")
def album(tmp_path_factory, checkpoint):
    """Awkwardly named pictures and a video of 30 s, with their index. Tests leave both alone."""
    root = tmp_path_factory.mktemp("album")
    folder, out = root / "photos", root / "index"
    video = write_video(folder / "trips" / "long.avi", range(0, 301, 10))
    pictures = [folder / name for name in AWKWARD_NAMES]
    for seed, path in enumerate(pictures):
        noise_picture(seed).save(path)
    vlmo_jax.build_index(folder, out, checkpoint)
    return SimpleNamespace(folder=folder, out=out, pictures=pictures, video=video)
