import importlib.util
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pytest

from tests.support.project import entry
from zicato.base.errors import InvalidInput, TryLater
from zicato.runner.ray.cluster import RayExecutor, _check_reachable

needs_ray = pytest.mark.skipif(not importlib.util.find_spec("ray"), reason="needs the `ray` extra")
LOOPBACK_ONLY = {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0",
}

SETTINGS = """\
[harness]
entrypoint = "agent:run"
source = ["agent.py", "prompt.md"]
mutable = ["prompt.md"]
preload = ["catalogue"]
setup = ["sh", "setup.sh"]
concurrency = 2

[models]
harness = "model:shout"
"""
AGENT = """\
import json
import os
import time
from pathlib import Path

import catalogue


def run(message, session):
    node, signals = os.environ["NODE"], Path(os.environ["SIGNALS"])
    if message == "hang":
        time.sleep(100)
    if message == "hold":  # until the test has killed the second node
        (signals / f"{node}-{os.getpid()}").touch()
        while node == "second" or not (signals / "killed").exists():
            time.sleep(0.05)
    session.observe_tool("look", {}, error="no luck")
    return json.dumps(
        {
            "slot": os.environ["ZICATO_SLOT"],
            "root": os.environ["ZICATO_PROJECT_ROOT"],
            "files": sorted(os.listdir(os.environ["ZICATO_PROJECT_ROOT"])),
            "facts": [catalogue.ITEM, os.environ["DRINK"], session.call_llm_sync("", message)],
        }
    )
"""
CHECKS = """\
def was_set_up(result):
    return (result.scratch / "ready").exists() and (result.workdir / "prompt.md").exists()
"""


@pytest.fixture
def project(project, tmp_path):
    """Ray writes a token to the home folder, and its socket paths must be short."""
    with tempfile.TemporaryDirectory(dir="/tmp", ignore_cleanup_errors=True) as short:
        project.forked = False  # Ray stops its daemons at exit, which a forked command skips
        project.env = {k: v for k, v in project.env.items() if not k.startswith("RAY_")}
        project.env |= {"HOME": str(tmp_path), "RAY_TMPDIR": short}
        yield project


@pytest.fixture
def cluster(project):
    project.env |= LOOPBACK_ONLY
    command = [sys.executable, Path(__file__).with_name("two_nodes.py")]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(command, env=project.env, **pipes) as process:
        process.address = process.stdout.readline().strip()
        assert process.address.startswith("127.0.0.1:")
        yield process


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not (found := condition()):
        assert time.monotonic() < deadline
        time.sleep(0.05)
    return found


@needs_ray
def test_two_nodes_share_the_runs_and_one_is_lost_midway(project, cluster, tmp_path):
    project.write("zicato.toml", SETTINGS)
    project.write("agent.py", AGENT)
    project.write("checks.py", CHECKS)
    project.write("catalogue.py", "ITEM = 'kettle'")
    project.write("model.py", "def shout(system, user, model):\n    return user.upper()")
    project.write("setup.sh", 'touch "$ZICATO_RUN_SCRATCH_DIR/ready"')
    project.write(".env", f"DRINK=tea\nSIGNALS={tmp_path}\n")
    check = {"expectation": {"kind": "predicate", "spec": "checks:was_set_up"}}
    messages = ["one", "two", "hold", "hold", "five", "six", "seven"]
    project.board(
        *(entry(f"t{n}", message, **check) for n, message in enumerate(messages)),
        entry("slow", "hang", wall_clock_budget_seconds=1),
    )

    process = project.start("run", "--json", "--executor", "ray", "--ray-address", cluster.address)
    try:
        (held,) = wait_for(lambda: process.poll() is not None or list(tmp_path.glob("second-*")))
        print("kill", file=cluster.stdin, flush=True)
        wait_for(lambda: not psutil.pid_exists(int(held.name.removeprefix("second-"))))
        (tmp_path / "killed").touch()
    finally:
        stdout, stderr = process.communicate(timeout=200)
        assert process.returncode == 0, stderr
    assert (json.loads(stdout)["runs"], json.loads(stdout)["unmeasured"]) == (8, 0)

    losses = project.losses()
    (lost,) = [loss for loss in losses if loss["status"] == "unmeasured"]
    assert (lost["abort_reason"], lost["loss"]) == ("the Ray node was lost during the run", None)
    assert [loss["entry_id"] for loss in losses if loss["status"] == "aborted"] == ["slow"]
    seen = []
    for loss in (loss for loss in losses if loss["status"] == "completed"):
        assert (loss["pass_fail"], loss["drift_counts"][0]["kind"]) == (True, "tool_error")
        said = {event["kind"]: event.get("text") for event in project.events(loss["run_id"])}
        seen.append(json.loads(said["reply"]))
        assert seen[-1]["facts"] == ["kettle", "tea", said["user_turn"].upper()]
    assert {run["slot"] for run in seen} == {"0", "1"}
    for run in seen:
        assert not {".env", "board.jsonl", ".zicato"} & set(run["files"])
        wait_for(lambda run=run: not Path(run["root"]).exists())  # a copy, and tidied away


@needs_ray
def test_with_no_address_it_starts_a_private_ray_and_gives_the_same_records(project):
    def records(losses):
        keys = ("entry_id", "status", "loss", "drift_counts", "expectation_result")
        return sorted([str(loss[key]) for key in keys] for loss in losses)

    project.zicato("run")
    local = project.losses()
    project.json("run", "--executor", "ray")
    assert records(project.losses()[len(local) :]) == records(local)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    with pytest.raises(InvalidInput, match=r"pip install 'zicato\[ray\]'"):
        RayExecutor(None, None)


def test_a_bad_or_dead_address_is_refused_at_once(server):
    with pytest.raises(InvalidInput, match="HOST:PORT"):
        _check_reachable("127.0.0.1")
    server.shutdown()
    server.server_close()
    with pytest.raises(TryLater, match="no Ray cluster answers"):
        _check_reachable(server.url.removeprefix("http://"))
