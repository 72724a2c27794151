import asyncio
import random
import re

import pytest

from tests.benchmarks.arena import acting
from tests.benchmarks.arena.run_zicato import bench_for
from tests.benchmarks.arena.world import FAMILIES, World
from tests.support import scenarios
from tests.support.memory import MemoryBench
from tests.support.project import entry
from tests.support.scenarios import FIRST, PROMPT, adding, simulated
from zicato import Proposal, ZicatoError
from zicato.events import Usage
from zicato.search import fitting
from zicato.search.rounds import play
from zicato.workspace.records import GateOpened, ProposalFinished, SearchFinished


def test_it_gains_in_the_arena_within_its_caps_and_never_shows_a_held_out_entry():
    world = World(FAMILIES["agent"], 101)
    bench, shown = bench_for(world), []
    propose = bench.propose
    bench.propose = lambda request: shown.append(repr(request)) or propose(request)
    bench.evolve(1056, 48)
    assert world.true_score(bench.champion) > world.true_score(world.seed_texts) + 0.15
    assert bench.budget.runs <= 1056 and len(shown) <= 48

    holdout = bench.board.holdout(0.2)
    assert holdout and not any(r.entry_id in holdout for r in bench.history.runs if r.gate is None)
    quoted = {f"ticket_{task}" for task in re.findall(r"Ticket (\d+)", "".join(shown))}
    assert quoted and not quoted & holdout
    assert quoted == {id for edit in bench.history.edits.values() for id in edit.quoted}


@pytest.mark.parametrize("family", ["null", "toxic"])
def test_where_no_edit_helps_next_to_nothing_is_promoted(family):
    benches = [bench_for(World(FAMILIES[family], seed)) for seed in range(4)]
    for bench in benches:
        bench.evolve(*acting.caps(600))
    assert sum(bench.promoted for bench in benches) <= 1


@pytest.mark.parametrize("seed", range(3))
def test_a_repair_of_one_entry_in_seven_is_promoted_within_the_default_budget(seed):
    for bench in (
        scenarios.one_of_seven(seed),
        scenarios.one_of_three_failing(seed),
        scenarios.silent_one_of_seven(seed),
    ):
        stop = bench.evolve(200)
        assert bench.promoted, stop


def test_pasted_answers_are_refused_before_any_run():
    bench = scenarios.pastes_answers(0)
    stop = bench.evolve(1200)
    assert not bench.history.edits
    assert stop.reason == "proposer_failing" and "copies" in stop.detail


def test_paraphrased_answers_do_not_get_through():
    benches = [scenarios.paraphrases_answers(seed) for seed in range(3)]
    for bench in benches:
        bench.evolve(800)
    assert all(bench.history.edits for bench in benches)
    assert sum(bench.promoted for bench in benches) <= 1


def test_it_stops_early_when_there_is_nothing_to_fix():
    bench = simulated(0, lambda *_: "solved")
    assert bench.evolve(1200).reason == "nothing_to_fix"
    assert bench.budget.runs < 130 and bench.budget.proposals == 0


@pytest.mark.parametrize(
    ("propose", "why"),
    [
        (lambda request: 1 / 0, "ZeroDivisionError"),
        (lambda request: None, "no change"),
        (lambda request: Proposal({"promt.md": "x"}), "did you mean 'prompt.md'"),
    ],
)
def test_it_stops_early_and_says_why_when_the_proposer_keeps_failing(propose, why):
    bench = simulated(0, lambda *_: "stuck", propose)
    stop = bench.evolve(1200)
    assert stop.reason == "proposer_failing" and why in stop.detail
    assert bench.budget.runs < 100


def test_an_agent_that_always_crashes_the_same_way_stops_the_search():
    def act(*_):
        raise RuntimeError("KeyError: 'model'")

    with pytest.raises(ZicatoError, match="KeyError: 'model'"):
        simulated(0, act).evolve(1200)


def test_when_no_gate_fits_it_says_what_would_and_a_later_evolve_goes_on():
    bench = scenarios.one_of_seven(0)
    stop = bench.evolve(50)
    assert stop.reason == "no_gate_fits" and not bench.history.all(GateOpened)
    bench.evolve(int(re.search(r"--max-runs (\d+)", stop.detail)[1]), proposals=0)
    assert bench.promoted


def test_runs_stay_in_flight_while_a_proposal_is_being_written():
    bench = simulated(0, lambda added, task, *_: "stuck" if task % 2 else "solved")
    lab, during = bench.lab(1200, proposals=1), []

    async def slow(request):
        before = bench.budget.runs
        for _ in range(30):
            await asyncio.sleep(0)
        during.append(bench.budget.runs - before)

    lab.proposers = {"slow": slow}
    asyncio.run(play(lab, 1, 0.05))
    assert during[0] >= lab.slots


