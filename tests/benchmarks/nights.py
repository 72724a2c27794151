"""What happens over many nights, and how a promoted gain reads. A simulation, in memory.

python -m tests.benchmarks.nights
"""

from statistics import fmean

from tests.support import scenarios
from zicato.workspace.records import ChampionChanged

EDITED = {scenarios.PROMPT: scenarios.FIRST + "Try harder.\n"}


def alarms(seed, chances):
    """For each night after the first, whether it reported a fall."""
    night = 0

    def act(added, task, rng, _):
        return "solved" if rng.random() < chances[night] else "stuck"

    bench = scenarios.simulated(seed, act, None)
    found = []
    for night in range(len(chances)):  # noqa: B007
        known = len(bench.history.all(ChampionChanged))
        bench.evolve(120)
        found.append(any(fall.regressed for fall in bench.history.all(ChampionChanged)[known:]))
    return found[1:]


def promoted_gains(seeds):
    """What gates of 120 pairs report of a true gain of five points, when they promote it."""

    def act(added, task, rng, _):
        return "solved" if rng.random() < (0.65 if added else 0.6) else "stuck"

    gates = [scenarios.simulated(seed, act).gate(EDITED, 120) for seed in seeds]
    return [gate.score_gain for gate in gates if gate.decision == "promoted"]


def main():
    quiet = [alarm for seed in range(20) for alarm in alarms(seed, [0.7] * 31)]
    print(f"false alarms: {sum(quiet)} in {len(quiet)} quiet nights", flush=True)
    falls = [alarms(seed, [1, 1, 0.6])[-1] for seed in range(50)]
    print(f"a fall from 100% to 60%: reported {sum(falls)} times in {len(falls)}", flush=True)
    gains = promoted_gains(range(500, 1500))
    covered = sum(gain.low <= 0.05 <= gain.high for gain in gains)
    mean = 100 * fmean(gain.value for gain in gains)
    print(f"a true 5 points reads {mean:.1f}; its interval covers it in {covered} of {len(gains)}")


if __name__ == "__main__":
    main()
