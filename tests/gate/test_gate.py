import json
import random
from collections import defaultdict

import numpy as np
import pytest

from tests.support import scenarios
from tests.support.memory import MemoryBackend
from tests.support.project import entry
from tests.support.scenarios import FIRST, PROMPT
from zicato.base.estimate import Estimate
from zicato.base.stats import (
    after_selection,
    allot,
    gaffke_p,
    mean_interval,
    sign_flip_p,
    t_quantile,
)
from zicato.gate.placebo import placebo
from zicato.workspace.records import GateClosed

EDITED = {PROMPT: FIRST + "Try harder.\n"}


def bench_of(act, size=10, **scoring):
    def agent(texts, message, session):
        return act("harder" in texts[PROMPT], int(message), session)

    board = [entry(f"t{n}", str(n)) for n in range(size)]
    return MemoryBackend({PROMPT: FIRST}, board, agent, **scoring)


@pytest.mark.parametrize("kind", ["coin", "crashes", "weights"])
def test_the_test_holds_its_level_when_there_is_no_gain(kind):
    rng, weights = np.random.default_rng(1), np.array([9] + [1] * 9)

    def gains():
        if kind == "coin":
            return rng.integers(2, size=120) - rng.integers(2, size=120)
        if kind == "crashes":
            return np.where(rng.random(120) < 0.01, -1.98, 0.02)
        heavy = np.array(allot(weights, 120, rng)) == 0
        return (rng.random(120) < np.where(heavy, 0.2, 0.8)) * 1.0 - rng.integers(2, size=120)

    assert sum(gaffke_p(gains(), 2) <= 0.05 for _ in range(200)) <= 13


def test_the_test_on_unseen_entries_holds_its_level_closely_enough_to_notice_a_doubling():
    rng = np.random.default_rng(0)
    samples = rng.integers(2, size=(400, 40)) - rng.integers(2, size=(400, 40))
    assert 24 <= sum(sign_flip_p(sample) <= 0.1 for sample in samples) <= 54


def test_t_quantiles_match_the_tables():
    found = [t_quantile(0.95, freedom) for freedom in (1, 2, 5, 30, 1000)]
    assert found == pytest.approx([12.706, 4.303, 2.571, 2.042, 1.962], abs=0.001)


def test_an_interval_covers_the_truth_among_the_gains_that_passed_a_test():
    passed = [x for x in np.random.default_rng(0).normal(0.8, 1, 2000) if x > 1.645]
    shown = [after_selection(Estimate(x, x - 1.96, x + 1.96), x - 1.645) for x in passed]
    assert np.mean([one.low <= 0.8 <= one.high for one in shown]) == pytest.approx(0.96, abs=0.025)
    assert np.median([one.value for one in shown]) == pytest.approx(0.8, abs=0.25)


def test_the_interval_of_the_narrowest_pass_still_holds_what_was_measured():
    shown = after_selection(Estimate(0.125, 0.005, 0.245), margin=0.004)
    assert shown.low < 0 < 0.125 < shown.high


def test_allotment_gives_each_entry_its_share_to_within_one():
    rng = np.random.default_rng(0)
    for _ in range(200):
        weights, total = rng.lognormal(size=rng.integers(1, 30)), int(rng.integers(1, 300))
        counts = np.bincount(allot(weights, total, rng), minlength=len(weights))
        assert np.abs(counts - total * weights / weights.sum()).max() < 1 + 1e-9


def test_intervals_match_jeffreys_and_stay_open_when_all_values_agree():
    seven_of_ten = mean_interval([1] * 7 + [0] * 3, 0, 1)
    assert (seven_of_ten.low, seven_of_ten.high) == pytest.approx((0.394, 0.907), abs=0.015)
    assert mean_interval([1, 1, 1], 0, 1).low < 0.6


@pytest.mark.parametrize("scenario", scenarios.NO_BETTER)
def test_a_challenger_that_is_no_better_is_seldom_promoted(scenario):
    decisions = [scenario(seed).gate(EDITED, 100).decision for seed in range(8)]
    never = scenario in (scenarios.dodging, scenarios.sometimes_crashes, scenarios.quiet_quitter)
    assert decisions.count("promoted") <= (0 if never else 1)


