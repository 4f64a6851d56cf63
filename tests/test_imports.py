"""The shape of the library's imports. Its layers are checked by import-linter."""

import subprocess
import sys
from graphlib import CycleError, TopologicalSorter

import grimp
import pytest

from tests.commands.test_startup import SLOW_TO_IMPORT


def test_no_modules_import_each_other_in_a_circle():
    """Not even in a function, or under TYPE_CHECKING, which our import-linter contracts ignore."""
    graph = grimp.build_graph("vlmo_jax", exclude_type_checking_imports=False, cache_dir=None)
    assert {"vlmo_jax.data.tables.rows", "vlmo_jax.configs.demo"} < graph.modules
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    try:
        TopologicalSorter(imports).prepare()
    except CycleError as error:
        pytest.fail("A circle of imports: " + " -> ".join(reversed(error.args[1])))


def test_the_readers_import_their_slow_libraries_only_when_they_are_called():
    script = "import sys, vlmo_jax.data; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not (SLOW_TO_IMPORT | {"apache_beam", "jax", "rapidocr", "torch"}).intersection(modules)
