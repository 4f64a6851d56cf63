"""`vlmo export` on a workdir."""

import os
import shutil
import subprocess
import sys


def test_it_starts_no_accelerator(trained, tmp_path):
    """JAX fails on the first use of a platform that it does not have."""
    program = "import sys; from vlmo_jax.commands import main; sys.exit(main())"
    command = [sys.executable, "-c", program, "export", trained, f"--out={tmp_path}/out"]
    subprocess.run(command, env=os.environ | {"JAX_PLATFORMS": "absent"}, check=True)
    assert (tmp_path / "out/model.safetensors").exists()


def test_it_says_when_another_step_was_best(trained, vlmo, tmp_path):
    run = shutil.copytree(trained, tmp_path / "run", ignore=shutil.ignore_patterns("best"))
    assert "scored best" not in vlmo("export", run, f"--out={tmp_path}/without")[1]
    shutil.copytree(run / "checkpoints/6", run / "best/4")
    printed = vlmo("export", run, f"--out={tmp_path}/latest")[1]
    assert "holds step 6" in printed and "Step 4 scored best" in printed
    assert f"export {run}:best" in printed
    printed = vlmo("export", f"{run}:best", f"--out={tmp_path}/best")[1]
    assert "holds step 4" in printed and "scored best" not in printed
