"""The stopping rule, on simulated runs."""

import numpy as np
import pytest

from tests.benchmarks.comparing import board_of, measure, simulate
from zicato.comparing.evidence import ERROR_RATE, looks


@pytest.mark.parametrize("entries", [1, 6, 100, 5000])
@pytest.mark.parametrize("pairs", [1, 7, 100, 500, 5000])
def test_the_looks_share_one_error_rate(entries, pairs):
    planned = looks(entries, pairs)
    sizes = [look.pairs for look in planned]
    assert (sizes, sizes[-1]) == (sorted(set(sizes)), pairs)
    assert sum(look.level for look in planned) == pytest.approx(ERROR_RATE)


def test_a_fall_is_caught_early():
    verdicts, runs = measure("15 points worse, mixed entries", range(5))
    assert (verdicts["worse"], runs < 700) == (5, True)


@pytest.mark.parametrize(
    ("size", "tasks", "broken", "verdict"),
    [
        (30, 30, 2, "unclear"),
        (30, 30, 8, "worse"),
        (30, 3, 1, "unclear"),
        (60, 60, 0, "no_worse"),
    ],
)
def test_repeats_and_copies_of_a_deterministic_run_add_no_evidence(size, tasks, broken, verdict):
    other = np.arange(size) % tasks >= broken
    found, runs = simulate(board_of(size, tasks), np.ones(size), other, np.random.default_rng(0))
    assert (found, runs <= 4 * size) == (verdict, True)


def test_the_repeats_of_a_noisy_agent_do_count():
    rng = np.random.default_rng(0)
    assert simulate(board_of(3), [0.9] * 3, [0.4] * 3, rng)[0] == "worse"
