"""The checks on a project as it stands: its files, imports and keys."""

import asyncio
import json
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

from zicato.base.errors import InvalidInput
from zicato.base.imports import import_roots, load, project_imports
from zicato.base.text import count
from zicato.contract.project import Project, load_project, project_environment
from zicato.proposing.proposers import proposer_names
from zicato.reports.doctor.findings import Finding
from zicato.reports.doctor.points import unread_points
from zicato.reports.doctor.records import board_size, from_records
from zicato.runner.opening import open_gateway
from zicato.runner.processes.modules import SourceModules
from zicato.runner.processes.trees import SlotTree
from zicato.search.plan import Plan
from zicato.workspace.store import Workspace

IMPORT_SECONDS = 120
_IMPORT = """\
import json, os, pkgutil, sys
spec, roots, preload, root, sys.path[:] = json.loads(sys.argv[1])
from zicato.runner.processes.child import import_shared
import_shared(preload, root)
sys.path[:0] = roots
if not callable(pkgutil.resolve_name(spec)):
    sys.exit("it is not callable")
os._exit(0)  # without waiting for threads that the import started
"""


def examine(
    workspace: Workspace, plan_for: Callable[[Project], Plan], gain: float
) -> list[Finding]:
    """`plan_for` makes an evolve's own checks, and `gain` is the fall in loss hoped for."""
    with project_environment(workspace.root), project_imports(workspace.root):
        try:
            project = load_project(workspace.root, workspace.path)
            points = project.surface.texts
        except InvalidInput as error:
            return _errors("files", error)
        entries = count(len(project.board.entries), "entry", "entries")
        found = [Finding("files", "ok", f"{entries}, {count(len(project.source), 'source file')}")]
        found += list(_imports(project)) or [Finding("imports", "ok", "everything named loads")]
        try:
            proposers = proposer_names(project)
        except InvalidInput as error:
            proposers = []
            found += _errors("points", error)
        found += _keys(project, "rewrite" in proposers)
        found += unread_points(project) if points else []
        try:
            found += board_size(project, plan_for(project), gain) if proposers else []
        except InvalidInput as error:
            found += _errors("board", error)
    return [*found, *from_records(workspace.latest(), project)]


def _errors(check: str, error: InvalidInput) -> list[Finding]:
    return [Finding(check, "error", problem) for problem in error.problems]


def _imports(project: Project) -> Iterator[Finding]:
    harness = project.settings.harness
    specs = {spec for entry in project.board.entries for spec in entry.code()}
    specs.update(name for name in project.settings.proposer.use or () if ":" in name)
    for spec in sorted(specs):
        try:
            load(spec)
        except InvalidInput as error:
            yield from _errors("imports", error)
    commands = {
        "harness.command": harness.command,
        "harness.setup": harness.setup,
        "harness.teardown": harness.teardown,
        "regression_test_command": project.scoring.regression_test_command,
    }
    for key, command in commands.items():
        if command and not shutil.which(_program(command[0], project.root)):
            yield Finding("imports", "error", f"{key}: {command[0]!r} is missing or not executable")
    if harness.entrypoint and (failure := _import_failure(project, harness.entrypoint)):
        yield Finding(
            "imports",
            "error",
            f"{harness.entrypoint} does not load from a copy of the source: {failure}",
            advice="A run sees only installed packages, harness.source and harness.preload.",
        )


def _program(name: str, root: Path) -> str:
    return str(root / name) if "/" in name else name


def _import_failure(project: Project, entrypoint: str) -> str | None:
    """Import the agent as a run would: in a process of its own, from a copy of the source."""
    with tempfile.TemporaryDirectory() as folder:
        tree = Path(folder, "tree")
        SlotTree(tree, project.source).sync({})
        roots = [str(tree / root) for root in SourceModules(project.source, entrypoint).roots]
        live = import_roots(project.root)
        installed = [path for path in map(os.path.abspath, sys.path) if path not in live]
        job = [entrypoint, roots, project.settings.harness.preload, str(project.root), installed]
        own = {
            "ZICATO_PROJECT_ROOT": str(project.root),
            "ZICATO_RUN_SCRATCH_DIR": folder,
            "ZICATO_SLOT": "0",
        }
        try:
            ended = subprocess.run(
                [sys.executable, "-c", _IMPORT, json.dumps(job)],
                cwd=tree,
                env=os.environ | own,
                stdin=subprocess.DEVNULL,
                capture_output=True,
                timeout=IMPORT_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return f"it was still loading after {IMPORT_SECONDS} s"
    said = ended.stderr.decode(errors="replace").strip().rpartition("\n")[2]
    return (said or f"exit code {ended.returncode}") if ended.returncode else None


def _keys(project: Project, rewrites: bool) -> list[Finding]:
    try:
        gateway = open_gateway(project, project.board.entries, proposer=rewrites)
    except InvalidInput as error:
        return _errors("keys", error)
    asyncio.run(gateway.close())
    if not gateway.specs:
        return [Finding("keys", "ok", "zicato itself needs no model here")]
    roles = ", ".join(gateway.specs)
    return [Finding("keys", "ok", f"models are set up ({roles}); no request was sent to try them")]
