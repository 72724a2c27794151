"""What a journal's records add up to. It is the only state that zicato has."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeVar, cast

from zicato.base.estimate import Estimate
from zicato.workspace.records import (
    ChampionChanged,
    Checkpoint,
    EditRecord,
    EditsRejected,
    EditsRestored,
    EpochClosed,
    EpochOpened,
    EvolveFinished,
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
GatePlace = tuple[int | None, int | None, Side | None]  # a run's gate, pair and side


@dataclass(frozen=True)
class EarlierPair:
    """A pair from an earlier gate, which a later one of the same two sides can build on."""

    entry_id: str
    placebo: int
    runs: dict[Side, str]


class RecordList:
    """Records in their order, but for those of runs."""

    def __init__(self, records: Iterable[Record] = ()) -> None:
        self.records = list(records)

    def all(self, cls: type[R]) -> list[R]:
        return [record for record in self.records if type(record) is cls]

    def last(self, *types: type[R]) -> R | None:
        found = (record for record in reversed(self.records) if type(record) in types)
        return cast(R | None, next(found, None))

    def promotions(self) -> list[GateClosed]:
        return [gate for gate in self.all(GateClosed) if gate.decision == "promoted"]


class EvolveRecords(RecordList):
    """One evolve, over all its restarts."""

    def __init__(self, first_champion: str, records: Iterable[Record] = ()) -> None:
        super().__init__(records)
        self.first_champion = first_champion

    def since_checkpoint(self) -> tuple[EvolveStarted | Checkpoint, list[Record]]:
        """The last record that sums up its spending, and those after it."""
        later: list[Record] = []
        for record in reversed(self.records):
            if isinstance(record, EvolveStarted | Checkpoint):
                return record, later[::-1]
            later.append(record)
        raise LookupError("the evolve has no start on record")

    @property
    def end(self) -> EvolveFinished | None:
        """None while it runs, and after a kill."""
        last = self.records[-1] if self.records else None
        return last if type(last) is EvolveFinished else None

    @property
    def is_finished(self) -> bool:
        """If not, the next evolve may resume it."""
        return self.end is not None and not self.end.interrupted


class History(RecordList):
    def __init__(
        self,
        records: Iterable[Record] = (),
        counter: int = 0,
        unread_runs: Iterable[RunFinished] = (),
    ) -> None:
        """`unread_runs` finished before any run in `records`, and are read only if needed."""
        super().__init__()
        self.counter = counter  # runs and proposals ever started; it never resets
        self.champion = "v0"
        self.closed = False
        self.generations: dict[str, Generation] = {}
        self.edits: dict[str, EditRecord] = {}
        self.effects: dict[str, Estimate] = {}
        self.banned: set[str] = set()
        self.rejections: dict[str, str] = {}  # why the user banned an edit
        self.open_gate: GateOpened | None = None
        self.evolves: list[EvolveRecords] = []
        self.gates: dict[int, GateOpened] = {}
        self.first_current_run = 0  # those before it were made before the champion changed
        # From earlier epochs; see carrying.py.
        self.carried: list[RunFinished] = []
        self.carried_leader: tuple[str, ...] = ()
        self.carried_pairs: list[EarlierPair] = []
        self.unfinished: dict[str, RunStarted] = {}
        self._unread_runs = unread_runs
        self._runs: list[RunFinished] = []
        self._unmeasured: dict[GatePlace, RunFinished] = {}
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
                self._add_run(record)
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
        self._add_to_evolve(record)

    def _add_run(self, run: RunFinished) -> None:
        self._runs.append(run)
        if run.gate is not None and run.loss is None:
            self._unmeasured[run.gate, run.pair, run.side] = run

    def _add_to_evolve(self, record: Record) -> None:
        if type(record) is EvolveStarted:
            # An evolve that began in an earlier epoch is a new one here.
            if not (record.resumes and self.evolves):
                self.evolves.append(EvolveRecords(self.champion))
            self.evolves[-1].records.append(record)
        elif self.evolves and not self.evolves[-1].end:
            self.evolves[-1].records.append(record)

    def _read_runs(self) -> None:
        if self._unread_runs:
            runs = [*self._unread_runs, *self._runs]
            self._unread_runs = ()
            self._runs = []
            for run in runs:
                self._add_run(run)

    @property
    def runs(self) -> list[RunFinished]:
        """The finished runs. In a long journal, the first use of this takes a while."""
        self._read_runs()
        return self._runs

    def unmeasured_run(
        self, gate: int | None, pair: int | None, side: Side | None
    ) -> RunFinished | None:
        """The latest run at this place in a gate that could not be measured."""
        if gate is None:
            return None
        self._read_runs()
        return self._unmeasured.get((gate, pair, side))

    @property
    def evolve(self) -> EvolveRecords:
        """The latest evolve. With no start on record, as in a simulation, it has every record."""
        return self.evolves[-1] if self.evolves else EvolveRecords("v0", self.records)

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
