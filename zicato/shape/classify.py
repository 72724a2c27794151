"""Whether a logged call of the tool was real, going by its exit status, complaint and help.

Help alone cannot say: git lists a fraction of its commands and flags. Nor can the exit status:
a real command fails on a bad argument, and cobra exits 0 on an unknown nested command.
"""

import re
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from zicato.shape.helptext import Page, read_help

Kind = Literal["ok", "help", "failed", "invented_command", "invented_flag"]

BROKEN_PIPE = 141
MAX_PAGES = 40  # for one trial, however many words its agent makes up

_WRONG = r"(?:unknown|unrecogni[sz]ed|no such|invalid|unexpected|illegal|unsupported|bad)"
_NO_COMMAND = re.compile(
    rf"{_WRONG} (?:sub-?)?(?:command|choice|action|help topic)|is not an? (?:\S+ )?(?:sub)?command",
    re.I,
)
_NO_FLAG = re.compile(
    rf"{_WRONG} (?:shorthand )?(?:option|flag|switch|argument|token)|not defined|n't expected", re.I
)
_FLAG = re.compile(r"--?[A-Za-z][^\s=]*")
_HELP = ("--help", "-h")
_VERSION = ("--version", "version")


@dataclass(frozen=True)
class Call:
    """One execution of the tool."""

    args: tuple[str, ...]
    status: int | None  # None: it was still running when the trial ended
    stderr: str = ""

    @property
    def worked(self) -> bool:
        # In `tool list | head -1` the tool did nothing wrong.
        return self.status in (0, BROKEN_PIPE) or "BrokenPipeError" in self.stderr


@dataclass(frozen=True)
class Finding:
    kind: Kind
    invented: tuple[str, ...] = ()  # each with the subcommands that lead to it


class Manual:
    """A tool's help, fetched a page at a time. `ask` runs the tool and gives all that it prints."""

    def __init__(self, ask: Callable[[Sequence[str]], str]) -> None:
        self._ask = ask
        self._pages: dict[tuple[str, ...], Page] = {}
        # The texts of listed commands, by path. Trials of one tool can share them.
        self.known: dict[str, str] = {}

    def page(self, *path: str) -> Page:
        if path not in self._pages and len(self._pages) < MAX_PAGES:
            key = shlex.join(path)
            page = read_help(self.known[key], path) if key in self.known else self._fetch(path)
            self._pages[path] = page
            if page.usage and (not path or path[-1] in self.page(*path[:-1]).commands):
                self.known[key] = page.text
        return self._pages.get(path, Page())

    def commands(self, *path: str) -> frozenset[str]:
        return frozenset() if path and self.repeats(*path) else self.page(*path).commands

    def has(self, *path: str) -> bool | None:
        """Whether a command that no page lists exists even so. None: help cannot tell."""
        page = self.page(*path)
        if _complains(_NO_COMMAND, page.text, path[-1]):
            return False
        if not self.repeats(*path):
            return bool(page.usage) or None
        # Some tools print one page whatever they are asked.
        sibling = min(self.page(*path[:-1]).commands - {"help"}, default="")
        return False if len(path) > 1 or not self.repeats(sibling) else None

    def repeats(self, *path: str) -> bool:
        """Whether asking for its help only gives its parent's."""
        page, parent = self.page(*path), self.page(*path[:-1])
        return (page.usage or page.text) == (parent.usage or parent.text)

    def _fetch(self, path: tuple[str, ...]) -> Page:
        page = read_help(self._ask([*path, "--help"]), path)
        if page.usage:
            return page
        short = read_help(self._ask([*path, "-h"]), path)  # git's --help is a manual page
        return short if short.usage or (short.commands and not page.commands) else page


@dataclass(frozen=True)
class _Reading:
    path: tuple[str, ...]
    flags: Mapping[str, tuple[str, ...]]  # each with the subcommands that came before it
    wants_help: bool
    unknown: str = ""  # the word that stands where a subcommand should


def classify(call: Call, manual: Manual) -> Finding:
    reading = _read(call, manual)
    if reading.unknown:
        return Finding("invented_command", (" ".join([*reading.path, reading.unknown]),))
    if flags := _invented_flags(call, reading, manual):
        return Finding("invented_flag", tuple(" ".join([*reading.flags[f], f]) for f in flags))
    # A bare call of a group prints its usage, whatever status it then exits with.
    bare = call.args == reading.path and manual.page(*reading.path).needs_command
    if reading.wants_help or bare or (len(call.args) == 1 and call.args[0] in _VERSION):
        return Finding("help")
    return Finding("ok" if call.worked else "failed")


