"""Whose fault a failure is, from the errors that the real libraries raise."""

import socket
import threading
import urllib.request

import anthropic
import httpx2
import openai
import pytest

from tests.support.server import Fail
from zicato.models.failures import provider_failure

HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: 999\r\n\r\n"
ERROR = b'event: error\ndata: {"type":"error","error":{"type":"overloaded_error"}}\n\n'


@pytest.mark.parametrize("ending", ["stall", "reset", "error event"])
def test_a_broken_stream_is_an_outage(ending):
    over = threading.Event()

    def serve():
        with listener.accept()[0] as connection:
            connection.recv(2**16)
            connection.sendall(HEAD + (ERROR if ending == "error event" else b""))
            over.wait(0.1 if ending == "reset" else 30)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, daemon=True).start()
        url = f"http://127.0.0.1:{listener.getsockname()[1]}"
        client = anthropic.Anthropic(api_key="dummy", base_url=url, max_retries=0, timeout=0.5)
        try:
            list(client.messages.create(model="m", max_tokens=9, messages=[], stream=True))
        except Exception as error:
            failure = provider_failure(error)
    over.set()
    assert failure and not failure.permanent


def test_the_agent_s_own_errors_are_not():
    assert provider_failure(ConnectionError("a tool's database")) is None


def verdict(send):
    with pytest.raises(Exception) as raised:
        send()
    failure = provider_failure(raised.value)
    return failure and ("refusal" if failure.permanent else "outage")


def coded(code):
    return {"type": "invalid_request_error", "message": "No.", "details": {"error_code": code}}


def test_a_providers_error_is_a_refusal_an_outage_or_the_requests_own(server):
    cases = [
        (Fail(400, error=coded("organization_on_hold")), "refusal"),
        (Fail(400, error=coded("inference_geo_required")), "refusal"),
        (Fail(400, error={"message": "This model requires 30-day data retention."}), "refusal"),
        (Fail(400, error={"code": "unsupported_parameter", "param": "max_tokens"}), "refusal"),
        (Fail(400, error={"message": "prompt is too long"}), None),
        (Fail(400, error={"code": "content_filter"}), None),
        (Fail(402), "refusal"),
        (Fail(402, {"retry-after": 2}), "outage"),
        (Fail(403), "refusal"),
        (Fail(403, error={"message": "Your input was flagged", "metadata": {"reasons": []}}), None),
        (Fail(429, error=coded("enforced_spend_limit_reached")), "refusal"),
        (Fail(429, error=coded("ramp_limit_exceeded")), "outage"),
    ]
    options = {"api_key": "dummy", "base_url": server.url, "max_retries": 0}
    request = {"model": "m", "max_tokens": 9, "messages": []}
    for create in (
        anthropic.Anthropic(**options).messages.create,
        openai.OpenAI(**options).chat.completions.create,
    ):
        for reply, expected in cases:
            server.script = lambda body, reply=reply: reply
            assert verdict(lambda create=create: create(**request)) == expected, reply


@pytest.mark.parametrize(
    ("status", "path", "expected"),
    [
        (429, "/search", "outage"),
        (404, "/orders/7", None),
        (503, "/v1/chat/completions", "outage"),
        (401, "/v1/chat/completions", "refusal"),
    ],
)
def test_through_a_plain_http_library(server, status, path, expected):
    server.script = lambda body: Fail(status)
    url = server.url + path
    assert verdict(lambda: urllib.request.urlopen(url, b"{}")) == expected
    assert verdict(lambda: httpx2.post(url, json={}).raise_for_status()) == expected


@pytest.mark.parametrize(
    ("operation", "code", "status", "expected"),
    [
        ("Converse", "ThrottlingException", 429, "outage"),
        ("InvokeModel", "ServiceUnavailableException", 503, "outage"),
        ("InvokeModel", "AccessDeniedException", 403, "refusal"),
        ("Converse", "ValidationException", 400, None),
        ("GetItem", "ThrottlingException", 400, "outage"),
        ("GetObject", "NoSuchKey", 404, None),
    ],
)
def test_through_boto3(operation, code, status, expected):
    exceptions = pytest.importorskip("botocore.exceptions")

    def send():
        response = {"Error": {"Code": code}, "ResponseMetadata": {"HTTPStatusCode": status}}
        raise exceptions.ClientError(response, operation)

    assert verdict(send) == expected
