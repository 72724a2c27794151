"""Evolves as the journal tells them, each over all its restarts."""

import time
from dataclasses import dataclass, field
from typing import Literal

from zicato.base.text import one_line
from zicato.reports.costs import cost_text
from zicato.reports.figures import work_done
from zicato.runner.budget import latest_spending
from zicato.workspace.history import History
from zicato.workspace.records import (
    Caps,
    ChampionChanged,
    EvolveFinished,
    EvolveStarted,
    GateClosed,
    Record,
    Unproven,
)
from zicato.workspace.store import Epoch

State = Literal["running", "interrupted", "finished"]

_ADVICE = {  # what to type after a night that promoted nothing, by its stop reason
    "nothing_to_fix": ("board add FILE", "evolve"),
    "no_gain": ("profile", "doctor"),
    "proposer_failing": ("journal",),
    "refused": ("doctor", "evolve"),
    "error": ("doctor", "evolve"),
}


@dataclass(frozen=True, kw_only=True)
class Evolve:
    state: State
    started_at: float
    ended_at: float
    seconds: float
    caps: Caps
    runs: int
    unmeasured: int
    proposals: int
    usd: float
    uncounted: tuple[str, ...]  # what `usd` leaves out
    stop_reason: str
    detail: str
    champion: str  # as it ended
    gates: list[GateClosed]
    unproven: Unproven | None
    change: ChampionChanged | None  # what its first runs showed of the champion

    @property
    def spent(self) -> str:
        work = work_done(self.runs, self.unmeasured, self.proposals)
        return f"{work}, {cost_text(self.usd, self.uncounted)}"

    @property
    def failed(self) -> bool:
        return self.stop_reason in ("error", "refused", "system_error")


@dataclass
class _Span:
    """One evolve's records, less those of runs and of the time between its restarts."""

    champion: str
    records: list[Record] = field(default_factory=list)
    seconds: float = 0.0

    @property
    def end(self) -> EvolveFinished | None:
        return last if isinstance(last := self.records[-1], EvolveFinished) else None


def evolves(epoch: Epoch, holder: str | None = None) -> list[Evolve]:
    """Oldest first. `holder` has the lock, which tells a running evolve from a killed one."""
    spans = _spans(epoch)
    return [_evolve(epoch, span, span is spans[-1], holder) for span in spans]


def latest_evolve(epoch: Epoch, holder: str | None = None) -> Evolve | None:
    spans = _spans(epoch)
    return _evolve(epoch, spans[-1], True, holder) if spans else None


def cause(evolve: Evolve) -> str:
    """Why it ended, in one line. A traceback gives its cause last."""
    lines = [line.strip() for line in evolve.detail.split("\n") if line.strip()]
    if len(lines) > 1:
        return f"{one_line(lines[0], 200)} … {one_line(lines[-1], 300)}"
    if lines or evolve.stop_reason in ("finished", "interrupted"):
        return one_line(evolve.detail, 500)
    return evolve.stop_reason.replace("_", " ")


def next_commands(stop_reason: str, caps: Caps) -> tuple[str, ...]:
    """What to type after a night that promoted nothing: where a cap stopped it, twice that cap."""
    limit = {
        "max_runs": caps.runs,
        "max_usd": caps.usd,
        "max_proposals": caps.proposals,
        "max_wall_clock_seconds": caps.wall_clock_seconds,
    }.get(stop_reason)
    if limit is not None:
        return (f"evolve --{stop_reason.replace('_', '-')} {2 * limit or 10:.10g}",)
    return _ADVICE.get(stop_reason, ("evolve",))


def _spans(epoch: Epoch) -> list[_Span]:
    spans: list[_Span] = []
    so_far = History()
    for record in epoch.outline.records:
        so_far.add(record)
        if isinstance(record, EvolveStarted):
            if not (spans and record.resumes):
                spans.append(_Span(so_far.champion))
            spans[-1].records.append(record)
        elif spans and not spans[-1].end:
            spans[-1].seconds += record.at - spans[-1].records[-1].at
            spans[-1].records.append(record)
    return spans


def _evolve(epoch: Epoch, span: _Span, is_latest: bool, holder: str | None) -> Evolve:
    end = span.end
    starts = [record for record in span.records if isinstance(record, EvolveStarted)]
    gates = [record for record in span.records if isinstance(record, GateClosed)]
    unproven = [record for record in span.records if isinstance(record, Unproven)]
    changes = [record for record in span.records if isinstance(record, ChampionChanged)]
    winners = [gate.challenger for gate in gates if gate.decision == "promoted"]
    state: State = "finished" if end and not end.interrupted else "interrupted"
    ended_at = span.records[-1].at
    seconds = span.seconds
    may_run = is_latest and not end and not epoch.outline.closed
    if may_run and (holder or "").startswith("zicato evolve"):
        state = "running"
        seconds += time.time() - ended_at
    # Only the latest has its last runs at the journal's end; an earlier one has its checkpoints.
    spent = end or latest_spending(epoch.journal.tail() if is_latest else span.records)[0]
    return Evolve(
        state=state,
        started_at=starts[0].at,
        ended_at=time.time() if is_latest and not end else ended_at,
        seconds=round(seconds, 2),
        caps=starts[-1].caps,
        runs=spent.runs,
        unmeasured=spent.unmeasured,
        proposals=spent.proposals,
        usd=spent.usd,
        uncounted=tuple(spent.uncounted),
        stop_reason=end.stop_reason if end else "",
        detail=end.detail if end else "",
        champion=winners[-1] if winners else span.champion,
        gates=gates,
        unproven=unproven[-1] if unproven else None,
        change=changes[-1] if changes else None,
    )
