"""Time every command on a small and a large input, and print the table of docs/benchmarks.md.

    python -m tests.benchmarks.commands [--cpu] [--keep FOLDER] [GROUP ...]

Groups: project, imports, shape, judges, demo; all of them by default. The commands are real. The
records that they read are simulated, and the models are scripted and answer at once.
"""

import argparse
import itertools
import json
import random
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

import click

from tests.benchmarks.speed import zicato
from tests.benchmarks.task_files import prose, write_task_files
from tests.reports.nights import Night, ledger
from tests.shape.support import Notes, task
from tests.support.judging import numbered_suite, scripted_judge
from tests.support.project import SETTINGS, Project, entry
from tests.support.server import ScriptedServer
from zicato.cli import cli


@dataclass(frozen=True)
class Size:
    entries: int
    source_files: int
    recorded_runs: int
    imported_tasks: int
    shape_tasks: int
    judged_cases: int


SIZES = {
    "small": Size(30, 0, 400, 50, 2, 20),
    "large": Size(2000, 2000, 10_000, 5000, 40, 2000),
}
# The share of the board that each generation fails. They differ enough for a gate to promote.
FAILING = {"v0": 0.8, "v1": 0.45, "v2": 0.1}
TOPICS = ["easy", "refunds", "invoices"]
MODEL = ("--provider", "anthropic/claude-haiku-4-5")


def project_commands(folder, size, timed):
    project = Project(folder)
    edits = simulate_night(project, size)
    added = project.write("../entry.json", json.dumps(entry("added")))
    for command in ("--help", "board list", "mutations", "doctor", "epoch list", "status"):
        timed(project, command)
    for command in ("journal", "profile", "report", "diff", "evolve --dry-run"):
        timed(project, command)
    timed(project, "completion", "bash")
    timed(project, "show", "r000050")
    timed(project, "export", "../exported")
    timed(project, "judges label --limit 1", "labels.json5", "--rule", "tool_error")
    timed(project, "run --entry", "task_0")
    timed(project, "compare --max-runs 40", "v0", "v2")
    timed(project, "apply")
    timed(project, "reject", edits[-1].id)
    timed(project, "rollback")
    timed(project, "board add", added)
    timed(project, "board remove", "added")
    timed(project, "evolve --max-runs 60")
    for command in ("epoch new", "epoch close", "epoch gc"):
        timed(project, command)
    for name in ("zicato.toml", "board.jsonl"):
        (project.root / name).unlink()
    timed(project, "init --entrypoint", "agent:run", "--workspace", ".other")


