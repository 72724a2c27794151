"""The real SDKs against a scripted server."""

import asyncio
import os
import sys

import pytest
from pydantic import BaseModel, Field

from tests.support.project import SETTINGS, clean_environment
from tests.support.server import Fail, Say, ScriptedServer
from zicato.errors import InvalidInput, Refused
from zicato.events import ProviderFailed, Usage, only
from zicato.models.calls import Call, ModelSpec, Price, from_user
from zicato.models.gateway import BadReply, Caller, Gateway, parse_reply
from zicato.models.prices import price

VENDORS = ["anthropic", "openai"]
HELLO = Call(system="Be brief.", messages=from_user("hello"))


class Grade(BaseModel):
    score: int = Field(ge=0, le=10)


@pytest.fixture(autouse=True)
def environment(monkeypatch, server):
    clean = clean_environment() | server.env
    for name in os.environ.keys() - clean.keys():
        monkeypatch.delenv(name)
    for name, value in clean.items():
        monkeypatch.setenv(name, value)


def complete(spec, *calls, read=None, events=None):
    async def job():
        gateway = Gateway({"model": ModelSpec(spec) if isinstance(spec, str) else spec})
        caller = Caller("judge", ([] if events is None else events).append)
        try:
            if read:
                return [await gateway.ask("model", call, caller, read) for call in calls]
            return [await gateway.complete("model", call, caller) for call in calls]
        finally:
            await gateway.close()

    return asyncio.run(job())


def in_turn(*replies):
    waiting = iter(replies)
    return lambda body: next(waiting)


def headers_seen_by(server):
    seen = []

    class Recording(server.RequestHandlerClass):
        def do_POST(self):
            seen.append(str(self.headers))
            super().do_POST()

    server.RequestHandlerClass = Recording
    return seen


@pytest.mark.parametrize(
    ("vendor", "stops"),
    [
        (
            "anthropic",
            {
                "end_turn": "end",
                "stop_sequence": "end",
                "max_tokens": "length",
                "model_context_window_exceeded": "length",
                "refusal": "refusal",
                "tool_use": "invalid",
                "pause_turn": "invalid",
                "schema_enforcement_failed": "invalid",
                "one_not_yet_invented": "invalid",
            },
        ),
        (
            "openai",
            {
                "stop": "end",
                "eos_token": "end",
                "length": "length",
                "model_length": "length",
                "content_filter": "refusal",
                "tool_calls": "invalid",
                "function_call": "invalid",
            },
        ),
    ],
)
def test_every_stop_reason(server, vendor, stops):
    server.script = in_turn(*(Say("text", stop) for stop in stops))
    completions = complete(f"{vendor}/m", *[HELLO] * len(stops))
    assert dict(zip(stops, (c.stop for c in completions), strict=True)) == stops


def test_a_server_that_gives_up_midway_is_asked_again(server):
    server.script, events = in_turn(Say("half a", "error"), "whole"), []
    assert complete("openai/m", HELLO, events=events)[0].text == "whole"
    assert len(only(ProviderFailed, events)) == 1


def test_the_text_is_every_text_block_and_nothing_else(server):
    thinking = {"type": "thinking", "thinking": "hmm", "signature": "s"}
    texts = [{"type": "text", "text": text} for text in ("one ", "two")]
    server.script = lambda body: Say(blocks=[thinking, texts[0], {"type": "novel"}, texts[1]])
    assert complete("anthropic/m", HELLO)[0].text == "one two"


def test_only_a_stable_prefix_is_cached_and_no_turn_is_empty(server):
    turns = [*from_user("a"), {"role": "assistant", "content": " "}, *from_user("b")]
    complete("anthropic/m", HELLO, Call(system="Stable.", messages=turns, cache_system=True))
    plain, cached = server.requests
    assert plain.keys() == {"model", "max_tokens", "system", "messages"}
    assert plain["system"] == "Be brief."
    assert cached["system"][0]["cache_control"] == {"type": "ephemeral"}
    assert all(turn["content"].strip() for turn in cached["messages"])


@pytest.mark.parametrize("vendor", VENDORS)
def test_structured_output_is_validated_on_our_side(server, vendor):
    call = Call(system="", messages=from_user("grade"), schema=Grade.model_json_schema())

    def read(completion):
        return parse_reply(Grade, completion.text)

    server.script = in_turn("Seven, I think.", {"score": 11}, '```json\n{"score": 7}\n```')
    assert complete(f"{vendor}/m", call, read=read) == [Grade(score=7)]
    assert "'type': 'json_schema'" in str(server.requests[0])

    # Valid JSON is still no answer if the model did not finish, or refused.
    for stop in {"anthropic": ["max_tokens", "refusal"], "openai": ["length"]}[vendor]:
        server.script = lambda body, stop=stop: Say('{"score": 7}', stop)
        with pytest.raises(BadReply):
            complete(f"{vendor}/m", call, read=read)


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("Seven, I think.", "it is not one JSON object"),
        ("[7]", "it is not one JSON object"),
        ("{}", "it lacks score"),
        ('{"score": 11}', "score should be less than or equal to 10"),
    ],
)
def test_the_model_is_told_plainly_why_its_reply_was_refused(server, reply, reason):
    server.script = lambda body: reply
    call = Call(system="", messages=from_user("grade"))
    with pytest.raises(BadReply) as raised:
        complete("anthropic/m", call, read=lambda answer: parse_reply(Grade, answer.text))
    assert str(raised.value) == f"the reply was garbled: {reason} (3 tries)"
    first, second, third = (body["messages"][-1]["content"] for body in server.requests)
    assert first == "grade"
    assert second.startswith("grade\n") and f"\n{reason}\n" in second
    assert third == second


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_server_of_ones_own_is_also_told_the_schema_in_words(server, vendor):
    call = Call(system="", messages=from_user("grade"), schema=Grade.model_json_schema())
    complete(ModelSpec(f"{vendor}/m", server.url), call)
    (body,) = server.requests
    assert '"maximum": 10' in (body.get("system") or body["messages"][0]["content"])


