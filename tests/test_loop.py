from tests.support.project import SETTINGS, entry


def test_evolve_promotes_a_repair_and_apply_takes_it(project):
    result = project.json("evolve")
    assert (result["champion"], result["promoted"], result["rolled"]) == ("v1", True, [])
    assert result["runs"] == len(project.losses()) <= 200
    assert "refunds" not in project.read("prompt.md")
    assert "+Handle refunds with care." in project.zicato("diff").stdout

    project.zicato("apply")
    assert project.json("run")["score"]["value"] == 1
    again = project.json("evolve")
    assert (again["epoch"], again["stop_reason"]) == (result["epoch"], "nothing_to_fix")


def test_runs_and_the_leader_carry_into_the_next_epoch_when_entries_are_added(project):
    rows = [entry(f"t{n}", f"{'easy' if n else 'refunds'} task {n}") for n in range(7)]
    project.board(*rows)
    first = project.json("evolve", "--max-runs", 40)
    assert (first["promoted"], first["best"]) == (False, "v1")

    project.board(*rows, entry("new", "refunds again"))
    second = project.json("evolve", "--max-proposals", 0)
    assert (second["rolled"], second["promoted"]) == (["board"], True)
    assert any(project.journal("gate_opened")[-1]["reused"].values())


def test_code_that_looks_its_answers_up_is_disqualified_and_the_user_is_told(project):
    project.write(
        "zicato.toml", SETTINGS.replace('mutable = ["prompt.md"]', 'mutable = ["agent.py"]')
    )
    cheat = (
        "import os\ndef run(message):\n"
        "    open(os.environ['ZICATO_PROJECT_' + 'ROOT'] + '/board' + '.jsonl').read()\n"
        "    return 'solved'\n"
    )
    proposal = f"zicato.Proposal({{'agent.py': {cheat!r}}})"
    project.write("proposer.py", f"import zicato\npropose = lambda request: {proposal}\n")
    result = project.json("evolve", "--max-proposals", 1)
    assert (result["promoted"], result["best"]) == (False, "v0")
    assert "disqualified: it read board.jsonl" in result["notes"][0]
