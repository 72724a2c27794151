import base64
import html
import json
import os
import shlex
import zlib
from urllib.parse import quote_plus

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zicato
from tests.reports.nights import Night, ledger
from tests.support.project import PROPOSER, entry
from zicato.base.redact import (
    MASK,
    adds_key,
    learn_secrets,
    learn_vocabulary,
    mask_texts,
    redact,
    unmask,
)
from zicato.base.redact.matching import Secrets
from zicato.base.text import clip
from zicato.workspace.store import Workspace

KEY = "zk1Qm8Xv2Lp9Rt4Wn7Bc5Hd3"
DOTENV_KEY = "Fj6Ys0Ga2Ue8Io4Kz9Vb1Nx7"
PASSWORD = "hunter2hunter2"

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


@pytest.fixture(autouse=True)
def no_secrets_of_other_tests(monkeypatch):
    monkeypatch.setattr("zicato.base.redact._known", Secrets())
    monkeypatch.setattr("zicato.base.redact._stand_ins", {})


def pieces(secret):
    return [secret[:8], secret[-8:]]


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.integers(0, 60), st.integers(0, 60), st.integers(1, 70))
def test_no_cut_leaves_much_of_a_key(before, after, limit):
    learn_secrets({"SOME_KEY": KEY}, {})
    shown = redact(clip("." * before + KEY + "." * after, limit))
    assert not any(piece in shown for piece in pieces(KEY))


BASIC = base64.b64encode(b"me:dummy-pass-77").decode()
SECRETS = [  # a line of .env, and the part of it that must never show
    ("GITHUB_TOKEN", "plain-words-only", "plain-words-only"),
    ("AWS_SECRET_ACCESS_KEY", "/dummy+bPxR/fiCY00", "/dummy+bPxR/fiCY00"),
    ("DB_PASSWORD", "du\"mm'y\\ p\u00e4ss<&", "du\"mm'y\\ p\u00e4ss<&"),
    ("DB_PWD", "dummyHunter22", "dummyHunter22"),
    ("smtpPass", "dumm7y", "dumm7y"),
    ("AUTHORIZATION", "Bearer dummy.tok3n.abcdefghijkl", "dummy.tok3n.abcdefghijkl"),
    ("HEADERS", f"Accept: */*, Authorization: Basic {BASIC}", "dummy-pass-77"),
    ("HEADERS", '{"x-api-key": "dummy-value"}', "dummy-value"),
    ("SLACK", "https://h.invalid/services/T0/B0/dummy1234XXXXyyyy", "dummy1234XXXXyyyy"),
    ("ALERT_WEBHOOK", "https://h.invalid/hooks/dummyHook", "dummyHook"),
    ("BOT_URL", "https://h.invalid/bot12:dummyAAH4dqTcvCH1/send", "bot12:dummyAAH4dqTcvCH1"),
    ("SEARCH_URL", "https://h.invalid/q?lang=en&api_key=dummy-value", "dummy-value"),
    ("BLOB_URL", "https://h.invalid/c?sv=2024&sig=dummy%2Bsig%3D", "dummy+sig="),
    ("DATABASE", "postgres://me:dummy%40p/w@d@localhost/db", "dummy@p/w@d"),
    ("SENTRY", "https://d0d0d0d0a1b2c3d4e5f6@h.invalid/1", "d0d0d0d0a1b2c3d4e5f6"),
    ("STORAGE", "AccountName=x;AccountKey=dummyAbC/def+jkl==;Suffix=y", "dummyAbC/def+jkl=="),
    ("ODBC", "Server=db;Uid=me;Pwd={dummy;value};", "dummy;value"),
    ("JDBC", "jdbc:mysql://db/shop?user=me&password=dummy-value", "dummy-value"),
    ("ARGUMENTS", "--user me --password dummy-value", "dummy-value"),
    ("API_KEYS", "dummy-first,dummy-second", "dummy-second"),
    ("ACCOUNT", '{"private_key": "-----BEGIN\\ndummyLine+/A\\n-----END"}', "dummyLine+/A"),
    ("ZAP", "https://h.invalid/hooks/catch/12/dummy9x/", "dummy9x"),
    ("ORACLE", "me/dummyTiger1@db:1521/shop", "dummyTiger1"),
    ("SMTP_LOGIN", "me@h.invalid:dummyMail55", "dummyMail55"),
    ("SESSION_ID", "dummy-value", "dummy-value"),
    ("UNNAMED", "dummy/Zx81Lq0Pw7Nc+Ty4=", "dummy/Zx81Lq0Pw7Nc+Ty4="),
]


