"""`zicato compare`, with real runs and a real repository."""

import json
import subprocess

import pytest

import zicato
from tests.support.project import SETTINGS, entry
from tests.test_nightly_recipe import run_step, workflows

MODELS = """\
def good(system, user, model=None):
    return "solved"


def poor(system, user, model=None):
    return "stuck"
"""


def git(folder, *arguments):
    user = ["-c", "user.name=a", "-c", "user.email=a@localhost"]
    subprocess.run(["git", *user, *arguments], cwd=folder, check=True)


@pytest.fixture
def repository(project):
    """The project is a folder of a repository, and on `main` it passes all of eight entries."""
    project.board(*(entry(f"t{n}", f"refunds task {n}") for n in range(8)))
    project.write("prompt.md", "Handle refunds.\n")
    git(project.root.parent, "init", "-qb", "main")
    git(project.root.parent, "add", ".")
    git(project.root.parent, "commit", "-qm", "start")
    return project


def test_the_recipe_fails_a_pull_request_that_breaks_entries(repository, tmp_path):
    repository.write("prompt.md", "Be brief.\n")
    git(repository.root, "commit", "-qam", "shorten")
    repository.write("zicato.toml", SETTINGS + "[budget]\nruns = 2\n")  # which is for evolves
    step = workflows()["compare"]["jobs"]["compare"]["steps"][-1]
    step["run"] = step["run"].replace("--fail-on", "--max-runs 16 --fail-on")
    done = run_step(repository, step, GITHUB_STEP_SUMMARY=str(tmp_path / "summary.md"))
    assert done.returncode == 1, done.stderr
    summary = (tmp_path / "summary.md").read_text()
    for part in ("live is worse than HEAD^1", "| -100.0 points |", "8 entries did worse", "| t7 |"):
        assert part in summary
    status = subprocess.check_output(["git", "status", "-suno"], cwd=repository.root, text=True)
    assert status == " M zicato.toml\n"


def test_another_model_and_a_comparison_that_was_cut_short(repository):
    repository.write("models.py", MODELS)
    settings = '[harness]\nprompt = "prompt.md"\n[models]\nharness = "models:poor"\n'
    repository.write("zicato.toml", settings)
    options = {"model": "models:good", "max_runs": 16, "concurrency": 1}

    def stop(record, budget):
        if budget.finished == 5:
            raise TimeoutError

    workspace = repository.root / ".zicato"
    with pytest.raises(TimeoutError):
        zicato.compare("live", workspace=workspace, watch=stop, **options)
    result = zicato.compare("live", workspace=workspace, **options)
    assert (result.verdict, result.other) == ("better", "live on models:good")
    assert (result.score.base, result.score.other, len(result.better)) == (0, 1, 8)
    assert result.runs == len(repository.journal("run_started")) == 16


def test_what_cannot_be_compared_is_said(repository):
    def compare(*sides, **options):
        return zicato.compare(*sides, workspace=repository.root / ".zicato", max_runs=2, **options)

    with pytest.raises(zicato.InvalidInput, match="'--all' is not `live`"):
        compare("--all")
    repository.write("models.py", MODELS)
    with pytest.raises(zicato.InvalidInput, match="never asked the harness model"):
        compare("main", model="models:good")
    done = repository.zicato(
        "compare", "v0", "--max-runs", 2, "--fail-on-regression", "--json", code=1
    )
    result = json.loads(done.stdout)
    assert (result["verdict"], result["identical"]) == ("unclear", True)
    assert "only 1 of 8 entries" in done.stderr
    git(repository.root, "tag", "v0")
    with pytest.raises(zicato.InvalidInput, match="both a generation and a git ref"):
        compare("v0")
