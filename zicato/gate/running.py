"""The gate: a challenger meets the champion on pairs of runs, planned before any is made."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np

from zicato.base.concurrency import map_limited
from zicato.base.stats import allot
from zicato.contract.board import plain
from zicato.experiment.candidates import CHAMPION, Candidate, example_inputs
from zicato.experiment.outcomes import Outcomes
from zicato.gate.placebo import placebo
from zicato.gate.saving import SavingVerdict
from zicato.gate.verdict import LEAST_LOOK, Verdict
from zicato.runner.budget import OutOfBudget
from zicato.runner.engine import Job, seed_for
from zicato.workspace.records import Decision, GateClosed, GateOpened, RunFinished, Side

SIDES: tuple[Side, Side] = ("champion", "challenger")
LOOKS = 2  # at whether to give up: among the unseen pairs, and again among the others


@dataclass
class Schedule:
    """The entry of each pair, and the runs that need not be made again."""

    pairs: list[str] = field(default_factory=list)
    first_pass: int = 0
    placebos: dict[int, int] = field(default_factory=dict)
    reused: dict[int, dict[Side, str]] = field(default_factory=dict)

    @property
    def runs(self) -> int:
        return 2 * len(self.pairs) - sum(map(len, self.reused.values()))


def schedule(outcomes: Outcomes, challenger: Candidate, size: int) -> Schedule:
    """Spread the pairs over the board by weight.

    A steady agent's first pair on a task takes any run that is already known, and each later pair
    has a placebo of its own. A noisy agent's pairs take only those of this challenger's earlier
    gates, since search chose it for its runs.
    """
    context = outcomes.context
    entries = context.board.entries
    steady = outcomes.steady
    known = dict(zip(SIDES, map(outcomes.own_runs, [CHAMPION, challenger]), strict=True))
    earlier = defaultdict(list)
    for pair in context.history.earlier_pairs(challenger.edits):
        earlier[pair.entry_id, pair.placebo].append(pair.runs)
    rng = np.random.default_rng(context.next_seed())
    # A score that merely holds has no gain for a control to confirm, so there nothing is reused.
    is_fresh = context.scoring.objective == "cost"
    repeats = Counter(dict.fromkeys(context.board.tasks.values(), int(is_fresh)))
    planned = Schedule(first_pass=len(entries) if steady and size > len(entries) else 0)
    weights = [entry.weight for entry in entries]
    parts = filter(None, [planned.first_pass, size - planned.first_pass])
    rows = [row for part in parts for row in allot(weights, part, rng)]
    for number, row in enumerate(rows):
        id = entries[row].id
        repeat = repeats[context.board.tasks[id]] if steady else 0
        repeats[context.board.tasks[id]] += 1
        planned.pairs.append(id)
        if repeat:
            planned.placebos[number] = repeat
        if earlier[id, repeat]:
            planned.reused[number] = earlier[id, repeat].pop()
        elif steady and not repeat:
            found = {side: runs[id][-1].run_id for side, runs in known.items() if id in runs}
            planned.reused |= {number: found} if found else {}
    return planned


def open_gate(
    outcomes: Outcomes, challenger: Candidate, planned: Schedule, alpha: float
) -> GateOpened:
    """Make the challenger a generation, and fix the gate's plan."""
    context = outcomes.context
    held = example_inputs(context.champion, challenger.texts)
    gate = GateOpened(
        number=len(context.history.all(GateOpened)),
        champion=context.history.champion,
        challenger=outcomes.candidates.generation(challenger).name,
        alpha=alpha,
        pairs=tuple(planned.pairs),
        examples=tuple(e.id for e in context.board.entries if plain(e.input or "") in held),
        unseen=tuple(sorted(context.partition.unseen)),
        checks_unseen=context.partition.is_large and context.scoring.objective == "score",
        steady=outcomes.steady,
        first_pass=planned.first_pass,
        placebos=planned.placebos,
        reused=planned.reused,
    )
    context.backend.record(gate)
    return gate


