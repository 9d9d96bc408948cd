import pytest


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "sandbox"
    folder.mkdir()
    return folder
