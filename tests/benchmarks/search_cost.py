"""The search's own computing, with 1,000 entries, 200 edits and 20,000 runs. A simulation.

    python -m tests.benchmarks.search_cost

It is CPU time in memory, less the simulated agent and grading. The same evolve then goes through
the command line, with runs that take no time at all, which is the hardest case for the share.
"""

import argparse
import time

from tests.benchmarks.arena.run_zicato import bench_for, by_command
from tests.benchmarks.arena.world import Family, World

RUNS, PROPOSALS = 20_000, 200


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--memory-only", action="store_true")
    args = parser.parse_args()
    world = World(Family(entries=1000, skills=60), seed=0)
    bench, outside = bench_for(world), 0.0
    finish = bench.finish

    def timed(*arguments):
        nonlocal outside
        start = time.process_time()
        run = finish(*arguments)
        outside += time.process_time() - start
        return run

    bench.finish = timed
    start = time.process_time()
    bench.evolve(RUNS, PROPOSALS)
    own, runs = time.process_time() - start - outside, bench.budget.runs
    gain = 100 * (world.true_score(bench.champion) - world.true_score(world.seed_texts))
    print(f"{runs:,} runs, {len(bench.history.edits)} edits, {gain:.1f} points gained")
    print(f"search and gate: {own:.1f} s of CPU, {1000 * own / runs:.2f} ms a run")
    if not args.memory_only:
        start = time.monotonic()
        by_command(world, [(RUNS, PROPOSALS)])
        whole = time.monotonic() - start
        print(f"the whole evolve: {whole:.0f} s, of which that is {own / whole:.1%}")


if __name__ == "__main__":
    main()
