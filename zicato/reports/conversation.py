"""A run as a reader follows it: each step in order, with its drifts in place."""

import bisect
import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from zicato.base import events
from zicato.base.drift import DriftKind
from zicato.base.errors import InvalidInput
from zicato.base.text import one_line
from zicato.contract.entry import Entry
from zicato.grading.detectors import Drift, detect
from zicato.workspace.records import RunLabel
from zicato.workspace.store import Epoch, Workspace

EXPECTS_LENGTH = 300  # characters: a few lines above the conversation


@dataclass(frozen=True)
class Step:
    role: str  # user, agent, reasoning, tool, handoff, read, provider, ended or check
    text: str
    result: str = ""  # of a tool, or what lies behind an ending
    failed: bool = False
    drifts: list[Drift] = field(default_factory=list)


def steps(ledger: Sequence[events.Event], disabled: Collection[str] = ()) -> list[Step]:
    told = [(event.ts_ms, step) for event in ledger if (step := _step(event))]
    # A judge speaks after the step that it judges, and may do so after the run has been checked.
    acts = [(at, step) for at, step in told if step.role != "check"]
    times = [at for at, _ in acts]
    for drift in detect(ledger):
        if acts and drift.kind not in disabled:
            place = bisect.bisect_right(times, drift.ts_ms or times[-1])
            acts[max(place - 1, 0)][1].drifts.append(drift)
    return [step for _, step in told]


def recorded_steps(epoch: Epoch, run: RunLabel) -> list[Step]:
    """With the drifts that its loss counted, since `zicato run` may have disabled others."""
    loss = epoch.journal.loss(run)
    if not loss or loss.status == "unmeasured":
        return steps(epoch.journal.events(run), epoch.board.disable_drift)
    counted = {drift.kind for drift in loss.drift_counts}
    return steps(epoch.journal.events(run), set(DriftKind) - counted)


def expects(entry: Entry | None) -> str:
    """What a run's check was looking for, in a line."""
    if not entry or not entry.expectation:
        return ""
    kind = entry.expectation.kind
    spec = entry.expectation.spec
    wanted = f"{kind}: {spec['rubric'] if kind == 'rubric' else spec}"
    return one_line(
        wanted if entry.expected is None else f"{entry.answer} ({wanted})", EXPECTS_LENGTH
    )


def find_run(workspace: Workspace, name: str) -> tuple[Epoch, RunLabel]:
    """By its folder, since a journal may be long. `r12` or `12` will do for `r000012`."""
    number = re.fullmatch(r"r?([0-9]{1,12})", name)
    patterns = [f"runs/*/r{int(number[1]):06}"] if number else []
    patterns += [f"runs/{name}/r*"] if re.fullmatch(r"\w[\w.-]{0,127}", name, re.ASCII) else []
    for pattern in patterns:
        for epoch in reversed(workspace.epochs()):
            if folders := list(epoch.folder.glob(pattern)):
                folder = max(folders, key=lambda folder: (len(folder.name), folder.name))
                place = RunLabel(
                    run_id=folder.name, entry_id=folder.parent.name, purpose="measure", candidate=""
                )
                finished = epoch.journal.loss(place)
                return epoch, finished or epoch.history.unfinished.get(folder.name, place)
    raise InvalidInput(f"no run {name!r}; `zicato run` and `zicato profile` name some")


def _step(event: events.Event) -> Step | None:
    match event:
        case events.UserTurn():
            return Step("user", event.text)
        case events.Reply():
            return Step("agent", event.text)
        case events.Reasoning():
            return Step("reasoning", event.text)
        case events.Handoff():
            return Step("handoff", event.agent_name)
        case events.ToolObserved():
            result = event.error_message if event.is_error else event.result_preview
            return Step("tool", f"{event.tool_name}({event.args_preview})", result, event.is_error)
        case events.FileRead():
            return Step("read", event.path, failed=True)
        case events.ProviderFailed():
            return Step("provider", event.detail, failed=True)
        case events.Ended() if event.outcome != "completed":
            behind = event.traceback or event.output
            return Step("ended", f"{event.outcome}: {event.reason}", behind, failed=True)
        case events.Checked():
            verdict = f"{'passed' if event.passed else 'failed'}, score {event.score:g}"
            return Step("check", verdict, event.detail, failed=not event.passed)
        case events.GradingFailed():
            return Step("check", "could not be graded", event.detail, failed=True)
    return None
