import asyncio
import inspect
import json

import pytest

import zicato
from zicato.base.events import DriftReported, ToolObserved, Usage, only


@pytest.fixture
def events(monkeypatch):
    """The ledger of a run that is in progress."""
    ledger = []
    monkeypatch.setattr(zicato.Session, "current", zicato.Session(emit=ledger.append))
    return ledger


@pytest.fixture
def session(events):
    return zicato.Session.current


def calls(events):
    return [
        (call.tool_name, json.loads(call.args_preview), call.result_preview, call.error_message)
        for call in only(ToolObserved, events)
    ]


@zicato.tool
def divide(a: int, b: int = 1) -> float:
    """Divide."""
    return a / b


def test_outside_a_run_a_tool_is_the_function_that_it_was():
    assert divide(6, b=3) == 2
    assert divide.__doc__ == "Divide."
    assert list(inspect.signature(divide).parameters) == ["a", "b"]


def test_results_errors_and_refused_arguments_are_recorded(events):
    divide(6, 3)
    with pytest.raises(ZeroDivisionError):
        divide(1, b=0)
    with pytest.raises(TypeError):
        divide(c=1)
    assert calls(events)[:2] == [
        ("divide", {"a": 6, "b": 3}, "2.0", ""),
        ("divide", {"a": 1, "b": 0}, "", "ZeroDivisionError: division by zero"),
    ]
    assert [call.mismatch for call in only(ToolObserved, events)] == [False, False, True]


def test_an_async_method_is_recorded_with_the_arguments_that_it_was_given(events, session):
    class Cart:
        @zicato.tool(name="take")
        async def pop(self, items, session):
            return items.pop()

    assert inspect.iscoroutinefunction(Cart.pop)
    assert asyncio.run(Cart().pop(["tea"], session)) == "tea"
    assert calls(events) == [("take", {"items": ["tea"]}, "tea", "")]


def test_arguments_that_kwargs_collects_keep_their_own_names(events):
    zicato.tool(name="book")(lambda flight, **options: "done")("HAT1", cabin="economy")
    assert calls(events) == [("book", {"flight": "HAT1", "cabin": "economy"}, "done", "")]


def test_decorating_a_frameworks_tool_object_names_the_fix():
    with pytest.raises(TypeError, match="directly above the def"):
        zicato.tool(object())


@pytest.mark.parametrize(
    ("result", "failed"),
    [
        ({"error": "gone"}, True),
        ('{"ok": false}', True),
        ({"success": False}, True),
        ({"status": "Failed"}, True),
        ({"error": None, "ok": True}, False),
        ({"status": "shipped"}, False),
        ("{an error, in prose", False),
        (object(), False),
        (2**80, False),
    ],
)
def test_a_returned_failure_is_an_error(events, session, result, failed):
    session.observe_tool("find", {}, result)
    assert events[0].is_error == failed


def test_long_results_that_differ_only_at_the_end_are_different_calls(events, session):
    for end in "ab":
        session.observe_tool("read", {}, "x" * 200_000 + end)
    assert events[0].result_preview == events[1].result_preview
    assert events[0].digest != events[1].digest


def test_drift_and_usage_are_checked(events, session):
    session.drift(zicato.DriftKind.BLOCKED, zicato.DriftSeverity.INFO, "no key")
    session.record_usage(5, 6, usd=0.1)
    with pytest.raises(ValueError, match="did you mean 'blocked'"):
        session.drift("bloked")
    for bad in (-1, float("nan"), float("inf")):
        with pytest.raises(ValueError, match="finite and not negative"):
            session.record_usage(1, 1, usd=bad)
    assert events == [
        DriftReported(drift_kind="blocked", severity="info", detail="no key"),
        Usage(input_tokens=5, output_tokens=6, usd=0.1),
    ]


def test_call_llm_goes_to_the_harness_model():
    session = zicato.Session(complete=lambda call: {"text": json.dumps(call)})
    sent = {"system": "s", "messages": [{"role": "user", "content": "u"}], "model": "m"}
    assert json.loads(asyncio.run(session.call_llm("s", "u", model="m"))) == sent
    with pytest.raises(zicato.Unavailable, match="only inside a run"):
        zicato.Session().call_llm_sync("s", "u")
