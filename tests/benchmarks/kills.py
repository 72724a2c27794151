"""SIGKILL evolves at random moments: python -m tests.benchmarks.kills [--kills 200] [--seed 0]

Each tiny project is killed until its one evolve finishes. After every kill no process or temporary
folder may be left. At the end the journal must be consistent, no run or proposal may have been
repeated, and every dollar must be counted. Any fault ends the script with a traceback.
"""

import argparse
import itertools
import tempfile
from collections import Counter
from pathlib import Path

from tests.support.nights import kill_until_finished
from tests.support.project import Project


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("--seed", type=int, default=0)
    arguments, moments = parser.parse_args(), Counter()
    for seed in itertools.count(arguments.seed):
        if (left := arguments.kills - moments.total()) <= 0:
            break
        with tempfile.TemporaryDirectory() as folder:
            project = Project(Path(folder).resolve() / "project")
            moments.update(hit := kill_until_finished(project, seed, left, runs=200))
            (end,) = project.journal("evolve_finished")
        print(f"seed {seed}: {len(hit)} kills, {end['runs']} runs, promoted: {end['promoted']}")
    print(f"{moments.total()} kills and no fault. The journal's last record at each kill:")
    for record, count in moments.most_common():
        print(f"{count:5}  {record}")


if __name__ == "__main__":
    main()
