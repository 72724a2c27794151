"""A run must use the candidate's files, never the live or the installed agent."""

import site
import subprocess
import sys
import venv

import pytest

import zicato
from tests.support.nights import configure
from tests.support.project import AGENT, PROPOSER

PACKAGE = """\
from helpdesk.prompts import PROMPT


def run(message, session):
    topic = message.split()[0]
    if topic == "easy" or topic in PROMPT:
        return "solved"
    session.observe_tool("lookup", {"topic": topic}, error=f"no handler for {topic}")
    return "stuck"
"""


def test_a_package_installed_editable_runs_the_candidate_s_text(project):
    project.write("src/helpdesk/__init__.py", "")
    project.write("src/helpdesk/agent.py", PACKAGE)
    project.write(
        "src/helpdesk/prompts.py", '# zicato:mutable id="prompt"\nPROMPT = """Help.\n"""\n'
    )
    project.write("proposer.py", PROPOSER.replace("prompt.md", "prompt"))
    project.write(
        "zicato.toml",
        """
        harness = { entrypoint = "helpdesk.agent:run", source = ["src"] }
        proposer = { use = ["proposer:propose"] }
        """,
    )
    # A path file in site-packages is what an editable install writes.
    venv.create(project.root / ".venv", symlinks=True)
    (packages,) = project.root.glob(".venv/lib/*/site-packages")
    ours = f"import site; site.addsitedir({site.getsitepackages()[0]!r})"
    (packages / "_helpdesk.pth").write_text(f"{project.root / 'src'}\n{ours}\n")

    def python(*arguments):
        command = [project.root / ".venv/bin/python", *arguments]
        return subprocess.check_output(command, cwd=project.root, env=project.env, text=True)

    assert python("-c", "import helpdesk; print(helpdesk.__file__)").startswith(str(project.root))
    assert "Promoted v1" in python("-m", "zicato", "evolve")
    sides = {(loss["side"], loss["score"]) for loss in project.losses() if loss["entry_id"] == "t3"}
    assert ("challenger", 1) in sides and ("champion", 1) not in sides


ROOT = "import os, runpy, sys, time\nroot = os.environ['ZICATO_PROJECT_ROOT']\n"


@pytest.mark.parametrize(
    ("settings", "agent"),
    [
        ("", "sys.path.insert(0, root)\nimport helper\nos._exit(1)"),
        ("", "runpy.run_path(root + '/helper.py')\ntime.sleep(600)"),
        ('preload = ["helper"]', "import helper\nrun = str"),
    ],
    ids=["then crashes", "by path, then hangs", "preloaded"],
)
def test_loading_live_code_stops_the_job(project, settings, agent):
    configure(project, settings)
    project.write("zicato.toml", project.read("zicato.toml").replace('["agent.py"', '["*.py"'))
    project.write("helper.py", "")
    project.write("agent.py", ROOT + agent)
    with pytest.raises(zicato.ZicatoError, match=r"loaded .*my project/helper.py, not the cand"):
        zicato.run(project.root / ".zicato", concurrency=1)
    assert [loss["loss"] for loss in project.losses()] == [None]


def test_reading_the_live_prompt_stops_the_evolve(project):
    project.write("agent.py", ROOT + AGENT.replace('Path("prompt.md")', 'Path(root, "prompt.md")'))
    with pytest.raises(zicato.ZicatoError, match=r"read .*my project/prompt.md, not the cand"):
        zicato.evolve(project.root / ".zicato")


def test_the_candidate_s_module_wins_over_one_that_a_library_imported(project, monkeypatch):
    project.write("../lib/helper.py", "ANSWER = 'the installed copy'")
    monkeypatch.syspath_prepend(project.write("../lib/plugin.py", "from helper import *").parent)
    project.write("zicato.toml", project.read("zicato.toml").replace('["agent.py"', '["*.py"'))
    project.write("helper.py", "ANSWER = 'sol'")
    project.write("colorsys.py", "ANSWER = 'ved'")
    project.write(
        "agent.py", "import plugin, colorsys\nrun = lambda _: plugin.ANSWER + colorsys.ANSWER"
    )
    assert zicato.run(project.root / ".zicato", entries=["t0"]).score.value == 1
    assert "plugin" not in sys.modules
