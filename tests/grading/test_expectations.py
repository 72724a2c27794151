import math
import socket
from types import SimpleNamespace
from urllib.error import HTTPError
from urllib.request import ProxyHandler, build_opener

import httpx2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.support.project import SETTINGS, entry
from zicato.base.events import Reply, UserTurn
from zicato.grading.expectations import check, read_outcome
from zicato.grading.outages import is_outage

PERSON = {"type": "object", "properties": {"age": {"type": "number"}}, "required": ["age"]}


def passes(kind, spec, *replies, reads="final_output"):
    events = [event for text in replies for event in (UserTurn(text="asked"), Reply(text=text))]
    return check({"kind": kind, "spec": spec, "reads": reads}, events, {}).passed


@pytest.mark.parametrize(
    ("kind", "spec", "reply", "expected"),
    [
        ("expected_text", "a.b", "so a.b it is", True),
        ("expected_text", "a.b", "A.B axb", False),
        ("expected_text", "a b", "a  b", False),
        ("regex", r"slide \d", "see slide 3", True),
        ("regex", r"^slide", "see slide 3", False),
        ("json_schema", PERSON, ' {"age": 3}\n', True),
        ("json_schema", PERSON, '```json\n{"age": 3}\n```', True),
        ("json_schema", PERSON, '{"age": "3"}', False),
        ("json_schema", PERSON, '{"age": NaN}', False),
        ("json_schema", PERSON, 'Here: {"age": 3}', False),
        ("json_schema", {}, "[" * 100_000, False),
        ("json_schema", {"$ref": "#/$defs/p", "$defs": {"p": PERSON}}, '{"age": 3}', True),
    ],
    ids=lambda value: str(value)[:20],
)
def test_matchers(kind, spec, reply, expected):
    assert passes(kind, spec, reply) is expected


def test_reads_chooses_the_last_reply_or_all_and_never_the_user():
    assert not passes("expected_text", "one", "one", "two")
    assert passes("expected_text", "one\ntwo", "one", "two", reads="conversation_end")
    assert not passes("expected_text", "asked", "one", "two", reads="conversation_end")


@pytest.mark.parametrize(
    ("outcome", "score"),
    [
        (True, 1),
        (False, 0),
        (np.True_, 1),
        (0.25, 0.25),
        (np.float32(0.5), 0.5),
        (7, 1),
        (-1.0, 0),
        (math.inf, 1),
        (math.nan, 0),
        ((0.5, {"recall": 1}), 0.5),
    ],
)
def test_scores(outcome, score):
    checked = read_outcome(outcome)
    assert (checked.score, checked.passed, checked.detail) == (score, score > 0, "")


@pytest.mark.parametrize("outcome", [None, "yes", (True, {}), (0.5, [1]), (0.5,), [0.5, {}], {}])
def test_any_other_shape_is_a_contract_error(outcome):
    checked = read_outcome(outcome)
    assert (checked.score, checked.passed) == (0, False)
    assert "contract error" in checked.detail


@pytest.mark.parametrize(
    "outcome",
    [
        (False, "too long"),
        (0, {"words": 9}, "too long"),
        (0.0, "too long", {"words": 9}),
        {"score": False, "feedback": "too long"},
        SimpleNamespace(score=0.0, feedback="too long"),
    ],
)
def test_feedback_becomes_the_detail(outcome):
    checked = read_outcome(outcome)
    assert (checked.score, checked.detail) == (0, "too long")


def raised_by(action):
    with pytest.raises(Exception) as caught:
        action()
    return caught.value


def test_a_network_error_is_an_outage_unless_it_may_be_about_the_agents_work():
    with socket.create_server(("127.0.0.1", 0)) as silent:
        url = f"http://127.0.0.1:{silent.getsockname()[1]}/"
        stalled = raised_by(lambda: build_opener(ProxyHandler({})).open(url, timeout=0.01))
    refused = raised_by(lambda: build_opener(ProxyHandler({})).open(url))
    wrapped = RuntimeError("cannot log")
    wrapped.__cause__ = raised_by(lambda: httpx2.get(url, trust_env=False))
    busy = httpx2.Response(429, request=httpx2.Request("GET", url))
    down = HTTPError(url, 502, "Bad Gateway", None, None)
    assert all(map(is_outage, [stalled, refused, wrapped, raised_by(busy.raise_for_status), down]))

    absent = HTTPError(url, 404, "Not Found", None, None)
    no_url = raised_by(lambda: build_opener().open("nonsense://x"))
    others = [absent, no_url, TimeoutError(), BrokenPipeError(), FileNotFoundError(), KeyError()]
    assert not any(map(is_outage, others))


@given(st.floats() | st.integers())
def test_a_score_is_always_in_range(value):
    assert 0 <= read_outcome(value).score <= 1


def test_a_remote_reference_is_never_fetched(server):
    fetched = []
    server.verify_request = lambda *request: fetched.append(request)
    with pytest.raises(Exception, match="Unresolvable"):
        passes("json_schema", {"$ref": f"{server.url}/schema.json"}, "{}")
    assert fetched == []


CHECKS = """\
import numpy
import zicato

async def scorer(result):
    return 0.75, {"recall": numpy.float32(0.5), "missed": {"a"}, "ratio": float("nan"), 3: "three"}

def sees_the_run(result):
    assert (result.entry_id, result.expected, result.context) == ("seen", [1], {"k": "v"})
    assert result.messages[0] == {"role": "user", "content": "refunds task"}
    assert result.tool_calls[0]["tool_name"] == "lookup"
    return result.scratch.is_dir() and (result.workdir / "prompt.md").exists()

def raises(result):
    raise KeyError("oops")

def cannot_tell(result):
    raise zicato.Unavailable("the database is down")
"""


def test_predicates_and_rubrics_reach_the_loss_file(project, server):
    def checked_by(id, kind, spec, **fields):
        return entry(id, expectation={"kind": kind, "spec": spec}, **fields)

    def rubric(id, threshold):
        return checked_by(id, "rubric", {"rubric": "Is it kind?", "threshold": threshold})

    project.write("checks.py", CHECKS)
    project.write("zicato.toml", SETTINGS + '[models]\nauxiliary = "openai/m"\n')
    about = {"input": "refunds task", "expected": [1], "context": {"k": "v"}}
    project.board(
        checked_by("scored", "predicate", "checks:scorer"),
        checked_by("seen", "predicate", "checks:sees_the_run", **about),
        checked_by("raised", "predicate", "checks:raises"),
        checked_by("down", "predicate", "checks:cannot_tell"),
        rubric("met", 6),
        rubric("missed", 6.5),
        rubric("advisory", None),
    )
    project.env |= server.env
    server.script = lambda body: {"evidence": "terse", "score": 6}
    project.zicato("run")

    losses = {loss["entry_id"]: loss for loss in project.losses()}
    scores = {id: loss["score"] for id, loss in losses.items()}
    assert scores == {
        "scored": 0.75,
        "seen": 1,
        "raised": 0,
        "down": None,
        "met": 1,
        "missed": 0,
        "advisory": 1,
    }
    assert losses["scored"]["metrics"]["recall"] == 0.5
    assert losses["advisory"]["metrics"] == {"rubric_score": 6}
    assert "KeyError" in losses["raised"]["expectation_result"]["detail"]
    assert losses["down"]["status"] == "unmeasured"
