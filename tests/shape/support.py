"""The notes example with a battery of the test's own, and scripted agents and judges."""

import contextlib
import json
import os
import shutil
import sys
from pathlib import Path
from unittest import mock

import pytest
from click.testing import CliRunner

from tests.support.project import Project, clean_environment
from zicato.cli import cli
from zicato.shape.sandbox import sandbox_fault

EXAMPLE = Path(__file__).parents[2] / "examples" / "notes_cli"

needs_sandbox = pytest.mark.skipif(bool(sandbox_fault()), reason="needs a working bubblewrap")


def task(id, *commands, section="tuning", **fields):
    """The scripted agents run the commands that the prompt lists, one in each turn."""
    fields = {
        "id": id,
        "summary": id,
        "prompt": f"Run {json.dumps(commands)}",
        "author": "test",
        "created_at": "2027-01-01",
        "sealed_against_tag": "notes-v1.0.0",
    } | fields
    return f"[[tasks.{section}]]", fields


class Notes(Project):
    def __init__(self, root):
        self.root = root
        self.env = clean_environment()
        shutil.copytree(EXAMPLE, root)
        shutil.copy(Path(__file__).with_name("scripted.py"), root)
        self.calls = root.parent / "calls.log"
        # The stand-in comes first, so no test can reach a real Claude Code.
        programs = root.parent / "programs"
        programs.mkdir()
        stand_in = Path(__file__).with_name("claude_stand_in.py").read_text()
        (programs / "claude").write_text(f"#!{sys.executable} -SE\n{stand_in}")
        (programs / "claude").chmod(0o755)
        self.env["PATH"] = f"{programs}:/usr/bin:/bin:{self.env['PATH']}"
        self.env["SCRIPTED_CALLS"] = str(self.calls)

    def battery(self, *tasks, extra="", **changes):
        tables = {
            "subject": {"name": "notes", "binary": "notes", "description": "Keeps notes."},
            "fixture": {
                "setup": "scripts/fixture-setup.sh",
                "cleanup": "scripts/fixture-cleanup.sh",
                "workdir": "fixtures/notes-realistic",
            },
            "run": {"n": 1, "models": ["scripted:agent"], "turn_cap": 5, "timeout_seconds": 120},
            "judge": {
                "model": "scripted:judge",
                "rubric": "Reward a first try.",
                "required_fields": ["score", "reasoning"],
                "double_score": False,
            },
        }
        parts = [(f"[{n}]", tables.get(n, {}) | changes.get(n, {})) for n in tables | changes]
        lines = [
            line
            for header, fields in (*parts, *tasks)
            for line in (header, *(f"{k} = {json.dumps(v)}" for k, v in fields.items()))
        ]
        return self.write("agent-shape.toml", "\n".join([*lines, extra, ""]))

    def zicato(self, *arguments, code=0):
        """In this process, which saves importing everything again. Trials are real processes."""
        with (
            contextlib.chdir(self.root),
            mock.patch.dict(os.environ, self.env, clear=True),
            mock.patch("zicato.cli.common.signal"),  # the command would take over SIGTERM
        ):
            result = CliRunner().invoke(cli, list(map(str, arguments)), catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result

    def run(self, *arguments, code=0):
        return self.json("shape", "run", *arguments, code=code)

    def paid(self):
        """The scripted models' calls since this was last asked."""
        words = self.calls.read_text().split() if self.calls.exists() else []
        self.calls.write_text("")
        return {name: words.count(name) for name in set(words)}

    def trials(self, path=".zicato/shape/checkpoint.jsonl"):
        lines = map(json.loads, self.read(path).splitlines())
        return {line["task_id"]: line["trial"] for line in lines}
