"""Time the reading commands on a simulated night.

    python -m tests.benchmarks.reading [--runs 10000] [--entries 1000] [--journal-runs 100000]

The records are simulated and the commands are real. Everything is timed after a night of `--runs`;
then the journal is padded to `--journal-runs`, and `status` is timed again, at rest and mid-evolve.
"""

import argparse
import random
import resource
import statistics
import tempfile
import time
from pathlib import Path

from tests.reports.nights import Night, ledger
from tests.support.project import Project, entry
from zicato.workspace.records import Caps, Checkpoint, RunStarted, Spending

WORDS = ["order", "refund", "parcel", "invoice", "late", "broken", "account", "voucher", "stock"]
GATES = 4


def simulate(project, runs, entries):
    rng = random.Random(0)

    def prose(words):
        return " ".join(rng.choices(WORDS, k=words))

    ids = [f"task_{n:04}" for n in range(entries)]
    project.board(*(entry(id, prose(30), tags=rng.sample(WORDS, 2)) for id in ids))
    hardness = {id: rng.random() for id in ids}

    def behave(id, generation):
        failing = (
            0.5 * hardness[id] + 0.5 * rng.random()
            > [0.5, 0.57, 0.56, 0.63, 0.7][int(generation[1:])]
        )
        error = f"E{rng.randrange(10, 30)}: no {prose(3)} for #{rng.randrange(10**6)}"
        return ledger(prose(30), prose(300), error=error if failing else None)

    night = Night(project.root)
    night.start(runs)
    for _ in range(GATES):
        edits = [night.propose(prose(15), prose(12), rng.gauss(0.02, 0.03)) for _ in range(25)]
        champion = night.history.champion
        for id in rng.choices(ids, k=runs // GATES // 2):
            mixture = tuple(edit.id for edit in rng.sample(edits, rng.randrange(6)))
            night.run(id, behave(id, champion), champion, edits=mixture)
        night.gate(edits[:4], tuple(rng.choices(ids, k=runs // GATES // 4)), behave)
    night.finish()
    return night


def pad(night, runs):
    """Journal more runs, without their folders, in an evolve that has not ended."""
    night.start(runs)
    like = [run for run in night.history.runs if run.purpose == "search"]
    for n in range(len(night.history.runs), runs):
        run = like[n % len(like)].model_copy(update={"run_id": f"r{n:06}"})
        night.epoch.journal.append(RunStarted(**run.model_dump(exclude={"type"})))
        night.epoch.journal.append(run)
        if n % 1000 == 0:
            night.record(Checkpoint(caps=Caps(runs=runs, usd=100), spent=Spending(runs=n)))


def timed(project, label, *arguments):
    def cpu():
        usage = resource.getrusage(resource.RUSAGE_CHILDREN)
        return usage.ru_utime + usage.ru_stime

    walls, before = [], cpu()
    for _ in range(3):
        began = time.perf_counter()
        project.zicato(*arguments)
        walls.append(time.perf_counter() - began)
    print(f"{label:44}{statistics.median(walls):6.2f} s{(cpu() - before) / 3:8.2f} s of CPU")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10_000)
    parser.add_argument("--entries", type=int, default=1000)
    parser.add_argument("--journal-runs", type=int, default=100_000)
    parser.add_argument("--keep", type=Path, help="build the project here, and keep it")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        project = Project(options.keep or Path(folder))
        night = simulate(project, options.runs, options.entries)
        print(f"{len(night.history.runs):,} simulated runs of {options.entries:,} entries")
        commands = ["--help", "status", "journal", "show 50", "profile", "doctor"]
        for command in [*commands, "report --format markdown", "report"]:
            timed(project, command, *command.split())
        size = (project.root / ".zicato/report.html").stat().st_size
        print(f"{'report.html':44}{size / 1e6:6.2f} MB")
        if options.journal_runs > options.runs:
            pad(night, options.journal_runs)
            with night.workspace.lock("evolve"):
                timed(project, f"status, {options.journal_runs:,} runs, mid-evolve", "status")
            night.finish()
            timed(project, f"status, {options.journal_runs:,} runs", "status")


if __name__ == "__main__":
    main()
