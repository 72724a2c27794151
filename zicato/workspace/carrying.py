"""What an epoch keeps from the ones before it: the tasks shown, and the runs that still hold."""

from collections.abc import Sequence

from zicato.contract.entry import Entry
from zicato.workspace.history import History
from zicato.workspace.records import EpochOpened, ProposalFinished, RunFinished, TasksShown
from zicato.workspace.store import Epoch

EPOCHS_BACK = 14  # a fortnight of nights that each add entries
MOST_RUNS = 5000  # from one epoch to the next; over a night's default budget of at most 3,000


def shown_tasks(epochs: Sequence[Epoch]) -> frozenset[str]:
    """The tasks that a proposer may ever have seen."""
    shown: set[str] = set()
    for epoch in epochs:
        shown.update(task for record in epoch.journal.all(TasksShown) for task in record.tasks)
        if epoch.info.checks:
            continue
        # The first release, which left `checks` empty, recorded ids instead, edit by edit.
        edits = [edit for made in epoch.journal.all(ProposalFinished) for edit in made.edits]
        if quoted := {id for edit in edits for id in edit.quoted}:
            shown.update(task for id, task in epoch.board.tasks.items() if id in quoted)
    return frozenset(shown)


def carry_runs(epochs: Sequence[Epoch], depth: int = EPOCHS_BACK) -> None:
    """Give the last epoch's history the earlier runs whose agent, entry and grading are the same.

    They stay in their own epochs' journals, and are only relabelled in memory.
    """
    if len(epochs) < 2 or not depth or not _goes_on(epochs[-2], epochs[-1]):
        return
    carry_runs(epochs[:-1], depth - 1)
    old, new = epochs[-2:]
    before = old.history
    now = new.history
    same = {id for id, entry in new.board.by_id.items() if _is_same(old.board.by_id.get(id), entry)}
    runs = [run for run in before.current_runs() if run.entry_id in same][-MOST_RUNS:]
    now.carried = [moved for run in runs if (moved := _relabelled(run, before, now))]
    now.carried_leader = before.leader()
    kept = {run.run_id for run in now.carried}
    pairs = before.earlier_pairs(now.carried_leader)
    now.carried_pairs = [pair for pair in pairs if kept.issuperset(pair.runs.values())]


def _goes_on(old: Epoch, new: Epoch) -> bool:
    """Whether the new epoch starts from the old champion, and grades as the old one did."""
    rolled = {part for opened in new.history.all(EpochOpened) for part in opened.rolled}
    if not rolled or not rolled <= {"board", "brief"} or old.code != new.code:
        return False
    if old.info.checks != new.info.checks or old.board.disable_drift != new.board.disable_drift:
        return False
    return old.surface(old.history.champion).texts == new.surface("v0").texts


def _is_same(old: Entry | None, new: Entry) -> bool:
    return (
        old is not None and old.model_copy(update={"tags": new.tags, "weight": new.weight}) == new
    )


def _relabelled(run: RunFinished, before: History, now: History) -> RunFinished | None:
    """The old champion is the new v0, so a run carries over if it had all of its edits."""
    champion = before.version(before.champion)
    version = before.version(run.candidate, run.edits)
    edits = tuple(sorted(version - champion))
    if not champion <= version or not now.edits.keys() >= set(edits):
        return None
    side = "control" if before.had_placebo(run) else None
    labels = {"candidate": "v0", "edits": edits, "gate": None, "pair": None, "side": side}
    return run.model_copy(update=labels)
