"""One search: ask for edits, and learn from mixtures of them which ones to keep."""

import asyncio
import contextlib
import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from zicato.concurrency import task_group
from zicato.contract.entry import Entry
from zicato.runner.budget import OutOfBudget
from zicato.runner.engine import Job
from zicato.search.beliefs import Beliefs
from zicato.search.candidates import Candidates
from zicato.search.evidence import Evidence
from zicato.search.examples import Examples
from zicato.search.lab import Lab
from zicato.search.outlook import foresee
from zicato.search.pacing import Pacing
from zicato.search.power import Outlook
from zicato.search.proposing import Proposing
from zicato.search.trials import Trials
from zicato.stats import allot
from zicato.workspace.records import SearchFinished

REFIT = 8  # runs, at least
CELLS_PER_RUN = 6000  # of a fit's arrays: what one run pays for, so that fitting stays cheap
RUNS_TO_SHARE = 1500  # of a round, for each further run that shares a mixture
SETTLED = 0.001  # of a failure: with less at stake, a question is not worth a run
WAITING_SHARE = 0.06  # of a round may go to plain runs while proposals are being written


@dataclass(frozen=True)
class Finding:
    edits: tuple[str, ...] = ()
    texts: dict[str, str] = field(default_factory=dict)
    outlook: Outlook = field(default_factory=lambda: Outlook(gain=0))
    stop_reason: str = ""  # why to stop, if no gate follows
    detail: str = ""


class Search:
    def __init__(self, lab: Lab, evidence: Evidence, pacing: Pacing) -> None:
        self.lab, self.evidence, self.pacing = lab, evidence, pacing
        self.candidates = Candidates(lab.champion, lab.bench.surface("v0").texts)
        for id, record in lab.history.edits.items():
            if id not in lab.history.banned:
                self.candidates.offer(record)
        self.proposing = Proposing(lab, evidence, self.candidates)
        self.examples = Examples(lab, evidence, self.proposing) if lab.adds_examples else None
        self.anywhere = self._in_proportion()
        self.to_check: list[Entry] = []  # entries to run with exactly the best edits
        self.checked: list[set[str]] = []
        self.planned: list[Job] = []
        self.waited = 0
        self._refit(None)

    async def explore(self) -> Finding:
        if self.examples:
            self._refit(self.beliefs)
        running: set[asyncio.Task[None]] = set()
        asking: set[asyncio.Task[None]] = set()
        async with task_group() as group:
            while (room := self.pacing.runs_for_search()) > 0:
                while self._may_propose() and (mode := self.proposing.next_mode(self.trials)):
                    asking.add(group.create_task(self.proposing.ask(mode, self.beliefs)))
                for _ in range(min(self.lab.slots - len(running), room)):
                    if job := self._next_job(waiting=bool(asking) and not self.proposing.fruitless):
                        running.add(group.create_task(self._run(job)))
                if not running and not asking:
                    break
                done, _ = await asyncio.wait(running | asking, return_when=asyncio.FIRST_COMPLETED)
                running, asking = running - done, asking - done
                if self._stale(idle=not running):
                    self._refit(self.beliefs)
        self.examples = None  # one added now could not be tried
        self._refit(self.beliefs)
        return self._conclude()

    def _may_propose(self) -> bool:
        idle = not (self.trials.worthwhile or self.proposing.pending(self.beliefs))
        return self.pacing.may_propose(idle=idle, empty_handed=not self.beliefs.best)

    def _stale(self, idle: bool) -> bool:
        fit, history = self.beliefs.fit, self.lab.history
        new_runs, new_edits = (
            len(history.runs) - self.evidence.read,
            len(history.edits) - len(fit.aim),
        )
        if not (self.trials.worthwhile or self.to_check) and (new_edits or (idle and new_runs)):
            return True
        rows = len(fit.data.entry) + 4 * len(fit.data.weights)
        cells = rows * (len(fit.factors) + len(fit.modes))
        paid = cells / CELLS_PER_RUN * max(1, self.pacing.whole / 3000)
        return new_runs >= max(min(REFIT, len(self.lab.training)), paid)

    def _refit(self, before: Beliefs | None) -> None:
        self.evidence.update()
        if self.examples and before:
            self.examples.add(set(before.named(before.best)))
            self.evidence.update()
        self.beliefs = beliefs = Beliefs(self.evidence, self.candidates, before)
        self.trials = Trials(beliefs, min(SETTLED, 1 / max(self.pacing.whole, 1)))
        self.pacing.expect(foresee(beliefs, beliefs.best))
        best = set(beliefs.named(beliefs.best))
        if self.examples and (unchecked := self.examples.unchecked(best)):
            self.to_check = unchecked[::-1]
        elif best and not self.to_check and not self.trials.worthwhile and best not in self.checked:
            # Before a gate is paid for, see whether the best edits do as the model says.
            size = min(max(len(self.lab.training), 2 * REFIT), self.pacing.left // 8)
            self.to_check = list(itertools.islice(self.anywhere, size))
            self.checked.append(best)

    def _next_job(self, waiting: bool) -> Job | None:
        lab = self.lab
        if self.to_check and (not self.trials.worthwhile or lab.rng.random() < 0.4):
            return self._jobs([self.to_check.pop()], self.beliefs.best)[0]
        if self.trials.worthwhile and not self.planned:
            # With plenty of runs, several share a mixture, which is built and checked only once.
            rows, columns = self.trials.next(1 + min(self.pacing.whole // RUNS_TO_SHARE, 15))
            entries = [next(self.anywhere) if row is None else lab.training[row] for row in rows]
            self.planned = self._jobs(entries, columns)
        if self.planned:
            return self.planned.pop()
        if waiting and self.waited < WAITING_SHARE * self.pacing.whole:
            self.waited += 1
            return self._jobs([next(self.anywhere)], self.beliefs.best)[0]
        return None

    def _jobs(self, entries: Sequence[Entry], columns: Sequence[int]) -> list[Job]:
        lab, beliefs = self.lab, self.beliefs
        # Without its own example, an entry shows what the other edits do for it.
        alone = {e.id for e in entries if self.examples and self.examples.leaves_out_own(e)}
        wanted = beliefs.named(c for c in columns if beliefs.records[c].example not in alone)
        first = lab.trial(entries[0], *self.candidates.build(wanted))
        return [dataclasses.replace(first, entry=entry) for entry in entries]

    def _in_proportion(self) -> Iterator[Entry]:
        training = self.lab.training
        while True:
            for row in allot([entry.weight for entry in training], len(training), self.lab.rng):
                yield training[row]

    async def _run(self, job: Job) -> None:
        with contextlib.suppress(OutOfBudget):
            await self.lab.bench.measure(job)

    def _conclude(self) -> Finding:
        lab, beliefs = self.lab, self.beliefs
        edits, texts = self.candidates.build(beliefs.named(beliefs.best))
        lab.bench.record(SearchFinished(effects=beliefs.estimates, chosen=edits))
        outlook = foresee(beliefs, [self.evidence.columns[id] for id in edits])
        reason, detail = "no_gain", "no edit was found that helps"
        if self.evidence.champion_is_clean():
            reason, detail = "nothing_to_fix", "the champion passes the training entries cleanly"
        elif complaint := self.proposing.complaint():
            reason, detail = "proposer_failing", complaint
        elif self.pacing.left <= 0:
            allowed = lab.budget.runs_allowed()
            reason = min(allowed, key=lambda cap: allowed[cap])
        elif not lab.budget.proposals_left():
            reason = "max_proposals"
        return Finding(edits, texts, outlook, reason, detail)
