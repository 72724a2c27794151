"""The runner's speed, beside inspect-ai's: python -m tests.benchmarks.speed [PART ...]

Parts: rate, flight, imports, tree, commands, stopping, growth; all of them by default. Times are of
whole commands, start-up included, unless a line says otherwise. Inspect is measured if this Python
has it, or the one given by --inspect-python. It runs its samples in one process, with no isolation.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support.nights import wait_until
from tests.support.project import AGENT, Project, entry
from zicato.runner.engine import CHECKPOINT_RUNS
from zicato.workspace import records
from zicato.workspace.journal import Journal

INSPECT = """
import asyncio, sys, time
from inspect_ai import Task, eval
from inspect_ai.dataset import Sample
from inspect_ai.scorer import includes
from inspect_ai.solver import solver

count, seconds, at_once = int(sys.argv[1]), float(sys.argv[2]), int(sys.argv[3])

@solver
def answer():
    async def solve(state, generate):
        await asyncio.sleep(seconds)
        state.output.completion = "solved"
        return state
    return solve

samples = [Sample(input="easy task", target="solved") for _ in range(count)]
task, started = Task(dataset=samples, solver=answer(), scorer=includes()), time.monotonic()
(log,) = eval(task, model="mockllm/model", max_samples=at_once, display="none", log_dir="logs")
assert log.results.scores[0].metrics["accuracy"].value == 1
print(time.monotonic() - started)
"""


@dataclass
class Cost:
    seconds: float
    cpu_seconds: float
    megabytes: float  # the peak of the command's own process, or of its whole family
    output: str


def measure(project, *command, family=False):
    """With `family`, memory is the summed PSS of all its processes, which is costly to sample."""
    # An installed program has its bytecode, so the commands may write theirs.
    environment = {k: v for k, v in project.env.items() if k != "PYTHONDONTWRITEBYTECODE"}
    started = time.monotonic()
    peak = 0
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as errors:
        process = subprocess.Popen(
            list(map(str, command)),
            cwd=project.root,
            env=environment,
            stdout=output,
            stdin=subprocess.DEVNULL,
            stderr=errors,
        )
        while not (ended := os.wait4(process.pid, os.WNOHANG if family else 0))[0]:
            peak = max(peak, _family_bytes(process.pid))
            time.sleep(0.3)
        seconds = time.monotonic() - started
        _, process.returncode, usage = ended
        errors.seek(0)
        assert process.returncode == 0, f"{command}: {errors.read()}"
        output.seek(0)
        megabytes = (peak or usage.ru_maxrss * 1024) / 1e6
        return Cost(seconds, usage.ru_utime + usage.ru_stime, megabytes, output.read())


def _family_bytes(pid):
    total = 0
    for process in [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]:
        with contextlib.suppress(psutil.Error):
            total += process.memory_full_info().pss
    return total


def zicato(project, *arguments, **options):
    return measure(project, sys.executable, "-m", "zicato", *arguments, **options)


def run(project, entries, *arguments, **options):
    project.board(*(entry(f"t{n}") for n in range(entries)))
    cost = zicato(project, "run", "--json", *arguments, **options)
    assert json.loads(cost.output)["score"]["value"] == 1
    return cost


def inspect(project, count, seconds, at_once):
    """The whole command's seconds and those of `eval` alone, or None without Inspect."""
    found = "import importlib.util as u; print(bool(u.find_spec('inspect_ai')))"
    if measure(project, OPTIONS.inspect_python, "-c", found).output.strip() != "True":
        print("  Inspect: not installed")
        return None
    script = project.write("task.py", INSPECT)
    measure(project, OPTIONS.inspect_python, script, 1, 0, 1)
    cost = measure(project, OPTIONS.inspect_python, script, count, seconds, at_once)
    return cost, float(cost.output.split()[-1])


def rate(project):
    """A trivial harness on 1,000 entries (target: 2.7 times Inspect's rate)"""
    project.write("agent.py", "def run(message):\n    return 'solved'\n")
    ours = run(project, 1000)
    print(f"  zicato:  {1000 / ours.seconds:.0f} runs a second; {ours.cpu_seconds:.1f} CPU-s")
    if measured := inspect(project, 1000, 0, 8):
        whole, alone = measured
        print(f"  Inspect: {1000 / whole.seconds:.0f} a second; {whole.cpu_seconds:.1f} CPU-s")
        print(f"  Inspect without its imports: {1000 / alone:.0f} a second")
        print(f"  Ratio: {whole.seconds / ours.seconds:.1f}, or {alone / ours.seconds:.1f}")


def flight(project):
    """1,280 half-second runs, 64 in flight (target: 85% of the ideal rate, under 2 GB)"""
    project.write(
        "agent.py", "import time\ndef run(message):\n    time.sleep(0.5)\n    return 'solved'"
    )
    ideal = 1280 * 0.5 / 64
    ours = run(project, 1280, "--concurrency", 64)
    memory = run(project, 256, "--concurrency", 64, family=True).megabytes
    print(f"  zicato:  {ideal / ours.seconds:.0%} of the ideal rate, in {memory:.0f} MB")
    if measured := inspect(project, 1280, 0.5, 64):
        whole, alone = measured
        print(f"  Inspect: {ideal / whole.seconds:.0%}, or {ideal / alone:.0%} without its imports")


