"""The tool under test: finding it, and reading its help and its error messages.

The styles that are known are those of click, argparse, clap, cobra, optparse and git.
"""

import json
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from zicato.base.errors import InvalidInput

LAUNCHER_LENGTH = 4096  # characters; the launchers that pip and npm write are far shorter
PROBE_SECONDS = 60  # for a program that should end at once, on a busy machine
MAX_PAGES = 40  # of help in one trial, however many commands its agent makes up
HEADING_INDENT = 2  # the deepest at which any of the known styles puts a heading

_ASK_PYTHON = """\
import importlib.util, json, sys
spec = importlib.util.find_spec(sys.argv[1]) if sys.argv[1] else None
code = spec and (list(spec.submodule_search_locations or ()) or [spec.origin])[0]
sites = [path for path in sys.path if path.endswith("-packages")]
print(json.dumps([sys.executable, [sys.prefix, sys.base_prefix, *sites], code]))
"""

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
_FLAG = re.compile(
    r"(?<![\w-])(?:--(?P<negatable>\[no-\])?(?P<long>[A-Za-z0-9][\w-]*)|(?P<short>-[A-Za-z]))"
)
_VALUE = re.compile(
    r"[ =](?:<|\{|[A-Z][A-Z_]+\b|[A-Z]\b(?! [a-z])|(?:string|u?int|float|duration))"
)
_NOT_COMMANDS = re.compile(
    r"usage|option|flag|arg|example|alias|descri|environ|topic|note|status|code|also|more", re.I
)
_PLACEHOLDER = re.compile(r"[\[<](?:sub)?command[\]>]|\b(?:SUB)?COMMAND\b|\S \.\.\.$")

_WRONG = r"(?:unknown|unrecogni[sz]ed|no such|invalid|unexpected|illegal|unsupported|bad)"
_NO_COMMAND = re.compile(
    rf"{_WRONG} (?:sub-?)?(?:command|choice|action|help topic)|is not an? (?:\S+ )?(?:sub)?command",
    re.I,
)
_NO_FLAG = re.compile(
    rf"{_WRONG} (?:shorthand )?(?:option|flag|switch|argument|token)|not defined|n't expected", re.I
)


@dataclass(frozen=True)
class Tool:
    name: str
    program: str
    interpreter: str = ""
    code: str = ""  # the Python or npm package, if the program is only its launcher
    readable: Sequence[str] = ()  # all that it must see in the sandbox in order to run


def locate(binary: str, root: Path, readable: Sequence[str] = ()) -> Tool:
    """A path starts at the battery's folder. A name is sought in its `bin`, in it, then on PATH."""
    if "/" in binary:
        found = shutil.which(full_path(binary, root))
    else:
        beside = os.pathsep.join([str(root / "bin"), str(root)])
        found = shutil.which(binary, path=beside) or shutil.which(binary)
    if not found:
        raise InvalidInput(
            f"subject.binary: no executable {binary!r} in {root}, in its bin folder or on PATH; "
            "install it, or pass --binary PATH"
        )
    program = os.path.abspath(found)
    name = os.path.basename(binary)
    needs = [program, *(str(full_path(path, root)) for path in readable)]
    with open(program, errors="replace") as file:
        head = file.read(LAUNCHER_LENGTH)
    if not head.startswith("#!"):
        return Tool(name, program, readable=needs)
    interpreter = _interpreter(head)
    code = ""
    # npm installs a link to a file of the package, whose dependencies lie in or beside it.
    if package := re.match(r"(.*?/node_modules)/(?:@[^/]+/)?[^/]+", os.path.realpath(program)):
        code = package[0]
        needs.append(package[1])
    if os.path.basename(interpreter).startswith("python"):
        interpreter, folders, code = _ask_python(interpreter, head)
        needs += folders
    return Tool(name, program, interpreter, code, list(filter(None, [*needs, interpreter, code])))


def full_path(path: str, root: Path) -> Path:
    return Path(os.path.normpath(root / os.path.expanduser(os.path.expandvars(path))))


def _interpreter(script: str) -> str:
    """The program that the script's `#!` line names, or nothing if it is not installed."""
    words = script.partition("\n")[0].removeprefix("#!").split()
    if words and words[0].endswith("/env"):
        words = [word for word in words[1:] if not word.startswith("-")]
    if not words:
        return ""
    return shutil.which(words[0]) or ""


def _ask_python(interpreter: str, script: str) -> tuple[str, list[str], str]:
    """Its real executable, the folders of its libraries, and the package that the script runs."""
    launched = re.search(r"^\s*from (\w+)\S* import (\w+).*sys\.exit\(\2\b", script, re.M | re.S)
    command = [interpreter, "-c", _ASK_PYTHON, launched[1] if launched else ""]
    try:
        answer = subprocess.run(
            command, capture_output=True, check=True, timeout=PROBE_SECONDS, cwd="/"
        )
        executable, folders, code = json.loads(answer.stdout)
    except (subprocess.SubprocessError, ValueError) as error:
        raise InvalidInput(f"the tool's interpreter, {interpreter}, does not run") from error
    return executable, folders, code or ""


@dataclass(frozen=True)
class HelpPage:
    """The help of one command."""

    text: str = ""
    usage: tuple[str, ...] = ()
    commands: frozenset[str] = frozenset()  # aliases included
    aliases: frozenset[str] = frozenset()
    flags: frozenset[str] = frozenset()
    valued: frozenset[str] = frozenset()  # the flags that take the next word
    needs_command: bool = False  # every form of its usage goes on with a subcommand


