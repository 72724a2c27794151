"""How often `zicato compare` is right, in a simulation: `python -m tests.benchmarks.comparing`.

It drives the real stopping rule with the default budget. Runs are coin flips, and no agent runs.
"""

import argparse
from collections import Counter
from statistics import fmean
from types import SimpleNamespace

import numpy as np

from tests.support.project import entry
from zicato.comparing.evidence import Sequential
from zicato.comparing.running import MARGIN, default_runs
from zicato.contract.board import Board
from zicato.contract.entry import Entry
from zicato.gate.verdict import Pair


def board_of(size, tasks=None):
    rows = (entry(f"t{n}", f"task {n % (tasks or size)}") for n in range(size))
    return Board(tuple(map(Entry.model_validate, rows)))


def simulate(board, base, other, rng, drift=0.0):
    """`base` and `other` are each entry's chance to pass. Gives the verdict and the runs made."""

    def run(number, chance):
        passed = float(rng.random() < chance)
        loss = 1 - passed + 0.2 * (rng.random() < drift)
        return SimpleNamespace(entry_id=f"t{number}", score=passed, loss=loss)

    size = len(board.entries)
    order = rng.permutation(size)
    test = Sequential(board, default_runs(size) // 2, MARGIN, 2.0)
    pairs = []
    while test.wanted:
        numbers = [order[n % size] for n in range(len(pairs), test.wanted)]
        pairs += [Pair(n, run(n, base[n]), run(n, other[n]), None, frozenset()) for n in numbers]
        test.look(pairs)
    return test.verdict, 2 * len(pairs)


def mixed(rng, size=100):
    return rng.beta(3, 1, size)


def same(chances):
    return chances, chances


def some_break(rng):
    """A fall of 15 points that comes from few entries, which then always fail."""
    base = mixed(rng)
    other = base.copy()
    other[: np.searchsorted(np.cumsum(base), 15)] = 0
    return base, other


def cached(rng, size=100, tasks=100):
    """Equally good sides, each of which replays its own first answers."""
    return [np.resize(rng.random(tasks) < 0.7, size) for _ in range(2)]


def scaled(base, change):
    return base, base * (1 + change / base.mean())


# By name: the board's size and tasks, the sides' chances, and the chance of a drift in a run.
CASES = {
    "identical, every entry a coin flip": (100, 100, lambda rng: same(np.full(100, 0.5)), 0),
    "identical, mixed entries": (100, 100, lambda rng: same(mixed(rng)), 0),
    "identical, with noisy drift": (100, 100, lambda rng: same(mixed(rng)), 0.3),
    "identical, 8 entries": (8, 8, lambda rng: same(mixed(rng, 8)), 0),
    "identical, deterministic": (100, 100, lambda rng: same(cached(rng)[0]), 0),
    "equally good, cached": (100, 100, cached, 0),
    "equally good, cached, each task 5 times": (100, 20, lambda rng: cached(rng, 100, 20), 0),
    "15 points worse, from 57.5%": (100, 100, lambda rng: scaled(np.full(100, 0.575), -0.15), 0),
    "15 points worse, mixed entries": (100, 100, lambda rng: scaled(mixed(rng), -0.15), 0),
    "15 points worse, with noisy drift": (100, 100, lambda rng: scaled(mixed(rng), -0.15), 0.3),
    "15 points worse, in few entries": (100, 100, some_break, 0),
    "5 points worse, mixed entries": (100, 100, lambda rng: scaled(mixed(rng), -0.05), 0),
}


def measure(name, seeds):
    size, tasks, sides, drift = CASES[name]
    board = board_of(size, tasks)
    rngs = (np.random.default_rng(seed) for seed in seeds)
    results = [simulate(board, *sides(rng), rng, drift) for rng in rngs]
    return Counter(verdict for verdict, _ in results), fmean(runs for _, runs in results)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=400)
    parser.add_argument("--first-seed", type=int, default=1000)
    options = parser.parse_args()
    for name in CASES:
        verdicts, runs = measure(
            name, range(options.first_seed, options.first_seed + options.seeds)
        )
        shares = ", ".join(f"{v} {n / options.seeds:.1%}" for v, n in sorted(verdicts.items()))
        print(f"{name}: {shares}; {runs:.0f} runs", flush=True)


if __name__ == "__main__":
    main()
