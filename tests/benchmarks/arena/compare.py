"""zicato beside GEPA in the same simulated worlds: points of true pass rate gained on unseen tasks.

    uv run --with gepa python -m tests.benchmarks.arena.compare [FAMILY ...]

Both get the same proposer, and pay 1 for an agent run and 3 for a proposal. Only zicato's promoted
champion counts. GEPA's figure is that of whichever of its settings did best there.
"""

import argparse
import dataclasses
import functools
import json
import multiprocessing
import os
from pathlib import Path

import numpy as np

from tests.benchmarks.arena import acting
from tests.benchmarks.arena.run_zicato import by_command, in_memory
from tests.benchmarks.arena.world import FAMILIES, World

MULTIPLES = (1, 2, 4, 8)
GEPA_SETTINGS = {  # its defaults, and the best of twelve settings tried on these families
    "default": {},
    "merge": {"reflection_minibatch_size": 10, "use_merge": True},
    "merge, no split": {"reflection_minibatch_size": 10, "use_merge": True, "split": False},
}


def gain(world, texts):
    return 100 * (world.true_score(texts) - world.true_score(world.seed_texts))


def zicato_gain(family, memory, evolves, seed):
    world = World(family, seed)
    caps = [acting.caps(world.family.budget // evolves)] * evolves
    texts = (in_memory if memory else by_command)(world, caps)
    return gain(world, texts), texts != world.seed_texts


def gepa_gains(name, settings, seed):
    from tests.benchmarks.arena.run_gepa import run_gepa

    world = World(FAMILIES[name], seed)
    budgets = [world.family.budget * multiple for multiple in MULTIPLES]
    best = run_gepa(world, budgets, **GEPA_SETTINGS[settings])
    return [gain(world, best[budget]) for budget in budgets]


def best_of_gepa(name, seeds, pool, cache):
    """Seed x multiple."""
    saved = json.loads(cache.read_text()) if cache and cache.exists() else {}
    family = saved.setdefault(name, {})
    for settings in GEPA_SETTINGS:
        known = family.setdefault(settings, [])
        known += pool.map(functools.partial(gepa_gains, name, settings), range(len(known), seeds))
    if cache:
        cache.write_text(json.dumps(saved))
    tried = np.array([family[settings][:seeds] for settings in GEPA_SETTINGS])
    return tried[tried.mean(axis=1).argmax(axis=0), :, range(len(MULTIPLES))].T


def summary(values):
    return f"{np.mean(values):5.1f} ± {np.std(values, ddof=1) / len(values) ** 0.5:.1f}"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "families", nargs="*", default=[n for n, f in FAMILIES.items() if f.fix_rate]
    )
    parser.add_argument("--seeds", type=int, default=30)
    parser.add_argument("--only", choices=["zicato"], help="leave GEPA out")
    parser.add_argument("--memory", action="store_true", help="skip the command line")
    parser.add_argument("--ignore-seed", action="store_true", help="so a pair shares no luck")
    parser.add_argument("--evolves", type=int, default=1, help="split the budget among this many")
    parser.add_argument("--cache", type=Path, help="keep GEPA's results here; they take 20 minutes")
    args = parser.parse_args()
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    ours, theirs = [], []
    with multiprocessing.get_context("spawn").Pool() as pool:
        for name in args.families:
            family = dataclasses.replace(FAMILIES[name], follows_seed=not args.ignore_seed)
            measure = functools.partial(zicato_gain, family, args.memory, args.evolves)
            gains, changed = np.array(pool.map(measure, range(args.seeds), chunksize=1)).T
            ours.append(gains)
            row = f"{name:11}{summary(gains)}  promoted {changed.sum():3.0f}"
            row += f"  worse {(gains < -1).sum()}"
            if not args.only:
                theirs.append(gepa := best_of_gepa(name, args.seeds, pool, args.cache))
                row += f"  GEPA {gepa.mean(axis=0).round(1)}  over 2x {summary(gains - gepa[:, 1])}"
            print(row, flush=True)
    print(f"{'mean':11}{summary(np.mean(ours, axis=0))}")
    for column, multiple in enumerate(MULTIPLES if theirs else ()):
        gepa = np.mean(theirs, axis=0)[:, column]
        lead = summary(np.mean(ours, axis=0) - gepa)
        print(f"GEPA {multiple}x    {summary(gepa)}  zicato leads by {lead}")


if __name__ == "__main__":
    main()
