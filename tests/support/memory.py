"""The real search, gate and grading on an agent that is just a function: no process, no disk."""

import asyncio

from zicato import Session, Unavailable
from zicato.base.events import Ended, Reply, UserTurn
from zicato.contract.board import Board
from zicato.contract.entry import Entry
from zicato.contract.scoring import Scoring
from zicato.experiment.baseline import run_baseline
from zicato.experiment.candidates import Candidates
from zicato.experiment.context import Context
from zicato.experiment.outcomes import Outcomes
from zicato.gate.running import Gate, open_gate, schedule
from zicato.grading.expectations import check, read_outcome
from zicato.grading.loss import grade
from zicato.loop import Loop
from zicato.models.gateway import TRIES
from zicato.runner.budget import Budget, OutOfBudget
from zicato.runner.engine import seed_for
from zicato.surface.points import Rules, Surface
from zicato.surface.snapshot import File
from zicato.surface.split import split_proposal
from zicato.workspace.history import History
from zicato.workspace.records import (
    Caps,
    EditRecord,
    Generation,
    ProposalFinished,
    RunStarted,
    Unproven,
)


class MemoryBackend:
    """`agent(texts, message, session)` returns a reply, or a number to stand as its score."""

    def __init__(self, texts, entries, agent, propose=None, *, seed=0, examples=(), **scoring):
        self.agent, self.propose, self.seed = agent, propose, seed
        self.board = Board(tuple(Entry(**fields) for fields in entries))
        self.scoring = Scoring(**scoring)
        self.rules = Rules(mutable=tuple(texts), examples=tuple(examples))
        tree = {path: File(text.encode()) for path, text in texts.items()}
        self.surfaces = {"v0": Surface(tree, self.rules)}
        self.history = History([Generation(name="v0", commit="v0")])
        self.budget = Budget()
        self.ledgers = {}

    def evolve(self, runs, proposals=None, rounds=1, slots=8):
        return self.play(self.context(runs, proposals, slots), rounds)

    def play(self, context, rounds=1):
        self.notes = context.notes
        alpha = self.scoring.false_promotion_rate
        return asyncio.run(Loop(context, alpha, lambda: None).run(rounds))

    def gate(self, texts, pairs, runs=None):
        """Put these texts straight to the gate, as if a search had found them."""
        context = self.context(10 * pairs + 100)
        outcomes = Outcomes(context, Candidates(context))
        # As an evolve does, find out first whether the agent is steady.
        asyncio.run(run_baseline(outcomes, context.partition.training[:30]))
        edits = [EditRecord(edit=edit) for edit in split_proposal(context.champion, texts)]
        self.record(ProposalFinished(number=0, edits=edits))
        challenger = outcomes.candidates.build([edit.id for edit in edits])
        alpha = self.scoring.false_promotion_rate
        opened = open_gate(outcomes, challenger, schedule(outcomes, challenger, pairs), alpha)
        if runs:
            self.budget = context.budget = Budget(caps=Caps(runs=runs, usd=10))
        return asyncio.run(Gate(outcomes, opened, alpha).run())

    def context(self, runs, proposals=None, slots=8):
        async def propose(request):
            await asyncio.sleep(0)
            return self.propose(request)

        self.budget = Budget(caps=Caps(runs=runs, proposals=proposals, usd=10))
        return Context(
            backend=self,
            board=self.board,
            scoring=self.scoring,
            history=self.history,
            budget=self.budget,
            proposers={"test": propose} if self.propose else {},
            adds_examples=bool(self.rules.examples),
            slots=slots,
            seed=self.seed,
        )

    @property
    def champion(self):
        return self.surfaces[self.history.champion].texts

    @property
    def best(self):
        left = [r for r in self.history.all(Unproven) if r.champion == self.history.champion]
        return self.surfaces[left[-1].generation].texts if left else self.champion

    @property
    def promoted(self):
        return self.history.champion != "v0"

    def record(self, record):
        self.history.add(record)
        self.budget.count(record)

    async def measure(self, job):
        for _ in range(TRIES):
            if (run := await self._attempt(job)).status != "unmeasured":
                break
        return run

    async def _attempt(self, job):
        if cap := self.budget.exhausted():
            raise OutOfBudget(cap)
        self.record(started := self.label(job))
        await asyncio.sleep(0)  # so that several runs are in flight, as they really are
        return self.finish(job, started)

    def label(self, job):
        keys = ("purpose", "candidate", "edits", "gate", "pair", "side")
        is_first = not self.history.unmeasured_run(job.gate, job.pair, job.side)
        return RunStarted(
            run_id=f"r{self.history.counter:06}",
            entry_id=job.entry.id,
            seed=(is_first and job.first_seed) or seed_for(self.seed, self.history.counter),
            **{key: getattr(job, key) for key in keys},
        )

    def finish(self, job, started):
        events = self.ledgers[started.run_id] = self._events(job, started.seed)
        self.record(
            finished := grade(started, events, epoch_id="e0", scoring=self.scoring).summary()
        )
        return finished

    def _events(self, job, seed):
        tree = {**self.surfaces["v0"].tree, **job.overlay}
        texts = {path: file.data.decode() for path, file in tree.items()}
        events = [UserTurn(text=job.entry.input)]
        try:
            reply = self.agent(texts, job.entry.input, Session(seed=seed, emit=events.append))
        except Unavailable as error:
            return [*events, Ended(outcome="unavailable", reason=str(error))]
        except RuntimeError as error:
            return [*events, Ended(outcome="crashed", reason=str(error))]
        if not isinstance(reply, str):
            return [*events, Reply(text="Done"), Ended(outcome="completed"), read_outcome(reply)]
        events += [Reply(text=reply), Ended(outcome="completed")]
        return [*events, check(dict(job.entry.expectation), events, {})]

    def events(self, run):
        return self.ledgers[run.run_id]

    async def with_causes(self, runs):
        return runs

    def surface(self, generation):
        return self.surfaces[generation]

    def commit(self, name, parent, files, message):
        self.surfaces[name] = Surface({**self.surfaces[parent].tree, **files}, self.rules)
        return name

    async def regression_failure(self, generation):
        return None