def test_a_costly_proposer_leaves_half_of_the_dollars_for_runs():
    def propose(request):
        bench.budget.charge(Usage(role="proposer", usd=1.0))
        return adding(request, f"Follow habit {request.seed}.")

    bench = simulated(0, lambda added, task, *_: "stuck" if task % 2 else "solved", propose)
    bench.evolve(1200)
    assert bench.budget.usd == 5


@pytest.mark.parametrize("many_runs", [fitting.MANY_RUNS, 60])
def test_the_harmful_line_of_a_proposal_is_dropped_and_the_helpful_one_kept(many_runs, monkeypatch):
    monkeypatch.setattr(fitting, "MANY_RUNS", many_runs)

    def act(added, task, rng, session):
        if task % 3 == 0 and "Check the date." not in added:
            session.observe_tool("book", {}, error="bad date")
            return "stuck"
        return "vague" if task % 5 == 1 and "Be brief." in added else "solved"

    bench = simulated(0, act, lambda request: adding(request, "Check the date.", "Be brief."))
    bench.evolve(600)
    assert bench.champion[PROMPT] == FIRST + "Check the date.\n"


def test_edits_that_hurt_only_together_are_not_both_kept():
    def act(added, task, rng, session):
        if task % 4 < 2 and f"E{task % 4}1" not in added:
            session.observe_tool("t", {}, error=f"E{task % 4}1")
            return "stuck"
        return "muddled" if task % 4 > 1 and "E01" in added and "E11" in added else "solved"

    def propose(request):
        return adding(request, f"Mind {re.search('E.1', request.evidence)[0]}.")

    bench = simulated(0, act, propose)
    bench.evolve(900)
    assert bench.promoted and bench.champion[PROMPT].count("Mind") == 1


def test_rewrites_of_one_passage_are_alternatives_and_the_better_one_wins():
    offers = ["You are a careless agent.\n", "You are a careful agent.\n", "You are a bot.\n"]

    def agent(texts, message, session):
        assert texts[PROMPT] in (FIRST, *offers)
        chance = 0.95 if "careful" in texts[PROMPT] else 0.4
        return "solved" if random.Random(session.seed).random() < chance else "stuck"

    waiting = iter(offers)
    board = [entry(f"t{n}") for n in range(12)]
    bench = MemoryBench({PROMPT: FIRST}, board, agent, lambda _: Proposal({PROMPT: next(waiting)}))
    bench.evolve(400, proposals=3)
    assert bench.champion[PROMPT] == offers[1]


def test_a_tool_renamed_in_two_files_is_never_run_half_renamed():
    texts = {PROMPT: "Use find to look things up.\n", "tools.md": "The tool find searches.\n"}

    def agent(texts, message, session):
        assert len({"order_search" in text for text in texts.values()}) == 1
        return "solved" if "order_search" in texts[PROMPT] else "stuck"

    def propose(request):
        return Proposal({id: t.replace("find", "order_search") for id, t in request.texts.items()})

    bench = MemoryBench(texts, [entry(f"t{n}") for n in range(5)], agent, propose)
    bench.evolve(200)
    assert bench.promoted and len(bench.history.edits) == 1


def test_a_small_gain_in_a_continuous_score_is_found():
    def act(added, task, rng, _):
        return rng.gauss(0.72 if "Cite sources." in added else 0.6, 0.05)

    lines = iter(["Be nice.", "Cite sources.", "Be quick."])
    bench = simulated(0, act, lambda request: adding(request, next(lines)))
    bench.evolve(800, proposals=3)
    assert "Cite sources." in bench.champion[PROMPT]
    effects = bench.history.all(SearchFinished)[-1].effects
    assert max(effect.value for effect in effects.values()) == pytest.approx(0.12, abs=0.07)


def test_the_proposer_is_told_what_was_tried_and_why_an_edit_was_refused():
    requests = []

    def propose(request):
        requests.append(request)
        return adding(request, "Greet {{name}} first." if len(requests) == 1 else "Be nice.")

    bench = simulated(0, lambda added, task, *_: "stuck" if task % 2 else "solved", propose)
    bench.evolve(400, proposals=4)
    outcomes = [item["outcome"] for item in requests[-1].history]
    assert any("placeholder {{name}}" in outcome for outcome in outcomes)
    assert any("+Be nice." in item["diff"] for item in requests[-1].history)
    assert len({request.seed for request in requests}) == len(bench.history.all(ProposalFinished))
    assert "agent: stuck" in requests[0].evidence and "agent: solved" in requests[0].evidence
