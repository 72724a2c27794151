"""A trial and its verdict, and jig's checkpoint, which is a file with one of each on every line.

In each class jig's fields come first, and ours after a blank line.
"""

import codecs
import os
from pathlib import Path
from statistics import fmean
from typing import Literal

import orjson
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from zicato.base.errors import InvalidInput
from zicato.base.files import read_bytes
from zicato.base.logs import log
from zicato.base.redact import redact
from zicato.base.text import count
from zicato.grading.judging import Grade
from zicato.shape.battery import Section

CallKind = Literal["ok", "help", "failed", "invented_command", "invented_flag"]


class LoggedCall(BaseModel):
    args: list[str]
    status: int | None
    kind: CallKind


class Measurements(BaseModel):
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
    measured: Measurements | None = None  # jig measures nothing
    runtime: str = "claude"
    run_id: str = ""
    conditions: str = ""  # a hash of all that the agent's work depends on, but for the tool
    tool_digest: str = ""

    def fits(self, turn_limit: int) -> bool:
        """Whether it would have ended the same way under this limit."""
        if self.terminal_reason == "max_turns":
            return self.num_turns == turn_limit
        return self.num_turns <= turn_limit


class CriterionVerdict(BaseModel):
    criterion: int
    evidence: str = ""
    met: bool = Field(strict=True)


class Rating(BaseModel):
    """One rating. A battery's own `required_fields` are kept beside these."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    score: Grade = Field(ge=0, le=1)
    reasoning: str
    first_command: str | None = None
    first_command_existed: bool | None = None
    completed: bool | None = None
    invented_commands: list[str] | None = None
    fallback_to_sql: bool | None = None
    criteria: list[CriterionVerdict] = []


class TrialVerdict(BaseModel):
    task_id: str
    model_under_test: str
    judge_model: str
    first: Rating
    second: Rating | None = None
    irr_delta: float | None = None

    judge_digest: str = ""  # of the rubric, the criteria and the judges
    cost_usd: float = 0.0  # of the judges that have a known price

    @property
    def ratings(self) -> list[Rating]:
        return [self.first, self.second] if self.second else [self.first]


class JudgedTrial(BaseModel):
    """A line of a checkpoint."""

    section: Section
    task_id: str
    model: str
    trial_index: int
    trial: Trial
    verdict: TrialVerdict

    @property
    def score(self) -> float:
        return fmean(rating.score for rating in self.verdict.ratings)

    @property
    def completed(self) -> float:
        """By the task's own check where it has one; half where two ratings disagree."""
        if (measured := self.trial.measured) and measured.verified is not None:
            return float(measured.verified)
        if self.trial.timed_out:
            return 0.0
        return fmean(bool(rating.completed) for rating in self.verdict.ratings)

    @property
    def invented_commands(self) -> list[str]:
        """As measured or, in a trial of jig's, as its judge guessed."""
        if self.trial.measured:
            return self.trial.measured.invented_commands
        return self.verdict.first.invented_commands or []

    @property
    def fell_back(self) -> bool:
        measured = self.trial.measured
        return bool(measured.fallbacks if measured else self.verdict.first.fallback_to_sql)


class UnmeasuredTrial(BaseModel):
    section: Section
    task_id: str
    model: str
    trial_index: int
    reason: str


def read_checkpoint(path: Path) -> list[JudgedTrial]:
    """A missing file is an empty checkpoint. Damaged lines are skipped, with a warning."""
    data = read_bytes(path).removeprefix(codecs.BOM_UTF8) if path.exists() else b""
    lines = [line for line in data.splitlines() if line.strip()]
    results = []
    for line in lines:
        try:
            results.append(JudgedTrial.model_validate_json(line))
        except ValidationError:
            continue
    if lines and not results and not lines[0].startswith(b'{"section"'):
        raise InvalidInput(f"{path}: not a checkpoint, which is UTF-8 with a trial on each line")
    if damaged := len(lines) - len(results):
        log.warning(f"skipped {count(damaged, 'damaged line')}", file=str(path))
    return results


def append_to_checkpoint(path: Path, result: JudgedTrial) -> None:
    """The file may be the user's own, so a last line without its newline is ended, never cut."""
    line = orjson.dumps(redact(result.model_dump(mode="json"))) + b"\n"
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("a+b") as file:
        size = file.tell()
        if size and os.pread(file.fileno(), 1, size - 1) != b"\n":
            line = b"\n" + line
        file.write(line)
