import numpy as np
import pytest

from zicato.search.credit import Credit, Observations

ENTRIES, RUNS = 40, 1200


@pytest.fixture(scope="module", params=range(3))
def credit(request):
    """Entries 0-9 fail in mode 0, and 10-19 in mode 1, seven times in ten.

    Edit 0 repairs mode 0. Edit 1 is aimed at mode 0, but halves mode 1. Edit 2 does nothing.
    Edit 3 breaks entries 30-37 half of the time.
    """
    rng = np.random.default_rng(request.param)
    entry = rng.integers(ENTRIES, size=RUNS)
    present = rng.random((RUNS, 4)) < 0.5
    chance = np.full(RUNS, 0.03)
    chance[entry < 20] = 0.7
    chance[(entry < 10) & present[:, 0]] = 0.03
    chance[(entry >= 10) & (entry < 20) & present[:, 1]] = 0.35
    chance[(entry >= 30) & (entry < 38) & present[:, 3]] = 0.5
    data = Observations(
        entry=entry,
        present=present,
        failed=(rng.random(RUNS) < chance).astype(float),
        mode=np.minimum(entry // 10, 2),
        weights=np.full(ENTRIES, 1 / ENTRIES),
        aims=np.eye(3)[[0, 0, 1, 1]],
    )
    return Credit(data)


def test_it_recovers_each_edit_s_effect(credit):
    effects = [credit.failures([]) - credit.failures([edit]) for edit in range(4)]
    assert effects == pytest.approx([0.168, 0.088, 0, -0.094], abs=0.035)


def test_it_finds_the_mode_that_is_repaired_and_the_entries_that_are_broken(credit):
    assert credit.target[:2].tolist() == [0, 1]
    assert credit.works.round().tolist() == [1, 1, 0, 0]
    assert credit.harmful.round().tolist() == [0, 0, 0, 1]
    assert set(np.argsort(-credit.harm[3])[:6]) < set(range(30, 38))


def test_it_chooses_the_repairs_alone(credit):
    assert credit.best([0, 1, 2, 3], [], upkeep=0.006) == [0, 1]


def test_with_many_runs_mild_harm_that_looks_like_stray_failures_still_counts():
    """Edit 0 adds 6 failures in 100 on every entry, each in a mode of chance. Edit 1 adds none."""
    rng = np.random.default_rng(0)
    runs, entries, modes = 8000, 150, 60
    present = rng.random((runs, 2)) < 0.6
    data = Observations(
        entry=rng.integers(entries, size=runs),
        present=present,
        failed=(rng.random(runs) < 0.1 + 0.06 * present[:, 0]).astype(float),
        mode=rng.integers(modes, size=runs),
        weights=np.full(entries, 1 / entries),
        aims=np.eye(modes)[:2],
    )
    credit = Credit(data)
    rises = [credit.failures([edit]) - credit.failures([]) for edit in range(2)]
    assert rises == pytest.approx([0.06, 0], abs=0.02)
