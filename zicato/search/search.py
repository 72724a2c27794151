"""What every search has: a leader, the entries on which it is judged, and the runs to spend."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence

from zicato.base.estimate import Estimate
from zicato.contract.entry import Entry
from zicato.experiment.outcomes import Outcomes
from zicato.gate.power import Forecast
from zicato.proposing.asking import Asking
from zicato.search.pacing import Pacing
from zicato.workspace.records import DraftResult, LeaderChosen

LEAST_SAMPLE = 20  # runs on which a draft is judged


class Search(ABC):
    """`Improving` looks for a higher score, and `CuttingCost` for a lower cost."""

    def __init__(self, outcomes: Outcomes, asking: Asking, pacing: Pacing) -> None:
        self.outcomes = outcomes
        self.context = outcomes.context
        self.asking = asking
        self.pacing = pacing
        self.leader = outcomes.candidates.build(self.context.history.leader())
        self.sample: list[Entry] = []  # an entry that stands twice gets two runs
        self.flattened = False  # it stopped for want of gains, and not of runs

    @abstractmethod
    async def run(self, measured: Callable[[], None]) -> None:
        """`measured` is called once the champion has run."""

    @abstractmethod
    def forecast(self) -> Forecast:
        """What the leader can be expected to gain at the gate."""

    def estimate(self) -> Estimate | None:
        """The leader's fall in loss on the training entries, if search can tell it."""
        return None

    def room(self) -> int:
        """The runs that are left, less those that the gate will need."""
        return self.pacing.room(self.forecast())

    def has_failures(self) -> bool:
        return any(run.symptoms for run in self.outcomes.telling_runs(self.leader))

    def record_leader(self, drafts: Sequence[DraftResult] = ()) -> None:
        champion = self.context.history.champion
        record = LeaderChosen(champion=champion, edits=self.leader.edits, drafts=tuple(drafts))
        self.context.backend.record(record)
