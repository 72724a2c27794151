"""`journal.md` and `analysis.md`."""

from collections.abc import Iterator
from datetime import UTC, datetime

from zicato.files import write_atomic
from zicato.reports.figures import dollars, gate_figures
from zicato.reports.results import changes
from zicato.search.profile import profile
from zicato.text import code_block, count, markdown
from zicato.workspace.history import History
from zicato.workspace.records import (
    Applied,
    EpochClosed,
    EpochOpened,
    EvolveFinished,
    GateClosed,
    ProposalFinished,
    Record,
    RolledBack,
)
from zicato.workspace.store import Epoch


def journal_text(epoch: Epoch) -> str:
    history = epoch.outline
    parts = [f"# Journal of {markdown(epoch.id)}", *filter(None, [markdown(epoch.info.goal)])]
    for record in history.records:
        parts += _told(record, history)
    return "\n\n".join(parts) + "\n"


def write_journal(epoch: Epoch) -> None:
    write_atomic(epoch.folder / "journal.md", journal_text(epoch).encode())


def close_epoch(epoch: Epoch, reason: str) -> None:
    write_atomic(epoch.folder / "analysis.md", "\n\n".join(_analysis(epoch)).encode() + b"\n")
    epoch.record(EpochClosed(reason=reason))
    epoch.journal.close()
    write_journal(epoch)


def _told(record: Record, history: History) -> Iterator[str]:
    when = f"{datetime.fromtimestamp(record.at, UTC):%Y-%m-%d %H:%M} UTC"
    match record:
        case EpochOpened():
            cause = f", as {' and '.join(record.rolled)} changed" if record.rolled else ""
            yield f"Opened {when}{cause}. {count(len(record.carried), 'edit')} carried into v0."
            for conflict in record.conflicts:
                yield f"Not carried, and your own change wins: {markdown(conflict.why)}."
                yield code_block(conflict.diff, "diff")
        case ProposalFinished():
            reasons = [*filter(None, [record.error]), *(refusal.why for refusal in record.refused)]
            yield from (f"- Proposal {record.number} refused: {markdown(why)}" for why in reasons)
        case GateClosed():
            yield f"## {record.challenger} against {record.champion}: {record.decision}"
            yield f"{when}: {markdown(record.reason)}."
            cost = ("Cost of the gate", f"{count(record.runs, 'run')}, {dollars(record.usd)}")
            yield "\n".join(f"- {name}: {text}" for name, text in [*gate_figures(record), cost])
            for change in changes(history, history.generations[record.challenger].edits):
                yield f"Hypothesis: {markdown(change.hypothesis) or 'none given'}"
                yield code_block(change.diff, "diff")
        case EvolveFinished():
            spent = f"{count(record.runs, 'run')}, {count(record.proposals, 'proposal')}"
            why = markdown(record.detail or record.stop_reason)
            yield f"**Evolve ended** {when}, after {spent} and {dollars(record.usd)}: {why}."
        case Applied():
            yield f"Applied {record.generation} to the project's files, {when}."
        case RolledBack():
            yield f"Rolled back to {record.to}, {when}; {count(len(record.banned), 'edit')} barred."
        case EpochClosed():
            yield f"Closed {when}: {markdown(record.reason)}."


def _analysis(epoch: Epoch) -> Iterator[str]:
    history = epoch.history
    gates = history.all(GateClosed)
    yield f"# Analysis of {markdown(epoch.id)}"
    yield (
        f"The champion is {history.champion}, after {count(len(history.runs), 'run')}, "
        f"{count(len(history.edits), 'edit')} and {count(len(gates), 'gate')}."
    )
    for gate in gates:
        yield f"## {gate.challenger}: {gate.decision}"
        lines = [markdown(gate.reason), *(f"{name}: {text}" for name, text in gate_figures(gate))]
        yield "\n".join(f"- {line}" for line in lines)
    for name in dict.fromkeys(["v0", history.champion]):
        own = [
            r for r in history.runs if r.candidate == name and (r.gate is not None or not r.edits)
        ]
        if modes := profile(own, epoch.board.by_id).modes[:10]:
            yield f"## Failure modes of {name}"
            rows = [f"| {markdown(m.mode)} | {m.loss:.3f} | {m.entries} |" for m in modes]
            yield "\n".join(["| Mode | Loss | Entries |", "|---|---|---|", *rows])
