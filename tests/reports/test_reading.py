"""`status`, `journal`, `show` and `profile`."""

import time

import pytest

from tests.reports.conftest import IDS, UNRULY
from tests.reports.nights import Night, ledger
from tests.support.project import AGENT, entry
from zicato.gate.saving import SavingVerdict


def test_status_before_any_epoch_writes_nothing(zicato, project, tmp_path):
    assert zicato(project.root, "status", "--json")["epoch"] is None
    assert "No epoch yet" in zicato(project.root, "status")
    for command in (["journal"], ["profile"], ["report"], ["show", "r1"]):
        assert "zicato" in zicato(project.root, *command, code=2)
    assert not (project.root / ".zicato").exists()
    assert "no zicato.toml" in zicato(tmp_path, "status", code=2)


def test_status_follows_edits_until_they_are_applied(zicato, night):
    status = zicato(night, "status", "--json")
    assert (status["champion"], status["generations"], status["drifted"]) == ("v1", 3, [])
    assert status["promotion"]["score_gain"]["value"] == pytest.approx(0.4)
    assert (status["evolve"]["state"], status["evolve"]["runs"]) == ("finished", 121)
    assert [edit["carried"] for edit in status["unapplied"]] == [False]

    (night / "brief.md").write_text("Be kind.")
    assert "The brief changed" in zicato(night, "status")
    zicato(night, "epoch", "new")
    assert "Never applied: 1 edit carried from earlier epochs" in zicato(night, "status")
    zicato(night, "apply")
    status = zicato(night, "status", "--json")
    assert (status["unapplied"], status["drifted"]) == ([], [])


def test_under_the_cost_objective_the_saving_comes_first(zicato, project):
    project.write("scoring.json", '{"objective": "cost", "score_margin": 0.3}')
    night = Night(project.root)
    night.start()
    usd = {"v0": 0.004, "v1": 0.001}
    entries = tuple(f"t{n % 6}" for n in range(12))
    edits = [night.propose("Be brief.")]
    night.gate(edits, entries, lambda _, who: ledger(usd=usd[who]), SavingVerdict)
    night.finish()
    gained = zicato(project.root, "status").partition("What they gain\n")[2].splitlines()
    assert gained[0].split() == ["Saving", "75%", "of", "a", "run's", "dollars"]
    assert "$0.00400 → $0.00100" in gained[1]
    zicato(project.root, "report")
    page = project.read(".zicato/report.html")
    assert "v1 is cheaper" in page and page.index(">75%<") < page.index("+0.0")


def test_the_records_can_be_read_while_the_live_files_are_broken(zicato, night):
    (night / "board.jsonl").write_text("{oops\n")
    status = zicato(night, "status", "--json")
    assert status["champion"] == "v1"
    assert "board.jsonl:1" in status["problems"][0]
    for command in (["journal"], ["profile"], ["report"], ["show", "r1"]):
        assert "v" in zicato(night, *command)


def test_reading_works_during_an_evolve_and_after_it_is_killed(zicato, project):
    stall = "    while topic == 'invoices':\n        __import__('time').sleep(1)\n    if topic =="
    project.write("agent.py", AGENT.replace("    if topic ==", stall))
    evolve = project.start("evolve")
    try:
        deadline = time.monotonic() + 120
        while len(project.journal("run_finished")) < 5 and time.monotonic() < deadline:
            time.sleep(0.2)
        status = zicato(project.root, "status", "--json")
        assert (status["evolve"]["state"], status["phase"]) == ("running", "baseline")
        assert status["evolve"]["runs"] >= 6
        assert str(evolve.pid) in status["busy"]
        stalled = next(r for r in project.journal("run_started") if r["entry_id"] == "t5")
        assert "not finished" in zicato(project.root, "show", stalled["run_id"])
        assert "refunds" in zicato(project.root, "profile")
        verdict = zicato(project.root, "report", "--json")["verdict"]
        assert "still running" in verdict["title"] + verdict["why"]
    finally:
        evolve.kill()
        evolve.communicate()
    status = zicato(project.root, "status", "--json")
    assert (status["evolve"]["state"], status["busy"]) == ("interrupted", None)
    zicato(project.root, "epoch", "close")
    assert "unmeasured: interrupted" in zicato(project.root, "show", stalled["run_id"])


def test_journal_tells_each_gate_with_its_edits(zicato, recorded):
    text = zicato(recorded, "journal")
    assert text.index("v1 against v0: promoted") < text.index("v2 against v1: rejected")
    for part in ("+40.0 points", "Held-out score", "Hypothesis: It is wordy.", "+Say less."):
        assert part in text
    types = {record["type"] for record in zicato(recorded, "journal", "--json")["records"]}
    assert "gate_closed" in types
    assert "run_finished" not in types
    assert "did you mean" in zicato(recorded, "journal", "--epoch", f"{text.split()[2]}x", code=2)


