import io
import json
import resource
from contextlib import contextmanager
from dataclasses import replace
from fractions import Fraction
from itertools import groupby, islice
from pathlib import Path

import av
import jax
import numpy as np
import pytest
from flax.traverse_util import unflatten_dict
from PIL import Image

import vlmo_jax
from vlmo_jax.checkpoints.bundle import weight_shapes
from vlmo_jax.checkpoints.listed_parts import with_listed_parts
from vlmo_jax.data import RENDERED, build
from vlmo_jax.experiment.checks import check
from vlmo_jax.experiment.config import read_settings
from vlmo_jax.experiment.data import samples_for
from vlmo_jax.experiment.start import starting_point
from vlmo_jax.models import sizes
from vlmo_jax.models.model import Model
from vlmo_jax.models.sizes import Size
from vlmo_jax.objectives import itm
from vlmo_jax.objectives.heads import heads_of
from vlmo_jax.objectives.itm import ImageTextMatching
from vlmo_jax.objectives.loss import LossConfig
from vlmo_jax.objectives.pairs import NegativeOptions

ROOT = Path(__file__).parents[1]
REFERENCE = ROOT / "tests" / "reference"
REAL_DATA = ROOT.parent / "shared" / "data"
needs_real_data = pytest.mark.skipif(
    not REAL_DATA.exists(), reason="the real samples in ../shared/data are absent"
)
MICRO = Size(width=16, layers=2, heads=2, vl_layers=1, patch_size=8)


def checked(config, devices=8):
    """A config's settings, which have passed every check."""
    settings = read_settings(config)
    check(settings, devices)
    return settings


def start_of(config, splits=()):
    return starting_point(read_settings(config), splits)


def samples_of(split, terms):
    return samples_for(split, LossConfig(tuple((term, 1.0) for term in terms)).objectives)[0]


def with_parts(config, *names):
    """The model with just the parts that these objectives train."""
    return with_listed_parts(replace(config, head_weights=()), names)


def vlmo(size, *shape, heads=("itc", "vl_itc", "itm", "mlm"), **options):
    return with_parts(sizes.vlmo(size, *shape, **options), *heads)


def model_of(config, *compute, **options):
    return Model(config, *compute, heads=heads_of(config), **options)


def micro_model(**options):
    return vlmo(MICRO, image_size=16, vocab_size=30, text_length=7, **options)


def random_weights(config, seed=0):
    rng = np.random.default_rng(seed)
    shapes = weight_shapes(config)
    return {
        path: np.asarray(rng.normal(0, 0.3, shape), np.float32) for path, shape in shapes.items()
    }


def random_params(config, seed=0):
    return unflatten_dict(random_weights(config, seed), sep="/")


def random_batch(config, rows, seed=0):
    rng = np.random.default_rng(seed)
    side, text = config.vision.image_size, config.text
    tokens = rng.integers(text.vocab_size, size=(rows, text.length), dtype=np.int32)
    return {
        "frames": rng.integers(256, size=(rows, 1, side, side, 3), dtype=np.uint8),
        "tokens": tokens,
        "lengths": rng.integers(3, text.length + 1, size=rows, dtype=np.int32),
        "picture_id": np.arange(rows),
        "text_id": np.arange(rows),
        "masked_tokens": tokens[::-1].copy(),
        "masked_positions": np.tile([1, 2], (rows, 1)),
        "masked_labels": np.where(rng.random((rows, 2)) < 0.6, tokens[:, 1:3], -1),
    }


def run(model, params, method, *inputs):
    return jax.jit(lambda p, *x: model.apply({"params": p}, *x, method=method))(params, *inputs)


def on_pixels(head):
    """A head of the fused pass, as a method of a picture's frames and a text's tokens."""

    def method(model, frames, tokens, lengths, keys=None):
        picture, text = model.fusion.picture(frames, keys), model.fusion.text(tokens, lengths, keys)
        return head(model, picture, text, keys)

    return method


match_logits = on_pixels(itm.match_logits)


def with_scene_text(model, frames, ocr):
    return model.scene_text_reader(frames, ocr)


def given_negatives(negatives, **options):
    """ITM with these in place of its own draw."""

    class Given(ImageTextMatching):
        def draw(self, *_):
            return negatives

    return Given(NegativeOptions(**options))


def encoded(image, format="PNG", **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return buffer.getvalue()


def noise_picture(seed=0, size=(24, 16)):
    return Image.fromarray(
        np.random.default_rng(seed).integers(256, size=(*size[::-1], 3), dtype="u1")
    )


@contextmanager
def files_of_at_most(size):
    """The system refuses to let any file grow past this size, as a full disk would."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def noise_folder(folder, count):
    """A new folder with the pictures 0.png, 1.png and so on."""
    folder.mkdir()
    for number in range(count):
        noise_picture(number).save(folder / f"{number}.png")
    return folder


def write_video(path, times=range(40), codec="mpeg4", size=(32, 24)):
    """Frame n has the grey 6 n, and is on show from `times[n]` tenths of a second."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, rate=10, width=size[0], height=size[1])
        if codec != "libvpx":  # which refuses a fixed quality
            stream.codec_context.qmin = stream.codec_context.qmax = 2
        for number, time in enumerate(times):
            frame = av.VideoFrame.from_image(Image.new("RGB", size, (6 * number % 256,) * 3))
            frame.pts, frame.time_base = time, Fraction(1, 10)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def frame_numbers(frames):
    return [round((np.mean(frame) + 1) / 6) for frame in frames]


def build_toys(folder):
    def cut(name):
        splits = groupby(RENDERED[name](0), lambda example: example.split)
        return [example for _, examples in splits for example in islice(examples, 24)]

    scenes = cut("scenes")
    for name, examples in {
        "toy": scenes,
        "toy_pairs": cut("scenes_pairs"),
        "toy_signs": cut("scenes_signs"),
        "toy_reading": cut("scenes_reading"),
        "toy_clips": cut("scenes_clips"),
        "toy_text": [replace(each, pictures=(), questions=()) for each in scenes],
        "toy_images": [replace(each, captions=(), questions=()) for each in scenes],
    }.items():
        build(examples.copy, name, str(folder))
    return str(folder)


TOY_MODEL = {"width": 16, "layers": 2, "heads": 2, "vl_layers": 1}


def shrink(config, data_dir):
    config.update(data_dir=data_dir, image_size=16, steps=6, batch_size=8, log_every=2)
    config.update(eval_every=0, checkpoint_every=3)
    config.model.update(TOY_MODEL)
    return config


def toy_config(data_dir):
    """Every source of randomness is on."""
    config = shrink(vlmo_jax.base_config("tiny"), data_dir)
    config.update(dataset="toy", tokenizer="learn", learning_rate=1e-2, eval_every=6)
    config.model.update(relative_bias=True, layer_scale=0.1, drop_path=0.1, text_length=16)
    config.loss.update(itc=1.0, itm=1.0, mlm=0.25)
    return config


TIMING = ("samples_per_second", "utilisation", "input_wait")


def logged(workdir):
    """The lines of metrics.jsonl, without their timing."""
    lines = map(json.loads, (workdir / "metrics.jsonl").read_text().splitlines())
    return [{k: v for k, v in line.items() if k not in TIMING} for line in lines]
