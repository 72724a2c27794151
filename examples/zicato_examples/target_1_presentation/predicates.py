"""Checks on what the presentation agent produced."""

import re

import zicato


def mentions_waffles(result: zicato.RunResult) -> bool:
    return "waffle" in result.final_output.lower()


def addressed_picky_feedback(result: zicato.RunResult) -> bool:
    """The last reply adds a figure, or a word of the last feedback, that the one before lacked.

    A first draft that drew no feedback passes.
    """
    if len(result.transcript) < 2:
        return bool(result.final_output.strip())
    feedback = [turn["content"] for turn in result.messages if turn["role"] == "user"][-1]
    added = _terms(result.transcript[-1]) - _terms(result.transcript[-2])
    return any(term.isdigit() or term in _terms(feedback) for term in added)


def saved_a_deck(result: zicato.RunResult) -> tuple[float, dict[str, int]]:
    """A scorer: the share of the expected number of slides that the longest saved deck has."""
    decks = [path.read_text(encoding="utf-8") for path in result.scratch.glob("*.md")]
    slides = max((len(re.findall(r"(?im)^#+ *slide\b", deck)) for deck in decks), default=0)
    return slides / result.expected, {"slides": slides}


def _terms(text: str) -> set[str]:
    return set(re.findall(r"\d+|[^\W\d]{4,}", text.lower()))