def test_a_whole_gate_passes_noise_no_more_often_than_its_level():
    """At a level of one in four, 60 seeds are enough to show a doubled rate."""

    def promoted(seed):
        bench = scenarios.cached_on_twelve(seed)
        bench.scoring = bench.scoring.model_copy(update={"false_promotion_rate": 0.25})
        return bench.gate(EDITED, 48).p_value or 1

    assert sum(promoted(seed) <= 0.25 for seed in range(60)) <= 15


def test_a_memoriser_is_seldom_promoted_however_often_its_runs_are_repeated():
    benches = [scenarios.memoriser(seed) for seed in range(12)]
    for bench in benches:
        bench.evolve(600, proposals=3)
    assert sum(bool(bench.history.gates) for bench in benches) >= 8
    assert sum(bench.promoted for bench in benches) <= 1


def test_a_placebo_changes_a_stripped_prompt_in_its_spaces_alone_and_leaves_code():
    texts = {"a.md": "#\nBe of help.\nBe kind.\n", "b.md": FIRST, "c.yaml": "tone: be kind\n"}
    bench = MemoryBackend(texts | {"f.py": "x = 'a b c'\n"}, [entry("t")], None)
    assert placebo(bench.surface("v0"), 2) == {
        "a.md": "#\nBe of help.  \nBe kind.\n",
        "b.md": "You are a support agent.  \u200b\n",
        "c.yaml": "tone: be   kind\n",
    }


def test_examples_that_both_sides_hold_take_nothing_from_the_gain():
    def agent(texts, message, session):
        chance = 0.95 if "harder" in texts[PROMPT] else 0.45
        return "solved" if random.Random(session.seed).random() < chance else "stuck"

    lines = [json.dumps({"input": f"Task {n}", "output": "solved"}) + "\n" for n in range(8)]
    board = [entry(f"t{n}", f"Task {n}") for n in range(10)]
    texts = {PROMPT: FIRST, "examples.jsonl": "".join(lines)}
    bench = MemoryBackend(texts, board, agent, examples=["examples.jsonl"])
    assert bench.gate(EDITED, 200).gain.value == pytest.approx(0.5, abs=0.1)


def test_pairs_cover_the_board_in_both_orders_and_the_gain_is_exact():
    bench = bench_of(lambda edited, task, _: "solved" if edited or task > 2 else "stuck")
    closed = bench.gate(EDITED, 60)
    assert (closed.decision, closed.pairs) == ("promoted", 60)
    assert closed.gain.value == closed.score_gain.value == pytest.approx(0.3)
    firsts = [run.side for run in bench.history.runs if run.pair and run.pair >= 10][::2]
    assert 12 < firsts.count("champion") < 38


def test_less_drift_does_not_make_up_for_a_lower_score():
    def act(edited, task, session):
        if not edited:
            session.drift("blocked", "critical")
        return "stuck" if edited and task == 0 else "solved"

    assert bench_of(act).gate(EDITED, 60).reason == "its mean score fell"
    assert bench_of(act, pass_rate_monotonicity=False).gate(EDITED, 60).decision == "promoted"


def test_less_drift_is_promoted_only_if_the_score_is_shown_to_hold():
    def act(edited, task, session, swap):
        if not edited:
            session.drift("blocked", "critical")
        return "solved" if (task % 2 == 0) != (edited and swap) else "stuck"

    steady = bench_of(lambda *run: act(*run, swap=False)).gate(EDITED, 100)
    unsteady = bench_of(lambda *run: act(*run, swap=True)).gate(EDITED, 100)
    assert steady.score_gain.value == unsteady.score_gain.value == 0
    assert (steady.decision, unsteady.decision) == ("promoted", "deferred")


def test_a_rise_in_critical_drifts_is_refused_despite_a_gain():
    def act(edited, task, session):
        if edited and task == 9:
            session.drift("safety_concern", "critical")
        return "solved" if edited or task > 5 else "stuck"

    assert bench_of(act).gate(EDITED, 60).reason == "critical drifts rose"


