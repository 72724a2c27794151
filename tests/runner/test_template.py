"""What runs inherit from the template process, and what they must not."""

import asyncio
import json
import os
import signal
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

import zicato
from tests.support.nights import configure
from tests.support.project import entry
from zicato.runner.processes.modules import SourceModules
from zicato.runner.processes.pool import Processes
from zicato.runner.processes.wire import Channel, encode
from zicato.surface.snapshot import File

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only there is forking the default")

GENERATORS = """\
import random
import numpy as np

DRAWS = {
    "python": random.random,
    "own": random.Random().random,
    "numpy": np.random.random,
    "generator": np.random.default_rng().random,
    "legacy": np.random.RandomState().random,
    "seeded": random.Random(1).random,
    "seeded generator": np.random.default_rng(1).random,
}
"""


def replies(project, replicates):
    project.board(entry("a"))
    zicato.run(project.root / ".zicato", replicates=replicates)
    return [loss["reply"] for loss in project.losses()]


def test_each_run_draws_its_own_numbers_unless_a_seed_was_chosen(project):
    configure(project, 'preload = ["shared"]')
    project.write("shared.py", GENERATORS)
    drawn = "json.dumps({name: draw() for name, draw in shared.DRAWS.items()})"
    project.write("agent.py", f"import json, shared\nrun = lambda _: {drawn}")
    first, second = map(json.loads, replies(project, 2))
    assert [name for name in first if first[name] == second[name]] == ["seeded", "seeded generator"]


def test_each_run_draws_its_own_numbers_from_torch(project):
    pytest.importorskip("torch")
    project.write("agent.py", "import torch\nrun = lambda _: str(torch.rand(3))")
    assert len(set(replies(project, 3))) == 3


NATIVE_THREAD = """\
libc = ctypes.CDLL(None)
libc.pthread_create(ctypes.byref(ctypes.c_void_p()), None, libc.pause, None)
"""


@linux_only
@pytest.mark.parametrize(
    ("preload", "forks"),
    [(NATIVE_THREAD, False), ("import numpy\nnumpy.ones((300, 300)) @ numpy.eye(300)", True)],
    ids=["native thread", "numpy"],
)
def test_a_native_thread_stops_forking_unless_it_is_safe(project, monkeypatch, preload, forks):
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "2")
    configure(project, 'preload = ["shared"]')
    project.write("shared.py", f"import ctypes, os\nPID = os.getpid()\n{preload}")
    facts = "str([shared.PID != os.getpid(), os.getsid(0) == os.getpid()])"
    project.write("agent.py", f"import os, shared\nrun = lambda _: {facts}")
    assert replies(project, 1) == [str([forks, True])]


def test_descriptors_stay_open_until_the_template_has_them(tmp_path):
    async def count_around_a_child():
        processes = Processes(tmp_path, "auto")
        counts = [psutil.Process().num_fds()]
        os.kill(processes._template.pid, signal.SIGSTOP)
        job = {"role": "hook", "command": ["true"], "cwd": str(tmp_path), "environment": {}}
        child = await processes.spawn(job)
        counts.append(psutil.Process().num_fds())
        os.kill(processes._template.pid, signal.SIGCONT)
        await child.receive()
        counts.append(psutil.Process().num_fds())
        await processes.close()
        await child.stop()
        return counts

    before, on_their_way, arrived = asyncio.run(count_around_a_child())
    assert (on_their_way - before, arrived - before) == (4, 2)


@linux_only
def test_a_plain_agent_inherits_none_of_the_modules_that_make_a_fork_costly(project):
    costly = "{'threading', 'random', 'asyncio', 'subprocess', 'hashlib', 'wrapt', 'pydantic'}"
    project.write("agent.py", f"import sys\nrun = lambda _: str({costly} & sys.modules.keys())")
    assert replies(project, 1) == ["set()"]


def test_each_thread_gets_the_answer_to_its_own_request_in_whatever_order_they_come():
    ours, theirs = socket.socketpair()
    channel = Channel(theirs.detach())
    with ours, ours.makefile("rb") as requests, ThreadPoolExecutor(8) as threads:
        answers = [threads.submit(channel.request, {"number": n}) for n in range(8)]
        asked = [json.loads(requests.readline()) for _ in answers]
        for request in reversed(asked):
            ours.sendall(encode(request))
            assert answers[request["number"]].result(timeout=30) == request


@pytest.mark.parametrize(
    ("line", "preloaded"),
    [
        ('key = os.environ["KEY"]', True),
        ('is_set = os.environ["KEY"] == "1"', True),
        ('os.environ["KEY"] = "1"', False),
        ('os.environ[names[0]] += ":more"', False),
        ('os.environ.update(KEY="1")', False),
        ('os.environ.setdefault("KEY", "1")', False),
        ('sys.path.append("vendor")', False),
    ],
)
def test_imports_are_made_before_the_first_run_unless_the_agent_prepares_them(line, preloaded):
    tree = {"agent.py": File(f"{line}\nimport library\n".encode())}
    assert ("library" in SourceModules(tree, "agent:run").first_imports()) == preloaded
