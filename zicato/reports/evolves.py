"""Evolves as the journal tells them, each over all its restarts."""

import time
from dataclasses import dataclass
from typing import Literal

from zicato.base.text import one_line
from zicato.reports.costs import cost_text
from zicato.reports.figures import work_done
from zicato.runner.budget import evolve_budget
from zicato.workspace.history import EvolveRecords
from zicato.workspace.records import Caps, ChampionChanged, GateClosed, Unproven
from zicato.workspace.store import Epoch

State = Literal["running", "interrupted", "finished"]

CAUSE_LENGTH = 500  # characters: a few lines of a terminal
FIRST_LINE_LENGTH = 200  # of those, for the first line of a long error
FIRST_CAP = 10  # to suggest in place of a cap of zero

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
    def promoted(self) -> bool:
        return any(gate.decision == "promoted" for gate in self.gates)

    @property
    def failed(self) -> bool:
        return self.stop_reason in ("error", "refused", "system_error")


def evolves(epoch: Epoch, holder: str | None = None) -> list[Evolve]:
    """Oldest first. `holder` has the lock, which tells a running evolve from a killed one."""
    return [_evolve(epoch, own, holder) for own in epoch.history.evolves]


def latest_evolve(epoch: Epoch, holder: str | None = None) -> Evolve | None:
    return _evolve(epoch, epoch.history.evolve, holder) if epoch.history.evolves else None


def cause(evolve: Evolve) -> str:
    """Why it ended, in one line. A traceback gives its cause last."""
    lines = [line.strip() for line in evolve.detail.split("\n") if line.strip()]
    if len(lines) > 1:
        first = one_line(lines[0], FIRST_LINE_LENGTH)
        return f"{first} … {one_line(lines[-1], CAUSE_LENGTH - FIRST_LINE_LENGTH)}"
    if lines or evolve.stop_reason in ("finished", "interrupted"):
        return one_line(evolve.detail, CAUSE_LENGTH)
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
        return (f"evolve --{stop_reason.replace('_', '-')} {2 * limit or FIRST_CAP:.10g}",)
    return _ADVICE.get(stop_reason, ("evolve",))


def _evolve(epoch: Epoch, own: EvolveRecords, holder: str | None) -> Evolve:
    end = own.end
    is_open = own is epoch.history.evolve and not end
    # Only the latest has its last runs at the journal's end; an earlier one has its checkpoints.
    budget, active_at = evolve_budget(own, epoch.journal.runs_since_checkpoint() if is_open else ())
    spent = end or budget
    promotions = own.promotions()
    state: State = "finished" if own.is_finished else "interrupted"
    seconds = budget.earlier_seconds
    if is_open and not epoch.history.closed and (holder or "").startswith("zicato evolve"):
        state = "running"
        seconds += time.time() - active_at
    return Evolve(
        state=state,
        started_at=own.records[0].at,
        ended_at=time.time() if is_open else own.records[-1].at,
        seconds=round(seconds, 2),
        caps=budget.caps,
        runs=spent.runs,
        unmeasured=spent.unmeasured,
        proposals=spent.proposals,
        usd=spent.usd,
        uncounted=tuple(spent.uncounted),
        stop_reason=end.stop_reason if end else "",
        detail=end.detail if end else "",
        champion=promotions[-1].challenger if promotions else own.first_champion,
        gates=own.all(GateClosed),
        unproven=own.last(Unproven),
        change=own.last(ChampionChanged),
    )
