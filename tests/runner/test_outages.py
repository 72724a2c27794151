"""A provider's trouble is never the agent's loss."""

import json
import re
import threading
import time

import pytest

import zicato
from tests.support.nights import configure, lines, take_notes
from tests.support.project import entry
from tests.support.server import Fail, Say

MODEL = '"anthropic/claude-haiku-4-5"'
THROUGH_GATEWAY = """
def run(message, session):
    while (reply := session.call_llm_sync("", message)) == "again":
        pass
    return reply
"""
OWN_CLIENT = """
import anthropic, openai

def run(message):
    sdk, name = message.split()
    asked = {"model": "m", "max_tokens": 9, "messages": [{"role": "user", "content": name}]}
    if sdk == "openai":
        reply = openai.OpenAI(max_retries=0).chat.completions.create(**asked)
        return reply.choices[0].message.content
    try:
        return anthropic.Anthropic(max_retries=0).messages.create(**asked).content[0].text
    except anthropic.APIError as error:
        if sdk == "swallows":
            return "sorry"
        raise RuntimeError("the framework failed") from error
"""
RUBRIC = {"kind": "rubric", "spec": json.dumps({"rubric": "Is it solved?", "threshold": 5})}
FAULTS = {
    "limited": Fail(429, {"retry-after": "0.3"}),
    "overloaded": Fail(529),
    "broken": Fail(500),
    "reset": Fail(),
}


@pytest.fixture(autouse=True)
def models(project, server, monkeypatch):
    for name, value in server.env.items():
        monkeypatch.setenv(name, value)
    project.env |= server.env
    project.write("agent.py", THROUGH_GATEWAY)
    with_patience(project, 120)


def with_patience(project, seconds):
    models = f"[models]\nharness = {MODEL}\nauxiliary = {MODEL}\n"
    configure(project, rest=f"{models}[budget]\noutage_seconds = {seconds}\n")


def said(body):
    return body["messages"][-1]["content"]


def run(project, **options):
    return {r.entry_id: r for r in zicato.run(project.root / ".zicato", **options).results}


def test_passing_faults_are_waited_out_off_the_run_s_clock(project, server):
    asked = {}

    def script(body):
        asked.setdefault(said(body), []).append(time.monotonic())
        return FAULTS[said(body)] if len(asked[said(body)]) == 1 else "solved"

    server.script = script
    project.board(*(entry(name, name) for name in FAULTS))
    assert {r.loss for r in run(project).values()} == {0}
    assert len(project.losses()) == len(FAULTS)
    assert asked["limited"][1] - asked["limited"][0] >= 0.3

    asked.clear()
    server.script = lambda body: (
        Fail(429, {"retry-after": 2.5}) if asked.setdefault(0, body) is body else "solved"
    )
    project.board(entry("brief", wall_clock_budget_seconds=2))
    assert run(project)["brief"].loss == 0


def test_concurrency_falls_to_what_the_provider_takes(project, server):
    room = threading.Semaphore(2)

    def script(body):
        if not room.acquire(blocking=False):
            return Fail(429)
        time.sleep(0.03)
        room.release()
        return "solved"

    server.script = script
    zicato.run(project.root / ".zicato", replicates=8, concurrency=16)
    assert [loss["loss"] for loss in project.losses()] == [0] * 48
    assert len(server.requests) < 2 * 48


def test_a_stall_is_unmeasured_and_a_loop_is_aborted(project, server):
    over = threading.Event()
    server.script = lambda body: "again" if said(body) == "loops" or over.wait(60) else ""
    project.board(*(entry(name, name, wall_clock_budget_seconds=1) for name in ("stalls", "loops")))
    results = run(project)
    over.set()
    assert (results["stalls"].status, results["loops"].status) == ("unmeasured", "aborted")
    assert results["loops"].usd > 0


def test_faults_in_the_agent_s_own_client_are_unmeasured_and_tried_again(project, server):
    pytest.importorskip("openai")
    failed = set()

    def script(body):
        if said(body).startswith("bad"):
            return Fail(400)
        first = said(body) not in failed
        failed.add(said(body))
        return FAULTS[said(body).split("_")[0]] if first else "solved"

    server.script = script
    project.write("agent.py", OWN_CLIENT)
    cases = {f"{fault}_{sdk}": sdk for sdk in ("wraps", "swallows", "openai") for fault in FAULTS}
    project.board(
        *(entry(name, f"{sdk} {name}") for name, sdk in (cases | {"bad": "wraps"}).items())
    )
    run(project, concurrency=2)
    for name in cases:
        assert [loss["loss"] for loss in project.losses() if loss["entry_id"] == name] == [None, 0]
    assert [loss["status"] for loss in project.losses() if loss["entry_id"] == "bad"] == ["aborted"]


