import asyncio
import json
import random
import tarfile
from pathlib import Path

import pytest

from tests.support.project import Project, clean_environment
from zicato.base.errors import Refused
from zicato.base.events import Usage
from zicato.runner.budget import Budget
from zicato.runner.paid import CapReached, ResultStore, work_through
from zicato.workspace.journal import Journal

ARCHIVE = Path(__file__).parents[1] / "fixtures" / "paid-work-1.tar.xz"


def test_results_and_their_cost_outlive_the_process(tmp_path):
    store = ResultStore(Journal(tmp_path), Budget())
    store.keep("a", {"verdict": "fail"})
    store.keep("a", {"verdict": "pass"})
    store.charge(Usage(model="known", role="judge", input_tokens=7, usd=0.5))
    store.charge(Usage(model="unknown", role="judge"))
    with store.journal.file.path.open("ab") as file:
        file.write(b'{"type":"result_kept","key":"torn')

    later = ResultStore(Journal(tmp_path), Budget())
    assert later.results == {"a": {"verdict": "pass"}}
    assert [(call.usd, call.unpriced) for call in later.spent] == [(0.5, None), (0, "unknown")]
    assert not ResultStore(Journal(tmp_path), Budget(), fresh=True).results


@pytest.mark.parametrize("seed", range(10))
def test_work_of_a_known_cost_passes_the_cap_by_one_item_at_most(seed):
    rng = random.Random(seed)
    budget = Budget.of_dollars(rng.uniform(1, 20))

    started = []

    async def do(item):
        started.append(item)
        for _ in range(4):
            for _ in range(rng.randrange(5)):
                await asyncio.sleep(0)
            budget.charge(Usage(usd=0.25))
        return 1.0

    with pytest.raises(CapReached, match="--max-usd"):
        asyncio.run(work_through(do, range(50), budget, concurrency=8, typical_usd=1))
    assert started == list(range(len(started)))
    assert budget.caps.usd <= budget.usd < budget.caps.usd + 1


def test_an_error_starts_no_more_work_but_lets_the_rest_finish():
    done = []

    async def do(item):
        await asyncio.sleep(0)
        if item == 0:
            raise Refused("a bad key")
        await asyncio.sleep(0)
        done.append(item)

    with pytest.raises(Refused):
        asyncio.run(work_through(do, range(9), Budget(), concurrency=3))
    assert done == [1, 2]


class StoredProject(Project):
    """With jobs that the first release left unfinished."""

    def __init__(self, root):
        self.root = root
        self.env = clean_environment() | {"PAID": str(root / "paid.log")}
        with tarfile.open(ARCHIVE) as tar:
            tar.extractall(root, filter="data")


def test_a_battery_of_the_first_release_resumes(tmp_path):
    project = StoredProject(tmp_path)
    report = project.json("shape", "run", "--no-sandbox")
    turns = {trial["task_id"]: trial["turns"] for trial in report["trials"]}
    assert turns == {"short": 2, "unjudged": 2, "long": 4}
    # That release stopped the long trial at turn_cap, so it alone is run again.
    assert sorted(project.read("paid.log").split()) == ["agent"] * 4 + ["judge"] * 2


def test_a_judge_eval_of_the_first_release_resumes(tmp_path):
    project = StoredProject(tmp_path)
    command = ("judges", "eval", "--from", "./suite", "--provider", "models:judge")
    reports = project.json(*command, "--runs", 1, "--per-node")
    assert [(r["overall"]["agreement"], r["requests"]) for r in reports] == [(1, 2), (1, 2)]
    assert project.read("paid.log").split() == ["judge"] * 2
    assert json.loads(project.read(".zicato/judges/last.json")) == reports
    assert not list(tmp_path.glob(".zicato/judges/**/*.jsonl"))
