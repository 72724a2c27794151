"""Tool calls read from model traffic. The bodies are made up, in the shapes of each API."""

import json
import time

import pytest

from tests.support.server import aws_frame
from zicato import Session
from zicato.base.events import Handoff, Reply, ToolObserved, Usage, UserTurn, only
from zicato.models.replies import RequestedTool
from zicato.runner.observing.bodies import ReplyBody, RequestBody
from zicato.runner.observing.tally import Tally
from zicato.runner.observing.tool_calls import ToolTraffic
from zicato.runner.observing.turns import RecordedTurns

ARGS = {"id": 7}
TEXT = json.dumps(ARGS)
USE = {"type": "tool_use", "id": "c", "name": "find", "input": ARGS}
FAILED = "Error: no such order"
# For each API: a reply that asks for a call, and the request that returns its result.
APIS = {
    "chat": (
        {
            "choices": [
                {
                    "message": {
                        "tool_calls": [{"id": "c", "function": {"name": "find", "arguments": TEXT}}]
                    }
                }
            ],
            "usage": {"prompt_tokens": 100, "completion_tokens": 20},
        },
        {
            "tools": [{"type": "function", "function": {"name": "find"}}],
            "messages": [{"role": "tool", "tool_call_id": "c", "content": FAILED}],
        },
    ),
    "responses": (
        {
            "output": [
                {"type": "function_call", "call_id": "c", "name": "find", "arguments": TEXT}
            ],
            "usage": {"input_tokens": 100, "output_tokens": 20, "input_tokens_details": {}},
        },
        {
            "tools": [{"type": "function", "name": "find"}],
            "input": [{"type": "function_call_output", "call_id": "c", "output": FAILED}],
        },
    ),
    "messages": (
        {"content": [USE], "usage": {"input_tokens": 100, "output_tokens": 20}},
        {
            "tools": [{"name": "find"}],
            "messages": [
                {
                    "content": [
                        {"type": "tool_result", "tool_use_id": "c", "content": [{"text": FAILED}]}
                    ]
                }
            ],
        },
    ),
    "gemini": (
        {
            "candidates": [
                {"content": {"parts": [{"functionCall": {"name": "find", "args": ARGS}}]}}
            ],
            "usageMetadata": {
                "promptTokenCount": 100,
                "candidatesTokenCount": 5,
                "thoughtsTokenCount": 15,
            },
        },
        {
            "tools": [{"functionDeclarations": [{"name": "find"}]}],
            "contents": [
                {"parts": [{"functionResponse": {"name": "find", "response": {"result": FAILED}}}]}
            ],
        },
    ),
    "converse": (
        {
            "output": {
                "message": {
                    "content": [{"toolUse": {"toolUseId": "c", "name": "find", "input": ARGS}}]
                }
            },
            "usage": {"inputTokens": 100, "outputTokens": 20},
        },
        {
            "toolConfig": {"tools": [{"toolSpec": {"name": "find"}}]},
            "messages": [
                {"content": [{"toolResult": {"toolUseId": "c", "content": [{"text": FAILED}]}}]}
            ],
        },
    ),
}


def request(fields):
    return RequestBody("/", json.dumps(fields).encode())


class Agent:
    """One that runs its own loop on the Chat Completions API."""

    def __init__(self):
        self.events = []
        self.session = Session(emit=self.events.append)
        self.tally = Tally(self.session)
        self.traffic = ToolTraffic(self.tally)
        self.messages = []

    def is_asked(self, *calls, offered=("find",)):
        tools = [RequestedTool(*call) for call in calls]
        self.traffic.note_reply(tools, list(offered), time.time_ns())

    def sends(self, **results):
        for id, content in results.items():
            self.messages.append({"role": "tool", "tool_call_id": id, "content": content})
        self.traffic.note_request(request({"messages": self.messages}))

    @property
    def calls(self):
        return [(call.tool_name, call.result_preview) for call in only(ToolObserved, self.events)]


@pytest.fixture
def agent():
    return Agent()