def test_show_puts_each_drift_under_its_step(zicato, project):
    Night(project.root).run("t3", ledger(error="no such order", judge="hasty"))
    shown = zicato(project.root, "show", "r000000", "--json")
    placed = [(step["role"], [d["kind"] for d in step["drifts"]]) for step in shown["steps"]]
    drifts = ["tool_error", "custom:hasty"]
    assert placed == [("user", []), ("tool", drifts), ("agent", []), ("check", [])]
    assert (shown["entry_id"], shown["score"], len(shown["events"])) == ("t3", 0, 7)
    text = zicato(project.root, "show", "0")
    assert "Expects  expected_text: solved" in text
    assert "  error    no such order\n  drift    tool_error" in text
    for name in ("r000001", "*", "../t3"):
        assert "no run" in zicato(project.root, "show", name, code=2)


def test_show_leaves_out_drifts_that_the_live_board_disables(zicato, project):
    Night(project.root)
    project.board({"board_meta": True, "disable_drift": ["tool_error"]}, entry("t", "parcels"))
    project.zicato("run")
    steps = zicato(project.root, "show", "0", "--json")["steps"]
    assert [(step["failed"], step["drifts"]) for step in steps[1:2]] == [(True, [])]


def test_reading_works_after_gc(zicato, night):
    zicato(night, "epoch", "new")
    assert zicato(night, "epoch", "gc", "--json")["files"] == 121
    assert "epoch gc" in zicato(night, "show", "r000000")
    assert zicato(night, "profile", "--generation", "e0/v0", "--json")["runs"] == 50
    assert "v1 is better" in zicato(night, "report", "--epoch", "e0")
    assert "no measured run of v0" in zicato(night, "profile", code=2)


def test_profile_leaves_out_runs_with_edits_on_trial(zicato, recorded):
    before = zicato(recorded, "profile", "--generation", "v0", "--json")
    assert (before["runs"], before["score"]) == (50, pytest.approx(0.4))
    assert before["modes"][0]["entries"] == 6
    assert before["tags"]["holdout"]["score"] == pytest.approx(0.5)
    champion = zicato(recorded, "profile", "--json")
    assert (champion["candidate"], champion["entries"]) == ("v1", len(IDS))
    assert champion["score"] == pytest.approx(0.8)


def test_profile_and_report_follow_the_latest_plain_run(zicato, project):
    project.zicato("run")
    assert zicato(project.root, "profile", "--json")["score"] == pytest.approx(0.5)
    project.board(entry("new", "parcels task"), entry("t0"), entry("t1"), entry("t2"))
    project.zicato("run")
    found = zicato(project.root, "profile", "--json")
    assert (found["candidate"], found["runs"], found["score"]) == ("live", 4, 0.75)
    entries = zicato(project.root, "report", "--json")["comparison"]["entries"]
    assert [row["id"] for row in entries if row["trend"] == "failing"] == ["new"]


@pytest.mark.parametrize("command", ["status", "journal", "profile", "show r000001"])
def test_recorded_text_cannot_drive_the_terminal(zicato, recorded, command):
    text = zicato(recorded, *command.split(), color=True, env={"NO_COLOR": "1"})
    assert UNRULY[:20] in text
    assert not {"\x1b", "\u202e"} & set(text)


def test_colour_is_for_terminals_only(zicato, recorded):
    terminal = {"NO_COLOR": None, "TERM": "xterm"}
    assert "\x1b[32m" in zicato(recorded, "journal", color=True, env=terminal)
    assert "\x1b" not in zicato(recorded, "journal", env=terminal)


def test_status_tells_of_rolled_back_edits_that_the_files_still_have(zicato, night):
    zicato(night, "apply")
    assert "already have everything in v1" in zicato(night, "apply")
    zicato(night, "rollback")
    told = zicato(night, "status")
    assert "v0, after a rollback" in told
    assert "still in your files: 1 edit" in told
    assert "then `zicato apply" in told
    zicato(night, "apply")
    assert zicato(night, "status", "--json")["barred"] == []
    assert "has no promoted edits" in zicato(night, "apply")


def test_show_takes_an_entry_for_its_latest_run(zicato, night):
    runs = [folder.name for folder in night.glob(f".zicato/epochs/*/runs/{IDS[0]}/*")]
    assert zicato(night, "show", IDS[0], "--json")["run_id"] == max(runs)
    assert "no run" in zicato(night, "show", "*", code=2)


@pytest.mark.parametrize("command", ["status", "journal", "board list", "diff", "rollback"])
def test_from_a_subfolder_the_project_is_named(zicato, project, command):
    inner = project.write("src/notes.txt", "").parent
    assert f"work from {project.root}" in zicato(inner, *command.split(), code=2)
    assert not (inner / ".zicato").exists()


def test_a_users_folder_or_file_is_never_made_a_workspace(project):
    project.write("evals/cases.csv", "")
    for path, cause in (("evals", "it holds 'cases.csv'"), ("zicato.toml", "is a file")):
        assert cause in project.zicato("run", "--workspace", path, code=2).stderr
    assert [path.name for path in (project.root / "evals").iterdir()] == ["cases.csv"]


def test_a_reports_format_follows_the_name_of_its_file(zicato, night):
    zicato(night, "report", "--output", str(night / "new/pull-request.md"))
    assert (night / "new/pull-request.md").read_text().startswith("## v1")


def test_export_does_not_take_a_generation_for_its_folder(zicato, night, monkeypatch):
    monkeypatch.chdir(night)
    assert "zicato export DIR v0" in zicato(night, "export", "v0", code=2)
    assert not (night / "v0").exists()
    assert "Wrote" in zicato(night, "export", "./v0")
