"""One search: profile the champion, ask for edits, and learn from mixtures which ones to keep."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from zicato.concurrency import map_limited, task_group
from zicato.contract.entry import Entry
from zicato.errors import ZicatoError
from zicato.events import Ended, last
from zicato.runner.budget import OutOfBudget
from zicato.runner.engine import Job
from zicato.search.beliefs import OTHER, Beliefs, Evidence, Sighting
from zicato.search.candidates import Candidates
from zicato.search.lab import Lab
from zicato.search.modes import Mode
from zicato.search.power import Outlook, Planner
from zicato.search.proposing import Proposing
from zicato.stats import allot
from zicato.surface.snapshot import Tree
from zicato.workspace.records import ProposalFinished, ProposalStarted, RunFinished, SearchFinished

BASELINE_SHARE = 0.2
LEAST_BASELINE = 20
POWER = 0.93
GATE_SHARE = 0.55  # the most of a round's budget that a doubtful gate may take
RUNS_PER_PROPOSAL = 20
OPEN_QUESTIONS = 4
SETTLED = 0.0015  # of a typical failure: a smaller regret is not worth a run
TARGETED = 0.5
GIVE_UP = 6  # proposals in a row that gave no edit
DISCOUNT = 0.85
LATE = 0.85
LEAST_POWER = 0.2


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
        self.last_example = 0
        self._mixture: tuple[int, tuple[str, ...], Tree] = 0, (), {}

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
        beliefs = Beliefs(self.evidence, self.candidates)
        running: set[asyncio.Task[object]] = set()
        proposals: set[asyncio.Task[object]] = set()
        async with task_group() as group:
            while True:
                beliefs = self._refreshed(beliefs, idle=not running)
                if self.left <= self._reserve(beliefs):
                    break
                if self._add_example(beliefs):
                    continue
                for name, mode in self._wanted(beliefs):
                    sightings = self.proposing.sample(mode, beliefs)
                    started = self.proposing.start(name, mode, sightings)
                    proposals.add(group.create_task(self._ask(started, mode, sightings, beliefs)))
                room = min(self.lab.slots - len(running), self.left - self._reserve(beliefs))
                if self._worth_running(beliefs, waiting=bool(proposals)):
                    running |= {
                        group.create_task(self._run(self._trial(beliefs))) for _ in range(room)
                    }
                if not running and not proposals:
                    break
                done, _ = await asyncio.wait(
                    running | proposals, return_when=asyncio.FIRST_COMPLETED
                )
                running, proposals = running - done, proposals - done
        return self._conclude(self._refreshed(beliefs, idle=True))

    def _refreshed(self, beliefs: Beliefs, idle: bool) -> Beliefs:
        """Refit as the evidence grows by a share, so that fitting stays cheap."""
        new_runs = len(self.lab.history.runs) - self.evidence.read
        new_edits = len(self.lab.history.edits) - len(beliefs.ids)
        if new_edits or new_runs >= (1 if idle else max(6, beliefs.runs // 25)):
            self.evidence.update()
            return Beliefs(self.evidence, self.candidates, beliefs)
        return beliefs

    def _reserve(self, beliefs: Beliefs) -> int:
        """The runs to keep back for the gate: none while no gate could succeed."""
        outlook, whole = beliefs.best_outlook, self.spent + self.left
        if not beliefs.best:
            return 0
        if beliefs.pairs is None:
            beliefs.pairs = self.planner.pairs_for(outlook, POWER)
        wanted = 2 * beliefs.pairs
        if wanted <= GATE_SHARE * whole:
            return wanted
        chance = self.planner.power(outlook, self.left // 2)
        if self.left > GATE_SHARE * whole:
            return min(wanted, self.left) if chance >= 0.8 and not self.spent else 0
        return self.left if chance >= LEAST_POWER else 0

    def _wanted(self, beliefs: Beliefs) -> Iterator[tuple[str, Mode]]:
        """The costliest modes that have no edit on trial, each with the proposer to ask."""
        lab = self.lab
        if not self._may_ask(beliefs):
            return
        testing = beliefs.untested() > np.maximum(SETTLED, 0.06 * beliefs.cost[beliefs.target])
        busy = {beliefs.modes[column] for column in beliefs.target[testing]} | self.asking
        if len(busy) >= OPEN_QUESTIONS:
            return
        tries = Counter(
            self.evidence.target(str(started.number), started.symptoms)
            for started in lab.history.all(ProposalStarted)
            if started.proposer != "examples"
        )
        worth = beliefs.unsolved() * [DISCOUNT ** tries[mode] for mode in beliefs.modes]
        for column in np.argsort(-worth):
            mode = beliefs.modes[column]
            if (
                worth[column] < max(0.004, 0.25 * worth.max())
                or len(busy) >= OPEN_QUESTIONS
                or not self._may_ask(beliefs)
            ):
                return
            if mode not in busy and mode != OTHER and self.evidence.sightings[mode]:
                busy.add(mode)
                self.asking.add(mode)
                yield list(lab.proposers)[tries[mode] % len(lab.proposers)], mode

    def _may_ask(self, beliefs: Beliefs, paced: bool = True) -> bool:
        lab = self.lab
        asked = lab.budget.proposals - self.first_proposal
        allowed = self.share * (lab.budget.proposals_left() + asked)
        late = self.left - self._reserve(beliefs) < (1 - LATE) * self.spent
        return (
            bool(lab.proposers) and asked < allowed and not late and len(self.fruitless) < GIVE_UP
        )

    async def _ask(
        self, started: ProposalStarted, mode: Mode, sightings: list[Sighting], beliefs: Beliefs
    ) -> None:
        finished = await self.proposing.ask(started, sightings, beliefs)
        self.fruitless = [] if finished.edits else [*self.fruitless, finished]
        self.asking.discard(mode)

    def _add_example(self, beliefs: Beliefs) -> bool:
        """Add an entry that still fails with every example so far; one they repair is a gain."""
        if not self.lab.adds_examples or not self.lab.budget.proposals_left():
            return False
        have = {id for id, record in self.candidates.edits.items() if record.example}
        for run in reversed(self.evidence.runs[-max(50, len(self.lab.training)) :]):
            missing = len(have.intersection(beliefs.named(beliefs.best)).difference(run.edits))
            if (
                run.symptoms
                and missing <= self.lab.slots // 4 + len(have) // 8
                and run is self.evidence.by_entry[run.entry_id][-1]
            ):
                sighting = Sighting(run, run.symptoms[0])
                if proposal := self.proposing.example_for(sighting):
                    mode = self.evidence.grouping.mode_of(sighting.symptom, run.entry_id)
                    self.proposing.add_example(mode, sighting, proposal)
                    self.last_example = self.spent
                    return True
        return False

    def _worth_running(self, beliefs: Beliefs, waiting: bool) -> bool:
        adding = self.lab.adds_examples and self.spent - self.last_example < len(self.lab.training)
        return adding or bool((beliefs.regret > SETTLED).any())

    def _trial(self, beliefs: Beliefs) -> Job:
        lab, rng = self.lab, self.lab.rng
        stakes, entry = beliefs.untested(), next(self.anywhere)
        uses, edits, overlay = self._mixture
        subject = None
        if stakes.sum() > SETTLED and rng.random() < TARGETED:
            subject = int(rng.choice(len(stakes), p=stakes / stakes.sum()))
            prone = beliefs.prone[:, beliefs.target[subject]] ** 2 + 1e-9
            entry = lab.training[rng.choice(len(prone), p=prone / prone.sum())]
        if uses <= 0 or beliefs.runs < 2000:
            columns = beliefs.mixture()
            if subject is not None:
                columns = beliefs.trying(subject, columns)
            edits, texts = self.candidates.build(beliefs.named(columns))
            uses, overlay = beliefs.runs // 500, lab.overlay(lab.champion, texts)
        self._mixture = uses - 1, edits, overlay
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

    def _conclude(self, beliefs: Beliefs) -> Finding:
        edits, texts = self.candidates.build(beliefs.named(beliefs.best))
        self.lab.bench.record(SearchFinished(effects=beliefs.estimates(), chosen=edits))
        outlook = beliefs.outlook([self.evidence.columns[id] for id in edits])
        reason, detail = "no_gain", "no edit was found that helps"
        if not any(run.symptoms for run in self.evidence.runs) or beliefs.cost.sum() < 0.004:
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
