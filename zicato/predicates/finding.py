"""What a built-in check says about a run."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class CheckResult:
    """True if the run passes. A user's predicate may return one as it is."""

    score: bool
    feedback: str = ""
    causes: Sequence[str] = ()  # each fault, in words that other entries can share
    answer: str | None = None  # what was compared, where the feedback says only that it differs

    def __bool__(self) -> bool:
        return self.score
