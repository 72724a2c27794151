"""Asking the proposers, and recording what becomes of their replies.

Requests go out together and search waits for them all, so nothing depends on how long one takes.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from zicato.base.concurrency import map_limited
from zicato.base.errors import ZicatoError
from zicato.base.logs import log
from zicato.base.redact import mask_texts, redact
from zicato.base.text import one_line
from zicato.contract.board import plain
from zicato.diagnosis.modes import Grouping, Mode
from zicato.diagnosis.profile import profile
from zicato.experiment.candidates import Candidate, is_example
from zicato.experiment.outcomes import Outcomes
from zicato.proposing.copying import CopyCheck
from zicato.proposing.evidence import (
    Evidence,
    excerpt,
    one_mode,
    tried,
    where_tokens_go,
    whole_picture,
)
from zicato.proposing.examples import example_drafts
from zicato.proposing.intake import Intake
from zicato.runner.budget import OutOfBudget
from zicato.sdk.plugins import Proposal, ProposalRequest
from zicato.surface.checks import read_examples
from zicato.surface.edits import Edit
from zicato.workspace.records import (
    CUT_OFF,
    EditRecord,
    LeaderChosen,
    ProposalFinished,
    ProposalStarted,
    RunFinished,
    TasksShown,
)

GIVE_UP = 6  # proposals in a row that gave no new edit
WHOLE_RUN = 200_000  # characters of one run, for a proposer that reads them all

# Drafts that are asked for together get different goals, so that the race has a real choice.
FIRST_GOALS = (
    "Write the best revision of the whole text that you can.",
    "Write the best revision of the whole text that you can. Be thorough: cover every kind of "
    "task that this agent is likely to meet, most of which the runs do not show.",
    "Set the present wording aside, and write the text that an expert would write for this job "
    "from scratch. Keep only its requirements and its format.",
)
LATER_GOALS = (
    "Revise the text again. Mend what still fails or was broken, and keep what works.",
    "Revise the text again. For each failure, find the general weakness behind it, and mend that "
    "weakness everywhere in the text, also where no run has shown it yet.",
)
COST_GOAL = (
    "This time the aim is a lower cost, not a higher score. Make each run as cheap as you can "
    "while the agent does its tasks as well as now, and keep every rule that it needs."
)
COST_GOALS = (
    "Take the largest saving first: a cheaper model where a point chooses one, fewer model calls, "
    "or shorter replies.",
    "Keep the model, and cut whatever in the texts the agent can do without.",
)
MODE_GOAL = "Mend this one failure mode with a change of a sentence or two, and leave the rest."


@dataclass(frozen=True)
class Draft:
    proposal: int
    candidate: Candidate
    small: bool
    only_examples: bool = False


@dataclass(frozen=True)
class _Asked:
    started: ProposalStarted
    leader: Candidate
    request: ProposalRequest


class Asking:
    def __init__(self, outcomes: Outcomes) -> None:
        self.outcomes = outcomes
        self.context = context = outcomes.context
        own = [*context.backend.surface("v0").texts.values(), context.brief]
        self.copies = CopyCheck(context.board, own)
        self.replies: list[ProposalFinished] = []
        self._offered: set[str] = set()  # drafts of examples, so that none comes twice
        self._known: set[str] = set()  # the edits on record when the latest requests went out

    def can_ask(self) -> bool:
        budget = self.context.budget
        return bool(self.context.proposers and budget.proposals_left()) and not self.complaint()

    def complaint(self, *, at_end: bool = False) -> str | None:
        """Why no more is asked, once the proposers have failed too often."""
        latest = [] if self.context.budget.exhausted() else self.replies[-GIVE_UP:]
        all_failed = at_end and all(reply.error or reply.refused for reply in self.replies)
        if not latest or any(reply.edits for reply in latest):
            return None
        if len(latest) < GIVE_UP and not all_failed:
            return None
        last = latest[-1]
        why = last.error or next((r.why for r in last.refused), "it proposed no change")
        return f"{len(latest)} proposals in a row gave no edit; the last: {why}"

    def is_broken(self) -> bool:
        return bool(self.replies) and all(reply.error for reply in self.replies[-GIVE_UP:])

    def start_afresh(self) -> None:
        """There is new evidence, so fruitless replies to the old no longer count."""
        self.replies = []

    def has_small_edits(self) -> bool:
        history = self.context.history
        alone = [id for id, record in history.edits.items() if record.alone]
        return any(id not in history.banned and self.outcomes.candidates.fits(id) for id in alone)

    def untried(self) -> list[Draft]:
        """The drafts that an interrupted evolve paid for and did not race."""
        history = self.context.history
        raced = {d.proposal for chosen in history.all(LeaderChosen) for d in chosen.drafts}
        own = [p for p in history.all(ProposalFinished) if p.champion == history.champion]
        drafts = [self._draft(p) for p in own if p.edits and p.number not in raced]
        return [draft for draft in drafts if not draft.small]

    async def revisions(self, leader: Candidate, count: int, *, whole: bool) -> list[Draft]:
        """Revisions from the whole picture. With `whole`, even small ones are raced as they are."""
        if count < 1 or not self.can_ask():
            return []
        evidence = await whole_picture(self.outcomes, leader)
        goals = LATER_GOALS if leader.edits else FIRST_GOALS
        asked = len(self.replies)
        requests = [
            self._request(leader, evidence, goals[(asked + n) % len(goals)]) for n in range(count)
        ]
        return [self._draft(reply) for reply in await self._ask(requests, whole) if reply.edits]

    async def savings(self, leader: Candidate, count: int) -> list[Draft]:
        """Revisions that should cost less and do as well."""
        evidence = where_tokens_go(self.outcomes, leader)
        goals = [COST_GOALS[(len(self.replies) + n) % len(COST_GOALS)] for n in range(count)]
        requests = [self._request(leader, evidence, f"{COST_GOAL} {goal}") for goal in goals]
        return [self._draft(reply) for reply in await self._ask(requests, True) if reply.edits]

    async def repairs(
        self,
        leader: Candidate,
        modes: Sequence[Mode],
        runs: Sequence[RunFinished],
        grouping: Grouping,
    ) -> None:
        """Small edits, each for one mode."""
        pictures = {mode: one_mode(self.context, mode, runs, grouping) for mode in modes}
        await self._ask([self._request(leader, pictures[m], MODE_GOAL, m) for m in modes])

    def examples(self, leader: Candidate, count: int) -> list[Draft]:
        if not self.context.adds_examples or count < 1:
            return []
        drafts = []
        for proposal in example_drafts(self.outcomes, leader)[:count]:
            offer = repr((leader.edits, proposal.texts))
            if self.context.budget.proposals_left() and offer not in self._offered:
                self._offered.add(offer)
                self._mark_shown()
                reply = self._take(self._start("examples"), leader, proposal, whole=True)
                drafts.append(dataclasses.replace(self._draft(reply), only_examples=True))
        return drafts

    def _draft(self, reply: ProposalFinished) -> Draft:
        first = [record.id for record in reply.edits]
        candidate = self.outcomes.candidates.build(reply.draft, first)
        return Draft(reply.number, candidate, any(record.alone for record in reply.edits))

    def _mark_shown(self) -> None:
        partition = self.context.partition
        tasks = {self.context.board.tasks[entry.id] for entry in partition.training}
        if new := tasks - partition.shown:
            self.context.backend.record(TasksShown(tasks=tuple(sorted(new))))
            partition.shown |= new

    def _start(
        self, proposer: str, mode: str = "", sample: RunFinished | None = None
    ) -> ProposalStarted:
        started = ProposalStarted(
            number=self.context.history.counter,
            proposer=proposer,
            mode=mode,
            symptoms=(sample.main_symptom,) if sample and sample.main_symptom else (),
            seed=self.context.next_seed(),
        )
        self.context.backend.record(started)
        return started

    def _request(
        self, leader: Candidate, evidence: Evidence, goal: str, mode: Mode | None = None
    ) -> _Asked:
        context = self.context
        self._mark_shown()
        self._show(evidence.runs)
        names = list(context.proposers)
        name = names[context.budget.proposals % len(names)]
        started = self._start(name, mode.label, evidence.runs[0]) if mode else self._start(name)
        runs = self.outcomes.training_runs(leader) or evidence.runs

        def read_runs() -> dict[str, str]:
            self._show(runs)
            names = {r.run_id: "failed" if r.symptoms else "passed" for r in runs}
            return {f"{names[r.run_id]}-{r.run_id}": excerpt(context, r, WHOLE_RUN) for r in runs}

        request = ProposalRequest(
            brief=redact(context.brief),
            texts=mask_texts({**context.champion.texts, **leader.texts}),
            goal=goal,
            evidence=redact(evidence.text),
            profile=redact(dataclasses.asdict(profile(runs, context.board.by_id))),
            history=redact(tried(context)),
            seed=started.seed,
            read_runs=read_runs,
        )
        return _Asked(started, leader, request)

    def _show(self, runs: Sequence[RunFinished]) -> None:
        for run in runs:
            self.copies.show(
                self.context.board.by_id[run.entry_id], self.context.backend.events(run)
            )

    async def _ask(self, requests: Sequence[_Asked], whole: bool = False) -> list[ProposalFinished]:
        self._known = set(self.context.history.edits)
        replies = await map_limited(lambda one: self._reply(one, whole), requests, len(requests))
        self.replies += replies
        return replies

    async def _reply(self, asked: _Asked, whole: bool) -> ProposalFinished:
        started = asked.started
        try:
            proposal = await self.context.proposers[started.proposer](asked.request)
        except ZicatoError:
            raise
        except OutOfBudget:
            finished = ProposalFinished(number=started.number, error=CUT_OFF)
            self.context.backend.record(finished)
            return finished
        except Exception as error:
            fault = one_line(redact(f"{type(error).__name__}: {error}"), 500)
            log.warning("the proposer failed", proposer=started.proposer, error=fault)
            finished = ProposalFinished(number=started.number, error=fault)
            self.context.backend.record(finished)
            return finished
        return self._take(
            started, asked.leader, proposal or Proposal({}), whole, asked.request.evidence
        )

    def _take(
        self,
        started: ProposalStarted,
        leader: Candidate,
        proposal: Proposal,
        whole: bool,
        evidence: str = "",
    ) -> ProposalFinished:
        context = self.context
        intake = Intake(context, self.copies, leader, proposal)
        alone = not whole and (bool(started.mode) or intake.is_small)
        edits = intake.new_edits(evidence) if alone else intake.whole()
        ids = [edit.id for edit in edits]
        hypothesis = one_line(redact(str(proposal.hypothesis)), 1000)
        known = context.history.edits if started.proposer == "examples" else self._known
        records = [
            EditRecord(
                edit=edit,
                hypothesis=hypothesis,
                mode=started.mode,
                symptoms=started.symptoms,
                example=self._example_in(edit),
                alone=alone,
            )
            for edit in edits
            if edit.id not in known
        ]
        finished = ProposalFinished(
            number=started.number,
            hypothesis=hypothesis,
            edits=tuple(records),
            refused=tuple(intake.refused),
            champion=context.history.champion,
            draft=tuple([*intake.still_there(), *ids] if alone else ids),
        )
        context.backend.record(finished)
        return finished

    def _example_in(self, edit: Edit) -> str:
        """The entry that an edit adds as a worked example, if it does."""
        if not is_example(self.context.champion, edit):
            return ""
        inputs = {plain(example["input"]) for example in read_examples(edit.added)}
        training = self.context.partition.training
        return next((entry.id for entry in training if plain(entry.input or "") in inputs), "")
