import subprocess
import sys

SLOW_TO_IMPORT = {
    *("clu", "fastapi", "grain", "huggingface_hub", "matplotlib", "optax", "orbax", "pyarrow"),
    *("scipy", "tensorflow_datasets"),
}


def test_search_imports_only_what_it_needs():
    script = "import sys, vlmo_jax.commands.search, vlmo_jax.search.index; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not SLOW_TO_IMPORT.intersection(modules)
