import json
import shutil
from contextlib import closing

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vlmo_jax.checkpoints import runs
from vlmo_jax.checkpoints.exports import read_export, write_export
from vlmo_jax.errors import UserError
from vlmo_jax.storage import checksums
from vlmo_jax.storage.checksums import tree_checksums


def oracle(words):
    total = 0
    for index, word in enumerate(words.ravel().tolist()):
        word = (word + index * 0x9E3779B9) % 2**32
        word = (word ^ word >> 16) * 0x85EBCA6B % 2**32
        word = (word ^ word >> 13) * 0xC2B2AE35 % 2**32
        total += word ^ word >> 16
    return f"{total % 2**32:08x}"


def test_an_arrays_checksum_is_the_documented_sum(monkeypatch):
    numbers = np.random.default_rng(0).normal(size=(3, 4, 5)).astype(np.float32)
    half, key = numbers.astype(jnp.bfloat16), jax.random.key(7)
    tree = {"a": {"b": numbers}, "c": [half, np.int32(-1), numbers > 0, key]}
    monkeypatch.setattr(checksums, "CHUNK", 7)
    assert tree_checksums(jax.device_put(tree)) == tree_checksums(tree)
    assert tree_checksums(tree) == {
        "a/b": oracle(numbers.view(np.uint32)),
        "c/0": oracle(half.view(np.uint16)),
        "c/1": oracle(np.array(2**32 - 1)),
        "c/2": oracle(numbers > 0),
        "c/3": oracle(np.asarray(jax.random.key_data(key))),
    }


@pytest.fixture
def saved(tmp_path):
    """Random bits do not compress, so they lie in Orbax's files as they are."""
    rng = np.random.default_rng(0)
    trees = {name: {"w": rng.integers(2**32, size=4096, dtype=np.uint32)} for name in ("p", "o")}
    with closing(runs.Series(tmp_path, runs.LATEST, keep=2)) as series:
        series.save(4, {"score": 1.5}, **jax.device_put(trees))
    return trees


def change_bytes(folder):
    file = max(filter(lambda f: f.is_file(), folder.rglob("*")), key=lambda f: f.stat().st_size)
    content = bytearray(file.read_bytes())
    content[len(content) // 2 : len(content) // 2 + 8] = b"\x7a" * 8
    file.write_bytes(content)


@pytest.mark.parametrize("item", ["p", "o", "notes"])
def test_changed_bytes_are_found_and_open_only_without_checksums(item, saved, tmp_path):
    def restore():
        notes, trees = runs.restore(tmp_path, runs.LATEST, 4, **jax.device_put(saved))
        return notes["score"] == 1.5 and all((trees[n]["w"] == saved[n]["w"]).all() for n in saved)

    assert restore()
    if item == "notes":
        (tmp_path / "checkpoints/4/notes/metadata").write_text('{"score": 9.5}')
    else:
        change_bytes(tmp_path / "checkpoints/4" / item)
    with pytest.raises(UserError, match=f"checkpoints/4: the checksum of {item}.* is wrong"):
        restore()
    shutil.rmtree(tmp_path / "checkpoints/4/checksums")
    assert not restore()  # Orbax itself does not notice


def test_only_a_folder_named_by_digits_is_a_step(saved, tmp_path):
    for name in ("damaged_9", "9.bak", "9 copy", "09", "step_9"):
        shutil.copytree(tmp_path / "checkpoints/4", tmp_path / "checkpoints" / name)
    (tmp_path / "checkpoints/12").write_text("a file")
    assert runs.saved_step(tmp_path) == 4
    with closing(runs.Series(tmp_path, runs.LATEST, keep=1)) as series:
        series.save(5, {}, **jax.device_put(saved))
    left = {each.name for each in (tmp_path / "checkpoints").iterdir()}
    assert left == {"5", "12", "damaged_9", "9.bak", "9 copy", "09", "step_9"}


def change_the_norm(text):
    return text.replace('"norm_eps": 1e-06', '"norm_eps": 1e-01')


def swap_two_words(text):
    tokenizer = json.loads(text)
    vocab = tokenizer["model"]["vocab"]
    vocab["red"], vocab["blue"] = vocab["blue"], vocab["red"]
    return json.dumps(tokenizer)


@pytest.mark.parametrize("exported", [False, True])
def test_a_description_that_still_parses_is_found_changed(exported, trained, tmp_path):
    folder, read = tmp_path / "copy", read_export if exported else runs.read_run
    if exported:
        write_export(runs.read_run(trained), folder)
    else:
        shutil.copytree(trained, folder)
    for name, change in {"config.json": change_the_norm, "tokenizer.json": swap_two_words}.items():
        text = (folder / name).read_text()
        (folder / name).write_text(change(text))
        with pytest.raises(UserError, match=f"{name} in .* is damaged or was edited"):
            read(folder)
        (folder / name).write_text(text, newline="\r\n")  # as git on Windows would
    assert read(folder).step == 6
