import json
import shutil

import pytest
from click.testing import CliRunner

from tests.reports.nights import Night, ledger
from tests.support.project import Project, entry
from zicato.cli import cli
from zicato.workspace.records import Refusal

# It tries to leave HTML, a script, a Markdown table and fence, and to drive a terminal.
UNRULY = (
    '</script></pre>"><img src=x onerror="window.escaped=1"> | [link](//x.invalid) '
    "\x1b[31m\u202e\n```\n# Heading @someone"
)
LONG = "".join(f"\nStep {n} is to look again." for n in range(20))
FAILING = {"v0": {"t0", "t1", "t2", "t3", "t4", "t5"}, "v1": {"t5", "t6"}}
IDS = [f"t{n}" for n in range(10)]


def behave(id, generation):
    failed = id in FAILING.get(generation, IDS)
    return ledger(f"task {UNRULY}", UNRULY, error=f"E42 {UNRULY}" if failed else None)


@pytest.fixture
def zicato():
    """The real commands, in this process."""

    def call(root, *arguments, code=0, **options):
        where = ["--workspace", str(root / ".zicato")]
        result = CliRunner().invoke(cli, [*arguments, *where], catch_exceptions=False, **options)
        assert result.exit_code == code, result.output
        if code and not result.stdout:
            return result.stderr
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return call


@pytest.fixture(scope="session")
def recorded(tmp_path_factory):
    """A simulated night, to read only: v1 repairs five of ten entries and breaks t6; v2 loses."""
    project = Project(tmp_path_factory.mktemp("night") / "support")
    tags = {"t0": ["holdout"], "t1": [UNRULY], "t9": ["holdout"]}
    project.board(*(entry(id, f"task {id}", tags=tags.get(id, ["plain"])) for id in IDS))
    night = Night(project.root)
    night.start()
    kept = night.propose(f"Check twice. {UNRULY}{LONG}", f"It is hasty. {UNRULY}", 0.4)
    refusal = Refusal(why=f"copies an entry {UNRULY}", diff=f"@@ prompt.md\n+{UNRULY}")
    harmful = night.propose("Guess freely.", "It is timid.", -0.3, refused=(refusal,))
    night.run("t7", behave("t0", "v0"), edits=(harmful.id,))
    night.gate([kept], tuple(IDS * 5), behave)
    night.gate([night.propose("Say less.", "It is wordy.", 0.05)], tuple(IDS), behave)
    night.finish()
    return project.root


@pytest.fixture
def night(recorded, tmp_path):
    """A copy of that night, to change."""
    return shutil.copytree(recorded, tmp_path / "support")
