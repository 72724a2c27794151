"""The lines here are made up, in the shapes that Claude Code documents."""

import json

import pytest

from zicato import Session, Unavailable
from zicato.base.events import Handoff, ProviderFailed, Reasoning, ToolObserved, Usage, only
from zicato.runner.harnesses.claude_stream import ClaudeFailed, ClaudeStream

INIT = {"type": "system", "subtype": "init", "model": "opus"}
USAGE = {"input_tokens": 10, "output_tokens": 1, "cache_read_input_tokens": 90}


def assistant(id, *blocks, parent=None):
    message = {"id": id, "model": "opus", "content": blocks, "usage": USAGE}
    return {"type": "assistant", "message": message, "parent_tool_use_id": parent}


def use(id, name="Bash", **input):
    return {"type": "tool_use", "id": id, "name": name, "input": input}


def returns(id, content, **fields):
    block = {"type": "tool_result", "tool_use_id": id, "content": content, **fields}
    return {"type": "user", "message": {"content": [block]}}


def result(**fields):
    return {"type": "result", "subtype": "success", **fields}


def read(*lines):
    events = []
    stream = ClaudeStream(Session(emit=events.append))
    for line in (INIT, "Warning: not JSON", {"type": "rate_limit_event"}, [1], *lines):
        stream.feed(line if isinstance(line, str) else json.dumps(line))
    return stream, events


def totals(events):
    usages = only(Usage, events)
    return sum(u.input_tokens for u in usages), sum(u.output_tokens for u in usages)


def test_a_conversation():
    stream, events = read(
        assistant("m1", {"type": "thinking", "thinking": "hm"}, {"type": "text", "text": "First"}),
        assistant("m1", use("a", command="pytest"), use("b", "Agent", subagent_type="scout")),
        assistant("m2", use("c", "Fly"), use("d", "Read"), parent="b"),
        returns("d", "File does not exist", is_error=True),
        returns("c", "<tool_use_error>Error: No such tool available: Fly", is_error=True),
        returns("b", [{"type": "text", "text": "found"}]),
        returns("a", "Exit code 1\n2 failed", is_error=True),
        assistant("m3", {"type": "text", "text": "Done"}, use("e", "Write")),
        result(result=""),
    )
    assert (stream.finish(), stream.turns) == ("Done", 2)
    calls = only(ToolObserved, events)
    assert [(c.tool_name, c.agent_name, c.is_error, c.mismatch) for c in calls] == [
        ("Read", "scout", True, False),
        ("Fly", "scout", True, True),
        ("Agent", "", False, False),
        ("Bash", "", False, False),
        ("Write", "", True, False),
    ]
    assert [event.text for event in only(Reasoning, events)] == ["hm", "First", "Done"]
    assert [event.agent_name for event in only(Handoff, events)] == ["scout"]
    assert totals(events) == (300, 3)


@pytest.mark.parametrize("name", ["opus", "opus[1m]", "us.anthropic.opus-v1:0"])
def test_closing_totals_add_only_what_the_messages_lacked(name):
    closing = {"inputTokens": 10, "cacheReadInputTokens": 90, "outputTokens": 50}
    _, events = read(assistant("m1"), result(modelUsage={name: closing}))
    assert totals(events) == (100, 50)


@pytest.mark.parametrize("turns_in_total", [1, 2])
def test_a_resumed_conversation_may_report_its_totals_either_way(turns_in_total):
    def closing(n):
        return result(
            usage={key: n * count for key, count in (USAGE | {"output_tokens": 50}).items()}
        )

    _, events = read(assistant("m1"), closing(1), INIT, assistant("m2"), closing(turns_in_total))
    assert totals(events) == (200, 100)


@pytest.mark.parametrize(
    ("lines", "permanent"),
    [
        ([result(is_error=True, api_error_status=529, result="Overloaded")], False),
        ([result(is_error=True, result="API Error: Connection error.")], False),
        ([{"type": "assistant", "error": "authentication_failed"}, result(is_error=True)], True),
        ([{"type": "assistant", "error": "cloud_credential_error"}, result(is_error=True)], True),
        (
            [
                {"type": "assistant", "error": "account_on_hold"},
                result(is_error=True, api_error_status=400),
            ],
            True,
        ),
    ],
)
def test_api_errors_are_unavailable(lines, permanent):
    with pytest.raises(Unavailable) as raised:
        read(*lines)[0].finish()
    assert raised.value.failure.permanent == permanent


@pytest.mark.parametrize(
    "lines",
    [
        [],
        [result(subtype="error_max_turns", is_error=True)],
        [result(is_error=True, api_error_status=400, result="API Error: Prompt is too long")],
    ],
)
def test_other_errors_are_the_agents(lines):
    with pytest.raises(ClaudeFailed):
        read(*lines)[0].finish()


@pytest.mark.parametrize("turns_in_total", [1, 2])
def test_a_model_with_no_listed_price_costs_what_claude_code_says(turns_in_total):
    def closing(n):
        return result(usage={key: n * count for key, count in USAGE.items()}, total_cost_usd=n / 4)

    _, events = read(assistant("m1"), closing(1), INIT, assistant("m2"), closing(turns_in_total))
    assert [usage.usd for usage in only(Usage, events)] == [None, 0.25, None, 0.25]


def test_a_retry_is_a_provider_failure():
    _, events = read({"type": "system", "subtype": "api_retry", "error_status": 529})
    assert len(only(ProviderFailed, events)) == 1
