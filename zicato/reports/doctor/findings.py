"""What a check has to say."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Finding:
    check: str
    level: Literal["ok", "note", "warning", "error"]  # an error would stop an evolve
    message: str
    subjects: Sequence[str] = ()  # the entries, judges or points that it is about
    advice: str = ""
