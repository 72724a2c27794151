import json
import os
import signal

import pytest
from click.testing import CliRunner

from tests.support.judging import scripted_judge
from tests.support.project import clean_environment
from zicato.cli import cli


@pytest.fixture
def judges(project, server, monkeypatch):
    """`zicato judges …` in this process, so that the SDKs are imported only once."""
    server.script = scripted_judge()
    project.env |= server.env
    monkeypatch.chdir(project.root)
    environment = dict.fromkeys(os.environ) | clean_environment() | server.env

    def invoke(*arguments, code=0, input=None):
        result = CliRunner().invoke(
            cli, ["judges", *map(str, arguments)], input, environment, catch_exceptions=False
        )
        assert result.exit_code == code, result.output
        return result

    invoke.json = lambda *words, **how: json.loads(invoke(*words, "--json", **how).stdout)
    handler = signal.getsignal(signal.SIGTERM)
    yield invoke
    signal.signal(signal.SIGTERM, handler)
