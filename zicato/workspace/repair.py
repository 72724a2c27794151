"""Going on after damage to an epoch's journal or its `epoch.json`."""

import contextlib
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from zicato.base.files import write_atomic
from zicato.base.logs import log
from zicato.contract.project import PARTS, load_project
from zicato.workspace.generations import Generations
from zicato.workspace.history import History
from zicato.workspace.journal import Journal
from zicato.workspace.records import (
    EpochInfo,
    EpochOpened,
    EvolveFinished,
    GateClosed,
    GateOpened,
    Generation,
    ProposalFinished,
    ProposalStarted,
    Record,
    RolledBack,
    RunLabel,
    SearchFinished,
)

SET_ASIDE = "damaged"  # the workspace's folder for epochs that cannot be read at all


def begins_well(records: Sequence[Record]) -> bool:
    return [type(record) for record in records[:2]] == [EpochOpened, Generation]


def mended_history(journal: Journal, stored: Generations, counter: int) -> History:
    """The history of a journal that has lost records, in which nothing refers to a lost one.

    The journal's file is left as it is, so a line that is repaired by hand counts again.
    """
    records = list(journal.read())
    if not begins_well(records) and not journal.damaged:
        journal.note_lost_start()
    history = History()
    for record in _with_generations(records, stored.of_epoch(journal.folder.name)):
        for mended in _mended(record, history):
            history.add(mended)
    history.counter = max(counter, _next_number(journal, history))
    return history


def _with_generations(
    records: Sequence[Record], stored: Mapping[str, tuple[str, str]]
) -> Iterator[Record]:
    """The opening record, and each generation, whose files git has even if its record is lost."""
    recorded = {record.name for record in records if isinstance(record, Generation)}
    names = {commit: name for name, (commit, _) in stored.items()}

    def lost_from(number: int, at: float) -> Iterator[Generation]:
        while (name := f"v{number}") in stored and name not in recorded:
            commit, parent = stored[name]
            yield Generation(name=name, commit=commit, parent=names.get(parent), at=at)
            number += 1

    if records and isinstance(records[0], EpochOpened):
        opened, *rest = records
    else:
        opened = EpochOpened(at=records[0].at) if records else EpochOpened()
        rest = list(records)
    yield opened
    yield from lost_from(0, opened.at)
    for record in rest:
        yield record
        if isinstance(record, Generation):
            yield from lost_from(int(record.name.removeprefix("v")) + 1, record.at)


def _mended(record: Record, history: History) -> Iterator[Record]:
    """What to add in place of a record, given those before it."""

    def known(ids: Iterable[str]) -> tuple[str, ...]:
        return tuple(id for id in ids if id in history.edits)

    gate = history.open_gate
    match record:
        case RunLabel():
            has_gate = record.gate is None or record.gate in history.gates
            if not has_gate or known(record.edits) != record.edits:
                return
        case Generation():
            record = record.model_copy(update={"edits": known(record.edits)})
        case SearchFinished():
            effects = {id: record.effects[id] for id in known(record.effects)}
            record = record.model_copy(update={"effects": effects, "chosen": known(record.chosen)})
        case GateOpened() if record.champion != history.champion:
            if gate and gate.challenger == record.champion:
                yield _lost_promotion(gate, record.at)
            else:
                yield RolledBack(to=record.champion, at=record.at)
        case GateClosed() if not (gate and gate.number == record.number):
            sides = record.model_dump(include={"number", "champion", "challenger", "alpha", "at"})
            yield GateOpened(**sides, pairs=())
        case EvolveFinished() if gate and record.promoted and not history.evolve.promotions():
            yield _lost_promotion(gate, record.at)
    yield record


def _lost_promotion(gate: GateOpened, at: float) -> GateClosed:
    sides = gate.model_dump(include={"number", "champion", "challenger", "alpha"})
    reason = "its record is lost, but later records show the promotion"
    return GateClosed(**sides, decision="promoted", reason=reason, at=at)


def _next_number(journal: Journal, history: History) -> int:
    """Counting the records would give the id of an earlier run to a new one."""
    entries = (journal.folder / "runs").glob("*/")
    runs = [name for entry in entries if entry.is_dir() for name in os.listdir(entry)]
    runs += history.unfinished
    numbers = [int(name[1:]) for name in runs if name[1:].isdecimal()]
    proposals = (r for r in history.records if isinstance(r, ProposalStarted | ProposalFinished))
    return 1 + max([*numbers, *(proposal.number for proposal in proposals)], default=-1)


def rebuild_info(folder: Path, number: int, stored: Generations) -> EpochInfo | None:
    """A new `epoch.json` in place of a damaged one. None: the whole epoch was set aside.

    Its contract counts as changed, so the next evolve carries its champion into a new epoch.
    """
    workspace = folder.parents[1]
    path = folder / "epoch.json"
    first = stored.of_epoch(folder.name).get("v0")
    if not first:
        aside = workspace / SET_ASIDE / folder.name
        while aside.exists():
            aside = aside.with_name(f"{aside.name}+")
        aside.parent.mkdir(exist_ok=True)
        folder.rename(aside)
        log.warning(f"{path} is damaged and its generations are gone; the epoch is now in {aside}")
        return None
    commit, parent = first
    info = EpochInfo(
        id=folder.name,
        number=number,
        parent=None,
        goal="",
        hashes=dict.fromkeys(PARTS, ""),
        source=parent or commit,  # v0 has a parent if edits were carried into it
        rules=load_project(workspace.parent, workspace).rules,
        counter=0,
    )
    with contextlib.suppress(OSError):  # a reader may have no right to write
        write_atomic(folder / "epoch.damaged", path.read_bytes())
        write_atomic(path, info.model_dump_json(indent=2).encode())
    log.warning(
        f"{path} was damaged, and is set aside as epoch.damaged; the epoch's goal and contract "
        "are lost, so the next evolve opens a new epoch and carries the champion's edits into it"
    )
    return info
