"""A report's form: jig's fields under jig's names, then ours, which its reports lack."""

from collections.abc import Callable
from pathlib import Path
from statistics import fmean
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from zicato.contract.schema import validate
from zicato.files import read_json
from zicato.shape.battery import Section
from zicato.shape.records import Measured, Result, Unmeasured

Reader = Callable[[Result], float | None]


def _measured(read: Callable[[Measured], object]) -> Reader:
    return lambda result: bool(read(result.trial.measured)) if result.trial.measured else None


def _criteria_met(result: Result) -> float | None:
    met = [answer.met for score in result.verdict.scores for answer in score.criteria]
    return fmean(met) if met else None


# Each of these lies between 0 and 1 for a trial.
RATES: dict[str, Reader] = {
    "score": lambda result: result.score,
    "first_try": _measured(lambda measured: measured.first_try),
    "completion": lambda result: result.completed,
    "criteria": _criteria_met,
    "invented_command": lambda result: bool(result.invented_commands),
    "invented_flag": _measured(lambda measured: measured.invented_flags),
    "fallback": lambda result: result.fell_back,
    "read_help": _measured(lambda measured: any(call.kind == "help" for call in measured.calls)),
}
AMOUNTS: dict[str, Reader] = {
    "tokens": lambda result: result.trial.input_tokens + result.trial.output_tokens,
    "turns": lambda result: result.trial.num_turns,
    "usd": lambda result: result.trial.cost_usd,
    "seconds": lambda result: result.trial.duration_ms / 1000,
}


class Part(BaseModel):
    model_config = ConfigDict(allow_inf_nan=False)


class Metric(Part):
    """A mean over trials, with its 95% interval."""

    value: float
    low: float
    high: float
    n: int = Field(gt=0)
    stddev: float


class Agreement(Part):
    """Between the two ratings of each trial."""

    n: int
    mean_delta: float
    same_score: float
    same_completed: float
    same_criteria: float | None


class Summary(Part):
    n_trials: int = 0
    mean_score: float | None = None
    completion_rate: float | None = None
    mean_tokens: float | None = None
    mean_turns: float | None = None
    total_invented_commands: int = 0
    total_fallback_to_sql: int = 0

    unmeasured: int = 0
    metrics: dict[str, Metric] = {}
    by_model: dict[str, dict[str, Metric]] = {}
    most_invented_commands: dict[str, int] = {}
    most_invented_flags: dict[str, int] = {}
    agreement: Agreement | None = None


class Cell(Part):
    section: Section
    task_id: str
    model: str
    n: int = Field(ge=0)
    mean_score: float | None
    score_stddev: float = 0.0
    mean_tokens: float | None = None
    mean_turns: float | None = None
    invented_commands: list[str] = []
    fallback_count: int = 0
    mean_irr_delta: float | None = None

    invented_flags: list[str] = []
    metrics: dict[str, Metric] = {}
    criteria: dict[str, Metric] = {}
    runtime: str = "claude"
    conditions: str = ""  # a hash of the prompt, the limits and how it was judged


class Report(Part):
    subject: str
    version_pin: str | None = None
    run_timestamp: str
    judge_model: str
    tuning: Summary
    holdout: Summary | None = None
    cells: list[Cell]

    generator: str = "jig"
    tool_digest: str = ""
    usd: float | None = None  # of the agents and judges behind these figures, whenever they ran
    spent_usd: float | None = None  # by the command that wrote this
    stop_reason: str = ""
    unmeasured: list[Unmeasured] = []
    trials: list[dict[str, Any]] = []

    def summary(self, section: Section) -> Summary:
        return getattr(self, section) or Summary()


def read_report(path: Path) -> Report:
    return validate(Report, read_json(path), f"{path.name} is not a shape or jig report")
