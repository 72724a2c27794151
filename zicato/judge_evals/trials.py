"""The verdicts of one provider on one eval, and those that need no model."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from zicato.contract.schema import validate
from zicato.contract.settings import Models, ModelSettings, read_settings
from zicato.errors import InvalidInput
from zicato.events import Usage
from zicato.grading.judging import Judgement
from zicato.judge_evals.questions import decide
from zicato.judge_evals.suites import Case, Eval
from zicato.text import one_line

CODE = "code"  # stands in for the provider where a rule needs none

Result = Judgement | str  # a string is an error


@dataclass(eq=False)
class Trial:
    """One eval under one provider. `results` has a row for each case, and a column for each run."""

    eval: str
    provider: str
    cases: Sequence[Case]
    results: list[list[Result]]
    usage: list[Usage] = field(default_factory=list)


def read_provider(provider: str, root: Path) -> ModelSettings:
    """A model as zicato.toml would name it, or the role that it has there."""
    if provider not in Models.model_fields:
        return validate(ModelSettings, provider, "--provider")
    settings: ModelSettings | None = getattr(read_settings(root).models, provider)
    if settings is None:
        raise InvalidInput(f"--provider {provider}: zicato.toml sets no models.{provider}")
    return settings


def code_trial(eval: Eval, runs: int) -> Trial:
    """Call it outside any event loop, since an async python judge needs one of its own."""

    def result(case: Case) -> Result:
        try:
            return decide(case.rule, case.node)
        except (Exception, SystemExit) as error:
            return one_line(f"the judge raised {type(error).__name__}: {error}", 300)

    cases = [case for case in eval.cases if not case.question]
    with eval.space.imports():
        return Trial(eval.name, CODE, cases, [[result(c) for _ in range(runs)] for c in cases])
