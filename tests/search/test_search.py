import asyncio
import random
import re

import pytest

from tests.benchmarks.arena import acting
from tests.benchmarks.arena.run_zicato import bench_for
from tests.benchmarks.arena.world import FAMILIES, World
from tests.support import scenarios
from tests.support.memory import MemoryBackend
from tests.support.project import entry
from tests.support.scenarios import FIRST, PROMPT, adding, simulated
from zicato import Proposal, ZicatoError
from zicato.base.events import Usage
from zicato.workspace.records import ChampionChanged, GateOpened, ProposalFinished, Unproven


def test_it_gains_in_the_arena_within_its_caps_and_never_shows_a_held_out_entry():
    world = World(FAMILIES["agent"], 101)
    bench, shown = bench_for(world), []
    propose = bench.propose
    bench.propose = lambda request: shown.append(repr(request)) or propose(request)
    bench.evolve(1056, 48)
    assert world.true_score(bench.champion) > world.true_score(world.seed_texts) + 0.15
    assert bench.budget.runs <= 1056 and len(shown) <= 48

    unseen = set(bench.history.all(GateOpened)[0].unseen)
    assert len(unseen) == 30 and unseen > bench.board.holdout(0.2)
    assert not any(run.entry_id in unseen for run in bench.history.runs if run.gate is None)
    quoted = {f"ticket_{task}" for task in re.findall(r"Ticket (\d+)", "".join(shown))}
    assert quoted and not quoted & unseen


@pytest.mark.parametrize("family", ["null", "toxic"])
def test_where_no_edit_helps_next_to_nothing_is_promoted(family):
    benches = [bench_for(World(FAMILIES[family], seed)) for seed in range(3)]
    for bench in benches:
        bench.evolve(*acting.caps(400))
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


def test_the_result_is_the_same_however_long_each_proposal_takes_and_waiting_costs_no_run():
    def evolve(delay):
        bench = bench_for(World(FAMILIES["small"], 3))
        context = bench.context(300, proposals=12)

        async def slow(request):
            before = bench.budget.runs
            for _ in range(delay(request.seed)):
                await asyncio.sleep(0)
            assert bench.budget.runs == before
            return bench.propose(request)

        context.proposers = {"slow": slow}
        bench.play(context)
        return bench.best, [(run.entry_id, run.edits, run.loss) for run in bench.history.runs]

    quick = evolve(lambda seed: 0)
    assert "tactic" in str(quick[0]) and quick == evolve(lambda seed: seed % 97)


def topics(size=150, broken=()):
    """A steady agent. Each of ten topics passes once the prompt names it; two never do."""

    def act(added, task, rng, _):
        if task % 10 in broken and "Be terse." in added:
            return "vague"
        return (
            "solved" if task % 10 < 3 or (task % 10 < 8 and WORDS[task % 10] in added) else "stuck"
        )

    def propose(request):
        rules = [f"Handle {word} with care." for word in WORDS[3:8]] + ["Be terse."] * bool(broken)
        return adding(request, *(rule for rule in rules if rule not in request.texts[PROMPT]))

    board = [entry(f"t{n}", f"Task {n}") for n in range(size)]
    return simulated(0, act, propose, board)


WORDS = ["bills", "cards", "cash", "fees", "fraud", "loans", "rates", "refunds", "taxes", "travel"]


def test_a_bold_revision_is_kept_whole_and_a_steady_agent_repeats_only_a_few_runs():
    bench = topics()
    stop = bench.evolve(1200)
    assert all(word in bench.champion[PROMPT] for word in WORDS[3:8])
    assert "flattened" in stop.detail and bench.budget.runs < 340
    history = bench.history
    runs = [(history.version(run.candidate, run.edits), run.entry_id) for run in history.runs]
    assert len(runs) - len(set(runs)) == 12


def test_the_one_part_of_a_bold_revision_that_breaks_entries_is_pruned():
    bench = topics(broken=(0, 1))
    bench.evolve(1200)
    assert "refunds" in bench.champion[PROMPT] and "terse" not in bench.champion[PROMPT]


def test_revisions_of_code_build_on_each_other():
    def agent(texts, message, session):
        names = {}
        exec(texts["f.py"], names)
        return "solved" if int(message.split()[1]) % 4 <= names["LEVEL"] else "stuck"

    def propose(request):
        return Proposal({"f.py": f"LEVEL = {int(request.texts['f.py'].split()[-1]) + 1}\n"})

    board = [entry(f"t{n}", f"Task {n}") for n in range(60)]
    bench = MemoryBackend({"f.py": "LEVEL = 0\n"}, board, agent, propose)
    bench.evolve(600)
    assert bench.champion["f.py"] == "LEVEL = 3\n"


