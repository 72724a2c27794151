"""Each framework itself, with a scripted model."""

import importlib.util
import json
import subprocess
import sys

import pytest

from tests.support.examples import SHORT_EVOLVE, drifts, run_cases, use_example
from zicato.base.events import Handoff, Reasoning, ToolObserved, Usage
from zicato.runner.observing.frameworks import untraceable

EXAMPLES = {
    "pydantic_ai": "pydantic_ai_agent",
    "google.adk": "google_adk_agent",
    "agents": "openai_agents_agent",
    "langgraph": "langgraph_agent",
}
THOUGHT = "The id needs checking."

# Each example's agent, changed to do what the example does not show.
COMMON = f"""
import time

import scripted
import zicato
from zicato_examples.orders import Call

THOUGHT = {THOUGHT!r}
SCRIPTS = dict(
    decorated=[Call("stock", dict(item="tea")), Call("stock", dict(item="none")), "ok"],
    refused=[Call("find_order", dict(wrong="1")), "ok"],
    hangs=[Call("stock", dict(item="slow"))],
)
scripted.next_step = lambda question, description, results: SCRIPTS[question][len(results)]


@zicato.tool
def stock(item: str) -> dict:
    '''Count an item.'''
    time.sleep(60 * (item == "slow"))
    return dict(error="sold out") if item == "none" else dict(count=3)

"""
CHANGES = {
    "pydantic_ai": """
import openai
import pydantic
from pydantic_ai.messages import ModelResponse, ThinkingPart, ToolCallPart
from pydantic_ai.models.function import FunctionModel

agent.tool_plain(stock)


class Answer(pydantic.BaseModel):
    text: str


def thinking(messages, info):
    answer = ToolCallPart(info.output_tools[0].name, dict(text="ok"))
    return ModelResponse(parts=[ThinkingPart(THOUGHT), answer])


async def run(message):
    if message == "thinks":
        return (await Agent(FunctionModel(thinking), output_type=Answer).run("hi")).output.text
    if message == "sdk":
        return (await Agent("openai-chat:gpt-4o-mini").run("hi")).output
    return (await agent.run(message)).output
""",
    "google.adk": """
import anthropic
from google.adk.models import BaseLlm, LlmResponse
from google.adk.models.anthropic_llm import AnthropicLlm
from google.genai import types

agent.tools.append(stock)


class Thinking(BaseLlm):
    async def generate_content_async(self, llm_request, stream=False):
        parts = [types.Part(text=THOUGHT, thought=True), types.Part(text="ok")]
        yield LlmResponse(content=types.ModelContent(parts))


async def run(message, run=run):
    if message == "thinks":
        agent.model = Thinking(model="thinking")
    if message == "sdk":
        agent.model = AnthropicLlm(model="claude-haiku-4-5")
    return await run(message)
""",
    "agents": """
import agents
import httpx2
import openai
from agents.testing import ScriptedModel, assistant_message, function_call

agents.set_tracing_disabled(True)
agents.set_default_openai_api("chat_completions")
agent.tools.append(function_tool(stock))


class OwnHooks(agents.RunHooks):
    replies = 0

    async def on_llm_end(self, context, agent, response):
        self.replies += 1


async def run(message):
    if message == "own_hooks":
        hooks = OwnHooks()
        async for _ in Runner.run_streamed(agent, "decorated", None, 9, hooks).stream_events():
            pass
        return str(hooks.replies)
    if message == "sdk":
        agent.model = "gpt-4o-mini"
    if message == "thinks":
        summary = [dict(type="summary_text", text=THOUGHT)]
        thought = dict(type="reasoning", id="r", summary=summary)
        output = [thought, assistant_message("ok").to_dict()]
        usage = dict(input_tokens=100, output_tokens=20, total_tokens=120)
        usage |= dict(input_tokens_details=dict(cached_tokens=0, cache_write_tokens=0))
        usage |= dict(output_tokens_details=dict(reasoning_tokens=5))
        body = dict(id="r", model="gpt-4o-mini", output=output, usage=usage)
        transport = httpx2.MockTransport(lambda request: httpx2.Response(200, json=body))
        client = openai.AsyncOpenAI(http_client=httpx2.AsyncClient(transport=transport))
        agent.model = agents.OpenAIResponsesModel("gpt-4o-mini", client)
    if message == "hands_off":
        billing = Agent(name="billing", model=ScriptedModel([[assistant_message("ok")]]))
        transfer = function_call("transfer_to_billing", {}, call_id="c")
        agent.model, agent.handoffs = ScriptedModel([[transfer]], emit_traces=True), [billing]
    return (await Runner.run(agent, message)).final_output
""",
    "langgraph": """
import anthropic
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from openinference.instrumentation.langchain import LangChainInstrumentor
from opentelemetry.sdk.trace import TracerProvider, sampling

# Its own provider, which is not the global one and samples nothing.
LangChainInstrumentor().instrument(tracer_provider=TracerProvider(sampling.ALWAYS_OFF))
builder.nodes["tools"].runnable.tools_by_name["stock"] = tool(stock)


def run(message, session, run=run):
    if message == "thinks":
        blocks = [dict(type="thinking", thinking=THOUGHT), dict(type="text", text="ok")]
        return GenericFakeChatModel(messages=iter([AIMessage(blocks)])).invoke("hi").text

    def ask():
        turns = [dict(role="user", content="hi")]
        client = anthropic.Anthropic()
        reply = client.messages.create(model="claude-haiku-4-5", max_tokens=9, messages=turns)
        yield AIMessage(reply.content[0].text, usage_metadata=scripted.USAGE)

    if message == "sdk":
        return GenericFakeChatModel(messages=ask()).invoke("hi").text
    return run(message, session)
""",
}


