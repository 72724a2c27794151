"""How much sooner a battery finishes at concurrency 8 than one trial at a time.

    python -m tests.benchmarks.shape_concurrency [--trials 80] [--no-serial]

Each trial is the notes example, with its fixture, the sandbox, one real call of the tool and a
judge. The models are scripted, and the agent's takes one second in all. Both sides are timed as
whole commands, start-up included. The serial side alone takes about a minute and a half.
"""

import argparse
import json
import resource
import tempfile
import time
from pathlib import Path

from tests.shape.support import Notes, task
from tests.support.project import Project

SLOW_MODEL = """\
import time

import scripted


def agent(system, user, model):
    time.sleep(0.5)  # twice in each trial
    return scripted.agent(system, user, model)
"""


def timed(notes, trials, concurrency):
    command = ["shape", "run", "--json", "--fresh", "--n", trials]
    started = time.monotonic()
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    report = json.loads(Project.zicato(notes, *command, "--concurrency", concurrency).stdout)
    seconds = time.monotonic() - started
    cpu = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - cpu
    assert report["tuning"]["n_trials"] == trials and report["tuning"]["mean_score"] == 1
    print(f"{trials} trials at concurrency {concurrency}: {seconds:.1f} s, {cpu:.1f} s of CPU")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--trials", type=int, default=80)
    parser.add_argument("--no-serial", action="store_true", help="skip the slow side")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        notes = Notes(Path(folder, "notes"))
        notes.write("slow.py", SLOW_MODEL)
        notes.battery(task("search", "notes search invoice"), run={"models": ["slow:agent"]})
        together = timed(notes, options.trials, 8)
        if not options.no_serial:
            alone = timed(notes, options.trials, 1)
            print(f"{alone / together:.1f} times sooner than one at a time; the target is 6")


if __name__ == "__main__":
    main()
