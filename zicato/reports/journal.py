"""The journal in words, for the terminal and `journal.md`; and a closed epoch's `analysis.md`."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from zicato.base.files import write_atomic
from zicato.base.redact import redact
from zicato.base.text import code_block, count, markdown
from zicato.reports.costs import cap_text, cost_text
from zicato.reports.figures import gate_figures, moment, with_interval, work_done
from zicato.workspace import records
from zicato.workspace.history import History
from zicato.workspace.store import Epoch

TONES = {"promoted": "good", "rejected": "bad", "deferred": "warning"}


@dataclass(frozen=True)
class Note:
    """What one record has to say to a reader."""

    at: float
    title: str
    tone: str = "heading"
    facts: Sequence[tuple[str, str]] = ()
    diffs: Sequence[tuple[str, str]] = ()  # each under its caption


def notes(history: History) -> Iterator[Note]:
    """Proposals are many and much alike, so those of one search are told together."""
    proposals: list[records.ProposalFinished] = []
    for record in history.records:
        if isinstance(record, records.ProposalFinished):
            proposals.append(record)
        elif note := _note(record, history):
            yield from _proposals(proposals)
            yield note
            proposals = []
    yield from _proposals(proposals)


def journal_text(epoch: Epoch) -> str:
    parts = [f"# Journal of {markdown(epoch.id)}"]
    if epoch.info.goal:
        parts.append(f"Goal: {markdown(redact(epoch.info.goal))}")
    for note in notes(epoch.history):
        facts = [("When", moment(note.at)), *note.facts]
        parts.append(f"## {markdown(note.title)}")
        parts.append("\n".join(f"- {name}: {markdown(redact(text))}" for name, text in facts))
        for caption, diff in note.diffs:
            parts += [markdown(redact(caption)), code_block(redact(diff), "diff")]
    return "\n\n".join(parts) + "\n"


def write_journal(epoch: Epoch) -> None:
    write_atomic(epoch.folder / "journal.md", journal_text(epoch).encode())


def close_epoch(epoch: Epoch, reason: str) -> None:
    # These are slow to load, and `zicato journal` can do without them.
    from zicato.reports.markdown import analysis_text
    from zicato.reports.report import gather
    from zicato.runner.paid import close_proposals, close_run

    close_proposals(epoch)  # a killed evolve may have left proposals and runs open
    for started in list(epoch.history.unfinished.values()):
        epoch.record(close_run(epoch.journal, started, epoch.id))
    write_atomic(epoch.folder / "analysis.md", analysis_text(gather(epoch, [])).encode())
    epoch.record(records.EpochClosed(reason=reason))
    epoch.journal.close()
    write_journal(epoch)


def _note(record: records.Record, history: History) -> Note | None:
    at = record.at
    match record:
        case records.EpochOpened():
            cause = f", as {' and '.join(record.rolled)} changed" if record.rolled else ""
            carried = [("Carried into v0", count(len(record.carried), "edit"))]
            lost = [
                (f"Not carried, and your own change wins: {conflict.why}", conflict.diff)
                for conflict in record.conflicts
            ]
            return Note(at, f"Opened{cause}", facts=carried if record.carried else (), diffs=lost)
        case records.EvolveStarted():
            dollar_cap = cap_text(record.caps.usd, _uncounted(record, history))
            caps = [("Budget", f"{count(record.caps.runs, 'run')}, {dollar_cap}")]
            return Note(at, f"Evolve {'resumed' if record.resumes else 'started'}", facts=caps)
        case records.SearchFinished() if record.effects:
            tried = count(len(record.effects), "edit")
            return Note(at, f"Search chose {len(record.chosen)} of {tried}")
        case records.GateClosed():
            return _gate(record, history)
        case records.EvolveFinished():
            done = work_done(record.runs, record.unmeasured, record.proposals)
            spent = f"{done}, {cost_text(record.usd, record.uncounted)}"
            facts = [("Why", record.detail or record.stop_reason), ("Spent", spent)]
            return Note(at, f"Evolve {'stopped' if record.interrupted else 'ended'}", facts=facts)
        case records.Applied():
            return Note(at, f"Applied {record.generation} to the project's files")
        case records.RolledBack():
            barred = [("Barred", count(len(record.banned), "edit"))]
            return Note(at, f"Rolled back to {record.to}", "warning", barred)
        case records.EditsRejected():
            facts = [("Why", record.why or "no reason given")]
            if record.champion:
                facts.append(("Champion", record.champion))
            diffs = [(edit.id, edit.edit.diff()) for edit in record.edits]
            title = f"The user rejected {count(len(record.ids), 'edit')}"
            return Note(at, title, "warning", facts, diffs)
        case records.EditsRestored():
            return Note(at, f"The user put back {count(len(record.ids), 'edit')}")
        case records.EpochClosed():
            return Note(at, f"Closed: {record.reason}")
    return None


def _uncounted(record: records.Record, history: History) -> Sequence[str]:
    """What the cost of the record's evolve leaves out, which is known once that has ended."""
    ends = (end for end in history.all(records.EvolveFinished) if end.at >= record.at)
    return next((end.uncounted for end in ends), ())


def _proposals(proposals: Sequence[records.ProposalFinished]) -> Iterator[Note]:
    reasons = Counter(("Failed", p.error) for p in proposals if p.error)
    reasons.update(("Refused", refusal.why) for p in proposals for refusal in p.refused)
    facts = [
        (name, f"{why} ({times} times)" if times > 1 else why)
        for (name, why), times in reasons.most_common()
    ]
    if proposals:
        edits = count(sum(len(proposal.edits) for proposal in proposals), "edit")
        yield Note(
            proposals[-1].at, f"{count(len(proposals), 'proposal')} gave {edits}", facts=facts
        )


def _gate(gate: records.GateClosed, history: History) -> Note:
    spent = cost_text(gate.usd, _uncounted(gate, history))
    cost = ("Cost of the gate", f"{count(gate.runs, 'run')}, {spent}")
    diffs = []
    for id in history.generations[gate.challenger].edits:
        record = history.edits[id]
        effect = history.effects.get(id)
        estimate = f" Estimated fall in loss: {with_interval(effect)}." if effect else ""
        hypothesis = record.hypothesis.rstrip(". \n") or "none given"
        diffs.append((f"Hypothesis: {hypothesis}.{estimate}", record.edit.diff()))
    return Note(
        gate.at,
        f"{gate.challenger} against {gate.champion}: {gate.decision}",
        TONES[gate.decision],
        [("Why", gate.reason), *gate_figures(gate), cost],
        diffs,
    )
