"""Azure, Bedrock and Vertex through their official clients, each with a dummy key on loopback."""

from dataclasses import replace

import pytest

from tests.support.models import HELLO, LONG, complete, environment  # noqa: F401
from tests.support.server import Fail, Say
from zicato.base.errors import InvalidInput, Refused
from zicato.base.events import Usage, only
from zicato.models import clients
from zicato.models.calls import ModelSpec
from zicato.models.gateway import Gateway

CLAUDE = "claude-haiku-4-5-20251001"
BEDROCK_ID = f"us.anthropic.{CLAUDE}-v1:0"
SPECS = {
    "azure": ModelSpec("azure/prod"),
    "bedrock": ModelSpec(f"bedrock/{BEDROCK_ID}", region="us-east-1"),
    "vertex": ModelSpec("vertex/claude-haiku-4-5", region="global", project="shop"),
}
VERTEX_PATH = "/projects/shop/locations/global/publishers/anthropic/models/claude-haiku-4-5"


@pytest.fixture
def spec(request, server, monkeypatch):
    if request.param == "bedrock":
        pytest.importorskip("botocore")
    monkeypatch.setenv("CLOUD_KEY", "dummy-cloud-key")
    return replace(SPECS[request.param], base_url=server.url, api_key_env="CLOUD_KEY")


@pytest.mark.parametrize(
    ("spec", "served", "paths"),
    [
        ("azure", "gpt-4o-2024-08-06", ["/openai/deployments/prod/chat/completions"] * 2),
        (
            "bedrock",
            CLAUDE,
            [f"/model/{BEDROCK_ID}/{end}" for end in ("invoke", "invoke-with-response-stream")],
        ),
        ("vertex", CLAUDE, [f"{VERTEX_PATH}:{end}" for end in ("rawPredict", "streamRawPredict")]),
    ],
    indirect=["spec"],
)
def test_a_whole_and_a_streamed_reply(server, spec, served, paths):
    server.script = lambda body: Say("hello there", model=served)
    events = []
    assert [c.text for c in complete(spec, HELLO, LONG, events=events)] == ["hello there"] * 2
    assert [path.partition("?")[0] for path, _ in server.heads] == paths
    assert all("dummy-cloud-key" in str(headers) for _, headers in server.heads)
    whole, streamed = only(Usage, events)
    assert whole == streamed
    assert (whole.model, whole.requested) == (f"{spec.provider}/{served}", spec.model)
    assert whole.tokens == 120 and whole.usd > 0


@pytest.mark.parametrize("spec", SPECS, indirect=True)
def test_another_server_gets_none_of_the_clouds_credentials(server, spec, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_API_KEY", "dummy-private")
    monkeypatch.setenv("AWS_BEARER_TOKEN_BEDROCK", "dummy-private")
    server.script = lambda body: Fail(403)
    with pytest.raises(Refused, match="no key was sent"):
        complete(replace(spec, api_key_env=None), HELLO)
    ((_, headers),) = server.heads
    assert "dummy-private" not in str(headers)


@pytest.mark.parametrize("spec", ["azure"], indirect=True)
def test_azure_is_asked_as_its_reasoning_models_need(server, spec):
    complete(replace(spec, base_url=f"{server.url}/openai/v1/", api_version="2026-01-01"), HELLO)
    assert server.requests[0].keys() == {"model", "messages", "max_completion_tokens"}
    assert server.heads[0][0] == "/openai/deployments/prod/chat/completions?api-version=2026-01-01"


@pytest.mark.parametrize(
    ("model", "named"), [("azure/d", "AZURE_OPENAI_ENDPOINT"), ("vertex/m", "set project")]
)
def test_a_missing_setting_is_named(model, named):
    with pytest.raises(InvalidInput, match=named):
        Gateway({"harness": ModelSpec(model)})


def test_only_a_vendors_own_host_is_taken_for_it():
    assert clients.is_vendors("bedrock", "https://bedrock-runtime.eu-west-1.amazonaws.com")
    assert clients.is_vendors("vertex", "https://us-east5-aiplatform.googleapis.com/v1")
    assert not clients.is_vendors("bedrock", "https://bedrock-runtime.s3.amazonaws.com")
    assert not clients.is_vendors("openai", "https://api.openai.com.example.com")
    assert not clients.is_vendors("anthropic", "http://api.anthropic.com")
