"""The dollar cap's policy, and its hold on real runs against a scripted server."""

import asyncio
import random

import pytest

import zicato
from tests.support.project import entry
from tests.support.server import Say
from zicato.base.concurrency import map_limited
from zicato.base.errors import InvalidInput
from zicato.base.events import Usage
from zicato.contract.project import load_project
from zicato.runner.account import RunAccount, RunTooCostly
from zicato.runner.budget import UNSEEN_AGENT, Budget, OutOfBudget
from zicato.runner.opening import open_gateway, uncounted_beforehand

HOSTED = Usage(model="new-model", url="https://llm.example.com/v1", input_tokens=9)
GATEWAY = Usage(model="our-opus", url="http://localhost:4000/v1", input_tokens=9)
LOCAL = Usage(model="llama3:8b", url="http://localhost:11434/v1", input_tokens=9)
UNREAD = Usage(url="https://llm.example.com/v1/chat/completions")
PRICED = Usage(model="gpt-4o", url="https://api.openai.com/v1", input_tokens=9, usd=0.01)
DOLLARS_ALONE = Usage(usd=0.01)
OWN_REPORT = Usage(input_tokens=5, usd=0.01)


def complete_runs(budget, *calls, runs=3):
    for _ in range(runs):
        account = RunAccount(budget)
        for usage in calls:
            account.charge_harness(usage)
        account.close(completed=True)


def stops(budget):
    try:
        budget.check()
    except InvalidInput:
        return True
    return False


@pytest.mark.parametrize(
    ("calls", "under_default", "under_given", "uncounted"),
    [
        ([PRICED], False, False, []),
        ([HOSTED], True, True, ["new-model (no price)"]),
        ([PRICED, HOSTED], True, True, ["new-model (no price)"]),
        ([HOSTED, OWN_REPORT], True, True, ["new-model (no price)"]),
        ([HOSTED, DOLLARS_ALONE], False, False, []),
        ([PRICED, UNREAD], True, True, ["llm.example.com (no price)"]),
        ([UNREAD, OWN_REPORT], False, False, []),
        ([GATEWAY], False, True, ["our-opus (no price)"]),
        ([LOCAL], False, False, ["llama3:8b (no price)"]),
        ([], False, True, [UNSEEN_AGENT]),
        ([Usage(role="emulator", usd=0.01)], False, True, [UNSEEN_AGENT]),
    ],
)
def test_what_cannot_be_priced_is_named_and_may_stop_the_job(
    calls, under_default, under_given, uncounted
):
    for cap, expected in [(None, under_default), (5, under_given), (float("inf"), False)]:
        budget = Budget.of_dollars(cap)
        complete_runs(budget, *calls)
        assert (stops(budget), budget.uncounted) == (expected, uncounted)


def test_a_judge_with_no_price_stops_the_next_call_and_says_what_to_do():
    budget = Budget.of_dollars(None)
    budget.charge(HOSTED)
    with pytest.raises(InvalidInput, match=r"new-model.*usd_per_million.*--max-usd inf"):
        budget.check_call()


def test_a_run_that_loops_on_an_unpriced_model_is_not_waited_for():
    account = RunAccount(Budget.of_dollars(None))
    account.charge_harness(Usage(model="m", url=HOSTED.url, input_tokens=10**6))
    with pytest.raises(InvalidInput, match="no price for m"):
        account.may_request(0)


def test_a_runs_limit_follows_what_runs_are_seen_to_cost():
    def is_aborted(usd, *, typical=None, expected=None):
        budget = Budget.of_dollars(100)
        budget.expected = expected
        if typical:
            complete_runs(budget, Usage(usd=typical))
        account = RunAccount(budget)
        account.charge_harness(Usage(usd=usd))
        try:
            account.may_request(0)
        except RunTooCostly:
            return True
        return False

    assert [is_aborted(49), is_aborted(51), is_aborted(90, expected=2)] == [False, True, False]
    assert [is_aborted(usd, typical=0.1) for usd in (9, 11)] == [False, True]
    assert [is_aborted(usd, typical=5) for usd in (24, 26)] == [False, True]


