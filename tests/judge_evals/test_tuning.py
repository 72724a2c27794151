import json

from tests.support.judging import POLITE, chat, numbered_suite, scripted_judge, write_suite
from zicato.contract.project import load_project

MODEL = ("--provider", "anthropic/claude-haiku-4-5")

PROPOSER = """
import zicato

def propose(request):
    ((point, text),) = request.texts.items()
    if "reference answer: fail" in request.evidence:
        return zicato.Proposal({point: text + "Sarcasm counts as impolite.\\n"})
"""


def test_evolve_improves_a_wording_against_the_labels(judges, project, server):
    nodes = [chat(f"n{n}", "sarcastic" if n else "kind", f"bye {n}") for n in range(3)]
    labels = {"polite": {"n0": "pass", "n1": "fail", "n2": "fail"}}
    write_suite(project.root / "suite", nodes, labels)

    def script(body):
        strict = "Sarcasm counts" in json.dumps(body)
        return scripted_judge(lambda s, *_: "fail" if strict and "sarcastic" in s else "pass")(body)

    server.script = script
    made = judges.json("init-board", "suite/main.json5", "tuning", *MODEL)
    assert (made["entries"], made["rules"]) == (3, {"polite": "rules/polite.md"})
    settings = project.read("tuning/zicato.toml").replace("rewrite", "proposer:propose")
    project.write("tuning/zicato.toml", settings)
    project.write("tuning/proposer.py", PROPOSER)
    # The first release wrote the package's former name there.
    harness = project.read("tuning/judge.py").replace("judge_evals", "calibration")
    project.write("tuning/judge.py", harness)

    assert project.json("evolve", "--workspace", "tuning/.zicato")["promoted"]
    project.zicato("apply", "--workspace", "tuning/.zicato")
    wording = project.read("tuning/rules/polite.md")
    assert wording == "The agent is polite.\nSarcasm counts as impolite.\n"

    night = list(server.requests)
    write_suite(project.root / "suite", nodes, labels, [POLITE | {"body": wording.strip()}])
    judges("eval", "--from", "./suite", *MODEL, "--per-node", "--min-agreement", 1)
    assert server.requests[-1]["messages"] in [body["messages"] for body in night]


def test_every_kind_of_worded_rule_makes_a_valid_project(judges, project):
    for name, entries in (("inline", 38), ("plans", 10), ("rubrics", 6)):
        judges("init-board", name, name, *MODEL)
        made = load_project(project.root / name, project.root / name / ".zicato")
        assert len(made.board.entries) == entries
        assert all(point.startswith("rules/") for point in made.surface.points)


def test_init_board_overwrites_nothing(judges, project):
    numbered_suite(project.root / "suite", 2)
    board = project.read("board.jsonl")
    refusal = judges("init-board", "suite/main.json5", ".", *MODEL, code=2).stderr
    assert "already has" in refusal and "nothing was written" in refusal
    assert project.read("board.jsonl") == board and not (project.root / "rules").exists()
    assert "labels no inline judge" in judges("init-board", "detectors", *MODEL, code=2).stderr
