"""Journals cut at the places where a kill is most awkward."""

import json
import shutil

import pytest

import zicato
from tests.support.project import Project


@pytest.fixture(scope="module")
def evolved(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("evolved") / "project")
    assert zicato.evolve(project.root / ".zicato").promoted
    assert (project.root / ".zicato/report.html").exists()
    return project


@pytest.fixture
def cut(evolved, project):
    """Copies the evolved project, with its journal ending at the last record of a type."""

    def cut_after(type, hours_ago=0):
        shutil.copytree(evolved.root / ".zicato", project.root / ".zicato")
        records = project.journal()
        end = max(index for index, record in enumerate(records) if record["type"] == type)
        kept = [record | {"at": record["at"] - 3600 * hours_ago} for record in records[: end + 1]]
        (path,) = project.root.glob(".zicato/epochs/*/journal.jsonl")
        path.write_text("".join(json.dumps(r, separators=(",", ":")) + "\n" for r in kept))
        started = {record.get("run_id") for record in kept}
        for folder in path.parent.glob("runs/*/*"):
            if folder.name not in started:
                shutil.rmtree(folder)
        return len(project.journal("run_started"))

    return cut_after


def evolve(project, **options):
    return zicato.evolve(project.root / ".zicato", **options)


def test_a_closed_gate_gets_no_second_chance(project, cut):
    runs = cut("gate_closed")
    result = evolve(project)
    assert (result.promoted, result.champion, result.runs) == (True, "v1", runs)
    assert len(project.journal("run_started")) == runs


def test_an_open_gate_is_finished_at_its_own_error_rate(project, cut):
    cut("gate_opened")
    (gate,) = evolve(project).gates
    assert (gate.decision, gate.alpha) == ("promoted", 0.05)


def test_a_generation_that_had_no_gate_yet_gets_one(project, cut):
    cut("generation")
    result = evolve(project)
    assert [(gate.challenger, gate.decision) for gate in result.gates] == [("v1", "promoted")]


def test_a_proposal_without_an_end_still_counts(project, cut):
    cut("proposal_started")
    asked = len(project.journal("proposal_started"))
    assert evolve(project, max_proposals=asked, max_runs=40).proposals == asked
    ends = project.journal("proposal_finished")
    assert (len(ends), ends[-1]["error"]) == (asked, "interrupted")


@pytest.mark.parametrize(("hours_ago", "resumes"), [(11, True), (13, False)])
def test_only_a_late_restart_gets_a_new_budget(project, cut, hours_ago, resumes):
    earlier = cut("proposal_started", hours_ago)
    result = evolve(project, max_runs=5)
    assert result.runs == len(project.journal("run_started")) - (0 if resumes else earlier)


def test_a_new_epoch_takes_the_budget_left_and_closes_the_old_one_s_runs(project, cut):
    runs = cut("run_started")
    project.write("brief.md", "Be brief.")
    result = evolve(project, max_runs=runs + 3)
    assert (result.rolled, result.runs) == (["brief"], runs + 3)
    assert len(project.journal("run_finished")) == runs + 3


def test_a_kill_between_two_epochs_loses_no_edit(project, cut):
    cut("evolve_finished")
    project.write("brief.md", "Be brief.")
    (old,) = project.root.glob(".zicato/epochs/*")
    with (old / "journal.jsonl").open("a") as journal:
        journal.write('{"type":"epoch_closed","at":1.0}\n')
    project.write(f".zicato/epochs/{old.name[:-1]}1/journal.jsonl", '{"type":"epoch_ope')
    result = evolve(project, max_runs=6)
    assert (result.epoch[-3:], result.rolled) == ("_e1", ["brief"])
    assert project.journal("epoch_opened")[-1]["carried"]
    assert all(loss["score"] == 1 for loss in project.losses() if loss["epoch_id"] == result.epoch)


def test_run_numbers_go_on_and_a_killed_measurement_is_closed(project, cut):
    cut("evolve_finished")
    used = len(project.journal("run_started")) + len(project.journal("proposal_started"))
    zicato.run(project.root / ".zicato", entries=["t0"])
    (path,) = project.root.glob(".zicato/epochs/*/journal.jsonl")
    path.write_bytes(path.read_bytes()[:-5])
    zicato.run(project.root / ".zicato", entries=["t0"])
    ends = [(end["run_id"], end["loss"]) for end in project.journal("run_finished")[-2:]]
    assert ends == [(f"r{used:06}", 0), (f"r{used + 1:06}", 0)]
