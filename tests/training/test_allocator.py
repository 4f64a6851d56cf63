import os
import platform
import subprocess
import sys

import pytest

SCRIPT = """
import resource, threading
from vlmo_jax.allocator import keep_freed_memory

def step():
    bytearray(2**27)

keep_freed_memory()
for _ in range(3):
    before = resource.getrusage(resource.RUSAGE_SELF).ru_minflt
    (thread := threading.Thread(target=step)).start()
    thread.join()
print(resource.getrusage(resource.RUSAGE_SELF).ru_minflt - before)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="it tunes glibc")
def test_a_thread_gets_the_same_pages_again_unless_the_user_has_tuned_glibc():
    def page_faults(**settings):
        environment = {"PATH": os.environ["PATH"], "JAX_PLATFORMS": "cpu", **settings}
        return int(subprocess.check_output([sys.executable, "-c", SCRIPT], env=environment))

    assert page_faults() < 32 <= page_faults(MALLOC_ARENA_MAX="8")
