"""The checks on the board: its size, and what the recorded runs say of its entries and judges."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from zicato.base.events import ToolObserved, Usage, only
from zicato.base.text import count
from zicato.contract.board import LARGE_BOARD
from zicato.contract.project import Project
from zicato.experiment.partition import UNSEEN_SHARE
from zicato.reports.doctor.findings import Finding
from zicato.reports.samples import generation_runs, measurements
from zicato.search.plan import Plan
from zicato.workspace.records import RunFinished
from zicato.workspace.store import Epoch

ENTRY_RUNS = 3  # before an entry is said to always pass or fail
JUDGE_RUNS = 10  # before a judge is said to always or never fire
LATEST_JUDGED = 3000  # runs whose loss.json is read: a night's default budget at its largest
LATEST_READ = 200  # runs whose events are read; more would make the command slow
FLAKY_SPREAD = 0.5  # in score: enough to tell a pass from a fail
MOSTLY = 0.8  # of the board; with more always passing, a gain has little room
TELLING_ENTRIES = 5  # the fewest repaired entries that a sign test tells from luck at 5%


def board_size(project: Project, plan: Plan, gain: float) -> list[Finding]:
    scoring = project.scoring
    needed = math.ceil(TELLING_ENTRIES * (scoring.pass_weight or scoring.drift_weight / 2) / gain)
    hoped = f"a fall in loss of {gain:g}"
    found = []
    if 0 < plan.holdout < needed:
        unseen = count(plan.holdout, "unseen entry", "unseen entries")
        message = f"{unseen} cannot show that {hoped} holds on new tasks"
        advice = (
            f"That gain would repair under {TELLING_ENTRIES} of them; grow the board to "
            f"{math.ceil(needed / UNSEEN_SHARE):,}, of which {needed:,} stay unseen."
        )
        found.append(Finding("board", "warning", message, advice=advice))
    if not plan.holdout:
        message = "no entry is held out, so nothing shows whether edits only memorise the board"
        advice = f"Tag some entries `holdout`; boards of {LARGE_BOARD} or more do so by default."
        found.append(Finding("board", "warning", message, advice=advice))
    noise = "at the noise seen so far" if plan.noise_measured else "for a typically noisy agent"
    least = f"a fall in loss of {plan.smallest_gain:.2f}" if plan.smallest_gain else "no gain"
    reach = f"a budget of {count(plan.caps.runs, 'run')} can detect {least}, {noise}"
    if plan.smallest_gain is None or plan.smallest_gain > gain:
        advice = (
            f"To detect {gain:g}, add entries or raise budget.runs, and budget.usd if that ends "
            "it first."
        )
        return [*found, Finding("board", "warning", reach, advice=advice)]
    return [*found, Finding("board", "ok", reach)]


def from_records(epoch: Epoch | None, project: Project) -> list[Finding]:
    """Runs of an entry as it was before the user changed it are left out."""
    live = project.board.by_id
    frozen = epoch.board.by_id if epoch else {}
    unchanged = {id for id, entry in live.items() if frozen.get(id) == entry}
    saved = (project.root / "board.jsonl").stat().st_mtime

    def current(run: RunFinished) -> bool:
        since = run.purpose == "measure" and run.at > saved and run.entry_id in live
        return run.loss is not None and (since or run.entry_id in unchanged)

    runs = list(filter(current, epoch.history.runs)) if epoch else []
    if not epoch or not runs:
        advice = (
            f"`zicato run --replicates {ENTRY_RUNS}` records enough to check entries and judges."
        )
        return [Finding("records", "note", "no runs of this board yet", advice=advice)]
    alike = [*generation_runs(epoch.history).values(), *measurements(epoch.history)]
    flaky = {
        id
        for group in alike
        for id, scores in _scores(filter(current, group)).items()
        if max(scores) - min(scores) >= FLAKY_SPREAD
    }
    return [
        *_entries(runs, sorted(flaky), len(live)),
        *_judges(epoch, project, runs),
        *_tools(epoch, runs),
    ]


def _tools(epoch: Epoch, runs: Sequence[RunFinished]) -> Iterator[Finding]:
    offering = 0
    for run in runs[-LATEST_READ:]:
        events = epoch.journal.events(run)
        if only(ToolObserved, events):
            return
        if any(call.tools_offered for call in only(Usage, events) if call.role == "agent"):
            offering += 1
    if offering and not any(run.tools for run in runs):
        yield Finding(
            "tools",
            "warning",
            f"the agent offered its model tools in {count(offering, 'run')}, but no call was seen",
            advice="If it did call them, put @zicato.tool on each, or use session.observe_tool; "
            "until then no tool error or loop can be found.",
        )


def _counted(ids: Sequence[str]) -> str:
    return count(len(ids), "entry", "entries")


def _scores(runs: Iterable[RunFinished]) -> dict[str, list[float]]:
    scores = defaultdict(list)
    for run in runs:
        if run.score is not None:
            scores[run.entry_id].append(run.score)
    return scores


def _entries(runs: Sequence[RunFinished], flaky: list[str], size: int) -> Iterator[Finding]:
    known = {
        id: scores for id, scores in sorted(_scores(runs).items()) if len(scores) >= ENTRY_RUNS
    }
    if failing := [id for id, scores in known.items() if max(scores) == 0]:
        advice = "Check with `zicato show` that the expectation is right, and the task possible."
        yield Finding(
            "entries", "warning", f"{_counted(failing)} failed every run", failing, advice
        )
    if passing := [id for id, scores in known.items() if min(scores) == 1]:
        yield Finding(
            "entries",
            "warning" if len(passing) > MOSTLY * size else "note",
            f"{_counted(passing)} passed every run",
            passing,
            "They guard against regressions, but only harder entries can show a gain.",
        )
    if flaky:
        message = f"{_counted(flaky)} both passed and failed with the same agent, and may be flaky"
        advice = (
            "Noise makes a gate need more runs; check that their expectations are not too strict."
        )
        yield Finding("entries", "warning", message, flaky, advice)
    seen = f"{len(known):,} of {size:,} have the {ENTRY_RUNS} scored runs that these checks need"
    yield Finding("entries", "ok" if len(known) == size else "note", seen)


def _judges(epoch: Epoch, project: Project, runs: Sequence[RunFinished]) -> Iterator[Finding]:
    entries = project.board.by_id
    judged = [run for run in runs if run.status == "completed" and entries[run.entry_id].judges]
    seen = Counter[str]()
    fired = Counter[str]()
    for run in judged[-LATEST_JUDGED:]:
        if loss := epoch.journal.loss(run):  # the journal keeps only a run's costliest drifts
            names = [judge.name for judge in entries[run.entry_id].judges]
            seen.update(names)
            fired.update(name for name in names if name in loss.per_judge_loss)
    for name in sorted({judge.name for entry in entries.values() for judge in entry.judges}):
        tally = f"{name} fired in {fired[name]:,} of {count(seen[name], 'run')}"
        if seen[name] < JUDGE_RUNS:
            yield Finding("judges", "note", f"{tally}, too few to judge it by", [name])
        elif not fired[name]:
            advice = "Either the agent never does this, or the judge cannot see it; try a bad run."
            yield Finding("judges", "warning", f"{tally}: it never fires", [name], advice)
        elif fired[name] == seen[name]:
            advice = "It tells no run from another; check that it is not worded backwards."
            yield Finding("judges", "warning", f"{tally}: it always fires", [name], advice)
        else:
            yield Finding("judges", "ok", tally, [name])
