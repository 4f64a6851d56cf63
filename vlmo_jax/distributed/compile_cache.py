"""JAX's cache of compiled programs, set up so that it hits, and never hangs a pod."""

import os
import secrets
from contextlib import suppress
from functools import cache
from typing import Any

import jax
from etils import epath
from jax._src import compilation_cache
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from vlmo_jax.console import log
from vlmo_jax.distributed import hosts
from vlmo_jax.storage.paths import cache_root


def use_compile_cache(all_hosts: bool = False) -> None:
    """Keeps compiled programs on disk, in JAX_COMPILATION_CACHE_DIR if that is set.

    With `all_hosts`, every host must make this call, before they compile anything together.
    """
    if jax.config.values["jax_compilation_cache_dir"] is None:
        jax.config.update("jax_compilation_cache_dir", str(cache_root()))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        # JAX keeps only what took a second to compile, which a small model's queries would repeat.
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    # Sharded cuDNN attention holds a memory address, which would give each run a new key.
    jax.config.update("jax_remove_custom_partitioning_ptr_from_cache_key", True)
    _replace_damaged_entries()
    if all_hosts and jax.process_count() > 1:
        _keep_only_if_shared()


@cache
def _replace_damaged_entries() -> None:
    """A full disk or a kill leaves a cut entry, which JAX would warn of and never write again.

    JAX has no public way to drop an entry, so this wraps the function that reads one.
    """
    read = compilation_cache.get_executable_and_time

    def read_or_drop(key: str, *arguments: Any, **options: Any) -> Any:
        try:
            return read(key, *arguments, **options)
        except Exception:  # from whichever decompressor JAX uses, or from XLA
            folder = epath.Path(jax.config.values["jax_compilation_cache_dir"])
            (folder / f"{key}-cache").unlink(missing_ok=True)
            return None, None  # not found, so it is compiled and written

    compilation_cache.get_executable_and_time = read_or_drop  # type: ignore[assignment]


def _keep_only_if_shared() -> None:
    """Only host 0 writes the cache, so in a folder of its own it alone would find a program there.

    On GPUs the other hosts would then wait a day for its share of the autotuning. Nothing is lost
    by doing without, since a job starts when its slowest host has compiled.
    """
    wanted = jax.config.values["jax_enable_compilation_cache"]
    folder = jax.config.values["jax_compilation_cache_dir"] if wanted else ""
    _switch(on=False)
    if _all_hosts_share(folder):
        _switch(on=True)
    elif folder and hosts.is_leader():
        log.warning(
            f"The hosts do not share {folder}, so compiled programs are not kept. For quicker "
            "restarts, set JAX_COMPILATION_CACHE_DIR to a shared folder."
        )


def _all_hosts_share(folder: str) -> bool:
    """Under one name, since the name is a part of each program's key."""
    marker = epath.Path(folder) / f".shared-{hosts.leaders_value(secrets.randbits(31))}"
    writes, found = bool(folder) and hosts.is_leader(), False
    # A folder or a bucket that cannot be used, for whatever reason, is no cache.
    if writes:
        with suppress(Exception):
            marker.parent.mkdir(parents=True, exist_ok=True)
            marker.write_text(folder)
    hosts.wait_for_all()
    with suppress(Exception):
        found = bool(folder) and marker.read_text() == folder
    shared = all(hosts.gather(found))
    if writes:
        with suppress(Exception):
            marker.unlink()
    return shared


def _switch(on: bool) -> None:
    jax.config.update("jax_enable_compilation_cache", on)
    reset_cache()  # JAX looks at that setting only once
