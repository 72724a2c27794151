"""Streams that break after their first bytes, through the real SDK."""

import socket
import threading

import anthropic
import pytest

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
