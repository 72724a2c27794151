"""`scoring.json`: how a run becomes a loss, and what the gate asks of a challenger."""

import shlex
from typing import Annotated, Literal, Self

from pydantic import Field, field_validator, model_validator

from zicato.contract.schema import Amount, DriftToken, UserModel


class SeverityWeights(UserModel):
    info: Amount = 1.0
    warning: Amount = 3.0
    critical: Amount = 10.0


class Scoring(UserModel):
    objective: Literal["score", "cost"] = "score"
    score_margin: Annotated[float, Field(gt=0, le=0.5)] = 0.05  # what a cheaper agent may lose
    pass_weight: Amount = 1.0
    drift_weight: Amount = 1.0
    severity_weights: SeverityWeights = Field(default_factory=SeverityWeights)
    per_kind_weights: dict[DriftToken, Amount] = Field(default_factory=dict)
    per_judge_weights: dict[str, Amount] = Field(default_factory=dict)
    default_judge_weight: Amount = 1.0
    plan_revision_weight: Amount = 0.5
    runtime_weight: Amount = 0.0
    token_weight: Amount = 0.0
    promote_margin: Amount = 0.01
    false_promotion_rate: Annotated[float, Field(ge=0.001, le=0.5)] = 0.05
    holdout_fraction: Annotated[float, Field(ge=0, lt=1)] = 0.2
    pass_rate_monotonicity: bool = True
    model_detectors: bool = False
    regression_test_command: tuple[str, ...] | None = None

    @model_validator(mode="before")
    @classmethod
    def _without_editor_hint(cls, data: object) -> object:
        if isinstance(data, dict):
            return {key: value for key, value in data.items() if key != "$schema"}
        return data

    @field_validator(
        "regression_test_command", mode="before", json_schema_input_type=str | list[str] | None
    )
    @classmethod
    def _as_words(cls, command: object) -> object:
        if isinstance(command, str):
            # Only a shell gives `&&`, pipes and globs the meaning that their author expects.
            needs_shell = any(symbol in command for symbol in "&|;<>*$=`\n")
            command = ["sh", "-c", command] if needs_shell else shlex.split(command)
        return command or None

    @model_validator(mode="after")
    def _measures_something(self) -> Self:
        if not self.worst_loss:
            raise ValueError("pass_weight and drift_weight are both 0; raise one of them")
        return self

    @property
    def worst_loss(self) -> float:
        return self.pass_weight + self.drift_weight

    def meaning(self) -> object:
        fields = self.model_dump(mode="json")
        if self.objective == "score":  # these then change nothing
            del fields["objective"], fields["score_margin"]
        usual = {"per_kind_weights": 1.0, "per_judge_weights": self.default_judge_weight}
        for key, default in usual.items():
            fields[key] = {name: value for name, value in fields[key].items() if value != default}
        return fields
