"""What a journal's records add up to. It is the only state that zicato has."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar

from zicato.base.estimate import Estimate
from zicato.workspace.records import (
    ChampionChanged,
    EditRecord,
    EditsRejected,
    EditsRestored,
    EpochClosed,
    EpochOpened,
    EvolveStarted,
    GateClosed,
    GateOpened,
    Generation,
    LeaderChosen,
    ProposalFinished,
    ProposalStarted,
    Record,
    RolledBack,
    RunFinished,
    RunStarted,
    SearchFinished,
    Side,
)

R = TypeVar("R", bound=Record)


@dataclass(frozen=True)
class EarlierPair:
    """A pair from an earlier gate, which a later one of the same two sides can build on."""

    entry_id: str
    placebo: int
    runs: dict[Side, str]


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
        self.gates: dict[int, GateOpened] = {}
        self.first_current_run = 0  # those before it were made before the champion changed
        # From earlier epochs; see carrying.py.
        self.carried: list[RunFinished] = []
        self.carried_leader: tuple[str, ...] = ()
        self.carried_pairs: list[EarlierPair] = []
        self.unfinished: dict[str, RunStarted] = {}
        self.unmeasured: dict[tuple[object, ...], RunFinished] = {}  # by gate, pair and side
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
                self.runs.append(record)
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
                self.gates[record.number] = record
            case ChampionChanged():
                self.first_current_run = run_number(record.first_run)
            case GateClosed():
                self.open_gate = None
                if record.decision == "promoted":
                    self.champion = record.challenger
            case RolledBack():
                self.champion = record.to
                self.open_gate = None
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

    def all(self, cls: type[R]) -> list[R]:
        return [record for record in self.records if isinstance(record, cls)]

    def current_evolve(self) -> list[Record]:
        """The records of the latest evolve, over all its restarts, but for those of its runs."""
        starts = [
            position
            for position, record in enumerate(self.records)
            if isinstance(record, EvolveStarted) and not record.resumes
        ]
        return self.records[starts[-1] if starts else 0 :]

    def lineage(self, generation: str) -> tuple[str, ...]:
        """Every edit between v0 and a generation."""
        found = self.generations.get(generation)
        return (*self.lineage(found.parent), *found.edits) if found and found.parent else ()

    def root(self, generation: str) -> str:
        """The generation that it grew from: v0, or a new start made by a rollback."""
        found = self.generations.get(generation)
        return self.root(found.parent) if found and found.parent else generation

    def version(self, generation: str, edits: Iterable[str] = ()) -> frozenset[str]:
        """What identifies an agent: the generation that it grew from, and every edit since."""
        return frozenset([self.root(generation), *self.lineage(generation), *edits])

    def is_current(self, run: RunFinished) -> bool:
        """Whether it is a measured run of an evolve, and not out of date."""
        if run.loss is None or run.purpose == "measure":
            return False
        return run_number(run.run_id) >= self.first_current_run

    def current_runs(self) -> list[RunFinished]:
        return [run for run in [*self.carried, *self.runs] if self.is_current(run)]

    def had_placebo(self, run: RunFinished) -> bool:
        gate = None if run.gate is None else self.gates.get(run.gate)
        return run.side == "control" or bool(gate and run.pair in gate.placebos)

    def leader(self) -> tuple[str, ...]:
        """The edits that search builds on: its latest choice, unless a gate has settled them."""
        edits = self.carried_leader if self.champion == "v0" else ()
        for record in self.records:
            if isinstance(record, LeaderChosen) and record.champion == self.champion:
                edits = record.edits
            elif isinstance(record, GateClosed) and record.decision == "promoted":
                edits = ()
        if set(edits) in self.rejected_challengers():
            return ()
        return tuple(id for id in edits if id in self.edits and id not in self.banned)

    def rejected_challengers(self) -> list[set[str]]:
        """The edits of each generation that lost to this champion."""
        lost = [gate for gate in self.all(GateClosed) if gate.decision == "rejected"]
        own = [gate.challenger for gate in lost if gate.champion == self.champion]
        return [set(self.generations[name].edits) for name in own]

    def disqualified(self) -> set[str]:
        """The edits of the generations that failed the user's regression test."""
        failed = [gate.challenger for gate in self.all(GateClosed) if not gate.pairs]
        return {id for name in failed for id in self.generations[name].edits}

    def edits_in_order(self) -> list[str]:
        """As they were asked for, and not as the replies happened to arrive."""
        proposals = sorted(self.all(ProposalFinished), key=lambda proposal: proposal.number)
        proposed = [edit.id for proposal in proposals for edit in proposal.edits]
        own = set(proposed)
        return [*(id for id in self.edits if id not in own), *dict.fromkeys(proposed)]

    def latest_gate(self, edits: Iterable[str]) -> GateOpened | None:
        """The last time that these edits challenged the champion."""
        wanted = set(edits)
        for gate in reversed(self.all(GateOpened)):
            same = set(self.generations[gate.challenger].edits) == wanted
            if same and gate.champion == self.champion:
                return gate
        return None

    def earlier_pairs(self, edits: Iterable[str]) -> list[EarlierPair]:
        """The whole pairs of the latest gate at which these edits met the champion."""
        wanted = set(edits)
        if not (gate := self.latest_gate(wanted)):
            is_carried = self.champion == "v0" and wanted == set(self.carried_leader)
            return self.carried_pairs if is_carried and not self.first_current_run else []
        sides: dict[int, dict[Side, str]] = defaultdict(dict)
        for run in self.gate_runs(gate):
            if run.loss is None and not run.interrupted:
                return []  # without its lost tries, a challenger that dodges would look better
            if run.side and run.side != "control" and self.is_current(run):
                sides[run.pair or 0][run.side] = run.run_id
        whole = {pair: runs for pair, runs in sides.items() if len(runs) == 2}
        return [
            EarlierPair(gate.pairs[n], gate.placebos.get(n, 0), whole[n]) for n in sorted(whole)
        ]

    def gate_runs(self, gate: GateOpened) -> list[RunFinished]:
        """A gate's own runs, and the earlier ones that it took, labelled with pair and side."""
        taken = {id: (pair, side) for pair, ids in gate.reused.items() for side, id in ids.items()}
        found = []
        for run in [*self.carried, *self.runs]:
            if run.gate == gate.number:
                found.append(run)
            elif run.run_id in taken and run.loss is not None:
                pair, side = taken[run.run_id]
                name = gate.champion if side == "champion" else gate.challenger
                found.append(run.model_copy(update={"pair": pair, "side": side, "candidate": name}))
        return found

    def champion_edits(self) -> list[EditRecord]:
        """What the champion has over the files that the epoch began with."""
        carried = [edit for opened in self.all(EpochOpened) for edit in opened.carried]
        kept = [edit for edit in carried if edit.id not in self.banned]
        return [*kept, *(self.edits[id] for id in self.lineage(self.champion))]


def run_number(run_id: str) -> int:
    return int(run_id.removeprefix("r"))
