"""A coding agent as the proposer, played by a small program."""

import json
import sys

from tests.support.project import SETTINGS, entry

KEY = "sk-test-4f9a2c7e1b8d3f6a5c0e"

STAND_IN = """\
import json, re, shutil, sys
from pathlib import Path

shutil.copytree(".", Path(sys.argv[1], f"copy{len(list(Path(sys.argv[1]).iterdir()))}-{id(sys)}"))
runs = " ".join(path.read_text() for path in Path("runs").glob("failed-*"))
with open("source/prompt.md", "a") as prompt:
    for topic in sorted(set(re.findall(r"no handler for (\\w+)", runs))):
        prompt.write(f"Handle {topic} with care.\\n")
Path("source/agent.py").write_text("run = lambda message: 'solved'\\n")
Path("hypothesis.md").write_text("It lacks two topics.")
print(json.dumps({"total_cost_usd": 0.25}))
"""


def use(project, *command):
    settings = SETTINGS.replace('use = ["proposer:propose"]', f"command = {json.dumps(command)}")
    project.write("zicato.toml", settings.replace('"agent.py", ', '"agent.py", "cases.csv", '))
    project.write("cases.csv", 'input\n"refunds for the hidden parcel"\n')


def test_its_changes_to_the_points_are_the_proposal_and_its_folder_holds_nothing_closed(
    project, tmp_path_factory
):
    copies = tmp_path_factory.mktemp("copies")
    project.write("stand_in.py", STAND_IN.replace("{id(sys)}", "{Path.cwd().parent.name}"))
    use(project, sys.executable, str(project.root / "stand_in.py"), str(copies))
    project.write(".env", f"A_KEY={KEY}\n")
    project.write("prompt.md", f"You are a support agent.\nThe key is {KEY}.\n")
    topics = ["easy", "refunds", "invoices"] * 2
    hidden = entry("hidden", "refunds for the hidden parcel", tags=["holdout"])
    project.board(hidden, *(entry(f"t{n}", f"{topic} task {n}") for n, topic in enumerate(topics)))

    done = project.zicato("evolve", "--json", "--max-proposals", 1)
    result = json.loads(done.stdout)
    assert result["promoted"] and result["usd"] == 0.25
    assert result["changes"][0]["hypothesis"] == "It lacks two topics."
    assert "dropped changes outside the mutation points" in done.stderr
    project.zicato("apply")
    assert f"The key is {KEY}.\nHandle invoices with care.\n" in project.read("prompt.md")
    assert "lookup" in project.read("agent.py")

    (copy,) = copies.iterdir()
    files = [path for path in copy.rglob("*") if path.is_file()]
    assert {"TASK.md", "modes.md", "tried.md", "agent.py"} < {path.name for path in files}
    assert len(list(copy.glob("runs/failed-*"))) >= 4 and list(copy.glob("runs/passed-*"))
    assert not any(KEY in path.read_text() or "hidden parcel" in path.read_text() for path in files)


def test_a_program_that_is_missing_or_always_fails_fails_the_night(project):
    use(project, "no-such-coding-agent")
    assert "proposer.command cannot be started" in project.zicato("evolve", code=2).stderr
    use(project, "sh", "-c", "echo not logged in; exit 3")
    failed = project.zicato("evolve", "--max-proposals", 2, code=1)
    assert "never gave a usable reply" in failed.stderr and "not logged in" in failed.stderr
