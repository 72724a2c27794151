"""A private fixture for each trial, between the battery's setup and its cleanup."""

import contextlib
import hashlib
import os
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock

from zicato.shape.plan import Plan
from zicato.shape.stage import Stage
from zicato.shape.tool import full_path
from zicato.text import one_line

_PRIVATE = shutil.ignore_patterns(".zicato", ".env", ".env.*")


class Unmeasurable(Exception):
    """The trial says nothing about the tool, and waiting would not help."""


def private_workdir(plan: Plan, root: Path, tree: Path, scratch: Path) -> Path:
    named = full_path(plan.workdir, root)
    return tree / named.relative_to(root) if _is_private(plan, root) else scratch / "work"


@contextlib.contextmanager
def fixture(plan: Plan, stage: Stage, warnings: list[str]) -> Iterator[None]:
    """Setup and cleanup are the user's own code, so they run outside the sandbox."""
    named, private = full_path(plan.workdir, stage.root), _is_private(plan, stage.root)
    if not private and Path.home().is_relative_to(named):
        raise Unmeasurable(f"fixture.workdir is {named}, which holds your home; name another")
    made = stage.workdir if private else named
    if private and named != stage.root and named.is_dir():
        _fill_in(named, made)  # the tree lacks what git ignores, and any repository
    _link_ignored(stage)
    # A workdir at a fixed place serves one setup at a time, and each trial takes a copy.
    mark = hashlib.sha256(os.fsencode(named)).hexdigest()[:16]
    lock = f"{tempfile.gettempdir()}/zicato-fixture-{os.getuid()}-{mark}.lock"
    turn = contextlib.nullcontext() if private else FileLock(lock)
    try:
        with turn:
            if fault := _script(plan.setup, plan, stage, made):
                raise Unmeasurable(f"the setup failed: {fault}")
            if not made.is_dir():
                raise Unmeasurable(f"the setup failed: it left no folder {plan.workdir}")
            if not private:
                _fill_in(made, stage.workdir)
        yield
    finally:
        stage.reset()
        with turn:
            if fault := _script(plan.cleanup, plan, stage, made):
                warnings.append(f"the cleanup failed: {fault}")


def _is_private(plan: Plan, root: Path) -> bool:
    """Whether the setup, run in a copy of the battery's folder, makes its workdir there."""
    relative = not plan.workdir.startswith(("/", "~", "$"))
    return relative and full_path(plan.workdir, root).is_relative_to(root)


def _fill_in(source: Path, target: Path) -> None:
    def unwanted(folder: str, names: list[str]) -> set[str]:
        there = target / os.path.relpath(folder, source)
        merged = {entry.name for entry in os.scandir(folder) if entry.is_dir(follow_symlinks=False)}
        present = {name for name in names if os.path.lexists(there / name)}
        return _PRIVATE(folder, names) | (present - merged)

    shutil.copytree(source, target, symlinks=True, ignore=unwanted, dirs_exist_ok=True)


def _link_ignored(stage: Stage) -> None:
    """Let the setup reach build folders. The links lead nowhere inside the sandbox."""
    for name in ("target", "build", "dist", "node_modules", ".venv"):
        link = stage.tree / name
        on_the_way = stage.workdir.is_relative_to(link) or stage.workdir == stage.tree
        if (stage.root / name).is_dir() and not on_the_way and not os.path.lexists(link):
            link.symlink_to(stage.root / name)


def _script(command: str, plan: Plan, stage: Stage, workdir: Path) -> str:
    """What went wrong, if anything."""
    if not (command := command.strip()):
        return ""
    folder = stage.tree if _is_private(plan, stage.root) else stage.root
    if not os.path.isabs(command) and os.path.isfile(folder / command.split()[0]):
        command = f"./{command}"
    environment = {name: value for name, value in os.environ.items() if name not in plan.strip_env}
    path = [stage.program.parent, os.path.dirname(stage.tool.interpreter), os.environ["PATH"]]
    environment["PATH"] = os.pathsep.join(map(str, filter(None, path)))
    environment["ZICATO_WORKDIR"] = str(workdir)
    with tempfile.TemporaryFile() as output:  # not a pipe, which a server would hold open
        try:
            status = subprocess.call(
                ["/bin/sh", "-c", command],
                cwd=folder,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=plan.fixture_seconds,
            )
        except subprocess.TimeoutExpired:
            return f"still running after {plan.fixture_seconds:g} s (fixture.timeout_seconds)"
        output.seek(max(0, output.tell() - 300))
        said = one_line(output.read().decode(errors="replace"), 300) or "no output"
    return f"exit {status}: {said}" if status else ""
