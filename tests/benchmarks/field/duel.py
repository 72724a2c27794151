"""One optimiser on one real agent, with a model answering through OUT/box (see mailbox.py).

uv run --with gepa python -m tests.benchmarks.field.duel zicato route BANKING77 OUT --seed 1
"""

import argparse
import json
import os
from pathlib import Path

os.environ["OPENBLAS_NUM_THREADS"] = "1"  # before numpy loads, so that every process sums alike

from tests.benchmarks.field import optimisers
from tests.benchmarks.field.tasks import SORTS


def duel(optimiser, task, options):
    """The texts to score, by name, and the runs that they took."""
    if optimiser == "zicato":
        promoted, best, result = optimisers.with_zicato(task, options.runs, options.out / "project")
        return {"chosen": promoted, "best": best}, result["runs"]
    if optimiser == "gepa":
        texts, runs = optimisers.with_gepa(task, options.runs, options.seed)
    else:
        texts, runs = optimisers.with_plain_loop(task)
    return {"chosen": texts}, runs


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("optimiser", choices=["zicato", "gepa", "plain"])
    parser.add_argument("sort", choices=list(SORTS))
    parser.add_argument("data", type=Path, help="see tasks.py")
    parser.add_argument("out", type=lambda name: Path(name).resolve(), help="a new folder")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--runs", type=int, default=1200)
    options = parser.parse_args()
    task = SORTS[options.sort](options.data, options.seed)
    box = options.out / "box"
    box.mkdir(parents=True)
    os.environ["MAILBOX"] = str(box)
    try:
        found, runs = duel(options.optimiser, task, options)
    finally:
        (box / "done").touch()
    (options.out / "texts.json").write_text(json.dumps(found, indent=1))
    start = task.accuracy({})
    figures = {"start": round(start, 1), "runs": runs, "calls": len(list(box.glob("*.reply")))}
    figures |= {name: round(task.accuracy(texts) - start, 1) for name, texts in found.items()}
    (options.out / "figures.json").write_text(json.dumps(figures))
    print(figures)


if __name__ == "__main__":
    main()
