import numpy as np
import pytest

from tests.pods.config import PAPERS
from tests.pods.jobs import CONFIG, Job

pytestmark = pytest.mark.slow

LAYOUTS = {  # hosts, devices of each, config
    "8 devices": (1, 8, []),
    "2 hosts of 4": (2, 4, ["sharding=hybrid"]),
    "fully sharded": (1, 8, ["sharding=full", "remat=true"]),
    "accumulation": (1, 1, ["accumulation=4"]),
}


def first_steps(paper, data_dir, folder, hosts=1, devices=1, settings=()):
    flags = [f"--config={CONFIG}:{paper}", f"--workdir={folder}", f"--data_dir={data_dir}"]
    flags += [f"--config.{each}" for each in (*settings, "steps=1000000")]  # so the rate stays full
    job = Job("-m", "tests.pods.first_steps", *flags, hosts=hosts, devices=devices).ends_with(0)
    assert "Involuntary" not in job.output()  # XLA's word for gathering an array on every device
    return dict(np.load(folder / "steps.npz"))


@pytest.fixture(scope="module", params=PAPERS)
def alone(request, data_dir, tmp_path_factory):
    return request.param, first_steps(request.param, data_dir, tmp_path_factory.mktemp("alone"))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_takes_the_same_steps(alone, layout, data_dir, tmp_path):
    paper, expected = alone
    found = first_steps(paper, data_dir, tmp_path, *LAYOUTS[layout])
    assert found.keys() == expected.keys() and len(expected["losses"]) == 20
    losses = np.abs(found.pop("losses") - expected["losses"]).max()
    gradient = max(
        np.abs(leaf - expected[path]).max() / (np.abs(expected[path]).max() + 1e-3)
        for path, leaf in found.items()
    )
    print(f"{paper}, {layout}: losses differ by {losses:.1e}, gradients by {gradient:.1e}")
    assert losses <= 1e-4 and gradient <= 1e-4
