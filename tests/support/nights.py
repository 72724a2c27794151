"""Stopping zicato at bad moments, and checking what it leaves behind."""

import contextlib
import json
import random
import signal
import time
from collections import Counter, defaultdict

import psutil

from tests.support.project import AGENT, PROPOSER, SETTINGS

# Each call leaves a line outside the workspace, so that work done twice shows.
NOTE = """
import os


def note(name, line):
    with open(os.path.join({root!r}, name), "a") as log:
        print(line, file=log)
"""

NOTING_AGENT = """
import subprocess

answer = run


def run(message, session):
    note("agent.log", session.seed)
    if session.seed % 8 == 0:
        subprocess.Popen(["sleep", "600"], start_new_session=True)
    session.record_usage(10, 1, usd=0.001)
    return answer(message, session)
"""

NOTING_PROPOSER = """
ask = propose


def propose(request):
    note("proposer.log", request.seed)
    return ask(request)
"""


def configure(project, harness="", rest=""):
    """The usual settings, with more lines under [harness] and more tables."""
    project.write(
        "zicato.toml", SETTINGS.replace("\n[proposer]", f"{harness}\n\n[proposer]") + rest
    )


def own_temporary_folder(project):
    folder = project.root.with_name(f"{project.root.name} tmp")
    folder.mkdir(exist_ok=True)
    project.env["TMPDIR"] = str(folder)
    return folder


def wait_until(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.005)
    return found


def processes_in(folder):
    """The living processes whose working directory is in this folder."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if process.cwd().startswith(str(folder)) and process.status() != psutil.STATUS_ZOMBIE:
                found.append(process)
    return found


def assert_nothing_left(project):
    folder = own_temporary_folder(project)
    wait_until(lambda: not processes_in(folder) and not processes_in(project.root), 20)
    wait_until(lambda: not list(folder.glob("zicato-*")), 20)


def lines(project, name):
    return project.read(name).splitlines() if (project.root / name).exists() else []


def whole_records(project):
    """The journal as it stands, while it may be torn or being written."""
    paths = sorted(project.root.glob(".zicato/epochs/*/journal.jsonl"))
    return [json.loads(line) for path in paths for line in path.read_bytes().split(b"\n")[:-1]]


def take_notes(project):
    note = NOTE.format(root=str(project.root))
    project.write("agent.py", AGENT + note + NOTING_AGENT)
    project.write("proposer.py", PROPOSER + note + NOTING_PROPOSER)
    own_temporary_folder(project)


def _journal_bytes(project):
    return sum(path.stat().st_size for path in project.root.glob(".zicato/epochs/*/journal.jsonl"))


def kill_until_finished(project, seed, most_kills, runs=120):
    """SIGKILL one evolve again and again, check the outcome, and return the moments hit."""
    rng, moments = random.Random(seed), []
    take_notes(project)
    while not any(r["type"] == "evolve_finished" for r in whole_records(project)):
        process = project.start("evolve", "--max-runs", runs, "--concurrency", 3, "--json")
        if len(moments) < most_kills:
            goal = _journal_bytes(project) + rng.choice([0, 1, 2000, 6000, 15000]) * rng.random()
            holder, pid = project.root / ".zicato/holder", f"pid {process.pid} "
            while process.poll() is None:
                with contextlib.suppress(FileNotFoundError):
                    if pid in holder.read_text() and _journal_bytes(project) >= goal:
                        break
                time.sleep(0.001)
            time.sleep(rng.choice([0, 0.002, 0.03]) * rng.random())
            process.kill()
        _, stderr = process.communicate(timeout=240)
        assert process.returncode in (0, -signal.SIGKILL), stderr
        if process.returncode:
            moments.append(["nothing", *(r["type"] for r in whole_records(project))][-1])
        assert_nothing_left(project)
    assert_consistent(project, runs)
    return moments


def assert_consistent(project, cap):
    def values(type, key):
        return sorted(record[key] for record in project.journal(type))

    started = values("run_started", "run_id")
    assert len(set(started)) == len(started) <= cap
    assert started == values("run_finished", "run_id") == [r["run_id"] for r in project.losses()]
    assert values("proposal_started", "number") == values("proposal_finished", "number")
    for log, type in (("agent.log", "run_started"), ("proposer.log", "proposal_started")):
        assert Counter(map(int, lines(project, log))) <= Counter(values(type, "seed"))
    pairs = defaultdict(set)  # only the two sides of one pair may share a seed
    for run in project.journal("run_started"):
        pairs[run["seed"]].add(run.get("pair", run["run_id"]))
    assert all(len(own) == 1 for own in pairs.values())

    paid = 0
    for loss in project.losses():
        folder = next(project.root.glob(f".zicato/epochs/*/runs/*/{loss['run_id']}"))
        events = (folder / "events.jsonl").read_text() if (folder / "events.jsonl").exists() else ""
        paid += events.count('"kind":"usage"')
        assert loss["status"] == ("completed" if '"kind":"ended"' in events else "unmeasured")
    end = project.journal("evolve_finished")[-1]
    assert (end["runs"], round(end["usd"], 6)) == (len(started), round(paid * 0.001, 6))
    assert end["proposals"] == len(project.journal("proposal_started"))

    measured = [r for r in project.journal("run_finished") if "loss" in r and "gate" in r]
    assert len({(r["gate"], r["pair"], r["side"]) for r in measured}) == len(measured)
    assert len(project.journal("gate_opened")) <= 1
    assert sum(values("gate_closed", "alpha")) <= 0.05
