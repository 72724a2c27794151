"""Reading a tool's help, in the styles of click, argparse, clap, cobra, optparse and git."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

_DECORATION = re.compile(r"\x1b\[[0-9;]*m|.\x08")
_BOX_TITLE = re.compile(r"^[╭┌]─+ (.*?) ─.*$", re.M)
_NAME = r"[a-z0-9][\w:.-]*(?<![:.])"
_NAMES = rf"{_NAME}(?:(?:, ?| ?\| ?){_NAME})*"
_ENTRY = re.compile(
    rf"(?:- )?(?P<names>{_NAMES})\*?(?: \((?P<aliases>{_NAMES})\))?"
    r"(?: [\[<A-Z-][^ a-z]*| [\[<]\S+)*(?::? {2,}|:?\t|: | - |$)"
)
_LISTED_ALIASES = re.compile(rf"\[alias(?:es)?: ({_NAMES})\]")
_CHOICES = re.compile(r"\{([^{}\s]+)\}\s+\.\.\.")
_FLAG = re.compile(r"(?<![\w-])(?:--(\[no-\])?([A-Za-z0-9][\w-]*)|(-[A-Za-z]))")
_VALUE = re.compile(
    r"[ =](?:<|\{|[A-Z][A-Z_]+\b|[A-Z]\b(?! [a-z])|(?:string|u?int|float|duration))"
)
_NOT_COMMANDS = re.compile(
    r"usage|option|flag|arg|example|alias|descri|environ|topic|note|status|code|also|more", re.I
)
_PLACEHOLDER = re.compile(r"[\[<](?:sub)?command[\]>]|\b(?:SUB)?COMMAND\b|\S \.\.\.$")


@dataclass(frozen=True)
class Page:
    """The help of one command."""

    text: str = ""
    usage: tuple[str, ...] = ()
    commands: frozenset[str] = frozenset()  # aliases included
    aliases: frozenset[str] = frozenset()
    flags: frozenset[str] = frozenset()
    valued: frozenset[str] = frozenset()  # the flags that take the next word
    needs_command: bool = False  # no form of it takes a plain argument


def read_help(text: str, path: Sequence[str] = ()) -> Page:
    """`path` is the subcommands that led to this page."""
    text = _BOX_TITLE.sub(r"\1:", _DECORATION.sub("", text)).replace("│", " ")
    lines = [line.rstrip() for line in text.splitlines()]
    usage = _usage(lines)
    entries = list(_entries(lines, usage))
    commands = {name for names in entries for name in names}
    commands.update(name for form in usage for c in _CHOICES.findall(form) for name in c.split(","))
    spelt = [_word_after(path, form) for form in usage]
    if len(set(spelt) - {""}) > 1:  # one alone is a positional argument, as argparse writes them
        commands.update(filter(None, spelt))
    flags, valued = _flags([*usage, *(line for line in lines if line.lstrip().startswith("-"))])
    return Page(
        text=text.strip(),
        usage=tuple(usage),
        commands=frozenset(commands),
        aliases=frozenset(name for names in entries for name in names[1:]),
        flags=flags,
        valued=valued,
        needs_command=bool(commands and usage)
        and all(word or _PLACEHOLDER.search(f) for word, f in zip(spelt, usage, strict=True)),
    )


def _usage(lines: Sequence[str]) -> list[str]:
    """Each form of the usage, with its wrapped lines joined."""
    forms: list[str] = []
    inside = False
    for line in lines:
        if opening := re.match(r"\s*usage\b(?::|$)(.*)", line, re.I):
            inside, line = True, " " + opening[1]
        elif forms and not line.startswith((" ", "\t", forms[0].split()[0] + " ")):
            break
        if inside and (words := line.strip().removeprefix("or:").split()):
            if forms and words[0] != forms[0].split()[0]:
                forms[-1] += " " + " ".join(words)
            else:
                forms.append(" ".join(words))
    return forms


def _word_after(path: Sequence[str], form: str) -> str:
    """The literal word that follows the program and `path` in a form of the usage."""
    while (bare := re.sub(r"\[[^\[\]]*\]", "", form)) != form:
        form = bare
    words = form.split()[1:]
    following = words[len(path) :] if words[: len(path)] == list(path) else []
    return following[0] if following and re.fullmatch(r"[a-z][a-z0-9-]*", following[0]) else ""


def _entries(lines: Sequence[str], usage: Sequence[str]) -> Iterator[list[str]]:
    """The names of each listed command, aliases last."""
    # Under a metavar of its own, argparse lists subcommands one level below that word.
    metavars = {found[1] for form in usage if (found := re.search(r"(\S+) \.\.\.$", form))}
    is_group = any(re.search(r"\b(?:sub)?command\b", form, re.I) for form in usage)
    listing, indent, floor = False, 0, 0
    for line in lines:
        words = line.lstrip()
        depth = len(line) - len(words)
        if not words:
            continue
        if words.split("  ")[0] in metavars:
            listing, indent, floor = True, 0, depth
        elif _is_heading(words) and depth <= max(indent - 1, 2):
            own_title = is_group and not _NOT_COMMANDS.search(words)
            about_commands = own_title or re.search(r"commands\b", words, re.I)
            listing, indent, floor = bool(about_commands), 0, 0
        elif floor and depth <= floor:
            listing = False
        elif listing and re.fullmatch(rf"(?:{_NAME}, )+{_NAME},?", words) and not indent:
            yield from ([name] for name in re.findall(_NAME, words))  # a bare list, as npm's is
        elif listing and depth and depth <= (indent or depth) and (entry := _ENTRY.match(words)):
            indent = depth  # anything deeper is a wrapped description
            names = [entry["names"], entry["aliases"] or "", *_LISTED_ALIASES.findall(words)]
            yield re.findall(_NAME, " ".join(names))


def _is_heading(words: str) -> bool:
    return "  " not in words and (words.endswith(":") or words.isupper())


def _flags(lines: Sequence[str]) -> tuple[frozenset[str], frozenset[str]]:
    flags, valued = set(), set()
    for line in lines:
        spec = re.split(r"\s{2,}(?!-)", line.strip())[0]
        names = []
        for found in _FLAG.finditer(spec):
            names.append(found[3] or f"--{found[2]}")
            flags.update([names[-1], f"--no-{found[2]}"] if found[1] else names[-1:])
            if _VALUE.match(spec, found.end()):
                valued.update(names if spec.startswith("-") else names[-1:])
    return frozenset(flags), frozenset(valued)