@pytest.mark.parametrize("api", APIS)
def test_each_api_gives_the_call_its_result_and_its_tokens(agent, api):
    answer, following = APIS[api]
    body = ReplyBody("application/json")
    body.feed(json.dumps(answer).encode())
    body.end()
    usage = body.reply.usage(b"")
    assert (usage.input_tokens, usage.output_tokens, usage.estimated) == (100, 20, False)
    assert request(following).offered_tools() == ["find"]

    agent.traffic.note_reply(body.reply.tools, ["find"], 0)
    for _ in range(2):  # the SDK retries
        agent.traffic.note_request(request(following))
    (call,) = agent.events
    assert (call.tool_name, json.loads(call.args_preview)) == ("find", ARGS)
    assert (call.error_message, call.mismatch) == (FAILED, False)


def test_bedrocks_binary_stream_is_read_a_byte_at_a_time():
    opening = {"model": "claude", "content": [], "usage": {"input_tokens": 100, "output_tokens": 1}}
    events = [
        {"type": "message_start", "message": opening},
        {"type": "content_block_start", "index": 0, "content_block": USE},
        {"type": "message_delta", "delta": {}, "usage": {"output_tokens": 20}},
    ]
    body = ReplyBody("application/vnd.amazon.eventstream")
    for byte in b"".join(map(aws_frame, events)):
        body.feed(bytes([byte]))
    assert (body.reply.usage(b"").tokens, body.reply.tools[0].name) == (120, "find")


@pytest.mark.parametrize(
    ("path", "model"),
    [
        ("/v1beta/models/gemini-2.5-flash:generateContent", "gemini-2.5-flash"),
        ("/model/amazon.nova-pro-v1%3A0/converse-stream", "amazon.nova-pro-v1:0"),
        ("/openai/deployments/prod/chat/completions", "prod"),
    ],
)
def test_a_model_that_is_named_in_the_path(path, model):
    assert RequestBody(path, b"{}").model == model


def test_examples_in_the_prompt_are_no_calls_and_a_repeated_id_is_a_new_one(agent):
    agent.sends(example="shown")
    for result in ("first", "second"):
        agent.is_asked(("call_0", "find", TEXT))
        agent.sends(call_0=result)
    assert agent.calls == [("find", "first"), ("find", "second")]


def test_an_invented_tool_and_broken_arguments_are_mismatches(agent):
    agent.is_asked(("a", "fly", "{}"), ("b", "find", '{"id": '))
    agent.is_asked(("c", "from_a_server", "{}"), offered=["find", ""])
    agent.sends(a="unknown", b="bad JSON", c="ok")
    assert [call.mismatch for call in agent.events] == [True, True, False]


def test_a_call_that_is_also_recorded_counts_once(agent):
    agent.is_asked(("a", "find", TEXT), ("b", "find", TEXT), ("c", "transfer_to_b", "{}"))
    agent.session.observe_tool("find_impl", ARGS, "own")
    agent.tally.from_span(Handoff(agent_name="b"))
    agent.session.observe_tool("find", {"id": "7"}, "own")
    agent.sends(a="sent", b="sent", c="sent")
    assert agent.calls == [("find_impl", "own"), ("find", "own")]


def test_a_call_that_is_recorded_from_the_transcript_afterwards_counts_once(agent):
    agent.is_asked(("a", "find", TEXT))
    agent.sends(a="sent")
    for _ in range(2):
        agent.session.observe_tool("find", ARGS, "own")
    assert agent.calls == [("find", "sent"), ("find", "own")]


def test_a_last_call_counts_unless_the_agent_records_those_that_run(agent):
    agent.is_asked(("a", "find", TEXT))
    agent.traffic.end_turn()
    agent.sends(a="in the next turn")
    assert agent.calls == [("find", "")]

    agent.session.observe_tool("other", {}, "own")
    agent.is_asked(("b", "find", TEXT))
    agent.traffic.end_turn()
    assert agent.calls == [("find", ""), ("other", "own")]


def test_recorded_turns_do_not_repeat_the_message_or_the_return_value():
    events = []
    turns = RecordedTurns(events.append)
    session = Session(emit=turns.emit)
    turns.begin("hi")
    for role, text in [("user", "hi"), ("assistant", "id?"), ("user", "hi"), ("assistant", "bye")]:
        session.record_turn(role, text)
    with session.simulating_user():
        session.record_usage(5, 1)
    turns.end("bye")
    simulated = Usage(role="emulator", input_tokens=5, output_tokens=1)
    assert events == [Reply(text="id?"), UserTurn(text="hi"), simulated]
    with pytest.raises(ValueError, match="assistant"):
        session.record_turn("agent", "hello")
