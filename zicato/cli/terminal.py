"""Colour. It is given to whole lines after they are made safe, so no text can bring its own."""

import os
import sys
from collections.abc import Iterable, Iterator
from typing import Any, Self

import click

from zicato.base.redact import redact
from zicato.base.text import printable

_STYLES: dict[str, dict[str, Any]] = {
    "heading": {"bold": True},
    "good": {"fg": "green"},
    "warning": {"fg": "yellow"},
    "bad": {"fg": "red"},
    "hint": {"fg": "cyan"},
    "quiet": {"dim": True},
}


class Toned(str):
    """A line with a tone: heading, good, warning, bad, hint or quiet. Any other is plain."""

    tone: str

    def __new__(cls, text: str, tone: str) -> Self:
        line = super().__new__(cls, text)
        line.tone = tone
        return line


def print_lines(lines: Iterable[str], *, err: bool = False) -> None:
    """Click drops the colour again unless the stream is a terminal."""
    plain = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    shown = []
    for line in lines:
        text = printable(redact(str(line)))
        style = _STYLES.get(line.tone) if isinstance(line, Toned) and not plain else None
        shown.append(click.style(text, **style) if style else text)
    # Left to find stderr itself, click would write past a progress display, and into its line.
    click.echo("\n".join(shown), file=sys.stderr if err else None)


def diff_lines(diff: str, indent: str = "") -> Iterator[str]:
    tones = {"+": "good", "-": "bad", "@": "quiet"}
    for line in diff.rstrip("\n").split("\n"):
        yield Toned(indent + line, tones.get(line[:1], ""))


def labelled(rows: Iterable[tuple[str, str]], indent: str = "") -> Iterator[str]:
    """Names and their values, in two columns."""
    rows = list(rows)
    width = max((len(name) for name, _ in rows), default=0)
    return (f"{indent}{name:{width}}  {text}" for name, text in rows)
