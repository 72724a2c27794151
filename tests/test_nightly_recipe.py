"""The workflow in docs/nightly.md."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

import zicato

PAGE = Path(__file__).parent.parent / "docs/nightly.md"
WORKFLOW = re.search(r"```yaml\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.S)[1]


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
def test_the_workflow_is_valid():
    subprocess.run(["actionlint", "-"], input=WORKFLOW, text=True, check=True)


def test_its_last_step_pushes_the_champion_and_nothing_else(project, tmp_path):
    """GitHub is a bare repository and a `gh` that notes its arguments."""
    project.write("../bin/gh", f'#!/bin/sh\necho "$@" >> "{tmp_path}/gh.log"\n').chmod(0o755)
    path = [tmp_path / "bin", Path(sys.executable).parent, os.environ["PATH"]]
    project.env |= {"PATH": os.pathsep.join(map(str, path)), "RUNNER_TEMP": str(tmp_path)}
    project.env["GIT_CONFIG_GLOBAL"] = os.devnull

    def shell(script):
        command = ["bash", "-ec", script]
        return subprocess.check_output(command, cwd=project.root, env=project.env, text=True)

    shell("git init -q . && git init -q --bare ../origin && git remote add origin ../origin")
    shell("git add . && git -c user.name=a -c user.email=a@localhost commit -qm start")
    zicato.evolve(project.root / ".zicato")
    project.write("left-by-pip.txt", "")
    shell(yaml.safe_load(WORKFLOW)["jobs"]["evolve"]["steps"][-1]["run"])

    assert shell("git -C ../origin show --name-only --format= zicato/champion") == "prompt.md\n"
    assert "pr create" in (tmp_path / "gh.log").read_text()
    assert "refunds" in (tmp_path / "body.md").read_text()
