"""An agent that cannot start, or that needs a file which is not in its source."""

import pytest

import zicato
from tests.support.project import entry

ADVICE = "is part of the agent, list it under harness.source"


def test_an_entrypoint_that_never_loads_is_one_error_and_no_score(project):
    project.write("agent.py", "def answer(message): ...")
    done = project.zicato("run", code=2)
    assert done.stdout == ""
    assert done.stderr.count("agent:run does not load: AttributeError") == 1


def test_a_module_that_is_left_out_of_the_source_is_named(project):
    project.write("src/prompts.py", "")
    project.write("agent.py", "import prompts\nrun = str")
    for job in (zicato.run, zicato.evolve):
        with pytest.raises(zicato.ZicatoError, match=f"if src/prompts.py {ADVICE}"):
            job(project.root / ".zicato")


def test_the_advice_is_only_for_files_that_the_source_could_have(project):
    project.write("facts.txt", "")
    project.write("agent.py", "run = lambda message: open(message).read()")
    names = ["facts.txt", "nowhere.txt", "board.jsonl"]
    project.board(*(entry(f"t{n}", name) for n, name in enumerate(names)))
    results = zicato.run(project.root / ".zicato").results
    assert [run.status for run in results] == ["aborted"] * 3
    assert [ADVICE in run.abort_reason for run in results] == [True, False, False]