def test_the_openai_extra_is_named_when_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(InvalidInput, match=r"zicato\[openai\]"):
        Gateway({"harness": ModelSpec("openai/m")})


def test_prices():
    def cost(model, own=None, **tokens):
        return price(Usage(model=model, input_tokens=10**6, **tokens), own)

    claude = "anthropic/claude-haiku-4-5"
    assert cost(claude, output_tokens=10**6) == pytest.approx(6)
    assert cost(claude, cache_read_tokens=10**6) < cost(claude)
    assert cost(claude, cache_write_tokens=10**6) > cost(claude)
    assert cost(claude, Price(2, 3), output_tokens=10**6) == 5
    assert cost("openai/local", Price(0, 0)) == 0
    for unknown in ("openai/llama3:8b", "openai/acme/own-model", "models:call", ""):
        assert cost(unknown) is None


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_key_goes_only_to_the_server_that_it_is_meant_for(server, vendor, monkeypatch):
    usual = server.env[f"{vendor.upper()}_API_KEY"]
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Proxy-Token: private")
    monkeypatch.setenv("OPENAI_ORG_ID", "private")
    monkeypatch.setenv("OWN_KEY", "own-key")
    before, at_home = dict(os.environ), headers_seen_by(server)
    with ScriptedServer() as other:
        elsewhere = headers_seen_by(other)
        for variable in (None, "OWN_KEY", f"{vendor.upper()}_API_KEY"):
            complete(ModelSpec(f"{vendor}/m", other.url, variable), HELLO)
        assert [usual in headers for headers in elsewhere] == [False, False, True]
        assert "own-key" in elsewhere[1]
        assert "private" not in "".join(elsewhere)

        other.script = lambda body: Fail(401)
        with pytest.raises(Refused, match="no key was sent; set api_key_env"):
            complete(ModelSpec(f"{vendor}/m", other.url), HELLO)
    complete(f"{vendor}/m", HELLO)
    complete(ModelSpec(f"{vendor}/m", server.url + "/"), HELLO)
    assert [usual in headers for headers in at_home] == [True, True]
    assert dict(os.environ) == before


@pytest.mark.parametrize(
    ("spec", "named"),
    [
        (ModelSpec("anthropic/m"), "ANTHROPIC_API_KEY"),
        (ModelSpec("openai/m"), "OPENAI_API_KEY"),
        (ModelSpec("openai/m", "http://127.0.0.1:9", "UNSET_KEY"), "UNSET_KEY"),
        (ModelSpec("openai/m", "127.0.0.1:9/v1"), "http://"),
        (ModelSpec("no_such_module:call"), "no_such_module"),
    ],
)
def test_what_is_missing_is_named_without_a_request(monkeypatch, spec, named):
    for name in ("ANTHROPIC_API_KEY", "OPENAI_API_KEY", "OPENAI_BASE_URL"):
        monkeypatch.delenv(name)
    with pytest.raises(InvalidInput, match=named):
        Gateway({"harness": spec})


def test_a_missing_key_or_model_is_reported_before_any_run(project):
    project.write("zicato.toml", SETTINGS.replace("proposer:propose", "rewrite"))
    assert "models." in project.zicato("evolve", code=2).stderr
    failed = project.zicato("evolve", "--auxiliary-call-llm", "anthropic/m", code=2)
    assert "ANTHROPIC_API_KEY" in failed.stderr
    assert project.losses() == []


CALLABLES = """\
def plain(system, user, model):
    return f"{system}|{user}|{model}"

async def awaited(system, user, model):
    return plain(system, user, model)

def silent(system, user, model):
    pass

alias = plain
"""


@pytest.fixture
def callables(tmp_path, monkeypatch):
    (tmp_path / "own_models.py").write_text(CALLABLES)
    monkeypatch.syspath_prepend(tmp_path)


def test_callables(callables):
    call = Call(system="s", messages=from_user("u"), model="big")
    for name in ("plain", "awaited"):
        assert complete(f"own_models:{name}", call)[0].text == "s|u|big"
    with pytest.raises(BadReply, match="returned NoneType, not a string"):
        complete("own_models:silent", call)


def test_harness_and_auxiliary_must_be_two_callables(callables):
    harness = {"harness": ModelSpec("own_models:plain")}
    Gateway(harness | {"auxiliary": ModelSpec("own_models:awaited")})
    Gateway(dict.fromkeys(["harness", "auxiliary"], ModelSpec("anthropic/m")))
    with pytest.raises(InvalidInput, match="same callable"):
        Gateway(harness | {"auxiliary": ModelSpec("own_models:alias")})
