"""What an evolve is about to do, and what it can hope to show."""

import math
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from statistics import fmean, variance

from zicato.contract.project import Project
from zicato.contract.settings import DEFAULT_USD
from zicato.experiment.outcomes import SAME
from zicato.experiment.partition import Partition
from zicato.gate.power import Planner
from zicato.runner.opening import uncounted_beforehand
from zicato.search.pacing import gate_share
from zicato.workspace.records import Caps, RunFinished

# The default budget: enough for a few races and a gate, and for no more than a night.
RUNS_PER_ENTRY = 20
LEAST_RUNS = 200
MOST_RUNS = 3000
LATEST = 5000  # runs that a plan reads, which bounds its time
LEAST_REPEATED = 5  # entries, for the noise to count as measured
ASSUMED_FLAKY = 0.2  # the share of pairs that differ by luck, until runs say otherwise


@dataclass(frozen=True, kw_only=True)
class Plan:
    epoch: str | None  # None: a new one will be opened
    rolled: list[str]
    training: int
    holdout: int  # every entry that search does not see at first
    objective: str
    proposers: list[str]
    caps: Caps
    uncounted: list[str]  # what the dollar cap does not cover
    estimated_usd: float | None
    smallest_gain: float | None  # in loss; None: this budget can show no gain
    noise_measured: bool
    loss: float | None  # of the earlier runs without edits

    @property
    def can_show_nothing(self) -> bool:
        """Whether even a perfect agent would gain too little for this budget to show."""
        return bool(self.loss) and (self.smallest_gain or math.inf) > (self.loss or 0)


def caps_for(project: Project) -> Caps:
    budget = project.settings.budget
    wanted = RUNS_PER_ENTRY * len(project.board.entries)
    return Caps(
        runs=budget.runs or min(MOST_RUNS, max(LEAST_RUNS, wanted)),
        usd=budget.usd or DEFAULT_USD,
        proposals=budget.proposals,
        wall_clock_seconds=budget.wall_clock_seconds,
    )


def make_plan(
    project: Project,
    runs: Sequence[RunFinished],
    *,
    epoch: str | None,
    rolled: list[str],
    proposers: list[str],
    rounds: int = 1,
    shown: Collection[str] = (),
) -> Plan:
    """`runs` are earlier ones, which tell what a run costs and how noisy it is."""
    board = project.board
    scoring = project.scoring
    caps = caps_for(project)
    runs = [run for run in runs[-LATEST:] if run.status == "completed"]  # a crash may be free
    each = fmean(run.usd for run in runs) if runs else 0.0
    affordable = min(caps.runs, caps.usd / each) if each else caps.runs
    repeats = defaultdict(list)
    for run in runs:
        repeats[run.entry_id, run.candidate, run.edits].append(run.loss or 0.0)
    spreads = [variance(own) for own in repeats.values() if len(own) > 1]
    failure = scoring.pass_weight or scoring.drift_weight / 2
    flaky = 2 * fmean(spreads) / failure**2 if len(spreads) >= LEAST_REPEATED else ASSUMED_FLAKY
    partition = Partition(board, scoring.holdout_fraction, shown)
    unseen = partition.unseen_tasks if partition.is_large else None
    planner = Planner(scoring, scoring.false_promotion_rate / rounds, len(board.entries), unseen)
    share = gate_share(steady=flaky < SAME, has_unseen=partition.is_large)
    gate_runs = share * affordable / rounds
    latest = runs[-1].candidate if runs else ""
    losses = [run.loss or 0.0 for run in runs if run.candidate == latest and not run.edits]
    return Plan(
        epoch=epoch,
        rolled=rolled,
        training=len(partition.training),
        holdout=len(board.entries) - len(partition.training),
        objective=scoring.objective,
        proposers=proposers,
        caps=caps,
        uncounted=list(uncounted_beforehand(project, runs)),
        estimated_usd=each * affordable if each else None,
        smallest_gain=planner.smallest_gain(int(gate_runs / 2), flaky, failure),
        noise_measured=len(spreads) >= LEAST_REPEATED,
        loss=fmean(losses) if losses else None,
    )
