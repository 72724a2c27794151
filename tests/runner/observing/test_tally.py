import time

import pytest

from zicato import Session
from zicato.base.events import Usage, only
from zicato.runner.observing.tally import Tally


def used(output, model="m"):
    return Usage(model=model, input_tokens=100, output_tokens=output)


@pytest.fixture
def run():
    events = []
    session = Session(emit=events.append, complete=lambda call: {"text": ""})
    return session, Tally(session), lambda: [u.output_tokens for u in only(Usage, events)]


def test_parallel_calls_that_look_alike_each_count_once(run):
    _, tally, counted = run
    for witness, since in [("wire", None)] * 2 + [("span", 0)] * 3:
        tally.count(used(20), witness, since)
    assert counted() == [20] * 3


def test_a_span_of_another_model_or_time_is_another_call(run):
    _, tally, counted = run
    tally.count(used(20), "wire")
    tally.count(used(30, "other"), "span", since=0)
    tally.count(used(20), "span", since=time.time_ns() + 1)
    assert counted() == [20, 30, 20]


def test_an_agent_may_report_the_total_of_what_was_seen_and_more(run):
    session, tally, counted = run
    tally.count(used(20), "wire")
    tally.count(used(30), "wire")
    session.record_usage(200, 50)
    session.record_usage(100, 20)
    assert counted() == [20, 30, 20]


def test_a_model_built_on_call_llm_is_counted_by_the_gateway_alone(run):
    session, tally, counted = run
    session.call_llm_sync("", "hi")
    tally.count(used(20), "span", since=0)
    assert counted() == []

    session.call_llm_sync("", "from a tool")
    tally.claim_tool("summarise", {}, since=0)
    tally.count(used(30), "span", since=0)
    assert counted() == [30]


def test_a_tool_is_claimed_once_by_name_or_by_arguments(run):
    session, tally, _ = run
    session.observe_tool("find", {"id": 1})
    session.observe_tool("find", {"id": 2})
    claims = [("renamed", {"id": 3}), ("renamed", {"id": 2}), ("find", "1"), ("find", "1")]
    assert [tally.claim_tool(*claim, since=0) for claim in claims] == [False, True, True, False]
