import os
import shutil
from types import SimpleNamespace

import numpy as np
import pytest

from tests.helpers import files_of_at_most
from vlmo_jax.storage.array_cache import ArrayCache, CacheDisk

ARRAY = np.arange(242, dtype=np.float32)  # 1,000 bytes with its checksum
KEYS = [f"{number:02}" * 16 for number in range(40)]


@pytest.fixture(autouse=True)
def small_disk(tmp_path, monkeypatch):
    """Of 30,000 bytes."""

    def usage(_):
        files = (each for each in tmp_path.rglob("*") if each.is_file())
        return SimpleNamespace(free=30_000 - sum(each.stat().st_size for each in files))

    monkeypatch.setattr(shutil, "disk_usage", usage)


def filled(disk, name, keys=KEYS):
    cache = ArrayCache(disk, name, ARRAY.shape, ARRAY.dtype)
    for key in keys:
        cache.put(key, ARRAY)
    return cache


def held(cache):
    return [key for key in KEYS if np.array_equal(cache.get(key), ARRAY)]


def test_it_takes_half_of_the_room_beyond_the_reserve_and_gives_way(tmp_path, capsys):
    disk = CacheDisk(tmp_path / "cache", reserve=10_000)
    cache = filled(disk, "a")
    assert held(cache) == KEYS[:10]
    assert capsys.readouterr().err.count("no room for more") == 1
    (tmp_path / "checkpoint").write_bytes(bytes(14_000))
    disk.give_way()
    assert len(held(cache)) == 3


def test_the_cache_that_was_opened_longest_ago_goes_first(tmp_path):
    old, recent = (filled(CacheDisk(tmp_path), name, KEYS[:6]) for name in "ab")
    os.utime(tmp_path / "a", (0, 0))
    new = filled(CacheDisk(tmp_path), "c", KEYS[:7])
    assert [len(held(each)) for each in (old, recent, new)] == [2, 6, 7]


def test_a_write_that_fails_stops_nothing_and_leaves_nothing(tmp_path):
    with files_of_at_most(100):
        cache = filled(CacheDisk(tmp_path), "a", KEYS[:2])
    assert held(cache) == [] and shutil.disk_usage(tmp_path).free == 30_000