class Gate:
    def __init__(self, outcomes: Outcomes, opened: GateOpened, alpha: float) -> None:
        self.outcomes = outcomes
        self.context = outcomes.context
        self.opened = opened
        self.alpha = alpha
        self._out_of_budget = False

    def runs_owed(self) -> int:
        return len(self._missing(self.opened))

    async def run(self) -> GateClosed | None:
        """Run what is missing, and decide. None: the budget ran out, and the gate stays open."""
        backend = self.context.backend
        begun = any(run.gate == self.opened.number for run in self._runs())
        if not begun and (failure := await backend.regression_failure(self.opened.challenger)):
            nothing = Verdict(self.opened, [], self.context.board, self.context.scoring, self.alpha)
            return self._close(nothing, failure)
        opened = self.opened
        level = self.alpha
        if opened.first_pass and opened.checks_unseen:
            # Repeats cannot change what a steady agent does on the unseen entries. The two
            # looks share the error rate as they share the pairs.
            first = opened.model_copy(update={"pairs": opened.pairs[: opened.first_pass]})
            verdict = await self._complete(first, level * opened.first_pass / len(opened.pairs))
            if not verdict or not verdict.needs_more_runs():
                return self._close(verdict) if verdict else None
            level -= verdict.alpha
        verdict = await self._complete(opened, level)
        return self._close(verdict) if verdict else None

    async def _complete(self, plan: GateOpened, level: float) -> Verdict | None:
        for batch in self._batches(plan):
            await self._measure(batch)
            if self._out_of_budget:
                return None
            verdict = self._verdict(plan, level)
            if verdict.hopeless() or verdict.futile():
                return verdict
        # A second chance for the runs that an outage or a judge's bad reply took.
        await self._measure(self._missing(plan))
        unconfirmed = self._verdict(plan, level).needing_controls()
        await self._measure([(pair.number, "control") for pair in unconfirmed])
        return None if self._out_of_budget else self._verdict(plan, level)

    def _batches(self, plan: GateOpened) -> Iterator[list[tuple[int, Side]]]:
        """The unseen entries come first: if they show no gain, the others need not run."""
        missing = self._missing(plan)
        unseen = set(plan.unseen if plan.checks_unseen else ())
        first = [run for run in missing if plan.pairs[run[0]] in unseen]
        later = [run for run in missing if plan.pairs[run[0]] not in unseen]
        step = 2 * max(LEAST_LOOK, math.ceil(max(len(first), len(later)) / (2 * LOOKS)))
        for runs in (first, later):
            for start in range(0, len(runs), step):
                yield runs[start : start + step]

    def _close(self, verdict: Verdict, failure: str | None = None) -> GateClosed:
        decision: tuple[Decision, str] = ("rejected", failure) if failure else verdict.decision()
        closed = verdict.record(*decision).model_copy(update={"alpha": self.alpha})
        self.context.backend.record(closed)  # if it is a promotion, this changes the champion
        self.outcomes.update()
        return closed

    def _runs(self) -> list[RunFinished]:
        return self.context.history.gate_runs(self.opened)

    def _verdict(self, plan: GateOpened, level: float) -> Verdict:
        runs = [run for run in self._runs() if (run.pair or 0) < len(plan.pairs)]
        kind = SavingVerdict if self.context.scoring.objective == "cost" else Verdict
        return kind(plan, runs, self.context.board, self.context.scoring, level)

    def _missing(self, plan: GateOpened) -> list[tuple[int, Side]]:
        done = {(run.pair, run.side) for run in self._runs() if run.loss is not None}
        # Sides run in random order, so that an agent that drifts overnight favours neither.
        rng = np.random.default_rng(self.context.next_seed())
        flips = rng.integers(2, size=len(plan.pairs))
        order = [(n, side) for n, flip in enumerate(flips) for side in SIDES[:: -1 if flip else 1]]
        return [run for run in order if run not in done]

    async def _measure(self, wanted: Sequence[tuple[int, Side]]) -> None:
        async def measure(job: Job) -> None:
            try:
                await self.context.backend.measure(job)
            except OutOfBudget:
                self._out_of_budget = True

        await map_limited(measure, self._jobs(wanted), self.context.slots)

    def _jobs(self, wanted: Sequence[tuple[int, Side]]) -> Iterator[Job]:
        opened = self.opened
        edits = self.context.history.generations[opened.challenger].edits
        seed = self.context.next_seed()
        for pair, side in wanted:
            if self._out_of_budget:
                return
            name = opened.champion if side == "champion" else opened.challenger
            surface = self.context.backend.surface(name)
            entry = self.context.board.by_id[opened.pairs[pair]]
            # Spaces to add: none on a task's first pair, one for its control, more on repeats.
            number = 1 if side == "control" else opened.placebos.get(pair, -1) + 1
            yield Job(
                entry=entry,
                purpose="gate",
                candidate=name,
                edits=() if side == "champion" else edits,
                overlay=self.outcomes.candidates.overlay(surface, placebo(surface, number), entry),
                gate=opened.number,
                pair=pair,
                side=side,
                # Where the agent draws its luck from the seed, the two sides then share it.
                first_seed=seed_for(seed, pair),
            )