def installed(name):
    parent = name.rpartition(".")[0]
    return (not parent or installed(parent)) and importlib.util.find_spec(name)


@pytest.fixture(params=EXAMPLES)
def framework(request, project):
    if not (installed(request.param) and installed("openinference")):
        pytest.skip("needs the `integrations` dependency group")
    use_example(project, EXAMPLES[request.param])
    return request.param


def test_the_example_evolves_its_tool_description(project, framework):
    assert project.json(*SHORT_EVOLVE)["promoted"]
    first = {loss["entry_id"]: loss for loss in reversed(project.losses())}
    assert (drifts(first["full_id"]), first["full_id"]["tokens_spent"]) == ({}, 2 * 120)
    looping = {"tool_error": 3, "repeated_failure": 1, "looping_tool_call": 1}
    assert (drifts(first["bare_id"]), first["bare_id"]["tokens_spent"]) == (looping, 4 * 120)
    assert drifts(first["cancel"]) == {"capability_mismatch": 1}
    # The script passes this entry only when the description that it is sent shows an id's form.
    outcomes = {
        (bool(loss["edits"]) or loss["candidate"] == "v1", loss["pass_fail"])
        for loss in project.losses()
        if loss["entry_id"] == "bare_id"
    }
    assert outcomes == {(False, False), (True, True)}
    assert "An id is A- and four digits." in project.zicato("diff").stdout


def test_everything_counts_once(project, server, framework):
    project.write("agent.py", project.read("agent.py") + COMMON + CHANGES[framework])
    project.env |= server.env
    own = ["hands_off"] if framework == "agents" else []
    hooked = ["own_hooks"] if framework == "agents" else []
    cases = ["decorated", "refused", "sdk", "thinks", *own, *hooked, "hangs"]
    runs = run_cases(project, cases, budgets={"hangs": 4}, slots=1)

    calls = runs["decorated"].only(ToolObserved)
    assert [(call.tool_name, json.loads(call.args_preview), call.is_error) for call in calls] == [
        ("stock", {"item": "tea"}, False),
        ("stock", {"item": "none"}, True),
    ]
    assert runs["decorated"].tokens == [(100, 20)] * 3
    assert [call.mismatch for call in runs["refused"].only(ToolObserved)] == [True]
    assert (runs["sdk"].reply, runs["sdk"].tokens) == ("ok", [(100, 20)])
    assert runs["sdk"].only(Usage)[0].model in ("claude-haiku-4-5", "gpt-4o-mini")
    assert runs["hangs"].reason.endswith("in the tool stock")
    assert [event.text for event in runs["thinks"].only(Reasoning)] == [THOUGHT]
    for case in ("thinks", *own):
        assert (runs[case].reply, runs[case].only(ToolObserved)) == ("ok", [])
    if own:
        assert [event.agent_name for event in runs["hands_off"].only(Handoff)] == ["billing"]
        assert (runs["own_hooks"].reply, runs["own_hooks"].tokens) == ("3", [(100, 20)] * 3)


def test_a_framework_without_the_extra_is_named(tmp_path, monkeypatch):
    for folder in ("pydantic_ai", "agents"):  # this `agents` is somebody's own package
        (tmp_path / folder).mkdir()
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    sources = [b"from pydantic_ai import Agent\nimport agents\n"]
    assert untraceable(sources) == ["pydantic_ai"]
    (tmp_path / "opentelemetry/sdk/trace").mkdir(parents=True)
    assert untraceable(sources) == []


def test_the_warning_gives_the_install_command(project, tmp_path):
    project.write("../packages/pydantic_ai/__init__.py", "")
    project.write("agent.py", "import pydantic_ai\n" + project.read("agent.py"))
    hide = "import zicato.runner.observing.frameworks as f; f.NEEDS['pydantic_ai'] = 'absent'"
    command = [sys.executable, "-c", f"{hide}; import zicato; zicato.run(entries='t0')"]
    environment = project.env | {"PYTHONPATH": str(tmp_path / "packages"), "COLUMNS": "200"}
    done = subprocess.run(command, cwd=project.root, env=environment, capture_output=True)
    assert b"pip install 'zicato[otel]'" in done.stderr
