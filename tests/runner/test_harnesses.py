"""Whatever a harness does harms its own run and no other."""

import os

import pytest

import zicato
from tests.support.nights import assert_nothing_left, configure, lines, own_temporary_folder
from tests.support.project import entry

UNRULY = """
import ctypes, os, shutil, signal, subprocess, sys, threading, time
from pathlib import Path

def hangs(session):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    session.observe_tool("wait", {})
    session.record_usage(1, 1, usd=0.5)
    time.sleep(600)

def spins(session):
    while True:
        pass

def floods(session):
    for _ in range(300):
        print("x" * 100_000)

def floods_events(session):
    while True:
        session.reason("x" * 100_000)

def has_grandchildren(session):
    subprocess.Popen(["sleep", "600"])
    subprocess.run(["sh", "-c", "sleep 600 &"], start_new_session=True)
    threading.Thread(target=time.sleep, args=[600]).start()

def vandalises(session):
    Path("prompt.md").write_text("You are a support robot.\\n")
    Path("agent.py").unlink()
    Path("new/folder").mkdir(parents=True)
    os.chmod("new", 0)
    (session.scratch / "left").touch()

def swaps_its_tree(session):
    tree = os.getcwd()
    shutil.rmtree(tree)
    os.symlink(os.environ["ZICATO_PROJECT_ROOT"], tree)

def segfaults(session): ctypes.string_at(0)
def exits(session): sys.exit(0)
def exits_hard(session): os._exit(3)
def reads_stdin(session): input()
def closes_stdout(session): print("x"); os.close(1)
def kills_its_group(session): os.killpg(0, signal.SIGKILL)
def is_unavailable(session): raise OSError(28, "No space left on device")

def run(message, session):
    if message == "clean":
        found = set(os.listdir()) - {"__pycache__"}, os.listdir(session.scratch)
        intact = Path("prompt.md").read_text() == "You are a support agent.\\n"
        return "solved" if intact and found == ({"agent.py", "prompt.md"}, []) else str(found)
    odd = {"returns_none": lambda: None, "returns_100mb": lambda: "x" * 10**8,
           "returns_half_a_character": lambda: "solved \\ud800"}
    if message in odd:
        return odd[message]()
    globals()[message](session)
    return "solved"
"""

ABORTED = {
    "hangs": "over its budget",
    "spins": "over its budget",
    "floods_events": "over the limit",
    "segfaults": "Segmentation fault",
    "exits": "SystemExit",
    "exits_hard": "exited with code 3",
    "reads_stdin": "EOFError",
    "kills_its_group": "Killed",
    "returns_none": "returned NoneType",
    "returns_100mb": "over the limit",
}
COMPLETED = [
    "floods",
    "has_grandchildren",
    "vandalises",
    "swaps_its_tree",
    "closes_stdout",
    "returns_half_a_character",
]


def run(project, **options):
    return zicato.run(project.root / ".zicato", **options)


def test_an_unruly_harness_harms_only_its_own_run(project):
    project.write("agent.py", UNRULY)
    own_temporary_folder(project)
    board = []
    for name in [*ABORTED, *COMPLETED, "is_unavailable"]:
        seconds = 1 if name in ("hangs", "spins") else 60
        board += [entry(name, name, wall_clock_budget_seconds=seconds)]
        board += [entry(f"after_{name}", "clean")]
    project.board(*board)
    project.zicato("run", "--concurrency", 1)

    losses = {loss["entry_id"]: loss for loss in project.losses()}
    for name, reason in ABORTED.items():
        assert (losses[name]["status"], losses[name]["loss"]) == ("aborted", 2), name
        assert reason in losses[name]["abort_reason"]
    assert losses.pop("is_unavailable")["status"] == "unmeasured"
    assert {name: loss["reply"] for name, loss in losses.items() if loss["loss"]}.keys() == set(
        ABORTED
    )
    assert losses["hangs"]["usd"] == 0.5
    assert "tool_observed" in [event["kind"] for event in project.events(losses["hangs"]["run_id"])]
    assert (project.root / "board.jsonl").exists()
    assert_nothing_left(project)


def test_checks_that_never_finish_or_crash_harm_only_their_own_run(project, monkeypatch):
    monkeypatch.setattr("zicato.runner.processes.local.PATTERN_SECONDS", 1)
    project.write("agent.py", "def run(message):\n    return 'a' * 40 + '! solved'")
    project.write("checks.py", "import os\ncrash = lambda result: os._exit(1)\nfine = bool")
    project.board(
        entry("slow", expectation={"kind": "regex", "spec": "^(a+)+$"}),
        entry("crash", expectation={"kind": "predicate", "spec": "checks:crash"}),
        entry("fine", expectation={"kind": "predicate", "spec": "checks:fine"}),
    )
    slow, crash, fine = run(project, concurrency=1).results
    assert (slow.status, crash.status, fine.score) == ("unmeasured", "unmeasured", 1)
    assert "did not finish" in slow.abort_reason