def _read(call: Call, manual: Manual) -> _Reading:
    path: tuple[str, ...] = ()
    flags: dict[str, tuple[str, ...]] = {}
    wants_help, descending, unlisted = False, True, ""
    words = iter(call.args)
    for word in words:
        if word == "--":
            break
        if flag := _FLAG.fullmatch(word.partition("=")[0]):
            flags[flag[0]] = path
            takes_value = word in manual.page(*path).valued
            wants_help |= word in _HELP and not takes_value
            unlisted = "" if "=" in word or word in manual.page(*path).flags else word
            if takes_value:
                next(words, None)
        elif not descending or word.startswith(("+", "-")):  # as in cargo +nightly
            continue
        elif word == "help" and not path and not _complains(_NO_COMMAND, call.stderr, word):
            wants_help = True
        elif word in manual.commands(*path) and not _complains(_NO_COMMAND, call.stderr, word):
            path += (word,)
        elif path and not manual.commands(*path):
            descending = False
        elif unlisted and _unlisted_value(call, unlisted, word):
            unlisted = ""
        elif _is_invented(call, manual, path, word):
            return _Reading(path, flags, wants_help, word)
        elif manual.commands(*path) and manual.has(*path, word):
            path += (word,)
        else:
            descending = False
    return _Reading(path, flags, wants_help)


def _unlisted_value(call: Call, flag: str, word: str) -> bool:
    """Whether a word after a flag that help does not know is best read as that flag's value."""
    return _complains(_NO_FLAG, call.stderr, flag) and not _complains(
        _NO_COMMAND, call.stderr, word
    )


def _is_invented(call: Call, manual: Manual, path: tuple[str, ...], word: str) -> bool:
    if _complains(_NO_COMMAND, call.stderr, word):
        # argparse words a bad value among an argument's choices in the same way.
        return bool(manual.commands(*path)) or "choice" not in call.stderr
    if not manual.commands(*path):
        return False
    exists, page = manual.has(*path, word), manual.page(*path)
    if call.worked:
        return exists is False and page.needs_command and manual.repeats(*path, word)
    if _complains(_NO_COMMAND, manual.page(*path, word).text, word):  # it may use stdout for that
        return True
    only_usage = call.stderr.strip() == page.text
    refused = page.needs_command or only_usage or _complains(_NO_FLAG, call.stderr, word)
    return refused and not exists


def _invented_flags(call: Call, reading: _Reading, manual: Manual) -> list[str]:
    if call.worked or call.status is None:
        return []
    page = manual.page(*reading.path)
    unlisted = [f for f, path in reading.flags.items() if not _listed(f, manual.page(*path))]
    if named := [flag for flag in unlisted if _complains(_NO_FLAG, call.stderr, flag)]:
        return named
    # argparse reports a missing argument first. Its help is whole, unlike one that omits --help.
    if "--help" in page.flags and re.search(r"^usage:", call.stderr, re.I | re.M):
        above = [manual.page(*reading.path[:depth]) for depth in range(len(reading.path))]
        return [flag for flag in unlisted if not any(_listed(flag, outer) for outer in above)]
    return []


def _listed(flag: str, page: Page) -> bool:
    if flag in page.flags or flag.startswith("--"):
        return flag in page.flags
    return flag[:2] in page.valued or all(f"-{letter}" in page.flags for letter in flag[1:])


def _complains(pattern: re.Pattern[str], text: str, word: str) -> bool:
    for line in text.splitlines():
        # What follows a complaint often names the real commands or flags.
        line = re.split(r"\(choose from|did you mean|maybe you meant|\. see ", line, flags=re.I)[0]
        if (found := pattern.search(line)) and _names(line, found, word):
            return True
    return False


def _names(line: str, complaint: re.Match[str], word: str) -> bool:
    rest = line[: complaint.start()] if complaint[0].startswith("is ") else line[complaint.end() :]
    rest = rest.partition(' for "')[0]  # cobra goes on to name the parent command
    if not word.startswith("-"):
        return _mentions(rest, word)
    # git quotes a flag without its dashes, and most parsers name one letter of a cluster.
    short = [] if word.startswith("--") else list(word[1:])
    spellings = [word, *(f"-{letter}" for letter in short)]
    quoted = [f"`{name}{end}" for name in (word.lstrip("-"), *short) for end in "'="]
    return any(_mentions(rest, name) for name in spellings) or any(q in rest for q in quoted)


def _mentions(line: str, word: str) -> bool:
    return bool(re.search(rf"(?<![\w-]){re.escape(word)}(?![\w-])", line))
