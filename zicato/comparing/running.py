"""Running two sides in pairs until the answer is clear."""

import contextlib
import hashlib
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from zicato.base.errors import InvalidInput, ZicatoError
from zicato.base.events import Usage, only
from zicato.comparing import evidence
from zicato.comparing.evidence import Sequential
from zicato.comparing.result import Comparison, entry_changes, figures
from zicato.comparing.sides import Side, find_side, on_model
from zicato.contract.board import Board
from zicato.contract.project import Project
from zicato.gate.verdict import Pair, pairs_of
from zicato.runner.budget import Budget, may_resume
from zicato.runner.engine import Job, Runner
from zicato.runner.opening import make_runner, open_gateway, running
from zicato.runner.paid import CapReached, typical_cost, work_through
from zicato.search.plan import caps_for
from zicato.workspace import records
from zicato.workspace.epochs import open_epoch
from zicato.workspace.records import Caps, MeasureStarted, Record, RunFinished
from zicato.workspace.store import Epoch, Workspace

MARGIN = 0.05  # the gate's own allowance for a fall in score
PASSES = 5  # over the board; tests/benchmarks/comparing.py shows what this catches
FEWEST_RUNS = 200  # the same bounds as an evolve's default budget
MOST_RUNS = 3000
MOST_LOST = 0.05  # of the pairs; more could hide a fall as large as the default margin

# The journal has the gate's names for the two sides.
_SIDES: tuple[records.Side, records.Side] = ("champion", "challenger")

Runs = dict[tuple[int | None, records.Side | None], RunFinished]  # by pair and side


@dataclass(frozen=True, kw_only=True)
class Request:
    base: str
    other: str
    model: str | None
    margin: float
    entries: Sequence[str]
    tags: Sequence[str]
    max_runs: int | None
    seed: int
    placement: tuple[str, str | None]
    watch: Callable[[Record, Budget], None]


async def compare(workspace: Workspace, project: Project, request: Request) -> Comparison:
    board = _chosen_board(project, request)
    caps = _caps(project, board, request.max_runs)
    async with contextlib.AsyncExitStack() as stack:
        stack.enter_context(workspace.lock("compare"))
        base = find_side(workspace, project, request.base)
        other = find_side(workspace, project, request.other)
        if request.model:
            other = on_model(other, request.model)
        epoch = workspace.latest() or open_epoch(workspace, project)
        history = epoch.history
        runners = []
        for side in (base, other):
            gateway = open_gateway(side.project, board.entries)
            stack.push_async_callback(gateway.close)
            source = side.project.source
            runner = make_runner(
                side.project, epoch, history, gateway, source, project.code, *request.placement
            )
            await stack.enter_async_context(running(runner.executor, runner.journal))
            runners.append(runner)
        await runners[0].recover({}, "measure")
        pairing = Pairing(project, board, request, (base, other), runners, caps)
        pairing.resume_or_start(epoch)
        await pairing.play(epoch)
        return pairing.result()


