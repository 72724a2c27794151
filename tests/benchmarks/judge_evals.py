"""How much sooner `judges eval` finishes than one request at a time, against a slow scripted model.

    python -m tests.benchmarks.judge_evals [--cases 1000] [--serial-per-node]

One request at a time takes over a minute. With a request for each node as well, it takes ten.
"""

import argparse
import tempfile
import time
from pathlib import Path

from tests.support.judging import numbered_suite, scripted_judge
from tests.support.project import Project
from tests.support.server import ScriptedServer

COMMAND = ("judges", "eval", "--from", "./suite", "--provider", "anthropic/claude-haiku-4-5")


def measure(project, server, *options):
    server.requests.clear()
    started = time.perf_counter()
    process = project.start(*COMMAND, "--runs", 3, "--min-agreement", 1, *options)
    _, errors = process.communicate()
    seconds = time.perf_counter() - started
    assert process.returncode == 0, errors
    print(f"{' '.join(options) or 'defaults':28}{len(server.requests):6} requests{seconds:8.1f} s")
    return seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=1000)
    parser.add_argument("--latency", type=float, default=0.2, help="seconds for each request")
    parser.add_argument("--serial-per-node", action="store_true", help="run the slowest way too")
    arguments = parser.parse_args()
    answer = scripted_judge()

    def slow(body):
        time.sleep(arguments.latency)
        return answer(body)

    with tempfile.TemporaryDirectory() as folder, ScriptedServer(slow) as server:
        project = Project(Path(folder))
        project.env |= server.env
        numbered_suite(project.root / "suite", arguments.cases)
        for mode in [(), ("--per-node",)] if arguments.serial_per_node else [()]:
            together = measure(project, server, *mode)
            serial = measure(project, server, *mode, "--concurrency", "1")
            print(f"{serial / together:.1f} times sooner")


if __name__ == "__main__":
    main()
