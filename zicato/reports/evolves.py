"""An evolve as the journal tells it, over all its restarts."""

import time
from dataclasses import dataclass
from typing import Literal

from zicato.runner.budget import latest_spending
from zicato.workspace.records import Caps, EvolveFinished, EvolveStarted, GateClosed
from zicato.workspace.store import Epoch


@dataclass(frozen=True, kw_only=True)
class Evolve:
    state: Literal["running", "interrupted", "finished"]
    started_at: float
    seconds: float
    caps: Caps
    runs: int
    unmeasured: int
    proposals: int
    usd: float
    stop_reason: str
    detail: str
    gates: list[GateClosed]


def latest_evolve(epoch: Epoch, holder: str | None = None) -> Evolve | None:
    """`holder` has the workspace's lock, which tells a running evolve from a killed one."""
    starts: list[EvolveStarted] = []
    gates: list[GateClosed] = []
    end, seconds, clock = None, 0.0, 0.0
    for record in epoch.outline.records:
        if isinstance(record, EvolveStarted):
            if not record.resumes:
                starts, gates, seconds = [], [], 0.0
            starts.append(record)
            end, clock = None, record.at
        elif starts and not end:
            seconds, clock = seconds + record.at - clock, record.at
            gates += [record] if isinstance(record, GateClosed) else []
            end = record if isinstance(record, EvolveFinished) else None
    if not starts:
        return None
    spent = end or latest_spending(epoch.journal.tail())[0]
    running = not end and not epoch.outline.closed and (holder or "").startswith("zicato evolve")
    return Evolve(
        state="running"
        if running
        else "finished"
        if end and not end.interrupted
        else "interrupted",
        started_at=starts[0].at,
        seconds=round(seconds + (time.time() - clock if running else 0), 2),
        caps=starts[-1].caps,
        runs=spent.runs,
        unmeasured=spent.unmeasured,
        proposals=spent.proposals,
        usd=spent.usd,
        stop_reason=end.stop_reason if end else "",
        detail=end.detail if end else "",
        gates=gates,
    )