@pytest.mark.parametrize(
    "refusal",
    [
        Fail(401),
        Fail(429, error={"type": "rate_limit_error", "code": "enforced_spend_limit_reached"}),
    ],
    ids=["key", "spend limit"],
)
def test_a_refusal_stops_at_once(project, server, refusal):
    server.script = lambda body: refusal
    told = []
    with pytest.raises(zicato.ZicatoError, match="refused") as raised:
        zicato.evolve(
            project.root / ".zicato", concurrency=1, watch=lambda news, _: told.append(news)
        )
    assert (raised.value.exit_code, told[-1].stop_reason, len(server.requests)) == (
        1,
        "refused",
        1,
    )
    assert [(loss["loss"], loss["symptoms"]) for loss in project.losses()] == [(None, [])]


def test_a_lasting_outage_exits_75_and_the_agent_is_not_paid_twice(project, server):
    take_notes(project)
    with_patience(project, 0.5)
    project.board(entry("a", expectation=RUBRIC), entry("b", expectation=RUBRIC))
    server.script = lambda body: Fail(529)
    assert project.json("evolve", "--max-runs", 2, code=75)["stop_reason"] == "outage"
    assert [loss["loss"] for loss in project.losses()] == [None, None]
    done = [
        r for r in project.losses() if "ended" in [e["kind"] for e in project.events(r["run_id"])]
    ]

    server.script = lambda body: {"evidence": "It is.", "score": 9}
    result = zicato.evolve(project.root / ".zicato", max_runs=2)
    assert sum(loss["score"] == 1 for loss in project.losses()) == len(done) > 0
    assert len(lines(project, "agent.log")) <= result.runs == 2


def test_a_reply_that_is_cut_off_or_garbled_is_never_a_verdict(project, server):
    whole = json.dumps({"evidence": "No.", "score": 0})
    replies = {"cut": Say(whole, stop="max_tokens"), "garbled": "Score: 0", "once": whole[:9]}

    def script(body):
        if not (found := re.search(r"case-(\w+)", json.dumps(body))):
            return "solved"
        reply = replies.get(found[1], Say("Hello th", stop="max_tokens"))
        replies["once"] = whole.replace("0", "9") if found[1] == "once" else replies["once"]
        return reply

    server.script = script
    project.write("agent.py", "run = lambda message: 'solved'")
    persona = {"goal": "case-user", "constraints": "", "stop_when": "done"}
    judges = [{"name": "kind", "mode": "inline", "body": "Be kind."}]
    project.board(
        *(entry(name, f"case-{name}", expectation=RUBRIC) for name in replies),
        entry("judge", "case-garbled", judges=judges),
        entry("user", None, kind="multi_turn_emulated", user_persona=persona, max_turns=2),
    )
    losses = {name: result.loss for name, result in run(project).items()}
    assert losses == {"cut": None, "garbled": None, "once": 0, "judge": None, "user": None}
    assert (len(project.losses()), len(server.requests)) == (5, 4 * 3 + 2)


def test_a_gate_run_that_lacks_only_grading_is_not_run_again(project, server):
    take_notes(project)
    garbled = []

    def script(body):
        if project.journal("gate_opened") and len(garbled) < 3:
            garbled.append(body)
            return "garbled"
        return {"evidence": "Seen.", "score": 0 if "agent: stuck" in said(body) else 9}

    server.script = script
    project.board(*(entry(f"t{n}", "refunds task", expectation=RUBRIC) for n in range(3)))
    result = zicato.evolve(project.root / ".zicato", concurrency=1, max_runs=80)
    assert (result.promoted, result.unmeasured) == (True, 1)
    assert len(lines(project, "agent.log")) == result.runs - 1
    judging = (result.usd - 0.001 * (result.runs - 1)) / len(server.requests)
    assert judging == pytest.approx((100 * 1 + 20 * 5) / 1e6)
