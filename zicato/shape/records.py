"""A trial and its verdict, as a checkpoint holds them: jig's fields first, then ours."""

import hashlib
import json
from statistics import fmean
from typing import Any

from pydantic import BaseModel, ConfigDict, Field

from zicato.shape.battery import Section
from zicato.shape.classify import Kind


class LoggedCall(BaseModel):
    args: list[str]
    status: int | None
    kind: Kind


class Measured(BaseModel):
    """What the shim, the tool's help and the task's `verify` showed."""

    calls: list[LoggedCall]
    first_try: bool
    invented_commands: list[str]
    invented_flags: list[str]
    fallbacks: list[str]
    verified: bool | None = None


class Trial(BaseModel):
    task_id: str = ""
    model: str = ""
    bash_commands: list[str] = []
    assistant_texts: list[str] = []
    num_turns: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cost_usd: float | None = None  # None: the model has no known price
    duration_ms: int = 0
    terminal_reason: str = ""
    is_error: bool = False
    completed_under_turn_cap: bool = False
    final_text: str = ""
    setup_failed: bool = False
    timed_out: bool = False

    prompt: str = ""
    bash_outputs: list[str] = []
    measured: Measured | None = None  # jig measures nothing
    runtime: str = "claude"
    run_id: str = ""
    conditions: str = ""  # a hash of all that the agent's work depends on, but for the tool
    tool_digest: str = ""


class Criterion(BaseModel):
    criterion: int
    evidence: str = ""
    met: bool = Field(strict=True)


class Score(BaseModel):
    """One rating. A battery's own `required_fields` are kept beside these."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    score: float = Field(ge=0, le=1)
    reasoning: str
    first_command: str | None = None
    first_command_existed: bool | None = None
    completed: bool | None = None
    invented_commands: list[str] | None = None
    fallback_to_sql: bool | None = None
    criteria: list[Criterion] = []


class Verdict(BaseModel):
    task_id: str
    model_under_test: str
    judge_model: str
    first: Score
    second: Score | None = None
    irr_delta: float | None = None

    judge_digest: str = ""  # of the rubric, the criteria and the judges
    cost_usd: float = 0.0

    @property
    def scores(self) -> list[Score]:
        return [self.first, self.second] if self.second else [self.first]


class Result(BaseModel):
    """A line of a checkpoint."""

    section: Section
    task_id: str
    model: str
    trial_index: int
    trial: Trial
    verdict: Verdict

    @property
    def score(self) -> float:
        return fmean(rating.score for rating in self.verdict.scores)

    @property
    def completed(self) -> float:
        """By the task's own check where it has one; half where two ratings disagree."""
        if (measured := self.trial.measured) and measured.verified is not None:
            return float(measured.verified)
        if self.trial.timed_out:
            return 0.0
        return fmean(bool(rating.completed) for rating in self.verdict.scores)

    @property
    def invented_commands(self) -> list[str]:
        measured = self.trial.measured
        return (
            measured.invented_commands if measured else self.verdict.first.invented_commands or []
        )

    @property
    def fell_back(self) -> bool:
        measured = self.trial.measured
        return bool(measured.fallbacks if measured else self.verdict.first.fallback_to_sql)


class Unmeasured(BaseModel):
    section: Section
    task_id: str
    model: str
    trial_index: int
    reason: str


def digest(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True).encode()).hexdigest()[:16]
