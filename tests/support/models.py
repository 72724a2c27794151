"""Calling the gateway from a test, with no real key or endpoint in the environment."""

import asyncio
import os

import pytest

from tests.support.project import clean_environment
from zicato.models.calls import Call, ModelSpec, from_user
from zicato.models.gateway import Caller, Gateway

HELLO = Call(system="Be brief.", messages=from_user("hello"))
LONG = Call(system="Think.", messages=from_user("hello"), max_tokens=16_000)  # so it is streamed
CLOUDS = ("AWS_", "AZURE_", "GOOGLE_", "CLOUD_ML_")


@pytest.fixture(autouse=True)
def environment(monkeypatch, server):
    clean = {name: v for name, v in clean_environment().items() if not name.startswith(CLOUDS)}
    clean |= server.env
    for name in os.environ.keys() - clean.keys():
        monkeypatch.delenv(name)
    for name, value in clean.items():
        monkeypatch.setenv(name, value)


def complete(spec, *calls, read=None, events=None, role="judge"):
    async def job():
        gateway = Gateway({"model": ModelSpec(spec) if isinstance(spec, str) else spec})
        caller = Caller(role, ([] if events is None else events).append)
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