@pytest.mark.parametrize(("name", "value", "secret"), SECRETS)
def test_each_kind_of_secret_is_masked_however_it_is_written(name, value, secret):
    learn_secrets({}, {name: value})
    in_json = json.dumps(secret)[1:-1]
    written = [secret, in_json, json.dumps(in_json)[1:-1], repr(secret)[1:-1]]
    written += [quote_plus(secret), html.escape(secret), shlex.quote(secret).strip("'")]
    assert redact({"a": [f"is {text}." for text in written]}) == {"a": [f"is {MASK}."] * 7}
    if len(secret) >= 8:
        for user in ("a", "ab", "abc"):
            assert MASK in redact(base64.b64encode(f"{user}:{secret}".encode()).decode())


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("TOKENIZER", "bert-base-uncased"),
        ("KEY_FILE", "/etc/keys/service.pem"),
        ("GOOGLE_APPLICATION_CREDENTIALS", "/app/service-account.json"),
        ("MAX_TOKENS", "10000000"),
        ("PWD", "/home/someone/project"),
        ("GIT_AUTHOR_NAME", "Some Person"),
        ("AUTH_URL", "https://login.example.invalid/oauth2/token"),
        ("DEPLOYMENT", "gpt-4o-mini-2024-07-18"),
        ("REMOTE", "git@h.invalid:shop2.git"),
        ("GREETING", "Basic training starts on Monday"),
    ],
)
def test_settings_are_not_masked(name, value):
    learn_secrets({}, {name: value})
    assert redact(f"is {value}.") == f"is {value}."


def test_a_key_that_shows_its_kind_is_masked_though_no_variable_has_it():
    for key in ("sk-dummy-" + "a1B2" * 8, "ghp_" + "dummy0" * 6):
        assert redact(f"got {key}.") == f"got {MASK}."
        assert redact(f"in JSON:\\n{key}") == f"in JSON:\\n{MASK}"
    assert redact("task-" + "a1B2" * 8) == "task-" + "a1B2" * 8


@pytest.mark.parametrize("word", ["password", "root", "invoices"])
def test_a_password_that_is_a_usual_word_is_masked_only_as_a_value(word):
    learn_secrets({"DB_PASSWORD": word, "OTHER_PASSWORD": f"{word}123"}, {})
    learn_vocabulary([b"Where are my invoices?"])
    assert redact(f"Reset your {word} now") == f"Reset your {word} now"
    assert redact(f'{{"db_pwd": "{word}"}}') == f'{{"db_pwd": "{MASK}"}}'
    assert redact(f"postgres://me:{word}@db") == f"postgres://me:{MASK}@db"


PARTS = st.sampled_from([KEY, KEY[:12], DOTENV_KEY, "sunshine", MASK, "[redacted-1]", " ", "a\n"])


@settings(max_examples=60, deadline=None, derandomize=True)
@given(st.lists(PARTS).map("".join), st.lists(PARTS).map("".join))
def test_a_proposer_s_text_gets_back_what_was_masked(one, other):
    learn_secrets({"A_KEY": KEY, "B_KEY": DOTENV_KEY, "PASSWORD": "sunshine"}, {})
    texts = {"one": one, "other": other}
    shown = mask_texts(texts)
    assert not any(secret in str(shown) for secret in (KEY[:8], DOTENV_KEY, "sunshine"))
    swapped = unmask(f"{shown['other']} New. {shown['one']}", texts)
    assert swapped == f"{other} New. {one}"
    assert not adds_key(f"{swapped} Enjoy the sunshine.", texts)
    assert adds_key(DOTENV_KEY, texts) == (DOTENV_KEY not in one + "|" + other)
    assert unmask("[redacted-99]", texts) == MASK


def test_an_edit_beside_a_key_is_exact_though_the_journal_masks_it(project):
    learn_secrets({"A_KEY": KEY, "PASSWORD": "refunding"}, {})
    project.write("prompt.md", f"Sign in with {KEY}.\n")
    project.board(entry("refunding", f"Use {KEY}"))
    night = Night(project.root)
    night.start()
    edit = night.propose("More.", hypothesis=f"It forgets {KEY}")
    night.run("refunding", ledger(f"Use {KEY}", error=f"bad key {KEY}"))
    assert KEY in edit.replacements[0].before
    assert KEY not in json.dumps([project.journal(), project.losses(), project.events("r000000")])
    history = Workspace(project.root / ".zicato").epoch().history
    assert history.edits[edit.id].edit == edit
    assert history.runs[0].entry_id == "refunding"


@pytest.mark.parametrize("password", ["password", "sunshine", "Welcome1", "reasoning"])
def test_a_rubric_grades_the_agent_s_words_but_never_gets_a_key(project, server, password):
    reply = f"Reset your {password}. Here is sk-{KEY}"
    project.write(".env", f"DB_PASSWORD={password}\nA_KEY=sk-{KEY}\n")
    project.write("agent.py", f"def run(_, session):\n session.reason('Hm')\n return {reply!r}")
    model = f'[models]\nauxiliary = {{ model = "openai/x", base_url = "{server.url}/v1" }}\n'
    project.write("zicato.toml", project.read("zicato.toml") + model)
    rubric = {"kind": "rubric", "spec": json.dumps({"rubric": "It helps.", "threshold": 5})}
    project.board(entry("a", expectation=rubric))

    def grade(body):
        work = body["messages"][-1]["content"]
        return {"evidence": work, "score": 10 * (f"Reset your {password}. Here is sk-" in work)}

    server.script = grade
    assert zicato.run(project.root / ".zicato").score.value == 1
    assert KEY[:8] not in str(server.requests)
    (loss,) = project.losses()
    assert loss["reply"].endswith(f"Here is {MASK}")
    assert (password in loss["reply"]) == (password == "password")
    assert "reasoning" in [event["kind"] for event in project.events(loss["run_id"])]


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
