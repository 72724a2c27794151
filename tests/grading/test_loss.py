import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zicato.base.events import (
    Checked,
    DriftReported,
    Ended,
    GradingFailed,
    ProviderFailed,
    Reply,
    Usage,
)
from zicato.contract.scoring import Scoring
from zicato.grading.loss import grade, status_of
from zicato.workspace.records import RunLabel

RUN = RunLabel(run_id="r0", entry_id="e", purpose="search", candidate="v0")
REPLY, PAID, DOWN = Reply(text="Here it is."), Usage(), ProviderFailed(detail="529")
DONE, LATE, CRASH = (Ended(outcome=outcome) for outcome in ("completed", "timeout", "crashed"))


@pytest.mark.parametrize(
    ("events", "status"),
    [
        ([DOWN, PAID, REPLY, DONE], "completed"),
        ([PAID, DOWN, REPLY, DONE], "unmeasured"),
        ([DOWN, REPLY, PAID, REPLY, DONE], "unmeasured"),
        ([DOWN, REPLY, Usage(role="emulator"), DONE], "unmeasured"),
        ([DOWN, PAID, CRASH], "aborted"),
        ([DOWN, CRASH], "unmeasured"),
        ([PAID, PAID, LATE], "aborted"),
        ([DOWN, PAID, LATE], "unmeasured"),
        ([ProviderFailed(detail="529", role="emulator"), LATE], "aborted"),
        ([REPLY, DONE, ProviderFailed(detail="529", role="judge")], "completed"),
        ([REPLY, DONE, GradingFailed(detail="raised")], "unmeasured"),
        ([CRASH, GradingFailed(detail="raised")], "aborted"),
        ([REPLY], "unmeasured"),
    ],
)
def test_whose_fault_it_was_decides_the_status(events, status):
    assert status_of(events)[0] == status


def loss_of(score, severities, ended=DONE, disabled=(), **scoring):
    drifts = [
        DriftReported(drift_kind="plan_divergence", severity=s, detail=str(n))
        for n, s in enumerate(severities)
    ]
    events = [*drifts, REPLY, ended, Checked(passed=score > 0, score=score)]
    return grade(RUN, events, epoch_id="e0", scoring=Scoring(**scoring), disabled=disabled)


def test_each_term_of_the_formula():
    slow = Ended(outcome="completed", runtime_ms=4000)
    assert loss_of(1, ["info", "warning", "critical"]).drift_loss == 14 + 3 * 0.5
    assert loss_of(0.5, [], slow, runtime_weight=2.5).loss == 0.5 + 10 / 20
    assert loss_of(1, ["critical"], disabled=["plan_divergence"]).loss == 0
    assert loss_of(1, [], LATE, pass_weight=3).loss == 4


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.floats(0, 1), st.lists(st.sampled_from(["info", "warning", "critical"]), max_size=40))
def test_a_loss_is_bounded_and_wholly_explained(score, severities):
    result = loss_of(score, severities)
    assert 0 <= result.loss < 2
    assert sum(symptom.loss for symptom in result.symptoms) == pytest.approx(result.loss)
    assert loss_of(1, severities).loss < loss_of(0, []).loss
