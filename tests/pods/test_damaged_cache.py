import subprocess
import sys

# A process of its own, since JAX's cache is global.
PROGRAM = """
import pathlib, sys, warnings
import jax, numpy as np
from vlmo_jax.distributed.compile_cache import use_compile_cache

jax.config.update("jax_compilation_cache_dir", sys.argv[1])
use_compile_cache()
jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
warnings.simplefilter("error")
events = []
jax.monitoring.register_event_listener(lambda event, **_: events.append(event))

def is_found():
    jax.clear_caches()
    events.clear()
    assert jax.jit(lambda x: 2 * x)(np.float32(3)) == 6
    return "/jax/compilation_cache/cache_hits" in events

assert not is_found()
for share in (0.5, 0):
    for entry in pathlib.Path(sys.argv[1]).iterdir():
        entry.write_bytes(entry.read_bytes()[: int(share * entry.stat().st_size)])
    assert not is_found() and is_found()
"""


def test_an_entry_that_a_full_disk_cut_short_is_written_again(tmp_path):
    subprocess.run([sys.executable, "-c", PROGRAM, tmp_path], check=True)
