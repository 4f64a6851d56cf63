import pytest

from tests.helpers import noise_picture
from vlmo_jax.pipeline.datasets import Dataset


@pytest.fixture
def put(tmp_path):
    """Writes a distinct picture at each relative path."""

    def write(*names):
        for name in names:
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            noise_picture(list(name.encode())).save(tmp_path / name)

    return write


@pytest.fixture
def prepare(vlmo, tmp_path):
    """Gives each split's records, or the message if the command fails."""

    def run(*arguments):
        data_dir = str(tmp_path / "datasets")
        code, output = vlmo("prepare", *arguments, "--name=made", f"--data_dir={data_dir}")
        if code:
            return output
        dataset = Dataset("made", data_dir)
        return {split: list(dataset[split]) for split in dataset.manifest["splits"]}

    return run
