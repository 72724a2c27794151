"""A workspace that version 0.1 wrote goes on working. Its archive is never written again."""

import json
import tarfile
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner

from zicato.cli import cli

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "workspace-1.tar.xz"
FIRST, SECOND = "2027-01-02_e0", "2027-01-02_e1"
ORIGINAL = "You are a support agent.\n"
REFUNDS, INVOICES = "Handle refunds with care.\n", "Handle invoices with care.\n"


@pytest.fixture
def zicato(tmp_path, monkeypatch):
    """Runs a command in this process, in a copy of the project."""
    with tarfile.open(ARCHIVE) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path / "project")

    def invoke(*arguments):
        with mock.patch("zicato.cli.common.signal"):  # the command would take over SIGTERM
            result = CliRunner().invoke(cli, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        return json.loads(result.stdout) if "--json" in arguments else result.stdout

    return invoke


def test_it_can_be_read(zicato):
    epochs = zicato("epoch", "list", "--json")
    assert [(e["id"], e["status"], e["champion"]) for e in epochs] == [
        (FIRST, "closed", "v1"),
        (SECOND, "open", "v1"),
    ]
    status = zicato("status", "--json")
    assert (status["epoch"], status["evolve"]["state"]) == (SECOND, "finished")
    assert status["evolve"]["gates"][0]["decision"] == "promoted"
    assert "It does not know invoices." in zicato("journal")
    assert "It does not know refunds." in zicato("journal", "--epoch", FIRST)
    profile = zicato("profile", "--json")
    assert (profile["runs"], profile["score"]) == (3, pytest.approx(1 / 3))
    run = zicato("show", profile["modes"][0]["example"], "--json")
    assert (run["reply"], run["per_judge_loss"]) == ("stuck", {"keeps-going": 3})
    assert zicato("show", "r000000", "--json")["epoch_id"] == FIRST
    assert zicato("doctor", "--json")["ok"]
    assert INVOICES in zicato("report", "--format", "markdown")
    zicato("report", "--epoch", FIRST, "--output", "first.html")
    assert REFUNDS.strip() in Path("first.html").read_text()


def test_its_results_can_be_taken(zicato):
    assert f"+{REFUNDS}+{INVOICES}" in zicato("diff")
    zicato("export", "first", f"{FIRST}/v1")
    assert Path("first/prompt.md").read_text() == ORIGINAL + REFUNDS
    zicato("apply")
    assert Path("prompt.md").read_text() == ORIGINAL + REFUNDS + INVOICES
    zicato("rollback")
    zicato("export", "restored")
    assert Path("restored/prompt.md").read_text() == ORIGINAL + REFUNDS


def test_it_can_be_evolved_further(zicato):
    same = zicato("evolve", "--json")
    assert (same["epoch"], same["rolled"], same["champion"]) == (SECOND, [], "v1")
    assert zicato("run", "--generation", "v1", "--json")["score"]["value"] == 1

    board = Path("board.jsonl")
    board.write_text(board.read_text().replace("easy", "returns"))
    rolled = zicato("evolve", "--json")
    assert (rolled["rolled"], rolled["promoted"]) == (["board"], True)
    zicato("apply")
    prompt = Path("prompt.md").read_text()
    assert all(line in prompt for line in (REFUNDS, INVOICES, "Handle returns with care.\n"))
