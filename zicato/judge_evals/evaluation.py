"""The whole of `judges eval`, from checked evals to their reports."""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any

import orjson

from zicato.errors import InvalidInput
from zicato.files import write_atomic
from zicato.judge_evals.running import ModelTrials, Options
from zicato.judge_evals.scores import Report, report
from zicato.judge_evals.suites import Eval
from zicato.judge_evals.trials import Trial, code_trial, read_provider
from zicato.models.gateway import Gateway
from zicato.redact import redact
from zicato.runner.budget import Budget
from zicato.workspace.store import Workspace


def evaluate(
    evals: Sequence[Eval],
    providers: Sequence[str],
    workspace: Workspace,
    options: Options,
    show: Callable[[str, Budget], None] = lambda phase, budget: None,
) -> list[Report]:
    specs = {name: read_provider(name, workspace.root).spec() for name in providers}
    asking = [eval.name for eval in evals if any(case.question for case in eval.cases)]
    if asking and not providers:
        raise InvalidInput(
            f"{asking[0]} needs a model: give --provider PROVIDER/MODEL, or only --check the files"
        )
    names = [eval.name for eval in evals]

    def reports(trials: Sequence[Trial]) -> list[Report]:
        ordered = sorted(trials, key=lambda trial: names.index(trial.eval))
        return [report(trial) for trial in ordered if trial.cases]

    by_code = [code_trial(eval, options.runs) for eval in evals]
    if not asking:
        return reports(by_code)
    by_model, folder = ModelTrials(evals, Gateway(specs), options), workspace.path / "judges"
    with by_model.recorded_in(folder):
        results = reports([*asyncio.run(by_model.run(show)), *by_code])
        write_atomic(folder / "last.json", orjson.dumps(as_json(results)))
    return results


def as_json(reports: Sequence[Report]) -> list[dict[str, Any]]:
    return redact([r.model_dump(mode="json", by_alias=True, exclude_none=True) for r in reports])
