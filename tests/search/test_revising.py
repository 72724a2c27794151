import asyncio
import json
import random

import pytest

from tests.support.memory import MemoryBackend
from tests.support.project import entry
from tests.support.scenarios import FIRST, PROMPT, adding, simulated
from zicato import Proposal
from zicato.experiment.candidates import CHAMPION, Candidates
from zicato.experiment.outcomes import Outcomes
from zicato.proposing.asking import Asking
from zicato.proposing.examples import MORE, OF_EACH_KIND
from zicato.search.racing import race, race_runs
from zicato.workspace.records import LeaderChosen, ProposalStarted, Unproven

EXAMPLES = "examples.jsonl"
LABELS = ["cash", "card", "loan", "fees", "rate"]


def raced(seed, chances):
    """The winner's chance and the runs spent, where a text passes a fixed share of the tasks."""

    def act(added, task, *_):
        chance = float(added.split()[1]) if added else 0.5
        return "solved" if random.Random(f"{seed} {added} {task}").random() < chance else "stuck"

    offers = iter(chances)
    board = [entry(f"t{n}", f"Task {n}") for n in range(120)]
    bench = simulated(seed, act, lambda request: adding(request, f"Pass {next(offers)}"), board)
    context = bench.context(2000)
    outcomes = Outcomes(context, Candidates(context))
    sample = context.partition.training

    async def play():
        await outcomes.fill([CHAMPION], sample)
        drafts = await Asking(outcomes).revisions(CHAMPION, len(chances), whole=True)
        return await race(outcomes, CHAMPION, [draft.candidate for draft in drafts], sample)

    winner = asyncio.run(play())
    return winner and float(winner.texts[PROMPT].split()[-1]), bench.budget.runs - len(sample)


@pytest.mark.parametrize("seed", range(4))
def test_a_race_finds_a_clear_winner_within_its_price_and_drops_a_clear_loser_early(seed):
    chances = [0.45, 0.95, 0.5, 0.55, 0.4][: seed + 2]
    winner, runs = raced(seed, chances)
    assert winner == 0.95 and runs <= race_runs(len(chances), 60)
    winner, runs = raced(seed, [0.05])
    assert winner is None and runs <= 20


def labelling(agent, propose=None):
    words = "please tell me all that you can about my"
    tasks = [f"{words[: n % 7 * 6]} {LABELS[n % 5]} {n}" for n in range(150)]
    board = [
        entry(f"t{n}", task, LABELS[n % 5], expected=LABELS[n % 5]) for n, task in enumerate(tasks)
    ]

    def answer(texts, message, session):
        examples = [json.loads(line) for line in texts[EXAMPLES].splitlines()]
        label, number = message.split()[-2:]
        return label if agent(texts[PROMPT], examples, int(number)) else "unsure"

    texts = {PROMPT: FIRST, EXAMPLES: ""}
    return MemoryBackend(texts, board, answer, propose, examples=[EXAMPLES])


def long_rules(request):
    rules = "".join(f"Follow habit {word} {request.seed % 97}.\n" for word in LABELS)
    return Proposal({PROMPT: FIRST + rules})


def test_a_few_short_examples_run_in_the_first_race_and_beat_a_prompt_that_confuses():
    def agent(prompt, examples, task):
        return task % 4 == 0 or ("habit" not in prompt and 10 <= len(examples) <= 20)

    bench = labelling(agent, long_rules)
    bench.evolve(400)
    examples = [json.loads(line) for line in bench.champion[EXAMPLES].splitlines()]
    assert bench.champion[PROMPT] == FIRST and len(bench.history.all(LeaderChosen)[0].drafts) == 4
    assert sorted(example["output"] for example in examples) == sorted(LABELS * 3)
    lengths = [len(entry.input) for entry in bench.board.entries]
    assert sum(len(example["input"]) for example in examples) / 15 < 0.8 * sum(lengths) / 150


def test_examples_that_keep_losing_are_offered_ever_more_seldom():
    def propose(request):
        step = request.texts[PROMPT].count("Step") // 5 + 1
        return adding(request, *(f"Step {step} concerns {word}." for word in LABELS))

    def agent(prompt, examples, task):
        return not examples and task % 11 < prompt.count("Step") // 5 + 1

    bench = labelling(agent, propose)
    bench.evolve(3000)
    asked = "".join(started.proposer[0] for started in bench.history.all(ProposalStarted))
    assert asked.startswith("ttte" + "tee" + "ttee" + "ttttee")


