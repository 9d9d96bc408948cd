import pytest

from agents.rig import Rig
from services.toys import set_modes, toy_options


@pytest.fixture(scope="session")
def _common(tmp_path_factory):
    folder = tmp_path_factory.mktemp("toy")
    with Rig(*toy_options(folder)) as rig:
        yield rig, folder


@pytest.fixture
def toy_rig(_common):
    """Gives the toy programs their modes, in a worker that the tests share."""

    def with_modes(*modes):
        rig, folder = _common
        set_modes(folder, *modes)
        return rig

    return with_modes
