"""The journal's records. They are the storage format: change them only with a migration."""

import time
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from zicato.base.estimate import Estimate as Estimate
from zicato.surface.edits import Edit
from zicato.surface.points import Rules

Purpose = Literal["search", "gate", "measure"]
Status = Literal["completed", "aborted", "unmeasured"]
Side = Literal["champion", "challenger", "control"]  # control: the challenger with a placebo
Decision = Literal["promoted", "rejected", "deferred"]

CUT_OFF = "interrupted"  # the error of a proposal that a kill or a cap ended


class Stored(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Symptom(Stored):
    """One thing that went wrong in a run, and its share of the run's loss."""

    kind: str  # a drift kind, custom:<judge>, aborted or failed
    source: str = ""  # the tool, if any
    text: str = ""
    cause: str = ""  # what the check says went wrong, in words that other entries can share
    loss: float = 0.0


class EditRecord(Stored):
    edit: Edit
    hypothesis: str = ""
    mode: str = ""  # the failure mode that its proposer was asked about, if any
    symptoms: tuple[Symptom, ...] = ()  # samples, by which to find that mode after a regrouping
    quoted: tuple[str, ...] = ()  # in format 1's first release: the entries its proposer was shown
    example: str = ""  # the entry that it adds as a worked example
    alone: bool = True  # it is credited by itself, in mixtures, and not as part of a revision
    prior: Estimate | None = None  # its effect in an earlier epoch

    @property
    def id(self) -> str:
        return self.edit.id


class Refusal(Stored):
    id: str = ""
    diff: str = ""
    why: str


class Caps(Stored):
    runs: int
    usd: float
    proposals: int | None = None
    wall_clock_seconds: float | None = None


class Spending(Stored):
    """An evolve's totals so far. The dollars of a run in flight come with its own record."""

    runs: int = 0
    finished: int = 0
    unmeasured: int = 0
    proposals: int = 0
    run_usd: float = 0.0
    proposer_usd: float = 0.0
    seconds: float = 0.0


class EpochInfo(Stored):
    """`epoch.json`."""

    id: str
    number: int
    parent: str | None
    goal: str
    hashes: dict[str, str]
    source: str  # the commit of the user's files, without carried edits
    source_digest: str = ""  # tells that they are unchanged without asking git
    checks: str = ""  # the version of the built-in checks
    rules: Rules
    counter: int  # of runs and proposals before this epoch


class Record(Stored):
    type: str
    at: float = Field(default_factory=lambda: round(time.time(), 3))


class EpochOpened(Record):
    type: str = "epoch_opened"
    rolled: tuple[str, ...] = ()
    carried: tuple[EditRecord, ...] = ()  # in v0, but not in the user's files
    conflicts: tuple[Refusal, ...] = ()  # edits that lost to the user's own change
    inherited: tuple[EditRecord, ...] = ()  # tried before, and never promoted
    banned: tuple[str, ...] = ()
    rejections: dict[str, str] = Field(default_factory=dict)  # the user's reasons, by edit


class EpochClosed(Record):
    type: str = "epoch_closed"
    reason: str = ""


class Generation(Record):
    type: str = "generation"
    name: str
    commit: str
    parent: str | None = None
    edits: tuple[str, ...] = ()  # on top of the parent


class EvolveStarted(Record):
    type: str = "evolve_started"
    caps: Caps
    seed: int = 0
    resumes: bool = False
    spent: Spending | None = None  # before this restart, perhaps in an earlier epoch


class Checkpoint(Record):
    """Written now and then, so that nobody has to add up a long evolve from its start."""

    type: str = "checkpoint"
    caps: Caps
    spent: Spending


class MeasureStarted(Record):
    type: str = "measure_started"
    candidate: str


class EvolveFinished(Record):
    type: str = "evolve_finished"
    stop_reason: str
    detail: str = ""
    interrupted: bool = False  # the next evolve may take what is left of its budget
    promoted: bool = False
    runs: int = 0
    proposals: int = 0
    unmeasured: int = 0
    usd: float = 0.0
    uncounted: tuple[str, ...] = ()  # what `usd` leaves out


class RunLabel(Stored):
    run_id: str
    entry_id: str
    purpose: Purpose
    candidate: str  # a generation, or "live"
    edits: tuple[str, ...] = ()
    seed: int = 0
    gate: int | None = None
    pair: int | None = None
    side: Side | None = None


class RunStarted(RunLabel, Record):
    type: str = "run_started"


class RunFinished(RunLabel, Record):
    type: str = "run_finished"
    status: Status
    abort_reason: str = ""
    interrupted: bool = False
    loss: float | None = None
    score: float | None = None
    critical: int = 0
    symptoms: tuple[Symptom, ...] = ()
    reply: str = ""  # cut short; the whole of it is among the run's events
    metrics: dict[str, Any] = Field(default_factory=dict)
    tools: tuple[str, ...] = ()  # one for each call that succeeded, in order
    reads: tuple[str, ...] = ()  # what the agent read of the board, the checks and the workspace
    models: tuple[str, ...] = ()  # the ids that the provider served to the agent
    runtime_ms: int = 0
    tokens_spent: int = 0
    usd: float = 0.0

    @property
    def main_symptom(self) -> Symptom | None:
        """The symptom with the largest share of the run's loss."""
        return max(self.symptoms, key=lambda symptom: symptom.loss, default=None)


class DriftCount(Stored):
    kind: str
    severity: str
    count: int


class Loss(RunLabel):
    """`loss.json`."""

    epoch_id: str
    status: Status
    abort_reason: str = ""
    interrupted: bool = False
    loss: float | None = None
    drift_loss: float | None = None
    drift_counts: tuple[DriftCount, ...] = ()
    per_judge_loss: dict[str, float] = Field(default_factory=dict)
    score: float | None = None
    pass_fail: bool | None = None
    metrics: dict[str, Any] = Field(default_factory=dict)
    expectation_result: dict[str, Any] | None = None
    symptoms: tuple[Symptom, ...] = ()
    reply: str = ""
    tools: tuple[str, ...] = ()
    reads: tuple[str, ...] = ()
    models: tuple[str, ...] = ()
    runtime_ms: int = 0
    tokens_spent: int = 0
    usd: float = 0.0

    def summary(self) -> RunFinished:
        critical = sum(d.count for d in self.drift_counts if d.severity == "critical")
        return RunFinished(**vars(self), critical=critical)


class ProposalStarted(Record):
    type: str = "proposal_started"
    number: int
    proposer: str
    mode: str = ""
    symptoms: tuple[Symptom, ...] = ()
    seed: int = 0


class Spent(Record):
    """What a model call outside any run cost, written at once so that a kill cannot lose it."""

    type: str = "spent"
    usd: float = 0.0
    tokens: int = 0
    unpriced: str | None = None  # the model, if it has no known price


class ResultKept(Record):
    """A result that was paid for, under a key that covers all that it depends on."""

    type: str = "result_kept"
    key: str
    value: dict[str, Any]


class ProposalFinished(Record):
    type: str = "proposal_finished"
    number: int
    hypothesis: str = ""
    edits: tuple[EditRecord, ...] = ()
    refused: tuple[Refusal, ...] = ()
    error: str = ""
    champion: str = ""
    draft: tuple[str, ...] = ()  # all the edits that give its texts from the champion's


class TasksShown(Record):
    """From here on a proposer may have seen these tasks, so they are never held out again."""

    type: str = "tasks_shown"
    tasks: tuple[str, ...]


class DraftResult(Stored):
    """How a draft did beside the leader that it revised."""

    proposal: int
    entries: int
    repaired: int
    broke: int
    gain: float  # the fall in loss
    kept: bool


class LeaderChosen(Record):
    """The edits that search now builds on."""

    type: str = "leader_chosen"
    champion: str
    edits: tuple[str, ...] = ()
    drafts: tuple[DraftResult, ...] = ()


class ChampionChanged(Record):
    """The champion no longer does as it did, so the runs before `first_run` are out of date."""

    type: str = "champion_changed"
    champion: str
    first_run: str
    regressed: bool  # its loss rose; otherwise it fell, or only the model changed
    entries: int
    loss_before: float
    loss_after: float
    score_before: float | None = None
    score_after: float | None = None
    models_before: tuple[str, ...] = ()
    models_after: tuple[str, ...] = ()


class Unproven(Record):
    """An evolve's best candidate, when no gate promoted it."""

    type: str = "unproven"
    generation: str
    champion: str
    basis: Literal["held-out", "board", "search"]  # where its figures come from; search flatters
    gain: Estimate | None = None  # the fall in loss
    score_gain: Estimate | None = None
    to_prove: str = ""


class SearchFinished(Record):
    type: str = "search_finished"
    effects: dict[str, Estimate] = Field(default_factory=dict)  # each edit's fall in board loss
    chosen: tuple[str, ...] = ()


class GateOpened(Record):
    type: str = "gate_opened"
    number: int
    champion: str
    challenger: str
    alpha: float
    pairs: tuple[str, ...]  # an entry for each pair, fixed before any of them runs
    examples: tuple[str, ...] = ()  # the entries that the challenger holds as worked examples
    unseen: tuple[str, ...] = ()  # the entries that neither search nor a proposer has met
    checks_unseen: bool = False  # the gain must show on them
    steady: bool = False  # the agent gives the same result each time
    first_pass: int = 0  # the first pairs, on which a steady agent's gate may already end
    placebos: dict[int, int] = Field(
        default_factory=dict
    )  # by pair: the one that both its sides get
    reused: dict[int, dict[Side, str]] = Field(default_factory=dict)  # by pair: earlier runs


class RunCost(Stored):
    """The mean for one run."""

    usd: float
    tokens: float
    seconds: float


class GateClosed(Record):
    type: str = "gate_closed"
    number: int
    champion: str
    challenger: str
    decision: Decision
    reason: str
    alpha: float
    pairs: int = 0
    p_value: float | None = None
    holdout_p_value: float | None = None
    gain: Estimate | None = None  # the fall in loss
    score_gain: Estimate | None = None
    holdout_gain: Estimate | None = None
    holdout_score_gain: Estimate | None = None
    champion_loss: float | None = None
    challenger_loss: float | None = None
    champion_score: float | None = None
    challenger_score: float | None = None
    champion_cost: RunCost | None = None
    challenger_cost: RunCost | None = None
    runs: int = 0
    usd: float = 0.0


class Applied(Record):
    type: str = "applied"
    generation: str
    commit: str


class RolledBack(Record):
    type: str = "rolled_back"
    to: str
    banned: tuple[str, ...] = ()


class EditsRejected(Record):
    """The user does not want these edits, so they are never tried or carried again."""

    type: str = "edits_rejected"
    ids: tuple[str, ...]
    why: str = ""
    champion: str | None = None  # the generation without them, if the champion had any
    edits: tuple[EditRecord, ...] = ()  # those that an earlier epoch proposed


class EditsRestored(Record):
    """The user has taken a rejection back."""

    type: str = "edits_restored"
    ids: tuple[str, ...]


RECORDS: dict[str, type[Record]] = {
    cls.model_fields["type"].default: cls for cls in Record.__subclasses__()
}
