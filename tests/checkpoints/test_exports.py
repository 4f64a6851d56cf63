import os
import shutil
import subprocess
import sys

import pytest

from tests.helpers import files_of_at_most
from vlmo_jax.checkpoints.exports import read_export, write_export
from vlmo_jax.checkpoints.runs import read_run
from vlmo_jax.errors import UserError


@pytest.fixture(scope="module")
def bundle(trained):
    return read_run(trained)


def test_an_export_replaces_nothing_and_follows_a_link(bundle, tmp_path):
    (tmp_path / "README.md").write_text("mine")
    for taken in (tmp_path, tmp_path / "README.md"):
        with pytest.raises(UserError, match="not an empty folder"):
            write_export(bundle, taken)
    assert (tmp_path / "README.md").read_text() == "mine"
    (tmp_path / "killed/.export-abc").mkdir(parents=True)
    with pytest.raises(UserError, match=r"was stopped.*export-abc"):
        write_export(bundle, tmp_path / "killed")

    (tmp_path / "empty").mkdir()
    (tmp_path / "link").symlink_to("empty")
    write_export(bundle, tmp_path / "link")
    assert read_export(tmp_path / "empty").step == 6
    assert "| Checkpoint | step 6 |" in (tmp_path / "empty/README.md").read_text()


@pytest.mark.parametrize("room", [100, 20_000], ids=["in the config", "in the weights"])
def test_an_export_without_room_says_so_and_leaves_nothing(room, bundle, tmp_path):
    message = r"no room to write .*out .* Nothing was exported"
    with pytest.raises(UserError, match=message), files_of_at_most(room):
        write_export(bundle, tmp_path / "out")
    assert not os.listdir(tmp_path)


@pytest.mark.slow
def test_an_export_to_a_disk_that_is_really_full(trained, tmp_path):
    unshare = ["unshare", "--map-root-user", "--mount"]
    if not shutil.which("unshare") or subprocess.run([*unshare, "true"]).returncode:
        pytest.skip("needs `unshare --mount`")
    script = 'mount -t tmpfs -o size=32k tmpfs "$0" && "$@"; code=$?; ls -A "$0"; exit $code'
    main = "import sys, vlmo_jax.commands as c; sys.exit(c.main())"
    export = sys.executable, "-c", main, "export", trained, f"--out={tmp_path}/out"
    command = [*unshare, "sh", "-c", script, tmp_path, *export]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (1, "")
    assert "No space left" in done.stderr and "Traceback" not in done.stderr
