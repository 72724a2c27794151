"""The `examples` proposer: a failing entry becomes a worked example. It needs no model."""

import json

from zicato.contract.entry import Entry
from zicato.events import Reply, last
from zicato.plugins import Proposal
from zicato.search.candidates import held_examples
from zicato.search.evidence import Evidence, Sighting
from zicato.search.lab import Lab
from zicato.search.modes import Mode
from zicato.search.proposing import Proposing
from zicato.workspace.records import RunFinished

HYPOTHESIS = "A worked example of a failing task helps with tasks like it."


class Examples:
    """Adds entries a few at a time, since one that another's example repairs counts as a gain."""

    def __init__(self, lab: Lab, evidence: Evidence, proposing: Proposing) -> None:
        self.lab, self.evidence, self.proposing = lab, evidence, proposing
        self.taken = {edit.example for edit in lab.history.edits.values()}
        self.taken |= held_examples(lab.champion, lab.board, {})
        self.batch = max(1, len(lab.training) // 20)

    def add(self, best: set[str]) -> None:
        """Add some entries that fail although the `best` edits are in."""
        added: list[Mode] = []
        for entry in self.lab.training:
            if len(added) >= self.batch or not self.lab.budget.proposals_left():
                return
            run = self._current(entry, best)
            if entry.id in self.taken or not run or not run.symptoms:
                continue
            mode = self.evidence.grouping.mode_of(run.symptoms[0], entry.id)
            if not (mode.names and mode in added) and (proposal := self._proposal(entry)):
                self.proposing.add_example(mode, Sighting(run, run.symptoms[0]), proposal)
                self.taken.add(entry.id)
                added.append(mode)

    def unchecked(self, best: set[str]) -> list[Entry]:
        """The entries whose latest run says little about these edits, failing ones first."""
        stale = [entry for entry in self.lab.training if not self._current(entry, best)]
        self.lab.rng.shuffle(stale)

        def urgency(entry: Entry) -> int:
            runs = self.evidence.by_entry[entry.id]
            return 2 if entry.id in self.taken else int(bool(runs) and not runs[-1].symptoms)

        return sorted(stale, key=urgency)

    def leaves_out_own(self, entry: Entry) -> bool:
        """Mostly; but now and then a run shows whether the agent heeds examples at all."""
        return len(self.evidence.by_entry[entry.id]) < 3 or self.lab.rng.random() < 0.8

    def _current(self, entry: Entry, best: set[str]) -> RunFinished | None:
        """Its latest run, if that was on this champion with nearly all of these edits."""
        history = self.lab.history
        for run in self.evidence.by_entry[entry.id][:-4:-1]:
            missing = best.difference(self.evidence.edits_in(run))
            missing = {id for id in missing if history.edits[id].example != entry.id}
            on_champion = history.champion in (
                run.candidate,
                history.generations[run.candidate].parent,
            )
            if on_champion and len(missing) <= len(best) // 6:
                return run
        return None

    def _proposal(self, entry: Entry) -> Proposal | None:
        if entry.input is None or (output := entry.answer or self._passed_with(entry)) is None:
            return None
        champion = self.lab.champion
        id = next(id for id in champion.texts if champion.points[id].sort == "examples")
        text = champion.texts[id]
        text += "\n" if text and not text.endswith("\n") else ""
        line = json.dumps({"input": entry.input, "output": output}, ensure_ascii=False)
        return Proposal({id: f"{text}{line}\n"}, HYPOTHESIS)

    def _passed_with(self, entry: Entry) -> str | None:
        good = [r for r in self.evidence.by_entry[entry.id] if r.score == 1 and not r.symptoms]
        reply = last(Reply, self.lab.bench.events(good[-1])) if good else None
        return reply.text if reply else None
