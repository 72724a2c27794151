import pytest

from tests.shape.support import Notes


@pytest.fixture
def notes(tmp_path):
    return Notes(tmp_path / "my notes")
