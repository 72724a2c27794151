"""The real SDKs against a scripted server."""

import os
import sys
from dataclasses import replace

import pytest
from pydantic import BaseModel, Field

from tests.support.models import HELLO, LONG, complete, environment, in_turn  # noqa: F401
from tests.support.project import SETTINGS
from tests.support.server import Fail, Say, ScriptedServer
from zicato.base.errors import InvalidInput, Refused
from zicato.base.events import ProviderFailed, only
from zicato.contract.schema import validate
from zicato.contract.settings import ModelSettings, ProposerSettings
from zicato.models.calls import Call, ModelSpec, from_user
from zicato.models.gateway import BadReply, Gateway, parse_reply

VENDORS = ["anthropic", "openai"]


class Grade(BaseModel):
    score: int = Field(ge=0, le=10)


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
        ('<think>{"score": 7}', "it is not one JSON object"),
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


def test_json_is_read_past_the_thinking_and_a_repeated_key_is_refused():
    for reply in ('{"score": 7}', '```json\n{"score": 7}\n```'):
        assert parse_reply(Grade, '<think>{"score": 1}?</think>\n' + reply) == Grade(score=7)
    with pytest.raises(ValueError, match="score"):
        parse_reply(Grade, '{"score": 0, "score": 10}')


@pytest.mark.parametrize("call", [HELLO, LONG])
def test_a_refusal_is_not_sent_again_and_its_reason_is_shown(server, call):
    details = {"stop_details": {"type": "refusal", "category": "cyber", "explanation": "Malware."}}
    server.script = lambda body: Say(stop="refusal", fields=details)
    with pytest.raises(BadReply, match=r"the model refused: cyber: Malware\."):
        complete("anthropic/m", call, read=str)
    assert len(server.requests) == 1


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_long_call_may_outlast_the_timeout_while_it_streams(server, vendor):
    server.script = lambda body: Say("a long answer", model="m-2027", pause=0.25)
    events = []
    spec = ModelSpec(f"{vendor}/m", timeout_seconds=1)
    assert complete(spec, HELLO, events=events, role="proposer")[0].text == "a long answer"
    (usage,) = events
    assert (usage.model, usage.input_tokens, usage.output_tokens) == (f"{vendor}/m-2027", 100, 20)


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_stream_that_breaks_off_is_counted_and_asked_again(server, vendor):
    server.script = in_turn(Say("word " * 80, events=2 if vendor == "openai" else 4), "whole")
    events = []
    assert complete(f"{vendor}/m", LONG, events=events)[0].text == "whole"
    broken, failure, whole = events
    assert (broken.estimated, broken.output_tokens, whole.estimated) == (True, 100, False)
    assert broken.input_tokens and isinstance(failure, ProviderFailed)


def refusing(*options):
    def script(body):
        for option in options:
            if option in body:
                return Fail(400, error={"message": f"Unsupported parameter: '{option}'"})
        return "ok"

    return script


@pytest.mark.parametrize("option", ["max_tokens", "stream_options", "stream", "response_format"])
def test_an_option_of_ours_that_a_server_refuses_is_left_out_from_then_on(server, option):
    server.script = refusing(option)
    call = replace(LONG, schema=Grade.model_json_schema())
    assert [c.text for c in complete("openai/m", call, call)] == ["ok", "ok"]
    assert [option in body for body in server.requests] == [True, False, False]
    assert {"max_tokens", "max_completion_tokens"} & server.requests[-1].keys()
    assert "maximum" in str(server.requests[-1])


def test_a_server_that_takes_no_limit_at_all_is_a_refusal(server):
    server.script = refusing("max_tokens", "max_completion_tokens")
    with pytest.raises(Refused, match="Unsupported parameter"):
        complete("openai/m", HELLO)
    assert len(server.requests) == 2


def test_request_parameters_are_sent_and_a_refused_one_is_named(server):
    params = {"temperature": 0, "output_config": {"effort": "low"}}
    call = replace(HELLO, schema=Grade.model_json_schema())
    complete(ModelSpec("anthropic/m", params=params), call)
    assert server.requests[0]["temperature"] == 0
    assert server.requests[0]["output_config"].keys() == {"effort", "format"}

    server.script = lambda body: Fail(400, error={"message": "temperature: not permitted"})
    with pytest.raises(Refused, match=r"params\.temperature"):
        complete(ModelSpec("anthropic/m", params=params), HELLO)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"temperature": 0}, "params = { temperature"),
        ({"params": {"stream": True}}, "zicato sets stream"),
        ({"params": {"max_completion_tokens": 9}}, "set max_tokens beside"),
        ({"params": {"temperature": float("nan")}}, "params"),
        ({"region": "eu"}, "only to bedrock and vertex"),
        ({"model": "models:call", "params": {"seed": 1}}, "a callable"),
        ({"model": "gemini/gemini-2.5-pro"}, "with a base_url"),
    ],
)
def test_a_models_settings_are_checked(fields, problem):
    with pytest.raises(InvalidInput) as raised:
        validate(ModelSettings, {"model": "openai/m", **fields}, "zicato.toml")
    assert problem in str(raised.value)


def test_a_proposers_command_may_be_a_string():
    settings = validate(ProposerSettings, {"command": "agent -p 'fix it'"}, "zicato.toml")
    assert settings.command == ("agent", "-p", "fix it")
    for command in ("", "agent 'open"):
        with pytest.raises(InvalidInput, match="command"):
            validate(ProposerSettings, {"command": command}, "zicato.toml")


def test_the_openai_extra_is_named_when_it_is_missing(monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    with pytest.raises(InvalidInput, match=r"zicato\[openai\]"):
        Gateway({"harness": ModelSpec("openai/m")})


@pytest.mark.parametrize("vendor", VENDORS)
def test_a_key_goes_only_to_the_server_that_it_is_meant_for(server, vendor, monkeypatch):
    usual = server.env[f"{vendor.upper()}_API_KEY"]
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Proxy-Token: private")
    monkeypatch.setenv("OPENAI_ORG_ID", "private")
    monkeypatch.setenv("OWN_KEY", "own-key")
    before = dict(os.environ)
    with ScriptedServer() as other:
        for variable in (None, "OWN_KEY", f"{vendor.upper()}_API_KEY"):
            complete(ModelSpec(f"{vendor}/m", other.url, variable), HELLO)
        elsewhere = [str(headers) for _, headers in other.heads]
        assert [usual in headers for headers in elsewhere] == [False, False, True]
        assert "own-key" in elsewhere[1]
        assert "private" not in "".join(elsewhere)

        other.script = lambda body: Fail(401)
        with pytest.raises(Refused, match="no key was sent; set api_key_env"):
            complete(ModelSpec(f"{vendor}/m", other.url), HELLO)
    complete(f"{vendor}/m", HELLO)
    complete(ModelSpec(f"{vendor}/m", server.url + "/"), HELLO)
    assert [usual in str(headers) for _, headers in server.heads] == [True, True]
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