def test_what_a_small_budget_cannot_search_stays_unseen_for_the_gate():
    bench = labelling(lambda prompt, examples, task: task % 4 == 0 or "habit" in prompt, long_rules)
    bench.evolve(300)
    opened = bench.history.gates[0]
    searched = {run.entry_id for run in bench.history.runs if run.gate is None}
    assert len(opened.unseen) > 100 and searched.isdisjoint(opened.unseen) and bench.promoted


def test_a_part_that_breaks_more_than_it_repairs_goes_and_the_gate_presumes_no_run():
    rules = {"bills": (range(4), ()), "cards": ((4,), (17, 18)), "cash": ((5, 6), (19,))}

    def act(added, task, *_):
        held = [effects for word, effects in rules.items() if word in added]
        is_repaired = any(task % 20 in repairs for repairs, _ in held)
        is_broken = any(task % 20 in breaks for _, breaks in held)
        return "solved" if (task % 20 > 9 or is_repaired) and not is_broken else "stuck"

    def propose(request):
        words = [word for word in [*rules, "fees", "loans"] if word not in request.texts[PROMPT]]
        return adding(request, *(f"Handle {word} with care." for word in words))

    bench = simulated(0, act, propose, [entry(f"t{n}", f"Task {n}") for n in range(100)])
    bench.evolve(600, proposals=1)
    assert [word for word in rules if word in bench.champion[PROMPT]] == ["bills", "cash"]
    opened = bench.history.gates[0]
    own = [run for run in bench.history.gate_runs(opened) if run.side == "challenger"]
    assert {run.edits for run in own} == {bench.history.generations[opened.challenger].edits}
    assert len({run.entry_id for run in own}) == 100


def test_a_first_draft_that_breaks_as_much_as_it_repairs_is_revised_and_not_begun_anew():
    def act(added, task, *_):
        passes = task % 10 < 5 if "bills" not in added else task % 10 > 4 or "Mend" in added
        return "solved" if passes and task % 20 != 19 else "stuck"

    def propose(request):
        if "passed with the original texts" in request.evidence:
            return adding(request, "Mend what broke.")
        return adding(request, *(f"Handle {word} with care." for word in [*LABELS, "bills"]))

    bench = simulated(0, act, propose, [entry(f"t{n}", f"Task {n}") for n in range(100)])
    bench.evolve(600, proposals=4)
    assert not bench.history.all(LeaderChosen)[0].edits
    assert "bills" in bench.champion[PROMPT] and "Mend" in bench.champion[PROMPT]


@pytest.mark.parametrize("is_asked_for", [True, False])
def test_a_small_edit_gets_its_trial_although_it_names_none_of_many_modes(is_asked_for):
    words = [*LABELS, "bond", "debt", "gold"]

    def agent(texts, message, session):
        right = int(message.split()[1]) % 8
        is_mended = "Go slowly." in texts[PROMPT] and right == 0
        luck = random.Random(f"{session.seed} {texts}").random()
        return words[right] if is_mended or luck < 0.2 else words[right - 1]

    def propose(request):
        is_time = ("one failure mode" in request.goal) == is_asked_for
        if is_time and (not is_asked_for or "'cash', got" in request.evidence[:200]):
            return adding(request, "Go slowly.")
        return adding(request, f"Follow habit {request.seed}.")

    board = [entry(f"t{n}", f"Task {n}", words[n % 8], expected=words[n % 8]) for n in range(16)]
    bench = MemoryBackend({PROMPT: FIRST}, board, agent, propose)
    bench.evolve(500, proposals=14)
    assert "Go slowly." in bench.best[PROMPT]


def test_an_agent_that_looks_up_its_examples_keeps_getting_more_of_them():
    def agent(prompt, examples, task):
        return any(int(example["input"].split()[-1]) % 25 == task % 25 for example in examples)

    bench = labelling(agent)
    bench.evolve(1500)
    hypotheses = [record.hypothesis for record in bench.history.edits.values()]
    assert MORE in hypotheses and len(bench.champion[EXAMPLES].splitlines()) > 30
    assert OF_EACH_KIND not in hypotheses[hypotheses.index(MORE) :]


def test_a_noisy_tie_that_measures_worse_is_not_called_better_than_a_proven_champion():
    def act(added, task, rng, _):
        return "solved" if rng.random() < (0.8 if added else 0.3) else "stuck"

    def propose(request):
        return adding(request, *(f"Follow habit {word} {request.seed}." for word in LABELS))

    for seed in range(4):
        bench = simulated(seed, act, propose, [entry(f"t{n}", f"Task {n}") for n in range(12)])
        bench.evolve(200)
        bench.evolve(100, proposals=1)
        left = [one for one in bench.history.all(Unproven) if one.champion != "v0"]
        assert bench.promoted and all(one.gain.value >= 0 for one in left if one.basis == "search")
