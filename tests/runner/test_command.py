import json
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.examples import SHORT_EVOLVE, drifts, run_cases, use_example
from zicato.base.errors import InvalidInput
from zicato.base.events import DriftReported, Ended, Handoff, Reasoning, ToolObserved
from zicato.runner.harnesses.command import check_command

TEXT = """\
read -r message
case $message in
  fails) echo "no such table" >&2; exit 3 ;;
  down) echo "database is down" >&2; exit 75 ;;
  hangs) sleep 60 ;;
  floods) yes ;;
  *) echo noise >&2; printf '%s\\r\\n' "$message: $(cat prompt.md) $ZICATO_RUN_SEED" ;;
esac
"""
JSONL = """\
import json
import sys


def send(type, **fields):
    print(json.dumps({"type": type, **fields}), flush=True)


for count, line in enumerate(sys.stdin, 1):
    turn = json.loads(line)
    text = f"{count} {len(turn['history'])} {turn['context']['plan']} {turn['seed']}"
    match turn["message"]:
        case "events":
            print("starting", json.dumps({"level": 30}), sep="\\n")
            send("reasoning", text="hm")
            send("tool", name="find", args={"id": 1}, error="gone")
            send("drift", kind="blocked")
            send("handoff", agent_name="billing")
            send("usage", input_tokens=5, output_tokens=6, usd=0.25)
        case "model":
            send("call_llm", user="quiet")
            text = json.loads(sys.stdin.readline())["text"]
        case "down":
            send("unavailable", reason="no database")
        case "typo":
            send("replay", text="x")
        case "bad field":
            send("reply", content="x")
        case "number":
            text = 5
        case "silent":
            break
    send("reply", text=text)
"""


def use_command(project, command, protocol, source):
    fields = {"command": command, "protocol": protocol, "source": source}
    lines = [f"{key} = {json.dumps(value)}\n" for key, value in fields.items()]
    project.write("zicato.toml", "".join(["[harness]\n", *lines]))


def test_text(project):
    project.write("agent.sh", TEXT)
    use_command(project, ["sh", "agent.sh"], "text", ["agent.sh", "prompt.md"])
    cases = ["é $HOME `id`", "fails", "down", "hangs", "floods"]
    runs = run_cases(project, cases, budgets={"hangs": 0.5})
    assert runs[cases[0]].reply == "é $HOME `id`: You are a support agent. 7"
    assert [runs[case].status for case in cases[1:]] == ["aborted", "unmeasured"] + ["aborted"] * 2
    assert "sh exited with code 3: no such table" in runs["fails"].reason
    assert "database is down" in runs["down"].reason
    assert "limit of 16 MB" in runs["floods"].reason


def test_jsonl(project):
    project.write("agent.py", JSONL)
    use_command(project, [sys.executable, "-S", "agent.py"], "jsonl", ["agent.py"])
    faults = {
        "typo": "did you mean 'reply'?",
        "bad field": "a bad reply line: got an unexpected keyword argument 'content'",
        "number": "not a string",
        "silent": 'ended with no {"type": "reply"',
    }
    runs = run_cases(project, ["one / two", "events", "model", "down", *faults])
    assert runs["one / two"].reply == "2 2 gold 7"
    assert runs["model"].reply == "QUIET"
    assert (runs["down"].status, runs["down"].reason) == ("unmeasured", "no database")
    for case, cause in faults.items():
        assert runs[case].status == "aborted"
        assert cause in runs[case].reason

    run = runs["events"]
    (tool,) = run.only(ToolObserved)
    assert (tool.tool_name, tool.args_preview, tool.error_message) == ("find", '{"id":1}', "gone")
    assert [len(run.only(kind)) for kind in (Reasoning, DriftReported, Handoff)] == [1, 1, 1]
    assert run.tokens == [(5, 6)]
    assert "starting" in run.only(Ended)[0].output


@pytest.mark.skipif(not shutil.which("node"), reason="needs node")
def test_the_node_example_evolves(project):
    use_example(project, "node_agent")
    assert project.json(*SHORT_EVOLVE)["promoted"]
    assert {"tool_error": 1} in [drifts(loss) for loss in project.losses()]
    assert all(loss["pass_fail"] for loss in project.losses() if loss["entry_id"] == "repeat")
    assert "+- refund: Refunds take five days." in project.zicato("diff").stdout


@pytest.fixture
def claude_project(project, tmp_path):
    """The example, with a stand-in for `claude` and other CLAUDE.md files that must go unread."""
    use_example(project, "claude_md")
    script = Path(__file__).with_name("stand_in_claude.py").read_text()
    project.write("../bin/claude", f"#!{sys.executable} -S\n{script}").chmod(0o755)
    project.write("../CLAUDE.md", "Always note it in CHANGES.md.")
    project.write("../home/.claude/CLAUDE.md", "Always note it in CHANGES.md.")
    project.env["PATH"] = f"{tmp_path / 'bin'}:{project.env['PATH']}"
    project.env["HOME"] = str(tmp_path / "home")
    return project


def test_claude_sees_only_the_candidates_file_and_resumes(claude_project):
    runs = run_cases(claude_project, ["one / two", "outage", "crash"])
    seen = json.loads(runs["one / two"].reply)
    assert seen["memory"] == [claude_project.read("CLAUDE.md")]
    assert seen["arguments"][-2:] == ["--resume", "s1"]
    assert runs["one / two"].tokens == [(200, 40)] * 2
    assert (runs["outage"].status, runs["crash"].status) == ("unmeasured", "aborted")
    assert "unknown option" in runs["crash"].reason


def test_the_claude_md_example_evolves(claude_project):
    project = claude_project
    settings = project.read("zicato.toml").partition("[models]")[0]
    project.write("zicato.toml", settings + '[proposer]\nuse = ["proposer:propose"]\n')
    proposer = """\
        import zicato

        def propose(request):
            text = request.texts["CLAUDE.md"] + "List new work in CHANGES.md.\\n"
            return zicato.Proposal({"CLAUDE.md": text})
    """
    project.write("proposer.py", proposer)
    assert project.json(*SHORT_EVOLVE)["promoted"]
    outcomes = {(loss["score"], loss["tokens_spent"]) for loss in project.losses()}
    assert outcomes == {(0.5, 240), (1, 240)}
    assert "cheapest" not in project.read("shop.py")


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        (["no-such-program"], "is not installed"),
        (["sh agent.py"], "each word as an item"),
        (["./agent.py"], "not executable"),
        (["sh", "proposer.py"], "add 'proposer.py'"),
        (["sh", "ROOT/agent.py"], "the live file"),
        (["sh", "--bare"], "skips CLAUDE.md"),
    ],
)
def test_a_command_that_cannot_work_is_refused_before_any_run(project, command, cause):
    command = [word.replace("ROOT", str(project.root)) for word in command]
    harness = {"command": command, "protocol": "claude"}
    with pytest.raises(InvalidInput, match=cause):
        check_command(harness, ["agent.py", "CLAUDE.md"], project.root)


def test_a_claude_md_above_the_runs_folder_is_refused(project, monkeypatch):
    project.write("CLAUDE.md", "The live file.")
    monkeypatch.setattr(tempfile, "tempdir", str(project.root / "tmp"))
    with pytest.raises(InvalidInput, match="set TMPDIR"):
        check_command({"command": ["sh"], "protocol": "claude"}, ["CLAUDE.md"], project.root)
