"""One scene in every form that people save, through every way that pixels reach a model."""

import numpy as np
import pytest
from PIL import Image, ImageOps

import vlmo_jax
from tests.helpers import encoded, samples_of
from tests.search.conftest import export_random_model
from vlmo_jax.commands import main
from vlmo_jax.evaluation.exam import Exam
from vlmo_jax.evaluation.gallery import Gallery
from vlmo_jax.inference.model import open_runner
from vlmo_jax.media.pictures import open_picture
from vlmo_jax.pipeline.datasets import Dataset
from vlmo_jax.pipeline.rows import one_row
from vlmo_jax.pipeline.sample import Context

QUARTERS = np.uint8([[(200, 40, 40), (40, 160, 40)], [(40, 40, 200), (255, 255, 255)]])
SCENE = Image.fromarray(QUARTERS).resize((96, 64), Image.Resampling.NEAREST)
GREY = SCENE.convert("L")
GREYS = np.asarray(GREY)
THIN, TINY = SCENE.resize((3000, 1)), SCENE.resize((1, 1))


def turned(format, orientation=6):
    """As a camera held that way would store the scene."""
    image, exif = SCENE.copy(), Image.Exif()
    exif[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)  # the turn that undoes it
    image.info["exif"] = exif.tobytes()
    stored, exif[0x0112] = ImageOps.exif_transpose(image), orientation
    return encoded(stored, format, exif=exif.tobytes())


def see_through():
    """The white quarter is black, and transparent."""
    pixels = np.array(SCENE.convert("RGBA"))
    pixels[32:, 48:] = 0
    return Image.fromarray(pixels)


FORMS = {  # a file's bytes, and the picture that they mean
    **{f"turned_{n}.jpg": (turned("JPEG", n), SCENE) for n in range(2, 9)},
    "turned.heic": (turned("HEIF"), SCENE),
    "turned.webp": (turned("WEBP"), SCENE),
    "turned.avif": (turned("AVIF"), SCENE),
    "turned.png": (turned("PNG"), SCENE),
    "turned.tiff": (turned("TIFF"), SCENE),
    "UPPER.JPG": (encoded(SCENE, "JPEG", progressive=True), SCENE),
    "really_heic.jpg": (encoded(SCENE, "HEIF"), SCENE),
    "really_png.jfif": (encoded(SCENE), SCENE),
    "cmyk.jpg": (encoded(SCENE.convert("CMYK"), "JPEG"), SCENE),
    "palette.gif": (encoded(SCENE.quantize(4), "GIF"), SCENE),
    "transparent.png": (encoded(see_through()), SCENE),
    "transparent_palette.png": (encoded(see_through().quantize(4)), SCENE),
    "grey.jpg": (encoded(GREY, "JPEG"), GREY),
    "grey_16.png": (encoded(Image.fromarray(GREYS * np.uint16(257))), GREY),
    "grey_16_big_endian.tif": (
        encoded(Image.fromarray((GREYS * np.uint16(256)).astype(">u2")), "TIFF"),
        GREY,
    ),
    "grey_32.tif": (encoded(GREY.convert("I"), "TIFF"), GREY),
    "grey_float.tif": (encoded(Image.fromarray(GREYS / np.float32(255)), "TIFF"), GREY),
    "grey_overshot.tif": (encoded(Image.fromarray(GREYS * np.float32(1.01) - 1), "TIFF"), GREY),
    "grey_16_transparent.png": (
        encoded(Image.fromarray(GREYS % 255 * np.uint16(257)), transparency=0),
        GREY,
    ),
    "generic_brand.avif": (encoded(SCENE, "AVIF").replace(b"ftypavif", b"ftypmif1"), SCENE),
    "thin.png": (encoded(THIN), THIN),
    "tiny.bmp": (encoded(TINY, "BMP"), TINY),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_form_gives_the_clean_pixels(name):
    content, meant = FORMS[name]
    difference = np.asarray(open_picture(content), int) - np.asarray(meant.convert("RGB"))
    assert np.abs(difference).mean() < 3  # lossy formats blur the edges


def test_training_evaluation_embedding_and_the_index_see_the_same(tmp_path):
    (folder := tmp_path / "photos").mkdir()
    for name, (content, _) in FORMS.items():
        (folder / name).write_bytes(content)
    (folder / "t.csv").write_text("file,caption\n" + "".join(f"{name},a dog\n" for name in FORMS))
    assert not main(["prepare", "table", f"{folder}/t.csv", "--name=a", f"--data_dir={tmp_path}"])
    split, checkpoint = Dataset("a", str(tmp_path))["train"], export_random_model(tmp_path / "m")
    files, (run, _) = [folder / name for name in FORMS], open_runner(checkpoint)

    context, samples = Context(run.config, run.tokenizer, None), samples_of(split, ("itc",))
    rows = [one_row(samples, context, n, np.random.default_rng(0)) for n in range(len(samples))]
    np.testing.assert_array_equal([row["frames"][0] for row in rows], run.frames(files))

    model = vlmo_jax.load(checkpoint)
    vectors, evaluated = model.embed_images(files), Gallery.of(Exam(run, split))
    np.testing.assert_allclose(evaluated.visuals.vectors, vectors, atol=1e-6)

    vlmo_jax.build_index(folder, tmp_path / "index", checkpoint)
    hits = vlmo_jax.open_index(tmp_path / "index").search("a dog", top=100)
    expected = dict(zip(map(str, files), vectors @ model.embed_texts("a dog")[0], strict=True))
    assert sorted(file for hit in hits for file in (hit.file, *hit.copies)) == sorted(expected)
    for hit in hits:  # which stands for its copies too
        assert hit.score == pytest.approx(expected[hit.file], abs=1e-5)
