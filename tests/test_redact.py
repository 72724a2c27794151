import os
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.project import PROPOSER, entry
from zicato.redact import MASK, learn_secrets, redact
from zicato.text import clip

KEY, DOTENV_KEY, PASSWORD = "zk1Qm8Xv2Lp9Rt4Wn7Bc5Hd3", "Fj6Ys0Ga2Ue8Io4Kz9Vb1Nx7", "hunter2hunter2"

LEAKY = """
import os

def run(message, session):
    keys = " ".join(os.environ[name] for name in ("SERVICE_KEY", "OPAQUE", "DATABASE"))
    long = "".join(f"{keys}{'.' * n}" for n in range(400))
    print(long)
    session.reason(keys)
    session.observe_tool("call", {keys: long}, error=f"no handler for refunds {long}")
    if message == "raise":
        raise ValueError(long)
    return long
"""

CHECKS = """
import zicato

judge = lambda ctx: zicato.JudgeVerdict(True, "".join(ctx.transcript))
score = lambda result: (0.0, {result.final_output[:40]: result.final_output[5:90]})
"""


def pieces(secret):
    return [secret[:8], secret[-8:]]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 60), st.integers(0, 60), st.integers(1, 70))
def test_no_cut_leaves_much_of_a_key(before, after, limit):
    learn_secrets({"SOME_KEY": KEY}, {})
    shown = redact(clip("." * before + KEY + "." * after, limit))
    assert not any(piece in shown for piece in pieces(KEY))


@pytest.mark.parametrize(
    ("name", "value", "hidden"),
    [
        ("GITHUB_TOKEN", "plain-words-only", True),
        ("TOKENIZER", "bert-base-uncased", False),
        ("KEY_FILE", "/etc/keys/service.pem", False),
        ("MAX_TOKENS", "4096", False),
    ],
)
def test_only_secrets_are_hidden(name, value, hidden):
    learn_secrets({name: value}, {})
    assert redact({"a": [f"is {value}."]}) == {"a": [f"is {MASK if hidden else value}."]}


def test_keys_reach_no_file_log_or_proposer(project):
    project.env["SERVICE_KEY"] = KEY
    project.write(".env", f"OPAQUE={DOTENV_KEY}\nDATABASE=postgres://me:{PASSWORD}@localhost/db\n")
    project.write("agent.py", LEAKY)
    project.write("checks.py", CHECKS)
    noting = '    open("asked.log", "a").write(repr(request))\n    if found'
    project.write("proposer.py", PROPOSER.replace("    if found", noting))
    project.write("zicato.toml", project.read("zicato.toml").replace('["agent.py"', '["."'))
    checks = {
        "expectation": {"kind": "predicate", "spec": "checks:score"},
        "judges": [{"name": "echo", "mode": "python", "body": "checks:judge"}],
    }
    project.board(entry("a", "raise"), entry("b", "reply", **checks))
    done = project.zicato("evolve", "--max-runs", 40, "--max-proposals", 2)

    written = [path for path in project.root.glob(".zicato/**/*") if path.is_file()]
    data = [path.read_bytes() for path in written]
    data += [zlib.decompress(d) for p, d in zip(written, data, strict=True) if len(p.name) == 38]
    everything = os.fsdecode(b"".join(data)) + done.stdout + done.stderr + project.read("asked.log")
    assert MASK in project.read("asked.log")
    for secret in (*pieces(KEY), *pieces(DOTENV_KEY), *pieces(PASSWORD)):
        assert secret not in everything
