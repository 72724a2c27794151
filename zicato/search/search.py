"""One search: profile the champion, ask for edits, and learn from mixtures which ones to keep."""

import asyncio
import itertools
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from zicato.concurrency import map_limited, task_group
from zicato.contract.board import LARGE_BOARD
from zicato.contract.entry import Entry
from zicato.errors import ZicatoError
from zicato.events import Ended, last
from zicato.runner.budget import OutOfBudget
from zicato.runner.engine import Job
from zicato.search.beliefs import Beliefs
from zicato.search.candidates import Candidates
from zicato.search.evidence import OTHER, Evidence, Sighting
from zicato.search.examples import Examples
from zicato.search.lab import Lab
from zicato.search.modes import Mode
from zicato.search.outlook import foresee
from zicato.search.power import Outlook, Planner
from zicato.search.proposing import Proposing
from zicato.search.trials import Trials
from zicato.stats import allot
from zicato.workspace.records import ProposalFinished, ProposalStarted, RunFinished, SearchFinished

BASELINE_SHARE = 0.2
LEAST_BASELINE = 20
POWER = 0.95
GATE_SHARE = 0.55
RUNS_PER_PROPOSAL = 20
FIRST_PROPOSALS = 3
REFIT = 16
FIT_SIZE_PER_RUN = 2500
SETTLED = 0.001
GIVE_UP = 6  # proposals in a row that gave no edit
DISCOUNT = 0.93
LATE = 0.7
LEAST_POWER = 0.2


def gate_share(entries: int) -> float:
    """The most of a round that a gate may take. A small board leaves search less to learn."""
    return GATE_SHARE if entries >= LARGE_BOARD else 0.65


@dataclass(frozen=True)
class Finding:
    edits: tuple[str, ...] = ()
    texts: dict[str, str] | None = None
    outlook: Outlook | None = None
    stop_reason: str = ""
    detail: str = ""


