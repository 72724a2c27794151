"""An agent on the real SDKs, against a server on loopback."""

import gzip
import itertools
import json
import threading
import time
from collections import Counter
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.examples import run_cases
from tests.support.project import Project
from tests.support.server import NO_CERTIFICATES, Say, ScriptedServer
from zicato.base.events import ProviderFailed, Usage
from zicato.base.text import narrate
from zicato.models.prices import price
from zicato.runner.observing.bodies import ReplyBody

CLAUDE, GPT = "claude-haiku-4-5", "gpt-4o-mini"
CACHED = {"input_tokens": 60, "cache_read_input_tokens": 30, "cache_creation_input_tokens": 10}
MESSAGE = {"id": "m", "type": "message", "role": "assistant", "model": CLAUDE, "content": []}
MESSAGE_EVENTS = [
    {"type": "message_start", "message": MESSAGE | {"usage": CACHED | {"output_tokens": 1}}},
    {"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}},
    {"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": "hé"}},
    {"type": "content_block_stop", "index": 0},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 20}},
    {"type": "message_stop"},
]
CHAT_USAGE = {"prompt_tokens": 100, "completion_tokens": 20}
CHUNK = {"model": GPT, "choices": [{"index": 0, "delta": {"content": "hé"}}], "usage": None}
USAGE_CHUNK = {"model": GPT, "choices": [], "usage": CHAT_USAGE}
RESPONSE = {"model": GPT, "output": [], "usage": {"input_tokens": 100, "output_tokens": 20}}

AGENT = f"""\
import asyncio
import contextlib
import multiprocessing
import os
import urllib.request

import anthropic
import httpx2
import openai
import anthropic.resources
import openai.resources.chat
import openai.resources.responses


def ask(case, **options):
    return dict(messages=[dict(role="user", content=case)], **options)


def claude(case, **options):
    return ask(case, model="{CLAUDE}", max_tokens=99, **options)


def own_loop(case, session):
    url, messages = os.environ["TOOLS_URL"], [dict(role="user", content=case)]
    tools = [dict(name="find", input_schema=dict(type="object"))]
    client = anthropic.Anthropic(base_url=url)
    while True:
        asked = claude(case, tools=tools) | dict(messages=messages)
        with client.messages.stream(**asked) as stream:
            blocks = stream.get_final_message().content
        messages.append(dict(role="assistant", content=blocks))
        if blocks[-1].type == "tool_use":
            result = dict(type="tool_result", tool_use_id=blocks[-1].id, content="Error: no 7")
            messages.append(dict(role="user", content=[result]))
            continue
        session.record_turn("assistant", blocks[-1].text)
        with session.simulating_user():
            asked = ask("user", model="{GPT}")
            said = openai.OpenAI(base_url=url).chat.completions.create(**asked)
        if len(messages) > 4:
            return blocks[-1].text
        session.record_turn("user", said.choices[0].message.content)
        messages.append(dict(role="user", content="more"))


def in_a_worker(_):
    httpx2.post(os.environ["OPENAI_BASE_URL"] + "/chat/completions", json=ask("chat"), verify=False)


async def run(case, session):
    client, gpt = anthropic.Anthropic(), openai.OpenAI()
    match case:
        case "async_stream":
            async with anthropic.AsyncAnthropic().messages.stream(**claude(case)) as stream:
                return await stream.get_final_text()
        case "stream" | "stream_stalls":
            with client.messages.stream(**claude(case)) as stream:
                return stream.get_final_text()
        case "stream_left":
            with client.messages.stream(**claude(case)) as stream:
                next(iter(stream))
        case "stream_error" | "stream_cut":
            with contextlib.suppress(Exception):
                list(client.messages.create(**claude(case, stream=True)))
        case "chat":
            gpt.chat.completions.create(**ask(case, model="{GPT}"))
        case "chat_stream" | "old_server":
            chunks = gpt.chat.completions.create(**ask(case, model="{GPT}", stream=True))
            return "".join(chunk.choices[0].delta.content for chunk in chunks)
        case "responses":
            await openai.AsyncOpenAI().responses.create(model="{GPT}", input=case)
        case "responses_stream":
            list(gpt.responses.create(model="{GPT}", input=case, stream=True))
        case "reported_too":
            usage = client.messages.create(**claude(case)).usage
            session.record_usage(usage.input_tokens, usage.output_tokens, usd=0.5)
        case "own_timeout":
            with contextlib.suppress(TimeoutError):
                call = anthropic.AsyncAnthropic().messages.create(**claude(case))
                await asyncio.wait_for(call, 2.5)
        case "retries_for_ever" | "loops":
            while True:
                with contextlib.suppress(anthropic.APIError):
                    client.messages.create(**claude(case))
                await asyncio.sleep(0.2)
        case "own_loop":
            return own_loop(case, session)
        case "forks":
            with multiprocessing.get_context("fork").Pool(3) as pool:
                pool.map(in_a_worker, range(6))
        case "urllib_swallowed":
            url = os.environ["OPENAI_BASE_URL"] + "/chat/completions"
            with contextlib.suppress(OSError):
                urllib.request.urlopen(url, b'{{"messages": [{{"content": "swallowed"}}]}}')
        case "tool_request":
            httpx2.post(os.environ["ANTHROPIC_BASE_URL"] + "/v1/messages", json=claude(case))
        case _:
            with contextlib.suppress(anthropic.APIError):
                client.messages.create(**claude(case))
    return "hé"
"""
STATUSES = {"swallowed": 529, "retries_for_ever": 500, "bad_request": 400, "tool_request": 503}


