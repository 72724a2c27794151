"""A child of the template, which becomes a harness, a grader or a setup command when told."""

import contextlib
import errno
import importlib
import inspect
import os
import pkgutil
import sys
import traceback
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from zicato.base.imports import import_roots
from zicato.models.failures import provider_failure
from zicato.runner.harnesses.adapters import modules_for, open_harness
from zicato.runner.processes import read_hook
from zicato.runner.processes.bytecode import cache_bytecode
from zicato.runner.processes.clock import OutOfTime
from zicato.runner.processes.origins import Origins, forget_namesakes
from zicato.runner.processes.randomness import reseed
from zicato.runner.processes.wire import Channel
from zicato.sdk.session import Session

MAX_REPLY = 1_000_000  # characters
MAX_ERROR = 100_000  # characters; the ledger cuts it much shorter, but only after masking it
NOT_RUNNABLE = (126, 127)  # a shell's exit codes for a program that it cannot start


def serve(fd: int) -> None:
    channel = Channel(fd)
    channel.send({"pid": os.getpid()})
    job = channel.receive()
    os.chdir(job["cwd"])
    for name, value in job["environment"].items():
        os.environ[name] = value
    _ROLES[job["role"]](job, channel)


def import_shared(modules: Sequence[str], root: str) -> None:
    """Import the `preload` modules, which may live in the project, outside its source."""
    if not modules:
        return
    paths = list(sys.path)
    roots = import_roots(Path(root))
    sys.path[:0] = roots
    try:
        for name in modules:
            importlib.import_module(name)
    finally:
        sys.path[:] = [path for path in sys.path if path in paths or path not in roots]


def warm_up() -> None:
    """Fill the caches behind these calls once, so that no fork has to."""
    pkgutil.resolve_name("os:getcwd")
    inspect.signature(serve)
    inspect.isawaitable("")
    os.environ.update({})


def _grader(job: Mapping[str, Any], channel: Channel) -> None:
    from zicato.runner.processes import grader

    grader.serve(job, channel)


def _hook(job: Mapping[str, Any], channel: Channel) -> None:
    import subprocess

    try:
        code = subprocess.call(job["command"])
    except OSError as error:
        print(error, flush=True)
        code = NOT_RUNNABLE[-1]
    channel.send({"code": code})
    channel.receive()  # stay, so that a server started by a setup lives until its run is over


def _harness(job: Mapping[str, Any], channel: Channel) -> None:
    def complete(call: dict[str, Any]) -> dict[str, Any]:
        answer = channel.request({"op": "model", "call": call})
        if "error" in answer:
            raise RuntimeError(f"the model call failed: {answer['error']}")
        return answer

    session = Session(
        context=job["context"],
        scratch=Path(job["environment"]["ZICATO_RUN_SCRATCH_DIR"]),
        seed=job["seed"],
        emit=lambda event: channel.send({"op": "event", "event": event}),
        complete=complete,
    )
    Session.current = session
    for name in modules_for(job["harness"]):
        importlib.import_module(name)  # now, before the agent's modules can shadow what it needs
    cache_bytecode(job["cwd"])
    forget_namesakes(job["own_modules"])
    origins = Origins(
        job["root"],
        job["cwd"],
        job["edited"],
        lambda what: channel.send({"op": "misplaced", "what": what}),
    )
    ending: dict[str, Any] = {"outcome": "completed"}
    answer = None
    lacked: list[str] = []
    try:
        import_shared(job["harness"]["preload"], job["root"])
        reseed()
        read_hook.watch(*job["watch"])
        sys.path[:0] = job["import_roots"]
        message = channel.request({"op": "turn"})["message"]
        answer = open_harness(job["harness"], session)
        while message is not None:
            reply = answer(message)
            _check_reply(reply)
            session.history += [
                {"role": "user", "content": message},
                {"role": "assistant", "content": reply},
            ]
            _flush()
            message = channel.request({"op": "turn", "reply": reply})["message"]
    except BaseException as error:
        ending = _ending(error, job["cwd"])
        lacked = _lacked(error, job["cwd"])
        ending["loaded"] = bool(answer or not job["harness"]["entrypoint"])
    _flush()
    origins.check_reads()
    learnt = {"imported": origins.imports(), "environment": origins.environment()}
    channel.send({"op": "end", "ending": ending, "lacked": lacked, **learnt})


def _flush() -> None:
    for stream in filter(None, (sys.__stdout__, sys.__stderr__)):
        with contextlib.suppress(OSError, ValueError):  # the harness has closed it
            stream.flush()


def _check_reply(reply: object) -> None:
    if not isinstance(reply, str):
        raise TypeError(f"the harness returned {type(reply).__name__}, not a string")
    if len(reply) > MAX_REPLY:
        raise ValueError(f"the reply is over the limit of {MAX_REPLY:,} characters")


def _lacked(error: BaseException, tree: str) -> list[str]:
    """Where the module or file that it did not find could be, from the project's root."""
    if isinstance(error, ModuleNotFoundError) and error.name:
        stem = error.name.replace(".", "/")
        return [f"{folder}{stem}{suffix}" for folder in ("", "src/") for suffix in (".py", "")]
    if isinstance(error, FileNotFoundError) and isinstance(error.filename, str):
        return [os.path.relpath(os.path.join(tree, error.filename), tree)]
    return []


def _ending(error: BaseException, tree: str) -> dict[str, Any]:
    if isinstance(error, OutOfTime):
        return {"outcome": "timeout", "reason": str(error)}
    if failure := provider_failure(error):
        return {"outcome": "unavailable", "reason": failure.detail, "failure": failure}
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return {"outcome": "unavailable", "reason": f"the disk is full: {error}"}
    trace = "".join(traceback.format_exception(error)).replace(tree + "/", "")
    reason = f"{type(error).__name__}: {error}".replace(tree + "/", "")
    return {"outcome": "crashed", "reason": reason[:MAX_ERROR], "traceback": trace[-MAX_ERROR:]}


_ROLES = {"harness": _harness, "grader": _grader, "hook": _hook}
