import pytest

from diffusion_planner.scene.scene import Scene
from tests.augment.samples import busy


@pytest.fixture(scope="session")
def traffic():
    """A batch of 96 different busy roads."""
    return Scene.stack([busy(seed) for seed in range(96)])