def sse(events):
    lines = [f"event: {e.get('type', 'message')}\ndata: {json.dumps(e)}\n\n" for e in events]
    return "".join(lines).encode()


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        case = body.get("input") or body["messages"][0]["content"]
        self.server.seen[case] += 1
        status = STATUSES.get(case, 200)
        if case == "recovers" and self.server.seen[case] == 1:
            status = 429
        if case == "old_server" and "stream_options" in body:
            status = 422
        if status != 200:
            return self.answer({"type": "error", "error": {"type": "scripted"}}, status)
        if case in ("stalls", "own_timeout"):
            return time.sleep(20)
        if case == "dropped":
            return None
        if body.get("stream"):
            return self.stream(case, body)
        if self.path.endswith("/messages"):
            stop = "max_tokens" if case == "cut_off" else "end_turn"
            usage = CACHED | {"output_tokens": 20}
            return self.answer(MESSAGE | {"usage": usage, "stop_reason": stop})
        return self.answer(RESPONSE if "input" in body else USAGE_CHUNK)

    def answer(self, payload, status=200):
        self.begin(status, {"content-type": "application/json", "content-encoding": "gzip"})
        self.wfile.write(gzip.compress(json.dumps(payload).encode()))

    def stream(self, case, body):
        length = {"content-length": "9999"} if case == "stream_cut" else {}
        self.begin(200, {"content-type": "text/event-stream", **length})
        if "input" in body:
            data = sse([{"type": "response.completed", "response": RESPONSE}])
        elif self.path.endswith("/completions"):
            data = sse([CHUNK, *[USAGE_CHUNK] * ("stream_options" in body)]) + b"data: [DONE]\n\n"
        elif case == "stream_error":
            overloaded = {"type": "error", "error": {"type": "overloaded_error"}}
            data = sse([MESSAGE_EVENTS[0], overloaded])
        else:
            data = sse(MESSAGE_EVENTS[: 1 if case.startswith("stream_") else None])
        self.wfile.write(data)
        if case in ("stream_stalls", "stream_left"):
            time.sleep(20)

    def begin(self, status, headers):
        self.send_response(status)
        for name, value in (headers | {"retry-after-ms": "10"}).items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass


COUNTED = [
    "plain",
    "stream",
    "async_stream",
    "chat",
    "chat_stream",
    "responses",
    "responses_stream",
    "recovers",
]
OUTAGES = ["swallowed", "dropped", "stream_error", "stream_cut", "own_timeout", "urllib_swallowed"]
DEADLINES = ["stalls", "stream_stalls", "retries_for_ever", "loops"]
OTHERS = ["old_server", "stream_left", "reported_too", "bad_request", "tool_request", "cut_off"]


def uses_a_tool(body):
    if body["messages"][-1]["content"] == "own_loop":
        return Say(blocks=[{"type": "tool_use", "id": "c", "name": "find", "input": {"id": 7}}])
    return f"after {len(body['messages'])}"


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.seen, url = Counter(), f"http://127.0.0.1:{server.server_port}"
    threading.Thread(target=server.serve_forever, daemon=True).start()
    project = Project(tmp_path_factory.mktemp("clients"))
    project.env |= {"ANTHROPIC_BASE_URL": url, "ANTHROPIC_API_KEY": "dummy-key"}
    project.env |= {"OPENAI_BASE_URL": f"{url}/v1", "OPENAI_API_KEY": "dummy-key"}
    project.env |= NO_CERTIFICATES
    project.write("agent.py", AGENT)
    cases = [*COUNTED, *OTHERS, "own_loop", "forks", *OUTAGES, *DEADLINES]
    with ScriptedServer(uses_a_tool) as with_tools:
        project.env["TOOLS_URL"] = with_tools.url
        yield run_cases(project, cases, budgets=dict.fromkeys(DEADLINES, 5))
    server.shutdown()