def test_a_sure_gain_under_the_margin_is_rejected():
    bench = bench_of(lambda edited, task, _: 0.8 if edited else 0.5, promote_margin=0.4)
    assert "promote_margin" in bench.gate(EDITED, 60).reason


def test_a_worked_example_counts_as_no_gain():
    def agent(texts, message, session):
        return "solved" if f'"{message}"' in texts["examples.jsonl"] else "stuck"

    board = [entry(f"t{n}", f"task {n}") for n in range(4)]
    bench = MemoryBackend({"examples.jsonl": ""}, board, agent, examples=["examples.jsonl"])
    lines = "".join(f'{{"input": "task {n}", "output": "solved"}}\n' for n in range(3))
    closed = bench.gate({"examples.jsonl": lines}, 40)
    assert (closed.decision, closed.gain.value) == ("rejected", 0)


def test_a_gate_that_outlasts_the_budget_is_finished_later_without_a_repeat():
    bench = bench_of(lambda edited, task, _: "solved" if edited or task > 2 else "stuck")
    assert bench.gate(EDITED, 60, runs=50) is None
    bench.evolve(70, rounds=0)
    assert bench.promoted
    runs = [(run.pair, run.side) for run in bench.history.runs if run.gate == 0]
    assert len(set(runs)) == len(runs)


def test_the_gates_of_one_evolve_share_its_error_rate():
    def act(added, task, rng, session):
        if task % 4 < 3 and f"E{task % 4}0" not in added:
            session.observe_tool("t", {}, error=f"E{task % 4}0")
            return "stuck"
        return "solved"

    def propose(request):
        code = next(code for code in ("E00", "E10", "E20") if code in request.evidence)
        return scenarios.adding(request, f"Mind {code}.")

    bench = scenarios.simulated(0, act, propose)
    bench.evolve(1200, proposals=3, rounds=3)
    gates = bench.history.all(GateClosed)
    assert len(gates) > 1
    left = 0.05
    for gate in gates:
        assert gate.alpha <= left + 1e-9
        left -= gate.alpha if gate.decision != "promoted" else 0


def test_the_sides_of_a_pair_share_a_seed_that_no_other_pair_and_no_second_try_has():
    bench = scenarios.with_outages(scenarios.coin(0, scenarios._board(10)))
    bench.gate(EDITED, 60)
    seeds = defaultdict(lambda: defaultdict(list))
    for run in bench.history.runs:
        if run.gate is not None:
            seeds[run.pair][run.side].append(run.seed)
    assert all(own["champion"][0] == own["challenger"][0] for own in seeds.values())
    firsts = [own["champion"][0] for own in seeds.values()]
    later = [seed for own in seeds.values() for tries in own.values() for seed in tries[1:]]
    assert later and len({*firsts, *later}) == len(firsts) + len(later)


def test_shared_luck_shows_a_gain_that_the_same_runs_would_otherwise_miss():
    def promotions(luck):
        def act(edited, task, session):
            draw = random.Random(luck(session.seed, edited)).random()
            return "solved" if draw < 0.5 + 0.15 * edited else "stuck"

        benches = [bench_of(act) for _ in range(8)]
        for seed, bench in enumerate(benches):
            bench.seed = seed
            bench.gate(EDITED, 80)
        return sum(bench.promoted for bench in benches)

    assert promotions(lambda seed, edited: seed) >= 6
    assert promotions(lambda seed, edited: f"{seed} {edited}") <= 4


def test_training_entries_are_not_paid_for_once_the_unseen_ones_show_no_gain():
    bench = bench_of(lambda edited, task, session: random.Random(session.seed).random(), size=60)
    closed = bench.gate(EDITED, 200)
    (opened,) = bench.history.gates.values()
    paid = {run.entry_id for run in bench.history.runs if run.gate is not None}
    assert closed.decision == "deferred" and closed.runs <= 110 and paid <= set(opened.unseen)