@pytest.fixture
def library(project, monkeypatch):
    """Writes a third-party module that notes each import of itself."""

    def write(text=""):
        noting = f"open({str(project.root / 'imports.log')!r}, 'a').write('imported\\n')\n"
        monkeypatch.syspath_prepend(project.write("../lib/heavy.py", noting + text).parent)

    return write


THREADED = (
    "import threading, time\nthreading.Thread(target=time.sleep, args=[99], daemon=True).start()"
)


@pytest.mark.parametrize(
    ("settings", "module", "agent", "imports"),
    [
        ("", "", "import heavy\ndef run(message): return 'solved'", 1),
        ("", "", "def run(message):\n    import heavy\n    return 'solved'", 2),
        ('start = "spawn"', "", "import heavy\ndef run(message): return 'solved'", 4),
        ("", THREADED, "import heavy\ndef run(message): return 'solved'", 5),
    ],
    ids=["at the top", "inside the function", "spawn", "unsafe to fork"],
)
def test_third_party_imports_are_paid_once(project, library, settings, module, agent, imports):
    library(module)
    configure(project, settings)
    project.write("agent.py", agent)
    assert run(project, concurrency=1, entries=["t0"], replicates=4).score.value == 1
    assert len(lines(project, "imports.log")) == imports


def test_runs_share_no_state_seed_or_random_numbers(project):
    project.write(
        "agent.py",
        """
        import random
        import numpy

        calls = []

        async def run(message, session):
            calls.append(message)
            drawn = f"{session.seed} {random.random()} {numpy.random.rand()}"
            return f"{len(calls)} {len(session.history)} {drawn}"
        """,
    )
    turns = [{"user": "one"}, {"user": "two"}]
    project.board(entry("talk", None, kind="multi_turn_scripted", turns=turns))
    replies = [r.reply.split() for r in run(project, replicates=4, concurrency=2).results]
    assert {tuple(reply[:2]) for reply in replies} == {("2", "2")}
    assert len({word for reply in replies for word in reply[2:]}) == 12


def test_setup_and_teardown_surround_the_run_and_its_grading(project):
    setup = "sleep 1.2; echo setup $ZICATO_SLOT >> order.log; touch $ZICATO_RUN_SCRATCH_DIR/ready"
    teardown = "echo teardown >> order.log"
    configure(project, f'setup = ["sh", "-c", "{setup}"]\nteardown = ["sh", "-c", "{teardown}"]')
    project.write("agent.py", "def run(message, session):\n    return str(1 / int(message))")
    project.write(
        "checks.py",
        """
        def ready(result):
            open("order.log", "a").write("grade\\n")
            return (result.scratch / "ready").exists()
        """,
    )
    checked = {"expectation": {"kind": "predicate", "spec": "checks:ready"}}
    project.board(entry("a", "1", wall_clock_budget_seconds=1, **checked), entry("b", "0"))
    assert [r.score for r in run(project).results] == [1, 0]
    assert lines(project, "order.log") == ["setup 0", "grade", "teardown", "setup 0", "teardown"]


def test_a_failed_setup_is_tried_three_times_and_never_scored(project):
    configure(project, 'setup = ["sh", "-c", "echo no database; exit 1"]')
    (result,) = run(project, entries=["t0"]).results
    assert (result.loss, result.abort_reason) == (None, "the setup failed: no database")
    assert len(project.losses()) == 3


@pytest.mark.parametrize(
    ("settings", "agent", "cause"),
    [
        ('setup = ["./no-such-program"]', "run = str", "harness.setup: cannot be run"),
        ("", "def run(message, session): return session.call_llm_sync('', '')", "models.harness"),
    ],
)
def test_a_fault_in_the_settings_stops_the_first_run(project, settings, agent, cause):
    configure(project, settings)
    project.write("agent.py", agent)
    with pytest.raises(zicato.InvalidInput, match=cause):
        zicato.evolve(project.root / ".zicato", concurrency=1)
    assert [loss["loss"] for loss in project.losses()] == [None]


def test_a_baseline_that_always_crashes_shows_its_traceback(project):
    project.write("agent.py", "def run(message):\n    return {}['gone']")
    with pytest.raises(zicato.ZicatoError, match=r"(?s)agent.py\", line 2.*KeyError: 'gone'"):
        zicato.evolve(project.root / ".zicato")
    assert len(project.losses()) <= 20


def test_no_descriptor_leaks(project):
    run(project)
    before = len(os.listdir("/dev/fd"))
    run(project, replicates=3)
    assert len(os.listdir("/dev/fd")) <= before


def test_a_large_tree_is_restored_too(project):
    project.write("zicato.toml", project.read("zicato.toml").replace('["agent.py"', '["*.py"'))
    for number in range(250):
        project.write(f"part{number}.py", "")
    project.write("agent.py", "import os\nrun = lambda message: os.remove('part7.py') or 'solved'")
    assert run(project, concurrency=2).score.value == 1