def imports(project):
    """200 runs of a harness whose third-party import takes 2 s (target: paid once)"""
    library = project.write("../lib/slow.py", "import time\ntime.sleep(2)\n")
    project.env["PYTHONPATH"] = str(library.parent)
    plain = run(project, 200)
    project.write("agent.py", "import slow\n" + AGENT)
    print(f"  The import adds {run(project, 200).seconds - plain.seconds:.1f} s in all")


def tree(project):
    """An evolve on a source tree of 5,000 files (target: under 100 ms more a candidate)"""
    large = Project(project.root.with_name("large"))
    large.write(
        "zicato.toml", large.read("zicato.toml").replace('["agent.py"', '["lib", "agent.py"')
    )
    for number in range(5000):
        large.write(f"lib/part{number % 100}/module{number}.py", f"VALUE = {number}\n" * 100)
    each = []
    once = []
    for subject in (project, large):
        cost = zicato(subject, "evolve", "--max-runs", 100, "--concurrency", 1)
        ends = [record["at"] for record in subject.journal("run_finished")]
        each.append((ends[-1] - ends[0]) / (len(ends) - 1))
        once.append(cost.seconds - (ends[-1] - ends[0]))
    print(f"  {1000 * (each[1] - each[0]):.0f} ms more for each run of a candidate")
    print(f"  {once[1] - once[0]:.1f} s more once, for the snapshot, its commit and a slot's copy")


def commands(project):
    """1,000 entries and 100,000 recorded runs (targets: 150, 500 and 500 ms)"""
    run(project, 1000, "--entry", "t0")
    (folder,) = project.root.glob(".zicato/epochs/*")
    _simulate_nights(Journal(folder), nights=40, runs=2500)
    for arguments in (["--help"], ["board", "list"], ["status"]):
        costs = [zicato(project, *arguments) for _ in range(7)]
        wall = 1000 * statistics.median(cost.seconds for cost in costs)
        cpu = 1000 * statistics.median(cost.cpu_seconds for cost in costs)
        print(f"  {' '.join(arguments)}: {wall:.0f} ms; {cpu:.0f} CPU-ms")


def _simulate_nights(journal, nights, runs):
    """Made-up records of the usual size; the last evolve is left unfinished, which is slower."""
    symptom = records.Symptom(kind="tool_error", source="lookup", text="no handler " * 8, loss=1)
    caps = records.Caps(runs=runs, usd=10)
    for night in range(nights):
        journal.append(records.EvolveStarted(caps=caps))
        for number in range(night * runs + 1, (night + 1) * runs + 1):
            label = {"run_id": f"r{number:06}", "entry_id": f"t{number % 1000}", "seed": number}
            label |= {"purpose": "search", "candidate": "v0", "edits": ("0a1b2c3d", "4e5f6a7b")}
            ending = {"status": "completed", "loss": number % 2, "reply": "a reply " * 15}
            journal.append(records.RunStarted(**label))
            journal.append(
                records.RunFinished(**label, **ending, symptoms=[symptom] if number % 2 else [])
            )
            if number % CHECKPOINT_RUNS == 1:
                spent = records.Spending(runs=number % runs)
                journal.append(records.Checkpoint(caps=caps, spent=spent))
            if number % 50 == 0:
                journal.append(records.ProposalStarted(number=number, proposer="rewrite"))
                journal.append(records.ProposalFinished(number=number, hypothesis="A guess."))
        if night < nights - 1:
            journal.append(records.EvolveFinished(stop_reason="max_runs", runs=runs))
    journal.close()


def stopping(project):
    """Stopping 64 runs that ignore SIGTERM (target: 2 s)"""
    stubborn = "import signal, time\nsignal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
    project.write("agent.py", stubborn + "def run(message):\n    time.sleep(600)\n")
    project.board(*(entry(f"t{n}") for n in range(200)))
    process = project.start("evolve", "--concurrency", 64)
    wait_until(lambda: len(psutil.Process(process.pid).children(recursive=True)) > 64)
    started = time.monotonic()
    process.terminate()
    process.communicate()
    print(f"  SIGTERM: exit {process.returncode} after {time.monotonic() - started:.2f} s")


def growth(project):
    """Ten times the runs (target: flat memory, and time in line with the work)"""
    for replicates in (4, 40):
        subject = Project(project.root.with_name(f"times {replicates}"))
        subject.board(*(entry(f"t{n}", "refunds task" if n % 2 else "easy") for n in range(120)))
        cost = zicato(subject, "run", "--replicates", replicates)
        runs = 120 * replicates
        each = (
            f"{1000 * cost.seconds / runs:.1f} ms and {1000 * cost.cpu_seconds / runs:.1f} CPU-ms"
        )
        print(f"  {runs:,} runs: {each} each; peak {cost.megabytes:.0f} MB")
    before = _bytes_in(subject)
    zicato(subject, "epoch", "close")
    zicato(subject, "epoch", "gc")
    print(f"  epoch gc: from {before / 1e6:.0f} MB to {_bytes_in(subject) / 1e6:.0f} MB on disk")


def _bytes_in(project):
    return sum(512 * path.stat().st_blocks for path in project.root.glob(".zicato/**/*"))


PARTS = {part.__name__: part for part in (rate, flight, imports, tree, commands, stopping, growth)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", default=list(PARTS))
    parser.add_argument("--inspect-python", default=sys.executable)
    OPTIONS = parser.parse_args()
    for name in OPTIONS.parts:
        with tempfile.TemporaryDirectory() as temporary:
            zicato(Project(Path(temporary) / "warm-up"), "run")
            print(PARTS[name].__doc__)
            PARTS[name](Project(Path(temporary) / "project"))
