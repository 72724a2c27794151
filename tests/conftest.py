import gc
import sys

import pytest

from tests.support.project import Project
from tests.support.server import ScriptedServer

# These hold the longest tests. They go first, so that no worker is left alone with one at the end.
LONGEST = ("test_month.py", "test_projects.py", "test_frameworks.py")


def pytest_configure():
    Project.forked = True
    sys.dont_write_bytecode = False  # so that the workers share what one of them has compiled
    gc.set_threshold(50_000)  # as the command does


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: item.path.name not in LONGEST)


def pytest_collection_finish():
    gc.freeze()  # the imported libraries need no collecting


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path / "my project")


@pytest.fixture
def server():
    with ScriptedServer() as scripted:
        yield scripted
