import random

import pytest

from tests.support.memory import MemoryBackend
from tests.support.project import entry
from zicato import InvalidInput, Proposal
from zicato.workspace.records import GateClosed

TEXTS = {
    "prompt.md": "Route it.\n\nThe firm is old and has many branches.\n",
    "m.yaml": "model: big\n",
}
CHEAP = {"m.yaml": "model: mini\n"}


def bench_of(chances, proposal=CHEAP, seed=0, prices=(17e-6, 1e-6), **scoring):
    def agent(texts, message, session):
        is_mini = "mini" in texts["m.yaml"]
        tokens = len(texts["prompt.md"].split())
        if prices:
            price = prices[is_mini]
            session.record_usage(tokens, 1, usd=price and tokens * price)
        return "solved" if random.Random(session.seed).random() < chances[is_mini] else "stuck"

    def propose(request):
        bench.requests.append(request)
        return Proposal(proposal)

    board = [entry(f"t{n}", f"Task {n}") for n in range(60)]
    bench = MemoryBackend(TEXTS, board, agent, propose, seed=seed, objective="cost", **scoring)
    bench.requests = []
    return bench


def test_a_model_that_is_as_good_and_far_cheaper_is_promoted():
    bench = bench_of((1, 1))
    assert "it costs 94% less, and its score is within 5 points" in bench.evolve(1200).detail
    (gate,) = bench.history.all(GateClosed)
    assert gate.champion_cost.usd / gate.challenger_cost.usd == pytest.approx(17)
    assert "1.0 calls, 10 tokens in" in bench.requests[0].evidence
    assert "lower cost" in bench.requests[0].goal


def test_a_shorter_prompt_is_promoted_on_a_noisy_agent():
    bench = bench_of((0.9, 0.9), {"prompt.md": "Route it.\n"}, score_margin=0.15)
    bench.evolve(1200)
    assert bench.champion["prompt.md"] == "Route it.\n"


def test_a_cheaper_model_that_falls_by_the_margin_is_seldom_promoted():
    benches = [bench_of((0.9, 0.75), seed=seed, score_margin=0.15) for seed in range(20)]
    assert sum(bench.gate(CHEAP, 80).decision == "promoted" for bench in benches) <= 2


def test_a_model_with_no_price_does_not_pass_for_free():
    bench = bench_of((1, 1), prices=(17e-6, None))
    bench.evolve(400)
    assert not bench.promoted and "has no price" in bench.notes[0]


def test_an_agent_whose_cost_is_not_seen_is_an_error():
    with pytest.raises(InvalidInput, match="record_usage"):
        bench_of((1, 1), prices=None).evolve(400)
