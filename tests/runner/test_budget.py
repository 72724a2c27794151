import asyncio

import pytest

import zicato
from tests.support.nights import configure, take_notes
from tests.support.project import AGENT, entry
from zicato.base.events import Usage
from zicato.runner.budget import Budget, evolve_budget
from zicato.workspace.journal import Journal
from zicato.workspace.records import Caps, RunFinished, RunStarted


def play_waves(budget, waves, *, seconds=10, usd=0.01, idle=0, status="completed"):
    """Eight runs at a time, on a clock of their own."""
    for _ in range(waves):
        at, first = budget.earlier_seconds, budget.runs
        label = {"entry_id": "e", "purpose": "search", "candidate": "v0"}
        ending = {"status": status, "loss": 0 if status == "completed" else None, "usd": usd}
        for number in range(first, first + 8):
            budget.count(RunStarted(run_id=str(number), at=at, **label))
        for number in range(first, first + 8):
            budget.charge(Usage(usd=usd))
            budget.count(RunFinished(run_id=str(number), at=at + seconds, **label, **ending))
        budget.earlier_seconds += seconds + idle


def test_runs_lost_to_an_outage_do_not_make_runs_look_cheap():
    budget = Budget(Caps(runs=10**6, usd=1.08))
    play_waves(budget, 5, usd=0, status="unmeasured")
    play_waves(budget, 1)
    assert 90 <= budget.runs_left() <= 100


def test_waiting_for_a_proposer_does_not_make_runs_look_slow():
    budget = Budget(Caps(runs=10**6, usd=1e6, wall_clock_seconds=1300))
    play_waves(budget, 3, idle=90)
    assert 700 <= budget.runs_left() <= 800


def evolve(project, **options):
    return zicato.evolve(project.root / ".zicato", **options)


def test_run_and_proposal_caps_are_exact(project, monkeypatch):
    monkeypatch.setattr("zicato.runner.engine.CHECKPOINT_RUNS", 4)
    take_notes(project)
    project.board(*(entry(f"t{n}", f"topic{n} task") for n in range(6)))
    result = evolve(project, max_runs=37, max_proposals=1)
    assert 12 < result.runs == len(project.losses()) <= 37
    assert result.proposals == len(project.journal("proposal_started")) == 1

    (folder,) = project.root.glob(".zicato/epochs/*")
    journal = Journal(folder)
    own = journal.history().evolve
    assert own.since_checkpoint()[0].type == "checkpoint"
    spent, _ = evolve_budget(own, journal.runs_since_checkpoint())
    assert (spent.runs, spent.proposals, own.is_finished) == (result.runs, 1, True)
    assert spent.usd == pytest.approx(result.usd) == pytest.approx(0.001 * result.runs)


def test_a_dollar_cap_leaves_room_for_the_gate(project):
    take_notes(project)
    result = evolve(project, max_runs=5000, max_usd=0.12, concurrency=4)
    assert result.promoted
    assert result.usd <= 0.12 + 4 * 0.001


def test_a_dollar_cap_on_unseen_spend_is_an_error(project):
    with pytest.raises(zicato.InvalidInput, match="record_usage"):
        evolve(project, max_usd=1, concurrency=1)
    assert len(project.losses()) == 3


def test_the_agent_s_tokens_are_priced_as_its_model_is(project):
    model = '{ model = "proposer:propose", usd_per_million = { input = 2, output = 10 } }'
    configure(project, rest=f"[models]\nharness = {model}\n")
    project.write(
        "agent.py", AGENT.replace("    topic =", "    session.record_usage(500, 100)\n    topic =")
    )
    assert zicato.run(project.root / ".zicato").usd == pytest.approx(6 * 0.002)


def test_a_time_cap_ends_a_proposer_that_hangs(project):
    project.write(
        "proposer.py", "import asyncio\nasync def propose(request): await asyncio.sleep(600)"
    )
    asyncio.run(
        asyncio.wait_for(
            zicato.evolve_async(project.root / ".zicato", max_wall_clock_seconds=3), 120
        )
    )
    starts = [record["at"] for record in project.journal("run_started")]
    assert max(starts) - project.journal("evolve_started")[0]["at"] < 3.1
    assert all("no answer" in record["error"] for record in project.journal("proposal_finished"))