class Search:
    def __init__(self, lab: Lab, planner: Planner, share: float = 1.0) -> None:
        """`share` is the part of what is left of the budget that this round may spend."""
        self.lab, self.planner, self.share = lab, planner, share
        self.evidence = Evidence(lab)
        self.candidates = Candidates(lab.champion, lab.bench.surface("v0").texts)
        for id, record in lab.history.edits.items():
            if id not in lab.history.banned:
                self.candidates.offer(record)
        self.proposing = Proposing(lab, self.evidence, self.candidates)
        self.first_run, self.first_proposal = lab.budget.runs, lab.budget.proposals
        self.anywhere = self._in_proportion()
        self.asking: set[Mode] = set()
        self.fruitless: list[ProposalFinished] = []
        self.examples = Examples(lab, self.evidence, self.proposing) if lab.adds_examples else None
        self.to_check: list[Entry] = []
        self.checked: list[set[str]] = []

    @property
    def spent(self) -> int:
        return self.lab.budget.runs - self.first_run

    @property
    def left(self) -> int:
        return int(self.share * (self.lab.budget.runs_left() + self.spent)) - self.spent

    async def baseline(self) -> None:
        """Run the champion on entries not yet seen, so that there is something to group."""
        self.evidence.update()
        seen, training = self.evidence.by_entry, self.lab.training
        unseen = [
            training[i] for i in self.lab.rng.permutation(len(training)) if not seen[training[i].id]
        ]
        repeats = max(0, LEAST_BASELINE - len(self.evidence.runs) - len(unseen))
        again = [next(self.anywhere) for _ in range(min(repeats, len(training)))]

        def affordable() -> Iterator[Entry]:
            for entry in unseen + again:
                enough = len(self.evidence.runs) + self.spent >= LEAST_BASELINE
                if enough and self.spent >= BASELINE_SHARE * (self.spent + self.left):
                    return
                yield entry

        runs = await map_limited(self._run_champion, affordable(), self.lab.slots)
        self.evidence.update()
        if not any(run.symptoms for run in self.evidence.runs):  # look harder before giving up
            rest = [entry for entry in training if not seen[entry.id]] or training
            runs += await map_limited(self._run_champion, rest[: self.left // 2], self.lab.slots)
            self.evidence.update()
        self._check_baseline([run for run in runs if run])

    async def explore(self) -> Finding:
        self._refit(None)
        if self.examples:
            self._refit(self.beliefs)
        running: set[asyncio.Task[object]] = set()
        proposals: set[asyncio.Task[object]] = set()
        async with task_group() as group:
            while (room := self.left - self._reserve()) > 0:
                for name, mode in self._wanted():
                    sightings = self.proposing.sample(mode, self.beliefs)
                    started = self.proposing.start(name, mode, sightings)
                    proposals.add(
                        group.create_task(self._ask(started, mode, sightings, self.beliefs))
                    )
                for _ in range(min(self.lab.slots - len(running), room)):
                    if self.trials.worthwhile or self.to_check:
                        running.add(group.create_task(self._run(self._trial())))
                if not running and not proposals:
                    break
                done, _ = await asyncio.wait(
                    running | proposals, return_when=asyncio.FIRST_COMPLETED
                )
                running, proposals = running - done, proposals - done
                if self._stale(idle=not (running or self.trials.worthwhile or self.to_check)):
                    self._refit(self.beliefs)
        self.examples = None  # one added now could not be tried
        self._refit(self.beliefs)
        return self._conclude(self.beliefs)

    def _stale(self, idle: bool) -> bool:
        """Refit after more runs the more a fit costs, so that fitting stays a small share."""
        fit, history = self.beliefs.fit, self.lab.history
        new_runs = len(history.runs) - self.evidence.read
        size = (len(fit.data.entry) + 4 * len(fit.data.weights)) * (
            len(fit.factors) + len(fit.modes)
        )
        step = max(min(REFIT, len(self.lab.training)), size // FIT_SIZE_PER_RUN)
        return new_runs >= step or (idle and bool(new_runs or len(history.edits) - len(fit.aim)))

    def _refit(self, before: Beliefs | None) -> None:
        self.evidence.update()
        if self.examples and before:
            self.examples.add(set(before.named(before.best)))
            self.evidence.update()
        self.beliefs = beliefs = Beliefs(self.evidence, self.candidates, before)
        self.trials = Trials(beliefs, min(SETTLED, 1 / max(self.spent + self.left, 1)))
        self.outlook = foresee(beliefs, beliefs.best)
        self.gate_runs = 2 * self.planner.pairs_for(self.outlook, POWER)
        best = set(beliefs.named(beliefs.best))
        if self.examples and (unchecked := self.examples.unchecked(best)):
            self.to_check = unchecked[::-1]
        elif best and not self.to_check and not self.trials.worthwhile and best not in self.checked:
            # Before the gate is paid for, see whether the best edits do as the model says.
            size = min(max(len(self.lab.training), LEAST_BASELINE), self.left // 8)
            self.to_check = list(itertools.islice(self.anywhere, size))
            self.checked.append(best)

    def _reserve(self) -> int:
        """The runs to keep back for the gate: none while no gate could succeed."""
        whole = self.spent + self.left
        most = whole * gate_share(len(self.lab.board.entries))
        if self.gate_runs <= most:
            return self.gate_runs
        chance = self.planner.power(self.outlook, self.left // 2)
        if self.left > most:
            return self.left if chance >= 0.8 and not self.spent else 0
        return self.left if chance >= LEAST_POWER else 0

    def _wanted(self) -> Iterator[tuple[str, Mode]]:
        """The costliest modes that have no edit on trial, each with the proposer to ask."""
        lab, beliefs = self.lab, self.beliefs
        if not self._may_ask():
            return
        tries = Counter(
            self.evidence.target(str(started.number), started.symptoms)
            for started in lab.history.all(ProposalStarted)
            if started.proposer != "examples"
        )
        waiting = Counter(self.asking)
        for record in list(lab.history.edits.values())[len(beliefs.ids) :]:
            waiting[self.evidence.target(record.id, record.symptoms)] += 1
        discounts = [
            DISCOUNT ** tries[mode] * (not waiting[mode] and mode != OTHER)
            for mode in beliefs.modes
        ]
        worth = self.trials.room_for_more() * discounts
        for column in np.argsort(-worth):
            mode = beliefs.modes[column]
            if (
                worth[column] < max(2 * self.trials.settled, 0.5 * worth.max())
                or not self._may_ask()
            ):
                return
            if self.evidence.sightings[mode]:
                self.asking.add(mode)
                yield list(lab.proposers)[tries[mode] % len(lab.proposers)], mode

    def _may_ask(self) -> bool:
        """Proposals are spread over the first part of the search, so that each can be tried."""
        lab = self.lab
        asked = lab.budget.proposals - self.first_proposal
        allowed = self.share * (lab.budget.proposals_left() + asked)
        whole = self.spent + self.left
        span = LATE * (whole - min(self.gate_runs, 0.35 * whole))
        paced = FIRST_PROPOSALS + min(allowed, whole / RUNS_PER_PROPOSAL) * self.spent / max(
            span, 1
        )
        in_turn = asked < paced or not (self.trials.worthwhile or self.asking)
        in_time = self.spent < span or not self.beliefs.best
        has_ideas = bool(lab.proposers) and len(self.fruitless) < GIVE_UP
        return has_ideas and asked < allowed and in_turn and in_time

    async def _ask(
        self, started: ProposalStarted, mode: Mode, sightings: list[Sighting], beliefs: Beliefs
    ) -> None:
        finished = await self.proposing.ask(started, sightings, beliefs)
        self.fruitless = [] if finished.edits else [*self.fruitless, finished]
        self.asking.discard(mode)

    def _trial(self) -> Job:
        lab, beliefs = self.lab, self.beliefs
        if self.to_check and (not self.trials.worthwhile or lab.rng.random() < 0.4):
            entry, columns = self.to_check.pop(), beliefs.best
        else:
            row, columns = self.trials.next()
            entry = next(self.anywhere) if row is None else lab.training[row]
        # Without its own example, an entry shows what the other edits do for it.
        own = [c for c in columns if beliefs.records[c].example == entry.id]
        if own and (len(self.evidence.by_entry[entry.id]) < 3 or lab.rng.random() < 0.8):
            columns = [column for column in columns if column not in own]
        edits, texts = self.candidates.build(beliefs.named(columns))
        overlay = lab.overlay(lab.champion, texts)
        return Job(
            entry=entry,
            purpose="search",
            candidate=lab.history.champion,
            edits=edits,
            overlay=overlay,
        )

    def _in_proportion(self) -> Iterator[Entry]:
        training = self.lab.training
        while True:
            for row in allot([entry.weight for entry in training], len(training), self.lab.rng):
                yield training[row]

    async def _run(self, job: Job) -> RunFinished | None:
        try:
            return await self.lab.bench.measure(job)
        except OutOfBudget:
            return None

    async def _run_champion(self, entry: Entry) -> RunFinished | None:
        lab = self.lab
        overlay = lab.overlay(lab.champion)
        return await self._run(
            Job(entry=entry, purpose="search", candidate=lab.history.champion, overlay=overlay)
        )

    def _check_baseline(self, runs: list[RunFinished]) -> None:
        known = [run for run in runs if not run.interrupted] or self.evidence.runs
        if not known or any(run.status == "completed" for run in [*known, *self.evidence.runs]):
            return
        if all(run.status == "unmeasured" for run in known):
            raise ZicatoError(f"no run could be measured: {known[-1].abort_reason}")
        crashed = [run for run in known if run.status == "aborted"]
        ended = last(Ended, self.lab.bench.events(crashed[-1]))
        if (
            len({run.abort_reason.partition(":")[0] for run in crashed}) == 1
            and ended
            and ended.outcome == "crashed"
        ):
            shown = ended.traceback or f"{ended.reason}\n{ended.output}"
            raise ZicatoError(f"every run of the agent crashed the same way:\n{shown.rstrip()}")

    def _clean(self) -> bool:
        """Whether the champion's own runs all went without fault."""
        champion = self.lab.history.champion
        own = [
            run
            for run in self.evidence.runs
            if run.candidate == champion and (run.gate is not None or not run.edits)
        ]
        return bool(own) and not any(run.symptoms for run in own)

    def _conclude(self, beliefs: Beliefs) -> Finding:
        edits, texts = self.candidates.build(beliefs.named(beliefs.best))
        self.lab.bench.record(SearchFinished(effects=beliefs.estimates(), chosen=edits))
        outlook = foresee(beliefs, [self.evidence.columns[id] for id in edits])
        reason, detail = "no_gain", "no edit was found that helps"
        if self._clean():
            reason, detail = "nothing_to_fix", "the champion passes the training entries cleanly"
        elif len(self.fruitless) >= GIVE_UP:
            worst = self.fruitless[-1]
            why = worst.error or next((r.why for r in worst.refused), "it proposed no change")
            reason, detail = (
                "proposer_failing",
                f"{GIVE_UP} proposals in a row gave no edit; the last: {why}",
            )
        elif self.left <= 0:
            allowed = self.lab.budget.runs_allowed()
            reason = min(allowed, key=lambda cap: allowed[cap])
        elif not self.lab.budget.proposals_left():
            reason = "max_proposals"
        return Finding(edits, texts, outlook, reason, detail)
