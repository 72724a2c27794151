"""How often something that is no better gets promoted. A simulation, in memory.

    python -m tests.benchmarks.false_promotions

Search seldom sends such a challenger to the gate, so each is also put straight to it.
"""

import argparse
import functools
import multiprocessing
import os

from tests.support import scenarios

MEMORISERS = ["pastes_answers", "paraphrases_answers", "memoriser", "memoriser_blind_to_spaces"]
REAL_GAINS = ["one_of_seven", "one_of_three_failing", "silent_one_of_seven"]


def promoted(name, runs, outages, straight, seed):
    bench = getattr(scenarios, name)(seed)
    if outages:
        scenarios.with_outages(bench)
    if straight:
        bench.gate({scenarios.PROMPT: scenarios.FIRST + "Try harder.\n"}, 120)
    else:
        bench.evolve(runs if len(bench.board.entries) > 10 else 200)
    return bench.promoted


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    no_better = [scenario.__name__ for scenario in scenarios.NO_BETTER]
    parser.add_argument("names", nargs="*", default=no_better + MEMORISERS + REAL_GAINS)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--runs", type=int, default=600)
    parser.add_argument("--outages", action="store_true", help="lose a fifth of all runs")
    parser.add_argument("--only", choices=["evolve", "gate"], nargs=1)
    args = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with multiprocessing.get_context("spawn").Pool() as pool:
        for name in args.names:
            row = f"{name:28}"
            for label in args.only or (["evolve", "gate"] if name in no_better else ["evolve"]):
                straight = label == "gate"
                one = functools.partial(promoted, name, args.runs, args.outages, straight)
                row += f"{label} {sum(pool.map(one, range(args.seeds))):3} of {args.seeds}   "
            print(row, flush=True)


if __name__ == "__main__":
    main()
