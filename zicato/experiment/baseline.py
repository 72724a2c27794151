"""The champion's runs that start an evolve: does it work, is it steady, and has it changed?"""

from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean

import numpy as np

from zicato.base.errors import ZicatoError
from zicato.base.events import Ended, last
from zicato.contract.entry import Entry
from zicato.experiment.candidates import CHAMPION, Candidate
from zicato.experiment.context import Context
from zicato.experiment.outcomes import SAME, Outcomes
from zicato.workspace.records import ChampionChanged, RunFinished

REPEATS = 12  # runs; an agent that varies on a third of its entries shows it 99 times in 100
REPEATED_FAILURES = 8  # of those
SECOND_LOOK = 24  # more runs, if the first ones hint at a change
MOST_PASSES = 3  # over a small board, in those runs
HINT = 0.3  # the p-value under which they do
CHANGED = 0.02  # the p-value for a change each way: a false alarm in 50 quiet nights
BROKEN = 30  # runs of which none completed
SHUFFLES = 4000


async def check_champion(outcomes: Outcomes) -> None:
    """Run the champion afresh on entries that it has run before, and record any real change."""
    context = outcomes.context
    known = {id: _unselected(runs) for id, runs in outcomes.runs(CHAMPION).items()}
    if not known:
        return
    ids = context.rng.permutation(sorted(known)).tolist()
    # A small board is gone through more than once, so that a fall can show there too.
    entries = [context.board.by_id[id] for id in (ids * MOST_PASSES)[: REPEATS + SECOND_LOOK]]
    first_run = f"r{context.history.counter:06}"
    fresh = await _run(outcomes, entries[:REPEATS])
    if min(_change_p(known, fresh, context.rng)) < HINT:
        fresh += await _run(outcomes, entries[REPEATS:])
    worse, better = _change_p(known, fresh, context.rng)
    latest = max((run for runs in known.values() for run in runs), key=lambda run: run.at)
    served = {model for runs in known.values() for run in runs for model in run.models}
    models = sorted({model for run in fresh for model in run.models})
    if min(worse, better) >= CHANGED and (not served or served.issuperset(models)):
        return
    before = [known[run.entry_id] for run in fresh]
    scored = [run for run in fresh if run.score is not None]
    old_scores = [fmean(old.score or 0 for old in known[run.entry_id]) for run in scored]
    context.backend.record(
        ChampionChanged(
            champion=context.history.champion,
            first_run=first_run,
            regressed=worse < CHANGED,
            entries=len({run.entry_id for run in fresh}),
            loss_before=fmean(fmean(run.loss or 0 for run in runs) for runs in before),
            loss_after=fmean(run.loss or 0 for run in fresh),
            score_before=fmean(old_scores) if scored else None,
            score_after=fmean(run.score or 0 for run in scored) if scored else None,
            models_before=latest.models,
            models_after=tuple(models),
        )
    )
    outcomes.reload()


async def run_baseline(
    outcomes: Outcomes, entries: Sequence[Entry], *, repeat_passes: bool = False
) -> None:
    """Run the champion where it has not run, and repeat a few runs to see whether it is steady."""
    await _run(outcomes, outcomes.missing(CHAMPION, entries))
    if not outcomes.repeats():
        runs = outcomes.training_runs(CHAMPION)
        # Failures first, since they are the likelier to turn out otherwise.
        failed = [run for run in runs if run.symptoms][:REPEATED_FAILURES]
        chosen = failed + [run for run in runs if not run.symptoms][: REPEATS - len(failed)]
        if failed or repeat_passes:
            await _run(outcomes, [outcomes.context.board.by_id[run.entry_id] for run in chosen])


def champion_is_clean(outcomes: Outcomes) -> bool:
    """Whether there is nothing to improve. There is always a cost to cut."""
    runs = outcomes.training_runs(CHAMPION)
    is_clean = bool(runs) and not any(run.symptoms for run in runs)
    return is_clean and outcomes.context.scoring.objective == "score"


def _unselected(runs: list[RunFinished]) -> list[RunFinished]:
    """The runs for which search chose the champion flatter it, so others are used if there are."""
    return [run for run in runs if run.purpose == "gate" or not run.edits] or runs


def _change_p(
    known: Mapping[str, Sequence[RunFinished]],
    fresh: Sequence[RunFinished],
    rng: np.random.Generator,
) -> tuple[float, float]:
    """The p-values for a rise and a fall in loss, by shuffling old and new runs within entries."""
    excess = np.zeros(SHUFFLES)
    for id in dict.fromkeys(run.entry_id for run in fresh):
        new = [run.loss or 0.0 for run in fresh if run.entry_id == id]
        pool = np.tile([*new, *(run.loss or 0.0 for run in known[id])], (SHUFFLES, 1))
        excess += rng.permuted(pool, axis=1)[:, : len(new)].sum(axis=1) - sum(new)
    slack = SAME * len(fresh)  # a run's time or tokens vary from night to night
    return float(np.mean(excess >= -slack)), float(np.mean(excess <= slack))


async def _run(outcomes: Outcomes, entries: Sequence[Entry]) -> list[RunFinished]:
    """The measured runs. Raises if the agent does not work at all."""
    context = outcomes.context
    start = len(context.history.runs)

    def until_broken() -> Iterator[tuple[Candidate, Entry]]:
        for number, entry in enumerate(entries):
            if number == BROKEN and _fault(context, context.history.runs[start:]):
                return
            yield CHAMPION, entry

    await outcomes.run(until_broken())
    runs = sorted(context.history.runs[start:], key=lambda run: run.run_id)
    # A few new entries may all crash while the rest of the board works.
    worked = len(runs) < REPEATS and any(
        run.status == "completed" for run in outcomes.training_runs(CHAMPION)
    )
    if not worked and (fault := _fault(context, runs)):
        raise ZicatoError(fault)
    return [run for run in runs if run.loss is not None]


def _fault(context: Context, runs: Sequence[RunFinished]) -> str | None:
    runs = [run for run in runs if not run.interrupted]
    if not runs or any(run.status == "completed" for run in runs):
        return None
    aborted = [run for run in runs if run.status == "aborted"]
    if not aborted:
        if context.budget.exhausted():
            return None
        return f"no run could be measured: {runs[-1].abort_reason}"
    ended = last(Ended, context.backend.events(aborted[-1]))
    alike = len({run.abort_reason.partition(":")[0] for run in aborted}) == 1
    if not alike or not ended or ended.outcome != "crashed":  # an edit may well cure a timeout
        return None
    shown = ended.traceback or f"{ended.reason}\n{ended.output}"
    return f"every run of the agent crashed the same way:\n{shown.rstrip()}"
