import pytest

from agents.rig import Rig, fake, with_notes


@pytest.fixture(scope="session")
def _common(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fake")
    with Rig(*with_notes(folder)) as rig:
        rig.folder = folder
        yield rig


@pytest.fixture
def agent(_common):
    """Gives the fake agent its quirks, in a worker that the tests share and that must outlast any agent."""

    def with_quirks(*quirks):
        fake(_common.folder, *quirks)
        (_common.shared / "hangs").unlink(missing_ok=True)
        return _common

    return with_quirks
