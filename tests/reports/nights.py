"""Simulated nights, written straight into a workspace in the real storage format."""

import itertools

from zicato.base import events
from zicato.contract.project import load_project
from zicato.gate.verdict import Verdict
from zicato.grading.loss import grade
from zicato.surface.edits import Edit, apply_edits, replacements
from zicato.workspace import records
from zicato.workspace.epochs import open_epoch
from zicato.workspace.store import Workspace


def ledger(task="a task", reply="solved", *, error=None, judge=None, passed=None, usd=0.002):
    """The events of a run that calls one tool."""
    passed = error is None if passed is None else passed
    happened = [
        events.UserTurn(text=task),
        events.ToolObserved(
            tool_name="lookup", args_preview=task, is_error=bool(error), error_message=error or ""
        ),
        *([events.Violation(judge=judge, severity="info", detail="it did")] if judge else []),
        events.Reply(text=reply),
        events.Usage(input_tokens=900, output_tokens=100, usd=usd),
        events.Ended(outcome="completed", runtime_ms=1200),
        events.Checked(passed=passed, score=float(passed)),
    ]
    for at, event in enumerate(happened, 1):
        event.ts_ms = at
    return happened


class Night:
    """Opens an epoch on a project's files, and records whatever it is told happened."""

    def __init__(self, root):
        self.workspace = Workspace(root / ".zicato")
        with self.workspace.lock("epoch new"):
            self.epoch = open_epoch(self.workspace, load_project(root, self.workspace.path))
        self.history = self.epoch.history
        self.numbers = itertools.count()

    def record(self, record):
        self.epoch.record(record)
        return record

    def start(self, runs=200):
        self.record(records.EvolveStarted(caps=records.Caps(runs=runs, usd=100)))

    def finish(self, reason="finished", **fields):
        runs = self.history.runs
        totals = {"runs": len(runs), "usd": sum(run.usd for run in runs)}
        self.record(records.EvolveFinished(stop_reason=reason, **totals, **fields))

    def run(self, entry_id, happened, candidate="v0", purpose="search", **label):
        run_id = f"r{self.history.counter:06}"
        started = records.RunStarted(
            run_id=run_id, entry_id=entry_id, purpose=purpose, candidate=candidate, **label
        )
        self.record(started)
        loss = grade(started, happened, epoch_id=self.epoch.id, scoring=self.epoch.scoring)
        self.epoch.journal.write_events(started, happened)
        self.epoch.journal.write_loss(loss)
        return self.record(loss.summary())

    def propose(self, line, hypothesis="", effect=None, refused=()):
        """An edit that adds a line to prompt.md."""
        text = self.epoch.surface(self.history.champion).texts["prompt.md"]
        edit = Edit(tuple(replacements("prompt.md", text, f"{text}{line}\n", prose=True)))
        made = records.EditRecord(edit=edit, hypothesis=hypothesis)
        self.record(records.ProposalFinished(number=0, edits=(made,), refused=refused))
        if effect is not None:
            estimate = records.Estimate(value=effect, low=effect - 0.02, high=effect + 0.02)
            self.record(records.SearchFinished(effects={edit.id: estimate}))
        return edit

    def gate(self, edits, entry_ids, behave, judged_by=Verdict):
        """`behave(entry_id, generation)` gives a run's events, and the real gate decides."""
        champion, name = self.history.champion, f"v{len(self.history.generations)}"
        surface, ids = self.epoch.surface(champion), tuple(edit.id for edit in edits)
        files = surface.files(apply_edits(surface.texts, edits))
        parent = self.history.generations[champion].commit
        commit = self.workspace.generations.commit(f"{self.epoch.id}/{name}", files, name, parent)
        self.record(records.Generation(name=name, commit=commit, parent=champion, edits=ids))
        gate = records.GateOpened(
            number=next(self.numbers),
            steady=True,  # so that a gain is reported as it was measured
            unseen=sorted(self.epoch.board.holdout(0.2)),
            champion=champion,
            challenger=name,
            alpha=0.05,
            pairs=entry_ids,
        )
        self.record(gate)
        runs = [
            self.run(id, behave(id, who), who, "gate", gate=gate.number, pair=pair, side=side)
            for pair, id in enumerate(entry_ids)
            for side, who in (("champion", champion), ("challenger", name))
        ]
        verdict = judged_by(gate, runs, self.epoch.board, self.epoch.scoring, gate.alpha)
        return self.record(verdict.record(*verdict.decision_before_controls()))
