"""The gate: a challenger meets the champion on fresh pairs of runs, planned before any is made."""

from collections.abc import Iterator

import numpy as np

from zicato.concurrency import map_limited
from zicato.runner.budget import OutOfBudget
from zicato.runner.engine import Job, seed_for
from zicato.search.candidates import held_examples
from zicato.search.lab import Lab
from zicato.search.search import Finding
from zicato.search.verdict import NO_BETTER, decide, hopeless
from zicato.stats import allot
from zicato.workspace.records import GateClosed, GateOpened, Generation, RunFinished, Side

SIDES: tuple[Side, Side] = ("champion", "challenger")


def open_gate(lab: Lab, finding: Finding, pairs: int, alpha: float) -> GateOpened:
    """Make the finding the next generation, and fix the gate's plan."""
    history, entries = lab.history, lab.board.entries
    records = [history.edits[id] for id in finding.edits]
    name, texts = f"v{len(history.generations)}", finding.texts
    hypotheses = "\n".join(dict.fromkeys(f"- {record.hypothesis}" for record in records))
    commit = lab.bench.commit(
        name, history.champion, lab.champion.files(texts), f"{name}\n\n{hypotheses}"
    )
    gate = GateOpened(
        number=len(history.all(GateOpened)),
        champion=history.champion,
        challenger=name,
        alpha=alpha,
        pairs=tuple(entries[row].id for row in allot([e.weight for e in entries], pairs, lab.rng)),
        quoted=tuple(sorted({id for record in records for id in record.quoted})),
        examples=tuple(sorted(held_examples(lab.champion, lab.board, texts))),
    )
    lab.bench.record(
        Generation(name=name, commit=commit, parent=history.champion, edits=finding.edits)
    )
    lab.bench.record(gate)
    return gate


def runs_owed(lab: Lab, gate: GateOpened) -> int:
    return 2 * len(gate.pairs) - len(_measured(_runs(lab, gate)))


async def run_gate(lab: Lab, gate: GateOpened, alpha: float) -> GateClosed | None:
    """Run what is missing, and decide. None: the budget ran out, and the gate stays open."""
    if not _runs(lab, gate) and (failure := await lab.bench.regression_failure(gate.challenger)):
        return _reject(lab, gate, alpha, failure)
    cut_short = given_up = False

    async def measure(job: Job) -> None:
        nonlocal cut_short
        try:
            await lab.bench.measure(job)
        except OutOfBudget:
            cut_short = True

    def jobs() -> Iterator[Job]:
        nonlocal given_up
        for number, job in enumerate(_jobs(lab, gate)):
            if number % max(20, len(gate.pairs) // 5) == 0:
                given_up = given_up or hopeless(gate, _runs(lab, gate))
            if given_up or cut_short:
                return
            yield job

    for _ in range(2):  # a second chance for runs that an outage or a judge's bad reply took
        await map_limited(measure, jobs(), lab.slots)
    runs = _runs(lab, gate)
    if given_up:
        return _reject(lab, gate, alpha, NO_BETTER)
    if cut_short:
        return None
    lab.bench.record(closed := decide(gate, runs, lab.board, lab.scoring, alpha))
    return closed


def _reject(lab: Lab, gate: GateOpened, alpha: float, reason: str) -> GateClosed:
    closed = decide(gate, _runs(lab, gate), lab.board, lab.scoring, alpha)
    lab.bench.record(closed := closed.model_copy(update={"decision": "rejected", "reason": reason}))
    return closed


def _runs(lab: Lab, gate: GateOpened) -> list[RunFinished]:
    return [run for run in lab.history.runs if run.gate == gate.number]


def _measured(runs: list[RunFinished]) -> set[tuple[int | None, Side | None]]:
    return {(run.pair, run.side) for run in runs if run.loss is not None}


def _jobs(lab: Lab, gate: GateOpened) -> Iterator[Job]:
    names = {"champion": gate.champion, "challenger": gate.challenger}
    overlays = {side: lab.overlay(lab.bench.surface(name)) for side, name in names.items()}
    edits = {"champion": (), "challenger": lab.history.generations[gate.challenger].edits}
    done = _measured(_runs(lab, gate))
    # A random order within each pair keeps a harness that drifts overnight from favouring a side.
    flips = np.random.default_rng(seed_for(lab.seed, lab.history.counter)).integers(
        2, size=len(gate.pairs)
    )
    for pair, entry_id in enumerate(gate.pairs):
        for side in SIDES[::-1] if flips[pair] else SIDES:
            if (pair, side) not in done:
                yield Job(
                    entry=lab.board.by_id[entry_id],
                    purpose="gate",
                    candidate=names[side],
                    edits=edits[side],
                    overlay=overlays[side],
                    gate=gate.number,
                    pair=pair,
                    side=side,
                )
