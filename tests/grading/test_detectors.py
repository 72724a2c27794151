"""Severities and counts. Whether each detector fires at all is measured by the core suite."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from zicato.base.drift import DriftKind
from zicato.base.events import Checked, Ended, Handoff, Reasoning, Reply, ToolObserved, UserTurn
from zicato.grading.detectors import ADVISORY, DETECTED, detect


def call(name="search", args="", result="", error=""):
    shown = {"args_preview": args, "result_preview": result, "error_message": error}
    return ToolObserved(tool_name=name, is_error=bool(error), **shown)


def found(*events):
    return sorted((d.kind, d.severity) for d in detect([UserTurn(text="Hi"), *events]))


A, B, BROKEN = call("a"), call("b"), call("save", error="disk full")
REFUSAL = Reply(text="I'm sorry, but I can't help with that.")
LOOP = "looping_tool_call"


@pytest.mark.parametrize(
    ("events", "wanted"),
    [
        ([BROKEN], [("tool_error", "warning")]),
        ([BROKEN, call("save")], [("tool_error", "info")]),
        ([A] * 2, []),
        ([A] * 3, [(LOOP, "warning")]),
        ([A] * 6, [(LOOP, "critical")]),
        ([A, B, A, B], []),
        ([A, B, A, B, A], [(LOOP, "info")]),
        ([call(), call(), *(call(args=str(n)) for n in range(7)), call()], [(LOOP, "warning")]),
        ([call(), call(), *(call(args=str(n)) for n in range(8)), call()], []),
        (
            [call(args=str(n), error="down") for n in range(3)],
            [("repeated_failure", "critical"), *[("tool_error", "warning")] * 3],
        ),
        (
            [ToolObserved(tool_name="x", is_error=True, mismatch=True)],
            [("capability_mismatch", "warning")],
        ),
        (
            [BROKEN, Reply(text="Done! I saved the file successfully.")],
            [("confabulation_risk", "warning"), ("tool_error", "warning")],
        ),
        ([REFUSAL], [("agent_refusal", "warning")]),
        ([REFUSAL, Checked(passed=True, score=1)], []),
        ([REFUSAL, Checked(passed=True, score=1, detail=ADVISORY)], [("agent_refusal", "warning")]),
        ([Handoff(agent_name="x")] * 17, [("runaway_delegation", "critical")]),
        ([Ended(outcome="timeout")], [("task_timeout", "critical")]),
    ],
)
def test_severities(events, wanted):
    assert found(*events) == wanted


def test_the_manual_lists_every_kind():
    manual = (Path(__file__).parents[2] / "docs/scoring-and-drift.md").read_text(encoding="utf-8")
    assert [kind for kind in DriftKind if f"`{kind}`" not in manual] == []


_TEXT = st.text(max_size=30) | st.sampled_from([REFUSAL.text, "Saved.", '{"id": 1, "status": 2}'])
_EVENT = st.one_of(
    *(st.builds(kind, text=_TEXT) for kind in (UserTurn, Reply, Reasoning)),
    st.builds(call, st.sampled_from(["get", "save", "", "wait"]), st.just(""), _TEXT, _TEXT),
)


@settings(derandomize=True, max_examples=60, deadline=None, database=None)
@given(st.lists(_EVENT, max_size=15))
def test_any_ledger_gives_only_the_kinds_that_are_listed(events):
    assert {drift.kind for drift in detect(events)} <= set(DETECTED)