def read_help(text: str, path: Sequence[str] = ()) -> HelpPage:
    """`path` is the subcommands that led to this page."""
    text = _BOX_TITLE.sub(r"\1:", _DECORATION.sub("", text)).replace("│", " ")
    lines = [line.rstrip() for line in text.splitlines()]
    usage = _usage(lines)
    entries = list(_entries(lines, usage))
    commands = {name for names in entries for name in names}
    commands.update(name for form in usage for c in _CHOICES.findall(form) for name in c.split(","))
    next_words = [_word_after(path, form) for form in usage]
    # A single such word is more likely a positional argument, which argparse writes that way.
    if len(set(next_words) - {""}) > 1:
        commands.update(filter(None, next_words))
    always_a_command = all(
        word or _PLACEHOLDER.search(form) for word, form in zip(next_words, usage, strict=True)
    )
    flags, valued = _flags([*usage, *(line for line in lines if line.lstrip().startswith("-"))])
    return HelpPage(
        text=text.strip(),
        usage=tuple(usage),
        commands=frozenset(commands),
        aliases=frozenset(name for names in entries for name in names[1:]),
        flags=flags,
        valued=valued,
        needs_command=bool(commands and usage) and always_a_command,
    )


def _usage(lines: Sequence[str]) -> list[str]:
    """Each form of the usage, with its wrapped lines joined."""
    forms: list[str] = []
    inside = False
    for line in lines:
        if opening := re.match(r"\s*usage\b(?::|$)(.*)", line, re.I):
            inside = True
            line = " " + opening[1]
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
    listing = False  # whether these lines are in a list of commands
    indent = 0  # of that list's entries, once one has been seen
    floor = 0  # the depth of the metavar that heads the list, if one does
    for line in lines:
        words = line.lstrip()
        depth = len(line) - len(words)
        if not words:
            continue
        if words.split("  ")[0] in metavars:
            listing = True
            indent = 0
            floor = depth
        elif _is_heading(words) and depth <= max(indent - 1, HEADING_INDENT):
            own_title = is_group and not _NOT_COMMANDS.search(words)
            about_commands = own_title or re.search(r"commands\b", words, re.I)
            listing = bool(about_commands)
            indent = 0
            floor = 0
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
    """All the flags in these lines, and those among them that take a value."""
    flags = set()
    valued = set()
    for line in lines:
        spec = re.split(r"\s{2,}(?!-)", line.strip())[0]
        names = []
        for found in _FLAG.finditer(spec):
            name = found["short"] or f"--{found['long']}"
            names.append(name)
            flags.add(name)
            if found["negatable"]:
                flags.add(f"--no-{found['long']}")
            if _VALUE.match(spec, found.end()):
                # In a list of options, `-o, --output FILE` gives both spellings a value.
                valued.update(names if spec.startswith("-") else [name])
    return frozenset(flags), frozenset(valued)


class ToolHelp:
    """A tool's help, fetched a page at a time. `ask` runs the tool and gives all that it prints."""

    def __init__(self, ask: Callable[[Sequence[str]], str]) -> None:
        self._ask = ask
        self._pages: dict[tuple[str, ...], HelpPage] = {}
        # The help text of each listed command, by its path. Trials of one tool share these.
        self.known: dict[str, str] = {}

    def page(self, *path: str) -> HelpPage:
        if path not in self._pages and len(self._pages) < MAX_PAGES:
            key = shlex.join(path)
            page = read_help(self.known[key], path) if key in self.known else self._fetch(path)
            self._pages[path] = page
            if page.usage and (not path or path[-1] in self.page(*path[:-1]).commands):
                self.known[key] = page.text
        return self._pages.get(path, HelpPage())

    def commands(self, *path: str) -> frozenset[str]:
        return frozenset() if path and self.repeats(*path) else self.page(*path).commands

    def has(self, *path: str) -> bool | None:
        """Whether a command that no page lists exists even so. None: help cannot tell."""
        page = self.page(*path)
        if rejects_command(page.text, path[-1]):
            return False
        if not self.repeats(*path):
            return bool(page.usage) or None
        # Getting the parent's page proves nothing if a real command gets that page too.
        sibling = min(self.page(*path[:-1]).commands - {"help"}, default="")
        return False if len(path) > 1 or not self.repeats(sibling) else None

    def repeats(self, *path: str) -> bool:
        """Whether asking for its help only gives its parent's."""
        page = self.page(*path)
        parent = self.page(*path[:-1])
        return (page.usage or page.text) == (parent.usage or parent.text)

    def _fetch(self, path: tuple[str, ...]) -> HelpPage:
        page = read_help(self._ask([*path, "--help"]), path)
        if page.usage:
            return page
        short = read_help(self._ask([*path, "-h"]), path)  # git's --help is a manual page
        return short if short.usage or (short.commands and not page.commands) else page


def rejects_command(message: str, word: str) -> bool:
    """Whether the tool's message says that the word is not one of its commands."""
    return _complains(_NO_COMMAND, message, word)


def rejects_flag(message: str, word: str) -> bool:
    """Whether the tool's message says that it does not take this flag or argument."""
    return _complains(_NO_FLAG, message, word)


def _complains(pattern: re.Pattern[str], text: str, word: str) -> bool:
    for line in text.splitlines():
        # What follows a complaint often names the real commands or flags.
        line = re.split(r"\(choose from|did you mean|maybe you meant|\. see ", line, flags=re.I)[0]
        if (found := pattern.search(line)) and _names(line, found, word):
            return True
    return False


def _names(line: str, complaint: re.Match[str], word: str) -> bool:
    """Whether the complaint in this line is about the word."""
    word_comes_first = complaint[0].startswith("is ")  # as in "'x' is not a git command"
    rest = line[: complaint.start()] if word_comes_first else line[complaint.end() :]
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
