"""Projects that the first release's `judges init-board` wrote import `verdict` from here."""

from zicato.judge_evals.tuning import verdict

__all__ = ["verdict"]
