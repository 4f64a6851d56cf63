import threading
from dataclasses import replace

import numpy as np
import pytest
from flax.traverse_util import unflatten_dict
from PIL import Image

from tests.helpers import encoded, noise_picture
from vlmo_jax.errors import UserError
from vlmo_jax.inference import runner
from vlmo_jax.inference.encoder import Encoder, Visual
from vlmo_jax.inference.fingerprint import fingerprint
from vlmo_jax.inference.model import open_runner
from vlmo_jax.inference.runner import batch_sizes
from vlmo_jax.inference.sources import read_checkpoint
from vlmo_jax.pipeline.tokenizer import learn_tokenizer


@pytest.fixture(scope="module")
def encoder(trained):
    return Encoder(open_runner(trained, batch_size=4)[0])


def test_batches_cover_the_rows_with_few_sizes_and_little_padding():
    assert batch_sizes(17, 32, 1, padding=1) == [16, 1]
    assert batch_sizes(31, 32, 1, padding=2) == [32]
    assert batch_sizes(17, 32, 1, padding=32) == [32]
    rng = np.random.default_rng(0)
    for count, most, devices in rng.integers(1, (300, 70, 9), size=(500, 3)).tolist():
        sizes = batch_sizes(count, most, devices, count / 16)
        assert sum(sizes[:-1]) < count <= sum(sizes) < count * 17 / 16 + devices
        assert all(size % devices == 0 and size < most + devices for size in sizes)
        assert len(set(sizes)) <= most.bit_length() + 1


@pytest.mark.parametrize("count", [1, 3, 7])
def test_a_vector_does_not_depend_on_the_call_that_it_was_in(encoder, count):
    pictures = [noise_picture(seed) for seed in range(count)]
    together = encoder.visuals(lambda n: Visual([pictures[n]]), count).vectors
    alone = [encoder.visuals(lambda _, p=p: Visual([p]), 1).vectors[0] for p in pictures]
    np.testing.assert_allclose(together, alone, atol=1e-5)
    texts = ["a red square and a blue circle", "red", "a blue circle"] * count
    alone = [encoder.texts([text])[0] for text in texts]
    np.testing.assert_allclose(encoder.texts(texts), alone, atol=1e-5)


def test_items_that_are_the_same_to_the_model_tie_exactly(encoder):
    pictures = [noise_picture(seed % 4) for seed in range(5)]  # the last is in a smaller batch
    vectors, inputs = encoder.visuals(lambda n: Visual([pictures[n]]), 5)
    assert (vectors[0] == vectors[4]).all() and inputs[0] == inputs[4] and len({*inputs}) == 4
    first, *_, last = encoder.texts(["red", "a", "blue", "a blue", "circle", "RED     "])
    assert (first == last).all()


def test_a_stream_decodes_each_picture_once_on_other_threads_and_skips_bad_ones(
    encoder, monkeypatch
):
    opened, skipped, original = [], [], runner.open_picture

    def noting(source, least_side):
        opened.append(threading.current_thread())
        return original(source, least_side)

    items = [[encoded(noise_picture(n))] * (1 + n % 2) for n in range(9)]
    items[4] = [b"no picture"]
    with monkeypatch.context() as patch:
        patch.setattr(runner, "open_picture", noting)
        batches = list(
            encoder.stream(range(9), lambda n: Visual(items[n]), lambda n, _: skipped.append(n))
        )
    assert len(opened) == sum(map(len, items)) and threading.main_thread() not in opened
    found = {n: vector for batch in batches for n, vector in zip(*batch, strict=True)}
    assert skipped == [4] and sorted(found) == [0, 1, 2, 3, 5, 6, 7, 8]
    for number, vector in found.items():
        alone = encoder.visuals(lambda _, n=number: Visual(items[n]), 1).vectors[0]
        np.testing.assert_allclose(vector, alone, atol=1e-5)
    with pytest.raises(UserError, match="no known picture format"):
        encoder.visuals(lambda n: Visual(items[4]), 1)


def test_only_float32_decodes_a_large_jpeg_whole(trained, monkeypatch):
    photo, sizes = encoded(noise_picture().resize((400, 320)), "JPEG"), []
    fit = runner.fit
    monkeypatch.setattr(runner, "fit", lambda image, *x: sizes.append(image.size) or fit(image, *x))
    exact, quick = (open_runner(trained, dtype=dtype)[0] for dtype in ("float32", "bfloat16"))
    pixels = exact.frames([photo])[0], quick.frames([photo])[0]
    assert sizes == [(400, 320), (50, 40)]  # 2.5 times the model's 16 pixels is 40
    whole = runner.open_picture(photo).resize((16, 16), Image.Resampling.BICUBIC)
    assert (pixels[0] == whole).all() and np.abs(np.int16(pixels[1]) - whole).mean() < 4


def test_the_fingerprint_knows_what_moves_a_vector_and_nothing_else(trained):
    bundle = read_checkpoint(trained)
    config, path = bundle.config, "stack/layer_1/attention_norm/bias"

    def of(config=config, weights=bundle.weights, tokenizer=bundle.tokenizer):
        return fingerprint(config, unflatten_dict(weights, sep="/"), tokenizer)

    others = [
        of(replace(config, text=replace(config.text, pooling="mean"))),
        of(replace(config, vision=replace(config.vision, resampling="bilinear"))),
        of(tokenizer=learn_tokenizer(["some other words of a dog"], 60, config.text.length)),
        of(weights=bundle.weights | {path: bundle.weights[path] + 1e-6}),
    ]
    assert len({of(), *others}) == 5
    assert of(replace(config, vision=replace(config.vision, patch_dropout=0.5))) == of()
    assert Encoder(open_runner(trained, dtype="bfloat16")[0]).fingerprint == of()
