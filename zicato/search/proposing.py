"""Asking for edits: for which failure mode, of which proposer, and what becomes of the answer."""

from collections import Counter
from collections.abc import Collection, Coroutine, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from zicato.errors import ZicatoError
from zicato.logs import log
from zicato.plugins import Proposal, ProposalRequest
from zicato.redact import redact
from zicato.search.beliefs import Beliefs
from zicato.search.briefing import Briefing
from zicato.search.candidates import Candidates
from zicato.search.copying import CopyCheck
from zicato.search.evidence import OTHER, Evidence, Sighting
from zicato.search.intake import Intake
from zicato.search.lab import Lab
from zicato.search.modes import Mode
from zicato.search.trials import Trials
from zicato.surface.edits import Edit
from zicato.text import one_line
from zicato.workspace.records import EditRecord, ProposalFinished, ProposalStarted

GIVE_UP = 6  # proposals in a row that gave no edit
DISCOUNT = 0.93  # of a mode's worth, for each time that it was asked about
RELATIVE = 0.5  # of the top mode's worth: a lesser mode waits for that one to be tried
SURE = 0.002  # an edit with less regret than this is shown to proposers as part of the text


@dataclass(frozen=True)
class _Asked:
    started: ProposalStarted
    shown: Mapping[str, str]
    quoted: Collection[str]
    included: Sequence[str] = ()  # the edits that are in `shown`
    evidence: str = ""


class Proposing:
    def __init__(self, lab: Lab, evidence: Evidence, candidates: Candidates) -> None:
        self.lab, self.evidence, self.candidates = lab, evidence, candidates
        copies = CopyCheck(lab.board, [*candidates.first.values(), lab.brief])
        self.intake = Intake(lab.champion, candidates.first, lab.history, copies)
        self.briefing = Briefing(lab, evidence)
        self.asked = [p for p in lab.history.all(ProposalStarted) if p.proposer != "examples"]
        self.asking: set[Mode] = set()
        self.fruitless: list[ProposalFinished] = []

    def pending(self, beliefs: Beliefs) -> set[Mode]:
        """The modes with a proposal under way, or an edit that has not been fitted yet."""
        unfitted = list(self.lab.history.edits.values())[len(beliefs.ids) :]
        return self.asking | {self.evidence.target(edit.id, edit.symptoms) for edit in unfitted}

    def next_mode(self, trials: Trials) -> Mode | None:
        """The mode on which one more edit could gain the most, if that is enough."""
        if not self.lab.proposers or self.complaint():
            return None
        modes, tries = trials.beliefs.modes, self._tries()
        barred = self.pending(trials.beliefs) | {OTHER}
        askable = [mode not in barred and bool(self.evidence.sightings[mode]) for mode in modes]
        worth = trials.room_for_more * [DISCOUNT ** tries[mode] for mode in modes]
        best = int(np.argmax(worth * askable))
        enough = max(2 * trials.settled, RELATIVE * worth[1:].max(initial=0))
        return modes[best] if askable[best] and worth[best] >= enough else None

    def complaint(self) -> str | None:
        """Why no more is asked, once the proposer has failed too often."""
        if len(self.fruitless) < GIVE_UP:
            return None
        latest = self.fruitless[-1]
        why = latest.error or next((r.why for r in latest.refused), "it proposed no change")
        return f"{GIVE_UP} proposals in a row gave no edit; the last: {why}"

    def ask(self, mode: Mode, beliefs: Beliefs) -> Coroutine[None, None, None]:
        """The proposal is journalled and counted at once; awaiting the result gets the answer."""
        lab, names = self.lab, list(self.lab.proposers)
        sightings = self.briefing.sample(mode, beliefs)
        started = self._start(names[self._tries()[mode] % len(names)], mode, sightings)
        self.asked.append(started)
        self.asking.add(mode)
        evidence, quoted = self.briefing.tell(mode, sightings)
        sure = [c for c in beliefs.best if beliefs.regret[c] < SURE and not beliefs.is_example[c]]
        included, changed = self.candidates.build(beliefs.named(sure))
        asked = _Asked(started, lab.champion.texts | changed, quoted, included, evidence)
        request = ProposalRequest(
            brief=redact(lab.brief),
            texts=redact(asked.shown),
            evidence=evidence,
            profile=self.briefing.overview(),
            history=self.briefing.tried(mode, beliefs),
            seed=started.seed,
        )
        return self._answer(mode, asked, request)

    def add_example(self, mode: Mode, sighting: Sighting, proposal: Proposal) -> None:
        started, id = self._start("examples", mode, [sighting]), sighting.run.entry_id
        self._take(_Asked(started, self.lab.champion.texts, [id]), proposal, example=id)

    def _tries(self) -> Counter[Mode]:
        return Counter(self.evidence.target(str(p.number), p.symptoms) for p in self.asked)

    def _start(self, proposer: str, mode: Mode, sightings: Sequence[Sighting]) -> ProposalStarted:
        started = ProposalStarted(
            number=self.lab.history.counter,
            proposer=proposer,
            mode=mode.label,
            symptoms=tuple(sighting.symptom for sighting in sightings),
            seed=self.lab.next_seed(),
        )
        self.lab.bench.record(started)
        return started

    async def _answer(self, mode: Mode, asked: _Asked, request: ProposalRequest) -> None:
        try:
            proposal = await self.lab.proposers[asked.started.proposer](request)
        except ZicatoError:
            raise
        except Exception as error:
            fault = one_line(redact(f"{type(error).__name__}: {error}"), 500)
            log.warning("the proposer failed", proposer=asked.started.proposer, error=fault)
            finished = ProposalFinished(number=asked.started.number, error=fault)
            self.lab.bench.record(finished)
        else:
            finished = self._take(asked, proposal or Proposal({}))
        self.fruitless = [] if finished.edits else [*self.fruitless, finished]
        self.asking.discard(mode)

    def _take(self, asked: _Asked, proposal: Proposal, example: str = "") -> ProposalFinished:
        edits, refused = self.intake.take(proposal, asked.shown, asked.included, asked.evidence)
        hypothesis = one_line(redact(str(proposal.hypothesis)), 1000)
        records = []
        for edit in edits:
            # An edit that grew out of another has seen whatever that one was shown.
            roots = [] if example else self._roots(edit)
            quoted = {*asked.quoted, *(id for root in roots for id in root.quoted)}
            texts = {**asked.shown, **proposal.texts}
            replaced = [
                root.id
                for root in roots
                if root.id in asked.included
                and (root.edit.added in edit.added or not root.edit.is_in(texts))
            ]
            records.append(
                EditRecord(
                    edit=edit,
                    hypothesis=hypothesis,
                    mode=asked.started.mode,
                    symptoms=asked.started.symptoms,
                    quoted=tuple(sorted(quoted)),
                    example=example,
                    supersedes=tuple(replaced),
                )
            )
        finished = ProposalFinished(
            number=asked.started.number,
            hypothesis=hypothesis,
            edits=tuple(records),
            refused=tuple(refused),
        )
        self.lab.bench.record(finished)
        for record in records:
            self.candidates.offer(record)
        return finished

    def _roots(self, edit: Edit) -> list[EditRecord]:
        """The earlier edits nearly all of whose words are in this one."""
        words = set(edit.added.split())
        earlier = ((old, set(old.edit.added.split())) for old in self.lab.history.edits.values())
        return [old for old, own in earlier if own and len(own & words) > 0.87 * len(own)]
