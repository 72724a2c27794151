"""The workflows in docs/nightly.md."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from tests.workspace.test_choosing import PROMPT, A, B, Chooser

DOCS = Path(__file__).parent.parent / "docs"
PAGES = [(DOCS / name).read_text("utf-8") for name in ("nightly.md", "guard-a-pull-request.md")]
TEXTS = re.findall(r"```yaml\n(.*?)```", "\n".join(PAGES), re.S)


def workflows():
    return {workflow["name"]: workflow for workflow in map(yaml.safe_load, TEXTS)}


def nightly_step(start):
    steps = workflows()["zicato"]["jobs"]["evolve"]["steps"]
    return next(step for step in steps if step.get("name", step.get("uses", "")).startswith(start))


def run_step(project, step, **variables):
    """As the runner does, with `bin` beside the project on the PATH."""
    temporary = project.root.parent
    path = [temporary / "bin", Path(sys.executable).parent, os.environ["PATH"]]
    variables |= {"PATH": os.pathsep.join(map(str, path)), "RUNNER_TEMP": str(temporary)}
    environment = project.env | variables | {"GIT_CONFIG_GLOBAL": os.devnull}
    command = ["bash", "-ec", step["run"]]
    return subprocess.run(
        command, cwd=project.root, env=environment, text=True, capture_output=True
    )


@pytest.mark.skipif(not shutil.which("actionlint"), reason="needs actionlint")
@pytest.mark.parametrize("text", TEXTS, ids=workflows())
def test_the_workflow_is_valid(text):
    subprocess.run(["actionlint", "-"], input=text, text=True, check=True)


@pytest.mark.parametrize(
    ("restored", "first", "code"),
    [("zicato-1", "", 0), ("", "", 1), ("", "false", 1), ("", "true", 0)],
)
def test_a_night_without_its_history_fails_and_saves_nothing(project, restored, first, code):
    check = nightly_step("Check that the history")
    assert run_step(project, check, RESTORED=restored, FIRST=first).returncode == code
    assert (
        f"&& steps.{check['id']}.outcome == 'success'" in nightly_step("actions/cache/save")["if"]
    )


def test_a_pull_request_has_the_champion_alone_and_what_it_loses_is_rejected(project, tmp_path):
    """GitHub is a bare repository and a `gh` that notes its arguments."""
    project.write("../bin/gh", f'#!/bin/sh\necho "$@" >> "{tmp_path}/gh.log"\n').chmod(0o755)
    night = Chooser(project)
    night.git("init", "-q")
    night.git("init", "-q", "--bare", "../origin")
    night.git("remote", "add", "origin", "../origin")
    night.git("add", ".")
    night.git("commit", "-qm", "start")
    night.add(A)
    (b,) = night.add(B)
    saved = shutil.copytree(night.workspace.path, tmp_path / "cache")
    project.write("left-by-pip.txt", "")
    assert run_step(project, nightly_step("Open or update")).returncode == 0

    pushed = [
        "git",
        "-C",
        tmp_path / "origin",
        "show",
        "--name-only",
        "--format=",
        "zicato/champion",
    ]
    assert subprocess.check_output(pushed, text=True) == "prompt.md\n"
    assert "pr create" in (tmp_path / "gh.log").read_text()
    body = (tmp_path / "body.md").read_text()
    assert A in body

    # The reviewer merges it without the later promotion, which the files alone cannot show.
    shutil.rmtree(night.workspace.path)
    saved.rename(night.workspace.path)
    project.write("prompt.md", PROMPT + A)
    (tmp_path / "closed.md").write_bytes(body.replace("\n", "\r\n").encode())
    assert run_step(project, nightly_step("Reject"), REJECT="", WHY="").returncode == 0
    assert (list(night.history.rejections), night.champion()) == ([b], PROMPT + A)
