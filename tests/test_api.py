import asyncio
import os
import signal
import sys
import threading

import pytest

import zicato
from tests.support.project import Project, entry


@pytest.fixture
def workspace(project):
    return project.root / ".zicato"


def test_plan_evolve_and_run_return_typed_results(project, monkeypatch):
    monkeypatch.chdir(project.root)
    assert zicato.plan(max_runs=150).caps.runs == 150
    assert not project.losses()

    result = zicato.evolve(max_runs=150, seed=1)
    assert isinstance(result, zicato.EvolveResult)
    assert (result.promoted, result.champion) == (True, "v1")
    before, after = zicato.run(), zicato.run(generation="v1", entries="t3", replicates=2)
    assert isinstance(before, zicato.Measurement)
    assert (before.score.value, after.score.value, after.runs) == (0.5, 1, 2)


def test_the_sync_form_works_inside_a_running_loop(workspace):
    async def cell():
        with pytest.raises(zicato.InvalidInput, match="nowhere"):
            zicato.run(workspace, entries=["nowhere"])
        return zicato.run(workspace)

    assert asyncio.run(cell()).score.value == 0.5


def test_jobs_awaited_together_keep_their_projects_apart(tmp_path):
    path, projects = list(sys.path), {name: Project(tmp_path / name) for name in ("tea", "milk")}
    for name, project in projects.items():
        project.write(".env", f"DRINK={name}\n")
        project.write("agent.py", "import os\nrun = lambda message: os.environ['DRINK']\n")
        project.board(entry("one", expects=name))

    async def both():
        jobs = (zicato.run_async(project.root / ".zicato") for project in projects.values())
        return await asyncio.gather(*jobs)

    assert [result.score.value for result in asyncio.run(both())] == [1, 1]
    assert "DRINK" not in os.environ
    assert sys.path == path


def test_an_interrupt_in_a_notebook_stops_the_job_and_frees_the_workspace(project, workspace):
    project.write("agent.py", "import time\nrun = lambda message: time.sleep(50)\n")
    project.board(entry("one"))
    main = threading.get_ident()

    def interrupt(news, budget):
        if getattr(news, "type", "") == "run_started" and budget.runs == 1:
            signal.pthread_kill(main, signal.SIGINT)

    async def cell():
        with pytest.raises(KeyboardInterrupt):
            zicato.evolve(workspace, watch=interrupt)

    loop = asyncio.new_event_loop()
    loop.run_until_complete(cell())
    loop.close()
    assert project.journal("evolve_finished")[0]["stop_reason"] == "interrupted"
    project.write("agent.py", "run = lambda message: 'solved'\n")
    assert zicato.run(workspace).score.value == 1


@pytest.mark.parametrize(
    ("options", "error", "cause"),
    [
        ({"max_run": 5}, TypeError, "did you mean 'max_runs'"),
        ({"rounds": "2"}, zicato.InvalidInput, "rounds must be a whole number"),
        ({"max_usd": -1}, zicato.InvalidInput, "usd"),
        ({"executor": "dask"}, zicato.InvalidInput, "use local or ray"),
        ({"ray_address": "auto"}, zicato.InvalidInput, "needs --executor ray"),
    ],
)
def test_bad_options_name_the_cause(workspace, options, error, cause):
    with pytest.raises(error, match=cause):
        zicato.evolve(workspace, **options)
