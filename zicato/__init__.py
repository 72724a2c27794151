"""zicato improves an LLM agent overnight, and promotes only what is really better."""

from typing import TYPE_CHECKING, Any

from zicato.base.drift import DriftKind, DriftSeverity
from zicato.base.errors import InvalidInput, TryLater, Unavailable, ZicatoError
from zicato.base.events import ToolCall
from zicato.sdk.plugins import JudgeContext, JudgeVerdict, Proposal, ProposalRequest, RunResult
from zicato.sdk.session import Session, tool

if TYPE_CHECKING:
    from zicato.api import (
        Comparison,
        EvolveResult,
        Measurement,
        compare,
        compare_async,
        evolve,
        evolve_async,
        plan,
        run,
        run_async,
    )

__all__ = [
    "Comparison",
    "DriftKind",
    "DriftSeverity",
    "EvolveResult",
    "InvalidInput",
    "JudgeContext",
    "JudgeVerdict",
    "Measurement",
    "Proposal",
    "ProposalRequest",
    "RunResult",
    "Session",
    "ToolCall",
    "TryLater",
    "Unavailable",
    "ZicatoError",
    "compare",
    "compare_async",
    "evolve",
    "evolve_async",
    "plan",
    "run",
    "run_async",
    "tool",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Every run imports this package, so the engine loads only when it is asked for.
        if name not in __all__:
            raise AttributeError(f"module 'zicato' has no attribute {name!r}")
        from zicato import api

        return getattr(api, name)
