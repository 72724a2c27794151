"""Failure modes named by a model."""

import asyncio
import json
import re
from unittest import mock

import pytest
from click.testing import CliRunner

from tests.support.project import SETTINGS, Project, entry
from zicato.cli import cli
from zicato.diagnosis.causes import BATCH_RUNS, MOST_MODES, name_causes
from zicato.models.calls import ModelSpec
from zicato.models.gateway import Caller, Gateway
from zicato.reports.samples import sample_of
from zicato.runner.budget import Budget
from zicato.workspace.store import Workspace

FAILING = 14  # entries, each run twice


class Reader:
    """A scripted model, which names each run's mode after its topic."""

    def __init__(self):
        self.prompts = []
        self.name = lambda topic: f"mistakes {topic}"

    def __call__(self, system, user, model):
        self.prompts.append(user)
        topics = re.findall(r"Failing run \d+:\n.*\n.*user: (\w+)", user)
        answers = [
            {"run": n, "why": f"It left {t}.", "step": 2, "tool": "lookup", "mode": self.name(t)}
            for n, t in enumerate(topics, 1)
        ]
        return json.dumps({"runs": answers})


model = Reader()
MODEL = f"{__name__}:model"


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("causes"))
    project.board(entry("easy"), *(entry(f"t{n}", f"topic{n} task") for n in range(FAILING)))
    project.zicato("run", "--replicates", 2)
    return project


@pytest.fixture
def project(measured):
    (measured.root / ".zicato/causes.jsonl").unlink(missing_ok=True)
    model.__init__()
    return measured


def zicato(project, *arguments):
    with mock.patch("zicato.cli.common.signal"):  # the command would take over SIGTERM
        result = CliRunner().invoke(cli, [*arguments, "--workspace", f"{project.root}/.zicato"])
    assert result.exit_code == 0, result.output
    return result


def named(project, budget=None, leave_out=(), runs=None):
    workspace = Workspace(project.root / ".zicato")
    sample = sample_of(workspace)
    entries = {id: entry for id, entry in sample.entries.items() if id not in leave_out}
    budget = budget or Budget()
    gateway = Gateway({"proposer": ModelSpec(MODEL)})
    caller = Caller.outside_runs("proposer", budget.charge)
    chosen = runs(sample.runs) if runs else sample.runs
    return asyncio.run(name_causes(chosen, entries, workspace.epoch(), gateway, budget, caller))


def test_profile_has_each_distinct_run_read_once_and_keeps_the_names(project):
    project.write("zicato.toml", SETTINGS + '[models]\nauxiliary = "absent:model"\n')
    without = zicato(project, "profile")
    assert "No model read the runs" in without.stderr and "tool_error in lookup" in without.stdout

    project.write("zicato.toml", SETTINGS + f'[models]\nauxiliary = "{MODEL}"\n')
    model.name = lambda topic: "Gives up." if len(model.prompts) == 1 else "gives up"
    found = json.loads(zicato(project, "profile", "--json").stdout)
    assert [(m["mode"], m["runs"]) for m in found["modes"]] == [("failed: Gives up", 2 * FAILING)]
    first, second = model.prompts
    assert "You are a support agent." in first and "the reply lacks 'solved'" in first
    assert "- Gives up" in second and second.count("Failing run") == FAILING - BATCH_RUNS

    assert "t0, t1" in zicato(project, "profile").stdout
    assert "At step 2: It left topic3." in zicato(project, "show", "t3").stdout
    assert len(model.prompts) == 2


def test_a_later_run_that_goes_the_same_way_costs_nothing_even_after_damage(project):
    named(project, runs=lambda runs: list({run.entry_id: run for run in runs}.values()))
    with (project.root / ".zicato/causes.jsonl").open("ab") as file:
        file.write(b"\xff damaged\n{")
    model.prompts.clear()
    assert (named(project).unread, model.prompts) == (0, [])


def test_rare_modes_are_pooled_and_entries_left_out_are_never_shown(project):
    named(project, leave_out=[f"t{n}" for n in range(1, FAILING)])
    model.prompts.clear()
    found = named(project, leave_out=["t0"])
    assert model.prompts and not any("topic0" in prompt for prompt in model.prompts)
    causes = {symptom.cause for run in found.runs for symptom in run.symptoms}
    assert len(causes) == MOST_MODES and "other causes" in causes


def test_garbled_replies_and_the_cap_end_the_reading_and_lose_nothing(project):
    model.name = lambda topic: ""
    found = named(project)
    assert found.unread == 2 * FAILING and "no usable answer" in found.stopped

    budget = Budget.of_dollars(1)

    def dear(topic):
        budget.usd += 1
        return "gives up"

    model.name = dear
    found = named(project, budget)
    assert len(found.diagnoses) == 2 * BATCH_RUNS and "budget" in found.stopped
    assert named(project).unread == 0
