"""Kills, signals, a full disk and a second writer."""

import json
import resource
import signal
import subprocess
import sys

import psutil
import pytest

from tests.support.nights import (
    assert_consistent,
    assert_nothing_left,
    configure,
    kill_until_finished,
    lines,
    own_temporary_folder,
    processes_in,
    take_notes,
    wait_until,
    whole_records,
)
from tests.support.project import AGENT, entry

STUBBORN = """\
import os
import signal
import subprocess
import time


def run(message):
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    subprocess.Popen(["sleep", "600"])
    open(os.environ["ZICATO_PROJECT_ROOT"] + "/started", "w").close()
    time.sleep(600)
"""


def start_stubborn(project):
    project.write("agent.py", STUBBORN)
    own_temporary_folder(project)
    process = project.start("evolve", "--json", "--concurrency", 2)
    wait_until((project.root / "started").exists)
    return process


def test_kills_at_many_moments_lose_and_repeat_nothing(project):
    assert len(kill_until_finished(project, seed=1, most_kills=6)) >= 3


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT], ids=["SIGTERM", "Ctrl-C"])
def test_a_signal_stops_it_with_a_result_and_no_loss(project, number):
    usual = signal.signal(
        signal.SIGINT, signal.default_int_handler if number == 2 else signal.SIG_IGN
    )
    try:
        process = start_stubborn(project)
    finally:
        signal.signal(signal.SIGINT, usual)
    process.send_signal(number)
    stdout, stderr = process.communicate(timeout=30)
    assert (process.returncode, json.loads(stdout)["stop_reason"]) == (130, "interrupted")
    assert "Traceback" not in stderr
    assert {(loss["status"], loss["loss"]) for loss in project.losses()} == {("unmeasured", None)}
    assert project.journal("evolve_finished")[0]["interrupted"]
    assert_nothing_left(project)


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_import_that_never_ends_holds_up_no_stop(project, number):
    library = project.write(
        "../lib/stuck.py",
        f"import time\nopen({str(project.root / 'started')!r}, 'w')\ntime.sleep(600)",
    )
    project.env["PYTHONPATH"] = str(library.parent)
    project.write("agent.py", "import stuck\n" + AGENT)
    own_temporary_folder(project)
    # More requests than the template's socket can hold.
    process = project.start("run", "--concurrency", 400, "--replicates", 70)
    wait_until((project.root / "started").exists)
    wait_until(lambda: len(whole_records(project)) > 400)
    process.send_signal(number)
    process.communicate(timeout=30)
    assert_nothing_left(project)


def test_killing_the_template_leaves_no_run_behind_and_no_loss(project):
    process = start_stubborn(project)
    (template,) = [p for p in psutil.Process(process.pid).children() if "template" in p.cmdline()]
    assert processes_in(own_temporary_folder(project))
    template.kill()
    stdout, stderr = process.communicate(timeout=30)
    assert (process.returncode, json.loads(stdout)["stop_reason"]) == (1, "error")
    assert "the process that starts runs has died" in stderr
    assert {loss["status"] for loss in project.losses()} == {"unmeasured"}
    assert_nothing_left(project)


def test_a_full_disk_is_a_clear_error_and_the_next_evolve_goes_on(project):
    take_notes(project)
    full = subprocess.run(
        [sys.executable, "-B", "-m", "zicato", "evolve", "--json"],
        cwd=project.root,
        env=project.env,
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (9000, 9000)),
    )
    assert full.returncode == 1
    assert "the disk is full" in full.stderr and "Traceback" not in full.stderr
    assert json.loads(full.stdout)["stop_reason"] == "system_error"
    for name in ("refs/heads/stale.lock", "packed-refs.lock"):
        project.write(f".zicato/generations.git/{name}", "")
    (journal,) = project.root.glob(".zicato/epochs/*/journal.jsonl")
    if journal.read_bytes().endswith(b"\n"):  # another file filled first, so tear a line here
        journal.write_bytes(journal.read_bytes() + b'{"type":"run_st')

    assert project.json("evolve")["promoted"]
    assert_consistent(project, 200)


def test_a_running_evolve_keeps_out_writers_and_ignores_readers_and_edits(project):
    project.write("check.py", "def solved(result):\n    return result.final_output == 'solved'")
    check = {"kind": "predicate", "spec": "check:solved"}
    topics = ["easy", "refunds"] * 3
    project.board(*(entry(f"t{n}", f"{t} task", expectation=check) for n, t in enumerate(topics)))
    waiting = """
import os, time
open(os.environ["ZICATO_PROJECT_ROOT"] + "/started", "w").close()
while not os.path.exists(os.environ["ZICATO_PROJECT_ROOT"] + "/go"):
    time.sleep(0.05)
"""
    project.write("agent.py", AGENT + waiting)
    process = project.start("evolve", "--json", "--concurrency", 2)
    wait_until((project.root / "started").exists)
    assert f"zicato evolve, pid {process.pid}" in project.zicato("evolve", code=75).stderr
    assert "running" in project.zicato("status").stdout.lower()
    for name in ("agent.py", "check.py", "proposer.py", "prompt.md", "board.jsonl", "zicato.toml"):
        project.write(name, "half-typed (")
    project.write("go", "")
    stdout, stderr = process.communicate(timeout=240)
    assert process.returncode == 0, stderr
    assert json.loads(stdout)["promoted"]
    assert {loss["status"] for loss in project.losses()} == {"completed"}


def test_a_kill_during_grading_pays_for_no_agent_twice(project):
    take_notes(project)
    project.write(
        "checks.py",
        """
        import os, time
        import zicato

        def slow(result):
            if not os.path.exists("restarted"):
                with open("grading.log", "a") as log:
                    print(result.entry_id, file=log)
                time.sleep(600)
            return (result.scratch / "kept").exists() or result.entry_id == "plain"

        def judge(ctx):
            return zicato.JudgeVerdict(True, "always")
        """,
    )
    keeps = "\nplain = run\ndef run(message, session):\n"
    keeps += "    if 'file' in message: (session.scratch / 'kept').touch()\n"
    project.write(
        "agent.py", project.read("agent.py") + keeps + "    return plain(message, session)"
    )
    checks = {
        "expectation": {"kind": "predicate", "spec": "checks:slow"},
        "judges": [{"name": "strict", "mode": "python", "body": "checks:judge"}],
    }
    project.board(entry("plain", **checks), entry("files", "easy file", **checks))
    configure(project, "concurrency = 2")
    process = project.start("evolve", "--max-runs", 2)
    wait_until(lambda: len(lines(project, "grading.log")) == 2)
    process.kill()
    process.communicate()
    project.write("restarted", "")

    project.zicato("run", "--entry", "plain")
    assert len(project.journal("run_finished")) == 1  # its contract may not be the evolve's
    result = project.json("evolve", "--max-runs", 2)
    losses = {loss["entry_id"]: loss for loss in project.losses() if loss["purpose"] == "search"}
    assert (losses["plain"]["score"], losses["plain"]["per_judge_loss"]) == (1, {"strict": 3})
    assert losses["files"]["status"] == "unmeasured"  # its files are gone, which is no failure
    assert (result["runs"], result["usd"], len(lines(project, "agent.log"))) == (2, 0.002, 3)
