"""A value with its interval. It is apart from `stats`, so that reading one needs no numpy."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Estimate:
    """A value with its 95% confidence interval."""

    value: float
    low: float
    high: float
