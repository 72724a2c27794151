"""What a journal's records add up to. It is the only state that zicato has."""

import sys
from collections.abc import Iterable
from typing import TypeVar

from zicato.workspace.records import (
    EditRecord,
    EditsRejected,
    EditsRestored,
    EpochClosed,
    EpochOpened,
    Estimate,
    GateClosed,
    GateOpened,
    Generation,
    ProposalFinished,
    ProposalStarted,
    Record,
    RolledBack,
    RunFinished,
    RunStarted,
    SearchFinished,
)

R = TypeVar("R", bound=Record)

_REPEATED = ("type", "entry_id", "candidate", "abort_reason", "reply", "symptoms")
_ALL_FIELDS = set(RunFinished.model_fields)


class _Fields:
    """The dicts of a plain class's instances share one table of keys, as pydantic's do not."""


class History:
    def __init__(self, records: Iterable[Record] = (), counter: int = 0) -> None:
        self.counter = counter  # runs and proposals ever started; it never resets
        self.champion = "v0"
        self.closed = False
        self.generations: dict[str, Generation] = {}
        self.edits: dict[str, EditRecord] = {}
        self.effects: dict[str, Estimate] = {}
        self.banned: set[str] = set()
        self.rejections: dict[str, str] = {}  # why the user banned an edit
        self.open_gate: GateOpened | None = None
        self.runs: list[RunFinished] = []
        self.unfinished: dict[str, RunStarted] = {}
        self.unmeasured: dict[tuple[object, ...], RunFinished] = {}  # by gate, pair and side
        self._shared: dict[object, object] = {}
        self.records: list[Record] = []  # all but those of runs
        for record in records:
            self.add(record)

    def add(self, record: Record) -> None:
        match record:
            case RunStarted():
                self.counter += 1
                self.unfinished[record.run_id] = record
                return
            case RunFinished():
                self.unfinished.pop(record.run_id, None)
                self.runs.append(self._compact(record))
                if record.gate is not None and record.loss is None:
                    self.unmeasured[record.gate, record.pair, record.side] = record
                return
            case ProposalStarted():
                self.counter += 1
            case ProposalFinished():
                self.edits |= {edit.id: edit for edit in record.edits}
            case SearchFinished():
                self.effects |= record.effects
            case Generation():
                self.generations[record.name] = record
            case GateOpened():
                self.open_gate = record
            case GateClosed():
                self.open_gate = None
                if record.decision == "promoted":
                    self.champion = record.challenger
            case RolledBack():
                self.champion, self.open_gate = record.to, None
                self.banned.update(record.banned)
            case EditsRejected():
                self.banned.update(record.ids)
                self.rejections |= dict.fromkeys(record.ids, record.why)
                self.champion = record.champion or self.champion
                self.open_gate = None  # either of its sides may hold a rejected edit
                self.edits |= {edit.id: edit for edit in record.edits}
            case EditsRestored():
                self.banned.difference_update(record.ids)
                for id in record.ids:
                    self.rejections.pop(id, None)
            case EpochOpened():
                self.rejections |= record.rejections
                self.edits |= {edit.id: edit for edit in record.inherited}
                self.banned.update(record.banned)
            case EpochClosed():
                self.closed = True
        self.records.append(record)

    def _compact(self, run: RunFinished) -> RunFinished:
        """Runs repeat each other's values, so they share them; that saves most of their memory."""
        fields = _Fields()
        for name, value in vars(run).items():
            setattr(
                fields, name, self._shared.setdefault(value, value) if name in _REPEATED else value
            )
        vars(fields)["edits"] = tuple(map(sys.intern, run.edits))
        object.__setattr__(run, "__dict__", vars(fields))
        object.__setattr__(run, "__pydantic_fields_set__", _ALL_FIELDS)
        return run

    def all(self, cls: type[R]) -> list[R]:
        return [record for record in self.records if isinstance(record, cls)]

    def lineage(self, generation: str) -> tuple[str, ...]:
        """Every edit between v0 and a generation."""
        found = self.generations.get(generation)
        return (*self.lineage(found.parent), *found.edits) if found and found.parent else ()

    def champion_edits(self) -> list[EditRecord]:
        """What the champion has over the files that the epoch began with."""
        carried = [edit for opened in self.all(EpochOpened) for edit in opened.carried]
        kept = [edit for edit in carried if edit.id not in self.banned]
        return [*kept, *(self.edits[id] for id in self.lineage(self.champion))]