class Pairing:
    """One comparison's plan and runs."""

    def __init__(
        self,
        project: Project,
        board: Board,
        request: Request,
        sides: tuple[Side, Side],
        runners: Sequence[Runner],
        caps: Caps,
    ) -> None:
        self.project = project
        self.board = board
        self.request = request
        self.sides = sides
        self.runners = runners
        cap_was_given = project.settings.budget.usd is not None
        self.budget = Budget(caps, cap_was_given, expected=caps.runs)
        self.order = random.Random(request.seed).sample(board.entries, len(board.entries))
        self.runs: Runs = {}
        self.test = self._new_test()
        self.cap: str | None = None
        self.outage = False
        for runner in runners:
            runner.seed = request.seed
            runner.budget = self.budget
            runner.watchers.append(lambda record: request.watch(record, self.budget))

    def resume_or_start(self, epoch: Epoch) -> None:
        """Go on from the runs of the same comparison, if it was cut short not long ago."""
        label = f"compare {self._digest()}"
        starts = epoch.history.all(MeasureStarted)
        if starts and starts[-1].candidate == label and may_resume(starts[-1].at):
            latest = epoch.latest_runs(self.budget.caps.runs)
            if self._resume([run for run in latest if run.at > starts[-1].at]):
                return
        self.runs = {}
        self.test = self._new_test()
        self.runners[0].record(MeasureStarted(candidate=label))

    def _resume(self, earlier: Sequence[RunFinished]) -> bool:
        """False if these runs had reached an answer or a cap, so that nothing is left to do."""
        self.runs = {(run.pair, run.side): run for run in earlier if run.loss is not None}
        while (wanted := self.test.wanted) and not self._missing(wanted):
            self.test.look(self.pairs(wanted))
        caps = self.budget.caps
        is_spent = len(earlier) >= caps.runs or sum(run.usd for run in earlier) >= caps.usd
        if is_spent or not self.test.wanted:
            return False
        self.budget.runs += len(earlier)  # their starts are not read
        self.budget.count_earlier(earlier)
        return True

    async def play(self, epoch: Epoch) -> None:
        slots = self.project.settings.harness.slots
        while wanted := self.test.wanted:
            missing = self._missing(wanted)
            try:
                await work_through(self._measure, missing, self.budget, concurrency=slots)
            except CapReached as reached:
                self.cap = reached.cap
            self._check_the_sides_work(epoch)
            self.test.look(self.pairs(wanted), last=bool(self.cap))

    def pairs(self, most: int) -> list[Pair]:
        return [pair for pair in pairs_of(list(self.runs.values())) if pair.number < most]

    def result(self) -> Comparison:
        base, other = self.sides
        planned = self.budget.caps.runs // 2
        pairs = self.pairs(planned)
        entries = len({pair.entry_id for pair in pairs})
        incomplete = "" if self.test.verdict == "worse" else self._incomplete(len(pairs), entries)
        verdict = "unclear" if incomplete else self.test.verdict
        stop_reason = self.cap or "max_runs"
        if not self.cap and len(self.runs) < 2 * planned:
            stop_reason = "steady" if self.test.verdict == "unclear" else "clear"
        worse, better = entry_changes(pairs)
        measured = figures(pairs, self.board, self.project.scoring.worst_loss)
        if self.budget.unpriced:  # a side with no price would look free
            measured["usd"] = None
        return Comparison(
            base=base.name,
            other=other.name,
            verdict=verdict,
            regressed=verdict == "worse",
            margin=self.request.margin,
            **measured,
            worse=worse,
            better=better,
            entries=entries,
            pairs=len(pairs),
            observations=len(evidence.differences(pairs, self.board, evidence.loss).values),
            stop_reason=stop_reason,
            identical=base.identity() == other.identity(),
            incomplete=incomplete,
            outage=self.outage,
            runs=self.budget.runs,
            unmeasured=self.budget.unmeasured,
            spent_usd=self.budget.usd,
            uncounted=self.budget.uncounted,
            spent_seconds=round(self.budget.seconds, 2),
        )

    def _new_test(self) -> Sequential:
        pairs = self.budget.caps.runs // 2
        return Sequential(self.board, pairs, self.request.margin, self.project.scoring.worst_loss)

    def _missing(self, pairs: int) -> list[tuple[int, int]]:
        """Which side goes first changes from pair to pair, so that a warm cache favours neither."""
        jobs = [(number, (number + turn) % 2) for number in range(pairs) for turn in (0, 1)]
        return [(number, side) for number, side in jobs if (number, _SIDES[side]) not in self.runs]

    async def _measure(self, place: tuple[int, int]) -> float | None:
        number, side = place
        entry = self.order[number % len(self.order)]
        job = Job(entry=entry, candidate=self.sides[side].name, pair=number, side=_SIDES[side])
        run = await self.runners[side].measure(job)
        self.runs[number, job.side] = run
        # Only an outage makes a run be tried again.
        self.outage |= self.budget.finished > len(self.runs) and run.loss is None
        return typical_cost(run)

    def _check_the_sides_work(self, epoch: Epoch) -> None:
        runs = list(self.runs.values())
        if runs and all(run.status == "aborted" for run in runs):
            raise ZicatoError(
                f"every run of both sides was aborted, so there is nothing to compare: "
                f"{runs[0].abort_reason}\n`zicato show {runs[0].run_id}` has the rest"
            )
        model = self.request.model
        completed = [run for run in runs if run.side == _SIDES[1] and run.status == "completed"]
        calls = (usage for run in completed for usage in only(Usage, epoch.journal.events(run)))
        if model and completed and not any(u.role == "agent" and u.model == model for u in calls):
            raise InvalidInput(
                f"the agent never asked the harness model, so --model {model} changes nothing; "
                "if the agent names its own model, change it there and compare with a git ref"
            )

    def _incomplete(self, pairs: int, entries: int) -> str:
        lost = {number: run for (number, _), run in self.runs.items() if run.loss is None}
        if len(lost) > MOST_LOST * (pairs + len(lost)):
            why = next(iter(lost.values())).abort_reason
            return f"{len(lost):,} of {pairs + len(lost):,} pairs could not be measured: {why}"
        if entries < (1 - MOST_LOST) * len(self.order):
            cap = (self.cap or "max_runs").replace("_", "-")
            return f"--{cap} allowed only {entries:,} of {len(self.order):,} entries to be run"
        return ""

    def _digest(self) -> str:
        request = self.request
        parts = [
            [(side.name, side.identity()) for side in self.sides],
            self.project.hashes,
            [entry.id for entry in self.order],
            (request.margin, request.seed, self.budget.caps.runs),
        ]
        return hashlib.sha256(ascii(parts).encode()).hexdigest()[:16]


def _chosen_board(project: Project, request: Request) -> Board:
    if not 0 < request.margin < 1:
        raise InvalidInput(f"margin must lie between 0 and 1, not {request.margin!r}")
    if not project.board.entries:
        raise InvalidInput("board.jsonl has no entries; add some with `zicato board import`")
    chosen = project.board.select(request.entries, request.tags)
    return replace(project.board, entries=tuple(chosen))


def default_runs(entries: int) -> int:
    """Every entry is run on both sides, however large the board."""
    return max(FEWEST_RUNS, 2 * entries, min(MOST_RUNS, 2 * PASSES * entries))


def _caps(project: Project, board: Board, max_runs: int | None) -> Caps:
    """`runs` under [budget] is sized for an evolve, so only dollars and time come from there."""
    if max_runs is not None and max_runs < 2:
        raise InvalidInput("max_runs must be at least 2: one run for each side")
    runs = max_runs or default_runs(len(board.entries))
    return caps_for(project).model_copy(update={"runs": runs})