def simulate_night(project, size):
    """Two searches and their gates, written as records. Returns the promoted edits."""
    rng = random.Random(size.entries)
    ids = [f"task_{n}" for n in range(size.entries)]
    project.board(*(entry(id, f"{rng.choice(TOPICS)} {prose(rng, 30)}") for id in ids))
    if size.source_files:
        project.write("zicato.toml", SETTINGS.replace('["agent.py"', '["lib", "agent.py"'))
    for n in range(size.source_files):
        project.write(f"lib/part{n % 50}/module{n}.py", f"VALUE = {n}\n" * 100)
    hardness = {id: rng.random() for id in ids}

    def behave(id, generation):
        error = f"E{rng.randrange(10, 30)}: no {prose(rng, 2)} for #{rng.randrange(10**6)}"
        fails = hardness[id] < FAILING[generation]
        return ledger(prose(rng, 20), prose(rng, 60), error=error if fails else None)

    night = Night(project.root)
    night.start(size.recorded_runs)
    promoted = []
    for _ in range(2):
        edits = [night.propose(prose(rng, 15), prose(rng, 12), 0.02) for _ in range(25)]
        champion = night.history.champion
        for id in rng.choices(ids, k=size.recorded_runs // 4):
            mixture = tuple(edit.id for edit in rng.sample(edits, rng.randrange(6)))
            night.run(id, behave(id, champion), champion, edits=mixture)
        night.gate(edits[:4], tuple(rng.choices(ids, k=size.recorded_runs // 8)), behave)
        promoted += edits[:4]
    night.finish()
    night.epoch.journal.close()
    assert night.history.champion == "v2"
    return promoted


def import_commands(folder, size, timed):
    project = Project(folder)
    for path in write_task_files(folder / "tasks", size.imported_tasks):
        project.board()
        timed(project, "board import", path, note=path.stem)


def shape_commands(folder, size, timed):
    notes = Notes(folder)
    notes.battery(*(task(f"t{n}", f"notes search word{n}") for n in range(size.shape_tasks)))
    timed(notes, "shape check")
    timed(notes, "shape run", "--output", "report.json")
    timed(notes, "shape render", "report.json")
    timed(notes, "shape compare", "report.json", "report.json")
    timed(notes, "shape rejudge", "--from", ".zicato/shape/checkpoint.jsonl", "--to", "new.jsonl")
    timed(notes, "shape init-board", "--mutable", "help.txt")


def judges_commands(folder, size, timed):
    project = Project(folder)
    numbered_suite(folder / "suite", size.judged_cases)
    with ScriptedServer(scripted_judge()) as server:
        project.env |= server.env
        timed(project, "judges eval --check", "--from", "./suite")
        timed(project, "judges eval", "--from", "./suite", *MODEL)
        timed(project, "judges init-board", "suite/main.json5", "tuning", *MODEL)


def demo_command(folder, size, timed):
    """It has one size. Its model is downloaded the first time, so only a later time counts."""
    if size == SIZES["small"]:
        result = json.loads(timed(Project(folder), "demo", "../demo", "--json").output)
        gates = [gate for gate in result["gates"] if gate["decision"] == "promoted"]
        print(
            f"demo: {result['runs']} runs; gain: {[gate['holdout_score_gain'] for gate in gates]}"
        )


GROUPS = {
    "project": project_commands,
    "imports": import_commands,
    "shape": shape_commands,
    "judges": judges_commands,
    "demo": demo_command,
}


def time_group(group, folder, use_cpu):
    """For each command's label, its seconds by size."""
    rows = defaultdict(dict)
    for name, size in SIZES.items():

        def timed(project, command, *arguments, note="", name=name):
            cost = zicato(project, *command.split(), *arguments)
            label = f"`{command}`, {note}" if note else f"`{command}`"
            rows[label][name] = cost.cpu_seconds if use_cpu else cost.seconds
            print(f"{name} {label}: {rows[label][name]:.2f} s", file=sys.stderr)
            return cost

        GROUPS[group](folder / f"{group}-{name}" / "project", size, timed)
    return rows


def command_names(group=cli):
    for name, command in group.commands.items():
        if isinstance(command, click.Group):
            yield from (f"{name} {inner}" for inner in command_names(command))
        else:
            yield name


def print_table(rows):
    """In two halves, side by side."""
    cells = [
        " | ".join([label, *(f"{times[size]:.2f}" if size in times else "" for size in SIZES)])
        for label, times in rows.items()
    ]
    half = (len(cells) + 1) // 2
    print("| Command | Small | Large | Command | Small | Large |\n|---|---|---|---|---|---|")
    for left, right in itertools.zip_longest(cells[:half], cells[half:], fillvalue=" | | "):
        print(f"| {left} | {right} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", default=list(GROUPS))
    parser.add_argument("--cpu", action="store_true", help="CPU seconds, for a busy machine")
    parser.add_argument("--keep", type=Path, help="build the projects here, and keep them")
    options = parser.parse_args()
    rows = {}
    with tempfile.TemporaryDirectory() as temporary:
        for group in options.groups:
            rows |= time_group(group, options.keep or Path(temporary), options.cpu)
    print_table(rows)
    if options.groups == list(GROUPS):
        timed = " ".join(rows)
        untimed = [name for name in command_names() if f"`{name}" not in timed]
        assert not untimed, f"these commands have no row: {untimed}"


if __name__ == "__main__":
    main()
