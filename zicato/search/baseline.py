"""The champion's first runs, which give search something to group."""

import contextlib
from collections.abc import Iterator, Sequence

from zicato.concurrency import map_limited
from zicato.contract.entry import Entry
from zicato.errors import ZicatoError
from zicato.events import Ended, last
from zicato.runner.budget import OutOfBudget
from zicato.search.evidence import Evidence
from zicato.search.lab import Lab
from zicato.search.pacing import Pacing
from zicato.workspace.records import RunFinished

SHARE = 0.2  # of a round, at most
LEAST = 20  # runs, if that is no more than two for each entry
BROKEN = 30  # runs of which none completed


async def run_baseline(lab: Lab, evidence: Evidence, pacing: Pacing) -> None:
    """Run the entries not yet seen. Raises if the agent does not work at all."""
    runs: list[RunFinished] = []

    async def run(entry: Entry) -> None:
        with contextlib.suppress(OutOfBudget):
            runs.append(await lab.bench.measure(lab.trial(entry)))

    def affordable(entries: Sequence[Entry], share: float) -> Iterator[Entry]:
        for entry in entries:
            broken = len(runs) >= BROKEN and not any(r.status == "completed" for r in runs)
            if (broken and _fault(lab, runs)) or pacing.spent >= max(LEAST, share * pacing.whole):
                return
            yield entry

    evidence.update()
    shuffled = [lab.training[row] for row in lab.rng.permutation(len(lab.training))]
    unseen = [entry for entry in shuffled if not evidence.by_entry[entry.id]]
    again = shuffled[: max(0, LEAST - len(evidence.runs) - len(unseen))]
    await map_limited(run, affordable(unseen + again, SHARE), lab.slots)
    evidence.update()
    if not any(run.symptoms for run in evidence.runs):  # look harder before giving up
        rest = [entry for entry in shuffled if not evidence.by_entry[entry.id]] or shuffled
        await map_limited(run, affordable(rest, 0.5), lab.slots)
        evidence.update()
    if fault := _fault(lab, [*evidence.runs, *runs]):
        raise ZicatoError(fault)


def _fault(lab: Lab, runs: Sequence[RunFinished]) -> str | None:
    runs = [run for run in runs if not run.interrupted]
    if not runs or any(run.status == "completed" for run in runs):
        return None
    aborted = [run for run in runs if run.status == "aborted"]
    if not aborted:
        return f"no run could be measured: {runs[-1].abort_reason}"
    ended = last(Ended, lab.bench.events(aborted[-1]))
    alike = len({run.abort_reason.partition(":")[0] for run in aborted}) == 1
    if not alike or not ended or ended.outcome != "crashed":  # an edit may well cure a timeout
        return None
    shown = ended.traceback or f"{ended.reason}\n{ended.output}"
    return f"every run of the agent crashed the same way:\n{shown.rstrip()}"
