"""Which runs speak for which version of the agent."""

import bisect
import functools
import math
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from zicato.base.errors import InvalidInput
from zicato.contract.board import read_board
from zicato.contract.entry import Entry
from zicato.contract.project import Project, load_project, project_environment
from zicato.workspace.history import History, run_number
from zicato.workspace.records import ChampionChanged, MeasureStarted, RunFinished, RunLabel
from zicato.workspace.store import Epoch, Workspace


@dataclass(frozen=True)
class RunSample:
    epoch: str
    candidate: str
    runs: list[RunFinished]
    entries: Mapping[str, Entry]


def generation_runs(history: History, until: float = math.inf) -> dict[str, list[RunFinished]]:
    """The measured runs that evolves made of each generation, since the agent last changed.

    A search run counts for the generation that has just the edits that it had on trial.
    """
    changes = [change for change in history.all(ChampionChanged) if change.at <= until]
    first = run_number(changes[-1].first_run) if changes else 0
    version = functools.cache(history.version)
    found = defaultdict(list)
    for run in (*history.carried, *history.runs):
        usable = run.purpose != "measure" and run.side != "control" and run.loss is not None
        if usable and run.at <= until and run_number(run.run_id) >= first:
            found[version(run.candidate, run.edits)].append(run)
    return {name: found[version(name)] for name in history.generations}


def measurements(history: History) -> list[list[RunFinished]]:
    """The measured runs of each `zicato run` and each side of a `compare`, oldest first."""
    starts = [record.at for record in history.all(MeasureStarted)]
    found = defaultdict(list)
    for run in history.runs:
        if run.purpose == "measure" and run.loss is not None:
            found[bisect.bisect_left(starts, run.at), run.side != "champion"].append(run)
    return [found[key] for key in sorted(found)]


def sample_of(workspace: Workspace, name: str | None = None) -> RunSample:
    """The runs of a generation or of `live`; by default, of whatever was measured last."""
    epoch, generation = workspace.generation(None if name == "live" else name)
    history = epoch.history
    batches = measurements(history)
    wanted = name and ("live" if name == "live" else generation.name)
    batch = next((runs for runs in batches[::-1] if wanted in (None, runs[0].candidate)), [])
    own = [] if name == "live" else generation_runs(history)[generation.name]
    if batch and (not own or (not name and batch[-1].at > own[-1].at)):
        return RunSample(epoch.id, batch[0].candidate, batch, live_entries(epoch))
    if not own:
        raise InvalidInput(
            f"{epoch.id} has no measured run of {wanted or generation.name}; "
            "`zicato run` or `zicato evolve` makes some"
        )
    return RunSample(epoch.id, generation.name, own, epoch.board.by_id)


def entries_for(epoch: Epoch, run: RunLabel) -> Mapping[str, Entry]:
    return live_entries(epoch) if run.purpose == "measure" else epoch.board.by_id


def live_entries(epoch: Epoch) -> dict[str, Entry]:
    """`zicato run` uses the live board, which may have entries that the epoch has not."""
    try:
        return epoch.board.by_id | read_board(project_root(epoch) / "board.jsonl").by_id
    except InvalidInput:  # it is being edited, and the records can be read without it
        return epoch.board.by_id


def live_project(workspace: Workspace) -> tuple[Project | None, list[str]]:
    """The live files, or what is wrong with them. The records can be read either way."""
    try:
        with project_environment(workspace.root):
            project = load_project(workspace.root, workspace.path)
    except InvalidInput as error:
        return None, list(error.problems)
    return project, []


def project_root(epoch: Epoch) -> Path:
    return epoch.folder.parents[2]