@pytest.mark.parametrize("seed", range(20))
def test_requests_side_by_side_pass_the_cap_by_one_a_slot_at_most(seed, monkeypatch):
    monkeypatch.setattr("zicato.runner.account.POLL_SECONDS", 0)
    rng = random.Random(seed)
    slots = rng.randint(1, 8)
    budget = Budget.of_dollars(rng.randint(5, 60))

    async def request(account):
        async with account.request(lambda waiting: None):
            for _ in range(rng.randint(1, 30)):
                await asyncio.sleep(0)
            account.charge_harness(Usage(usd=1.0))

    async def run(_):
        account = RunAccount(budget)
        requests = [request(account) for _ in range(rng.choice([1, 3, 20]))]
        ends = await asyncio.gather(*requests, return_exceptions=True)
        assert all(isinstance(end, OutOfBudget | RunTooCostly | None) for end in ends)
        account.close(completed=not any(ends))

    asyncio.run(map_limited(run, range(70), slots))
    assert budget.caps.usd <= budget.usd <= budget.caps.usd + slots


AGENT = """\
import asyncio
import json
import os
import urllib.request

ASKED = {"model": "gpt-4o", "messages": [{"role": "user", "content": "go"}]}
URL = os.environ["OPENAI_BASE_URL"] + "/chat/completions"


async def run(way, session):
    if way == "httpx":
        import httpx2

        async with httpx2.AsyncClient(verify=False) as client:
            await asyncio.gather(*(client.post(URL, json=ASKED) for _ in range(40)))
    for _ in range(40):
        if way == "call_llm":
            session.call_llm_sync("", "go")
        elif way == "urllib":
            urllib.request.urlopen(URL, json.dumps(ASKED).encode()).read()
            session.record_usage(100_000, 0, usd=0.25)
    return "solved"
"""


@pytest.mark.parametrize("way", ["call_llm", "httpx", "urllib"])
def test_an_agent_that_loops_is_aborted_and_then_stopped(project, server, monkeypatch, way):
    server.script = lambda body: Say("again", fields={"usage": {"prompt_tokens": 100_000}})
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    project.write("agent.py", AGENT)
    project.write("zicato.toml", project.read("zicato.toml") + '[models]\nharness="openai/gpt-4o"')
    project.board(*(entry(f"t{n}", way) for n in range(6)))
    with pytest.raises(zicato.ZicatoError, match="limit for one run"):
        zicato.evolve(project.root / ".zicato", max_usd=3, concurrency=1)
    first, second = project.losses()
    assert 3 <= len(server.requests) * 0.25 == first["usd"] + second["usd"] <= 3.25
    assert first["status"] == "aborted" and "raise --max-usd" in first["abort_reason"]
    assert (second["status"], second["abort_reason"]) == ("unmeasured", "stopped by the dollar cap")


def test_a_vendors_model_with_no_price_is_reported_before_anything_is_sent(project, monkeypatch):
    monkeypatch.setenv("OWN_KEY", "dummy-key")
    monkeypatch.setattr("zicato.runner.opening.is_vendors", lambda provider, url: True)
    model = '{ model = "openai/new", base_url = "http://127.0.0.1:9", api_key_env = "OWN_KEY" }'
    settings = project.read("zicato.toml") + f"[models]\nproposer = {model}\n"
    project.write("zicato.toml", settings)
    loaded = load_project(project.root, project.root / ".zicato")
    assert uncounted_beforehand(loaded, []) == ["openai/new (no price)"]
    with pytest.raises(InvalidInput, match="no price for openai/new"):
        open_gateway(loaded, [], proposer=True)
    project.write("zicato.toml", settings + "[budget]\nusd = inf\n")
    assert open_gateway(
        load_project(project.root, project.root / ".zicato"), [], proposer=True
    ).specs
