"""What failing runs do with their tools that passing runs do not."""

import math
from collections import Counter
from collections.abc import Collection, Sequence

from zicato.workspace.records import RunFinished

FALSE_FINDINGS = 0.05  # the chance of naming any habit where tools have no bearing on failure
LEAST_RATIO = 2  # how many times as common among failing runs it must be, to be worth naming


def habits_of(run: RunFinished, tools: Collection[str]) -> frozenset[str]:
    """`tools` are all that any run used."""
    times = Counter(run.tools)
    found = {f"calls {tool}" for tool in times}
    found |= {f"calls {tool} more than once" for tool in times if times[tool] > 1}
    found |= {f"makes no successful call of {tool}" for tool in tools if tool not in times}
    return frozenset(found)


def telling_habits(
    failing: Sequence[frozenset[str]], passing: Sequence[frozenset[str]]
) -> list[str]:
    """Those that chance does not explain, the clearest first."""
    in_failing = Counter(habit for habits in failing for habit in habits)
    in_passing = Counter(habit for habits in passing for habit in habits)
    chances = {
        habit: _fisher(times, len(failing), in_passing[habit], len(passing))
        for habit, times in in_failing.items()
        if times * len(passing) >= LEAST_RATIO * in_passing[habit] * len(failing)
    }
    tries = len(in_failing)  # Bonferroni's correction
    telling = [habit for habit, chance in chances.items() if chance <= FALSE_FINDINGS / tries]
    return sorted(telling, key=lambda habit: (chances[habit], habit))


def _fisher(shown: int, size: int, other_shown: int, other_size: int) -> float:
    """Fisher's exact test, one-sided: the chance that the first group has so many, or more."""
    total = shown + other_shown
    ways = _log_choose(size + other_size, total)
    return sum(
        math.exp(_log_choose(size, k) + _log_choose(other_size, total - k) - ways)
        for k in range(shown, min(size, total) + 1)
    )


def _log_choose(n: int, k: int) -> float:
    return math.lgamma(n + 1) - math.lgamma(k + 1) - math.lgamma(n - k + 1)
