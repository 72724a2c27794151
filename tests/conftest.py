import pytest

from tests.support.project import Project
from tests.support.server import ScriptedServer


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my project")


@pytest.fixture
def server():
    with ScriptedServer() as scripted:
        yield scripted