def test_a_request_shows_every_failure_that_fits_and_what_the_leader_broke():
    requests = []
    bench = topics(60, broken=(0,))
    propose = bench.propose
    bench.propose = lambda request: requests.append(request) or propose(request)
    context = bench.context(300)
    failing = [e for e in context.partition.training if int(e.id[1:]) % 10 >= 3]
    bench.play(context)
    assert all(f"user: {entry.input}\nagent: stuck" in requests[0].evidence for entry in failing)
    assert re.search(r"it repaired \d+ tasks and broke \d", requests[-1].evidence)
    assert re.match(r"repaired \d+ and broke \d+ of 30", requests[-1].history[0]["outcome"])

    requests.clear()
    bench = topics(600)
    bench.propose = requests.append
    context = bench.context(1200)
    context.evidence_tokens = 1000
    bench.play(context)
    assert 3500 < len(requests[0].evidence) < 5000


def test_an_unproven_leader_is_left_as_a_generation_with_what_would_prove_it():
    bench = scenarios.one_of_seven(0)
    bench.evolve(50)
    (left,) = bench.history.all(Unproven)
    assert not bench.promoted and "Check the date." in bench.best[PROMPT]
    assert left.gain.value == pytest.approx(1 / 7, abs=0.04) and "--max-runs" in left.to_prove


def test_it_goes_on_proposing_after_many_nights_of_useless_edits():
    bench = scenarios.coin(0, [entry(f"t{n}", f"Task {n}") for n in range(20)])
    for _ in range(5):
        gates = len(bench.history.gates)
        bench.evolve(150)
        assert bench.budget.proposals or len(bench.history.gates) > gates


def test_a_cache_that_ignores_the_prompt_is_named():
    bench = simulated(0, lambda added, task, *_: "stuck" if task % 2 else "solved")
    assert "response cache" in bench.evolve(600).detail


def test_a_fall_is_noticed_and_old_runs_are_no_longer_pooled_with_new_ones():
    chance = [1.0]
    bench = simulated(0, lambda added, task, rng, _: scenarios._passing(chance[0], rng), None)
    for _ in range(3):
        bench.evolve(200)
    assert not bench.history.all(ChampionChanged)
    chance[0] = 0.6
    assert bench.evolve(200).reason != "nothing_to_fix"
    (fall,) = bench.history.all(ChampionChanged)
    assert fall.regressed and fall.score_before == 1 and fall.score_after < 0.8
    assert all(run.run_id >= fall.first_run for run in bench.history.current_runs())


def test_a_costly_proposer_leaves_half_of_the_dollars_for_runs():
    def propose(request):
        bench.budget.charge(Usage(role="proposer", usd=1.0))
        return adding(request, f"Follow habit {request.seed}.")

    bench = simulated(0, lambda added, task, *_: "stuck" if task % 2 else "solved", propose)
    bench.evolve(1200)
    assert bench.budget.usd == 5


def test_the_harmful_line_of_a_proposal_is_dropped_and_the_helpful_one_kept():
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
        assert texts[PROMPT].rstrip(" \u200b\n") + "\n" in (FIRST, *offers)
        chance = 0.95 if "careful" in texts[PROMPT] else 0.4
        return "solved" if random.Random(session.seed).random() < chance else "stuck"

    waiting = iter(offers)
    board = [entry(f"t{n}") for n in range(12)]
    bench = MemoryBackend(
        {PROMPT: FIRST}, board, agent, lambda _: Proposal({PROMPT: next(waiting)})
    )
    bench.evolve(400, proposals=3)
    assert bench.champion[PROMPT] == offers[1]


def test_a_tool_renamed_in_two_files_is_never_run_half_renamed():
    texts = {PROMPT: "Use find to look things up.\n", "tools.md": "The tool find searches.\n"}

    def agent(texts, message, session):
        assert len({"order_search" in text for text in texts.values()}) == 1
        return "solved" if "order_search" in texts[PROMPT] else "stuck"

    def propose(request):
        return Proposal({id: t.replace("find", "order_search") for id, t in request.texts.items()})

    bench = MemoryBackend(texts, [entry(f"t{n}") for n in range(5)], agent, propose)
    bench.evolve(200)
    assert bench.promoted and len(bench.history.edits) == 1


def test_a_small_gain_in_a_continuous_score_is_found():
    def act(added, task, rng, _):
        return rng.gauss(0.72 if "Cite sources." in added else 0.6, 0.05)

    lines = iter(["Be nice.", "Cite sources.", "Be quick."])
    bench = simulated(0, act, lambda request: adding(request, next(lines)))
    bench.evolve(800, proposals=3)
    assert "Cite sources." in bench.champion[PROMPT]
    assert max(e.value for e in bench.history.effects.values()) == pytest.approx(0.12, abs=0.07)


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


def test_small_nights_on_a_noisy_agent_add_their_pairs_up_to_a_promotion():
    def act(added, task, rng, _):
        return scenarios._passing(0.75 if added else 0.55, rng)

    bench = simulated(2, act, lambda request: adding(request, *WORDS[:6]), scenarios._board(12))
    while not bench.promoted and len(bench.history.gates) < 6:
        bench.evolve(110)
    first, *_, last = bench.history.gates.values()
    assert bench.promoted and len(last.reused) >= len(first.pairs) // 2


def test_one_unlucky_pass_of_a_chaotic_agent_does_not_cost_it_its_gate():
    bench = bench_for(World(FAMILIES["repeatable"], 107))
    bench.evolve(*acting.caps(600))
    assert bench.history.gates and not bench.history.open_gate