@pytest.mark.parametrize("case", COUNTED)
def test_tokens_are_counted_once_and_have_a_price(runs, case):
    run = runs[case]
    assert (run.reply, run.tokens) == ("hé", [(100, 20)])
    assert price(run.only(Usage)[0]) > 0


def test_cache_tokens_and_stop_reasons_are_kept(runs):
    for case in ("plain", "stream"):
        (usage,) = runs[case].only(Usage)
        assert (usage.model, usage.cache_read_tokens, usage.cache_write_tokens) == (CLAUDE, 30, 10)
    assert runs["cut_off"].only(Usage)[0].stop == "length"


@pytest.mark.parametrize("case", [*OUTAGES, "stalls", "stream_stalls", "retries_for_ever"])
def test_an_outage_is_unmeasured_whatever_the_agent_makes_of_it(runs, case):
    assert runs[case].status == "unmeasured"


def test_each_retry_inside_the_sdk_is_seen(runs):
    failures = runs["swallowed"].only(ProviderFailed)
    assert [(f.detail[:8], f.retry_after) for f in failures] == [("HTTP 529", 0.01)] * 3
    assert len(runs["recovers"].only(ProviderFailed)) == 1


def test_the_agents_own_faults_are_measured(runs):
    assert runs["loops"].status == "aborted"
    for case in ("bad_request", "tool_request"):
        assert (runs[case].reply, runs[case].only(ProviderFailed)) == ("hé", [])


def test_a_server_that_refuses_stream_options_still_works(runs):
    assert runs["old_server"].reply == "hé"
    (usage,) = runs["old_server"].only(Usage)
    assert usage.estimated and price(usage) > 0


def test_a_stream_left_half_read_counts_what_had_come(runs):
    assert (runs["stream_left"].reply, runs["stream_left"].tokens) == ("hé", [(100, 1)])


def test_record_usage_adds_its_price_but_not_its_tokens_again(runs):
    seen, reported = runs["reported_too"].only(Usage)
    assert runs["reported_too"].tokens == [(100, 20), (0, 0)]
    assert price(seen) + reported.usd == pytest.approx(0.5)


def test_an_agents_own_loop_shows_its_tools_its_turns_and_its_simulated_user(runs):
    run = runs["own_loop"]
    assert narrate(run.events).splitlines() == [
        "user: own_loop",
        'tool: find({"id":7}) -> ERROR Error: no 7',
        "agent: after 3",
        "user: after 1",
        "agent: after 5",
    ]
    agent, user = ("agent", 1), ("emulator", 0)
    calls = [(usage.role, usage.tools_offered) for usage in run.only(Usage)]
    assert calls == [agent, agent, user, agent, user]


def test_requests_from_the_agents_forked_workers_count(runs):
    assert (runs["forks"].reply, runs["forks"].tokens) == ("hé", [(100, 20)] * 6)


def test_an_agent_with_no_sdk_imports_none(project):
    heavy = {"anthropic", "openai", "httpx", "httpx2", "opentelemetry", "genai_prices", "pydantic"}
    heavy |= {"wrapt", "asyncio"}
    agent = f"import sys\nrun = lambda message: str(sorted({heavy} & set(sys.modules)))"
    project.write("agent.py", agent)
    assert run_cases(project, ["hello"])["hello"].reply == "[]"


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.lists(st.integers(0, 400)), st.sampled_from([b"\n", b"\r\n"]))
def test_a_stream_reads_the_same_wherever_it_is_cut(cuts, line_end):
    data = sse([CHUNK, USAGE_CHUNK]).replace(b"\n", line_end) + b"data: [DONE]"
    edges = [0, *sorted(cuts), None]
    reply = ReplyBody("text/event-stream", hide_usage=True)
    shown = b"".join(reply.feed(data[a:b]) for a, b in itertools.pairwise(edges)) + reply.end()
    assert shown == sse([CHUNK]).replace(b"\n", line_end) + b"data: [DONE]"
    usage = reply.reply.usage(b"")
    assert (usage.input_tokens, usage.output_tokens) == (100, 20)
