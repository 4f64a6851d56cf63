import subprocess
import sys

import jax
import pytest

from vlmo_jax import installation


def test_version(vlmo):
    code, text = vlmo("--version")
    assert code == 0 and text.startswith("vlmo-jax ") and f"jax {jax.__version__}" in text


def test_windows_is_refused_with_the_way_on(vlmo, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        code, text = vlmo("train", "--config=demo", "--workdir=x")
    assert code == 1 and "WSL" in text


def test_the_public_names_are_listed_before_they_load_and_windows_is_told_at_the_first():
    script = """
import sys, vlmo_jax
assert {"load", "train"} <= set(dir(vlmo_jax)) and not {"jax", "tqdm"} & set(sys.modules)
import vlmo_jax.installation
sys.platform = "win32"
vlmo_jax.load
"""
    ended = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "WSL" in ended.stderr.splitlines()[-1]


@pytest.mark.parametrize(("plugin", "mixed"), [("cuda12", True), ("cuda13", False)])
def test_two_cuda_versions_get_a_warning(plugin, mixed, vlmo, monkeypatch):
    packages = {f"jax-{plugin}-plugin": "0.12.1", "nvidia-cudnn-cu13": "9.28"}
    monkeypatch.setattr(installation, "installed", packages.get)
    assert ("`cuda13` extra" in vlmo("export")[1]) == mixed


@pytest.mark.parametrize(
    ("line", "error"),
    [
        ("    return 1 / 0", "ZeroDivisionError"),
        ("    vlmo_jax.base_config().model.widht", "AttributeError"),
        ("    open('absent.json')", "FileNotFoundError"),
        ("    pass\nimport absent", "ModuleNotFoundError"),
        ("    return (", "SyntaxError"),
    ],
)
def test_an_error_in_a_users_config_shows_its_line(line, error, vlmo, tmp_path):
    source = f"import vlmo_jax\ndef get_config():\n{line}"
    (tmp_path / "mine.py").write_text(source)
    code, text = vlmo("train", f"--config={tmp_path}/mine.py", f"--workdir={tmp_path}/run")
    assert code == 1 and error in text and "runpy" not in text
    assert f'mine.py", line {len(source.splitlines())}' in text
