"""The real router with a scripted proposer, in memory: quick enough for many seeds.

    uv run --with gepa python -m tests.benchmarks.field.scripted BANKING77

For each failing message that it is shown, the proposer adds a few words to the description of the
right tool: words typical of that tool (`knowing`), or words of the message (`narrow`). All
optimisers pay 1 for a run and 3 for a proposal.
"""

import argparse
import functools
import multiprocessing
import os
import random
import re
from collections import Counter
from pathlib import Path
from statistics import fmean, stdev

os.environ["OPENBLAS_NUM_THREADS"] = "1"

from tests.benchmarks.field import tasks
from tests.support.memory import MemoryBackend
from tests.support.project import entry
from zicato import Proposal

BUDGET = 1200
PROPOSAL_COST = 3
CASES = {"knowing": 0.0, "narrow": 0.0, "knowing, noisy": 0.02}  # with the agent's noise
FILLER = 25  # the commonest words, which say nothing about any tool
POINT = "tools.md"


class Scripted:
    def __init__(self, task, case):
        self.narrow = case == "narrow"
        counts = {tool: Counter() for _, tool in task.board}
        for message, tool in task.spare:
            counts[tool].update(_words(message))
        self.filler = {word for word, _ in sum(counts.values(), Counter()).most_common(FILLER)}
        self.typical = {tool: [w for w, _ in own.most_common(30)] for tool, own in counts.items()}

    def revise(self, text, failures, rng):
        lines = dict(line.split(": ", 1) for line in text.splitlines())
        for tool, message in {tool: message for message, tool in failures}.items():
            source = _words(message) if self.narrow else self.typical[tool]
            known = self.filler.union(_words(lines[tool]))
            fresh = [word for word in dict.fromkeys(source) if word not in known][:8]
            added = rng.sample(fresh, min(len(fresh), 2 if self.narrow else 3))
            lines[tool] = ", ".join([lines[tool], *added])
        return "".join(f"{tool}: {description}\n" for tool, description in lines.items())


def with_zicato(task, proposer, seed):
    def agent(texts, message, session):
        return task.answer(texts, message, session.seed)

    def propose(request):
        failing = request.evidence.partition("that went well")[0]
        shown = [case for case in task.board if f"user: {case[0]}\n" in failing]
        rng = random.Random(request.seed)
        return Proposal({POINT: proposer.revise(request.texts[POINT], shown, rng)})

    board = [entry(f"m{n}", *case, expected=case[1]) for n, case in enumerate(task.board)]
    bench = MemoryBackend(task.files, board, agent, propose, seed=seed)
    proposals = BUDGET // 25
    bench.evolve(BUDGET - PROPOSAL_COST * proposals, proposals)
    return {"promoted": bench.champion, "best": bench.best}


def with_plain_loop(task, proposer, seed):
    """Five revisions on four fifths of the board, each kept unless it does worse."""
    rng = random.Random(seed)
    cases = task.board[: 4 * len(task.board) // 5]

    def failures(text):
        replies = [task.answer({POINT: text}, case[0], rng.getrandbits(32)) for case in cases]
        return [case for case, reply in zip(cases, replies, strict=True) if reply != case[1]]

    text = task.files[POINT]
    wrong = failures(text)
    for _ in range(5):
        revised = proposer.revise(text, wrong, rng)
        if len(still_wrong := failures(revised)) <= len(wrong):
            text = revised
            wrong = still_wrong
    return {"plain": {POINT: text}}


def with_gepa(task, proposer, seed):
    """At four times the budget. A deterministic agent's repeated runs are free."""
    import gepa

    rng = random.Random(seed)
    paid = set()
    proposals = []

    class Adapter:
        def evaluate(self, batch, candidate, capture_traces=False):
            scores = []
            for message, right in batch:
                luck = rng.getrandbits(32) if task.options["noise"] else 0
                paid.add((candidate[POINT], message, luck))
                scores.append(float(task.answer(candidate, message, luck) == right))
            return gepa.EvaluationBatch(scores, scores, batch if capture_traces else None)

        def make_reflective_dataset(self, candidate, batch, components):
            rows = zip(batch.trajectories, batch.scores, strict=True)
            return {POINT: [{"case": case} for case, score in rows if not score]}

        def propose_new_texts(self, candidate, dataset, components):
            proposals.append(candidate)
            failures = [row["case"] for row in dataset[POINT]]
            return {POINT: proposer.revise(candidate[POINT], failures, rng)}

        def log(self, message):
            pass

    def spent(state):
        return max(len(paid) + PROPOSAL_COST * len(proposals), state.i / 3) >= 4 * BUDGET

    half = len(task.board) // 2
    result = gepa.optimize(
        task.files,
        trainset=task.board[:half],
        valset=task.board[half:],
        adapter=Adapter(),
        stop_callbacks=spent,
        logger=Adapter(),
        seed=seed,
    )
    return {"GEPA 4x": result.best_candidate}


def gains(options, case, seed):
    task = tasks.route(options.data, seed)
    task.options = {"noise": CASES[case]}
    proposer = Scripted(task, case)
    optimisers = [with_zicato, with_plain_loop] + ([] if options.no_gepa else [with_gepa])
    start = task.accuracy({})
    found = [optimiser(task, proposer, seed) for optimiser in optimisers]
    return {name: task.accuracy(texts) - start for own in found for name, texts in own.items()}


def _words(text):
    return re.findall("[a-z']+", text.lower())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="see tasks.py")
    parser.add_argument("--seeds", type=int, default=12)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--no-gepa", action="store_true")
    options = parser.parse_args()
    seeds = range(options.first_seed, options.first_seed + options.seeds)
    rows = {}
    with multiprocessing.get_context("spawn").Pool() as pool:
        for case in CASES:
            rows[case] = pool.map(functools.partial(gains, options, case), seeds, chunksize=1)
    rows["all"] = [row for own in rows.values() for row in own]
    for case, own in rows.items():
        columns = {name: [row[name] for row in own] for name in own[0]}
        figures = [
            f"{name} {fmean(values):.1f} ± {stdev(values) / len(values) ** 0.5:.1f}"
            for name, values in columns.items()
        ]
        print(f"{case:16}{'   '.join(figures)}")


if __name__ == "__main__":
    main()
