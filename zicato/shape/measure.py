"""What a trial's commands show: invented calls of the tool, and fallbacks to its files."""

import os
import re
import shlex
import signal
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from zicato.base.text import one_line
from zicato.shape.records import CallKind, LoggedCall, Measurements
from zicato.shape.tool import HelpPage, ToolHelp, rejects_command, rejects_flag

BROKEN_PIPE = 128 + signal.SIGPIPE  # the exit status, as a shell reports it
FALLBACK_SHOWN = 200  # characters: enough to recognise the command in a report

_FLAG_WORD = re.compile(r"--?[A-Za-z][^\s=]*")
_HELP = ("--help", "-h")
_VERSION = ("--version", "version")

_PARSER = Parser(Language(tree_sitter_bash.language()))

_DATABASES = {"sqlite", "sqlite3", "psql", "mysql", "duckdb", "redis-cli", "mongosh"}
_WITH_PATTERN = {"grep", "egrep", "fgrep", "rg", "ag", "awk", "gawk", "sed", "jq", "yq"}
_ON_FILES = {"cat", "head", "tail", "less", "more", "strings", "cut", "sort", "wc", "nl", "tac"}
_ON_FILES |= {"mv", "cp", "rm", "tee", "touch", "truncate"}
_INTERPRETER = re.compile(r"python[\d.]*|node|perl|ruby")
_OPENS_FILES = re.compile(r"\bopen\b|glob|Path\(|listdir|walk\(|sqlite|File|shutil")
_WRAPPERS = {"env", "time", "timeout", "sudo", "nice", "nohup", "command", "exec", "xargs"}
_SHELLS = {"sh", "bash", "zsh", "dash"}
_TAKES_VALUE = {  # the options whose value would otherwise pass for a file
    "grep": "-A -B -C -m --include --exclude",
    "rg": "-A -B -C -m -g -t",
    "awk": "-F -v",
    "head": "-n -c",
    "tail": "-n -c",
    "cut": "-d -f -c",
    "sort": "-k -t",
    "xargs": "-I -n -P -d",
}
_NOT_DATA = re.compile(
    r"/dev/|/tmp/[^/]*$|\$\{?TMPDIR|-$|(.*/)?(README|SKILL|AGENTS|CLAUDE)(\.\w+)?$"
)


@dataclass(frozen=True)
class Invocation:
    """One execution of the tool."""

    args: tuple[str, ...]
    status: int | None  # None: it was still running when the trial ended
    stderr: str = ""

    @property
    def worked(self) -> bool:
        # In `tool list | head -1` the tool did nothing wrong.
        return self.status in (0, BROKEN_PIPE) or "BrokenPipeError" in self.stderr


@dataclass(frozen=True)
class ShellCommand:
    """A simple command, with wrappers such as `xargs` and `sh -c` taken off."""

    words: tuple[str, ...]
    piped: bool = False
    given_files: bool = False  # by xargs or find
    reads: tuple[str, ...] = ()
    writes: tuple[str, ...] = ()
    script: str = ""  # a here-document

    @property
    def program(self) -> str:
        return os.path.basename(self.words[0])


def measure(
    lines: Sequence[str],
    outputs: Sequence[str],
    logged: Sequence[Invocation],
    tool_help: ToolHelp,
    tool: str,
    allowed: Collection[str] = (),
) -> Measurements:
    """From the agent's lines of shell, their outputs, and the calls that the shim logged."""
    commands: list[ShellCommand] = []
    calls = list(logged)
    for line, output in zip(lines, outputs, strict=True):
        for command in commands_in(line):
            if command.program == tool and (call := _unlogged(command, output, logged)):
                calls.insert(_times_called(tool, commands), call)
            commands.append(command)
    classified = [classify(call, tool_help) for call in calls]
    fallbacks = find_fallbacks(commands, tool, allowed)

    # The first try is the first call that is not for help, unless a fallback comes before it.
    early = classified[: _times_called(tool, commands[: fallbacks[0]])] if fallbacks else classified
    first_try = next((call.kind for call in early if call.kind != "help"), None)

    def invented(kind: CallKind) -> list[str]:
        names = (name for call in classified if call.kind == kind for name in call.invented)
        return [one_line(f"{tool} {name}") for name in names]

    return Measurements(
        calls=[
            LoggedCall(args=list(call.args), status=call.status, kind=found.kind)
            for call, found in zip(calls, classified, strict=True)
        ],
        first_try=first_try == "ok",
        invented_commands=invented("invented_command"),
        invented_flags=invented("invented_flag"),
        fallbacks=[one_line(shlex.join(commands[i].words), FALLBACK_SHOWN) for i in fallbacks],
    )


def _times_called(tool: str, commands: Sequence[ShellCommand]) -> int:
    return sum(command.program == tool for command in commands)


def _unlogged(
    command: ShellCommand, output: str, logged: Sequence[Invocation]
) -> Invocation | None:
    """A call by the tool's full path misses the shim, and only its line's result is known."""
    args = command.words[1:]
    if "/" not in command.words[0] or any(call.args == args for call in logged):
        return None
    failed = re.match(r"Exit code (\d+)", output)
    return Invocation(args, int(failed[1]) if failed else 0, output if failed else "")


@dataclass(frozen=True)
class Classification:
    kind: CallKind
    invented: tuple[str, ...] = ()  # each with the subcommands that lead to it


@dataclass(frozen=True)
class _ParsedCall:
    path: tuple[str, ...]  # its subcommands
    flags: Mapping[str, tuple[str, ...]]  # each with the subcommands that came before it
    wants_help: bool
    unknown: str = ""  # the word that stands where a subcommand should


def classify(call: Invocation, tool_help: ToolHelp) -> Classification:
    """Whether a call was real, going by its exit status, its error message and the tool's help.

    Help alone cannot say: git lists a fraction of its commands and flags. Nor can the exit status:
    a real command fails on a bad argument, and cobra exits 0 on an unknown nested command.
    """
    parsed = _parse_call(call, tool_help)
    if parsed.unknown:
        return Classification("invented_command", (" ".join([*parsed.path, parsed.unknown]),))
    if flags := _invented_flags(call, parsed, tool_help):
        return Classification(
            "invented_flag", tuple(" ".join([*parsed.flags[f], f]) for f in flags)
        )
    # A bare call of a group prints its usage, whatever status it then exits with.
    bare = call.args == parsed.path and tool_help.page(*parsed.path).needs_command
    if parsed.wants_help or bare or (len(call.args) == 1 and call.args[0] in _VERSION):
        return Classification("help")
    return Classification("ok" if call.worked else "failed")


def _parse_call(call: Invocation, tool_help: ToolHelp) -> _ParsedCall:
    path: tuple[str, ...] = ()
    flags: dict[str, tuple[str, ...]] = {}
    wants_help = False
    descending = True  # whether the next plain word may still be a subcommand
    unlisted = ""  # the latest flag, if the help does not list it
    words = iter(call.args)
    for word in words:
        if word == "--":
            break
        if flag := _FLAG_WORD.fullmatch(word.partition("=")[0]):
            flags[flag[0]] = path
            takes_value = word in tool_help.page(*path).valued
            wants_help |= word in _HELP and not takes_value
            unlisted = "" if "=" in word or word in tool_help.page(*path).flags else word
            if takes_value:
                next(words, None)
        elif not descending or word.startswith(("+", "-")):  # as in cargo +nightly
            continue
        elif word == "help" and not path and not rejects_command(call.stderr, word):
            wants_help = True
        elif word in tool_help.commands(*path) and not rejects_command(call.stderr, word):
            path += (word,)
        elif path and not tool_help.commands(*path):
            descending = False
        elif unlisted and _unlisted_value(call, unlisted, word):
            unlisted = ""
        elif _is_invented(call, tool_help, path, word):
            return _ParsedCall(path, flags, wants_help, word)
        elif tool_help.commands(*path) and tool_help.has(*path, word):
            path += (word,)
        else:
            descending = False
    return _ParsedCall(path, flags, wants_help)


def _unlisted_value(call: Invocation, flag: str, word: str) -> bool:
    """Whether a word after a flag that help does not know is best read as that flag's value."""
    return rejects_flag(call.stderr, flag) and not rejects_command(call.stderr, word)


def _is_invented(call: Invocation, tool_help: ToolHelp, path: tuple[str, ...], word: str) -> bool:
    if rejects_command(call.stderr, word):
        # argparse words a bad value among an argument's choices in the same way.
        return bool(tool_help.commands(*path)) or "choice" not in call.stderr
    if not tool_help.commands(*path):
        return False
    exists = tool_help.has(*path, word)
    page = tool_help.page(*path)
    if call.worked:
        return exists is False and page.needs_command and tool_help.repeats(*path, word)
    # A tool that complains on stdout does so when it is asked for the word's help, too.
    if rejects_command(tool_help.page(*path, word).text, word):
        return True
    only_usage = call.stderr.strip() == page.text
    refused = page.needs_command or only_usage or rejects_flag(call.stderr, word)
    return refused and not exists


def _invented_flags(call: Invocation, parsed: _ParsedCall, tool_help: ToolHelp) -> list[str]:
    if call.worked or call.status is None:
        return []
    page = tool_help.page(*parsed.path)
    unlisted = [f for f, path in parsed.flags.items() if not _listed(f, tool_help.page(*path))]
    if named := [flag for flag in unlisted if rejects_flag(call.stderr, flag)]:
        return named
    # argparse reports a missing argument before an unknown flag. A page that lists even --help
    # can be trusted to list every flag.
    if "--help" in page.flags and re.search(r"^usage:", call.stderr, re.I | re.M):
        above = [tool_help.page(*parsed.path[:depth]) for depth in range(len(parsed.path))]
        return [flag for flag in unlisted if not any(_listed(flag, outer) for outer in above)]
    return []


def _listed(flag: str, page: HelpPage) -> bool:
    if flag in page.flags or flag.startswith("--"):
        return flag in page.flags
    # It is a short flag with its value attached, as in -n5, or a cluster, as in -la.
    return flag[:2] in page.valued or all(f"-{letter}" in page.flags for letter in flag[1:])


def commands_in(line: str) -> list[ShellCommand]:
    """Every simple command as it is written, in pipes, lists, loops and substitutions alike."""
    found: list[ShellCommand] = []
    waiting = [_PARSER.parse(line.encode(errors="replace")).root_node]
    while waiting:
        node = waiting.pop()
        waiting += reversed(node.children)
        if node.type == "command":
            parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
            found += _unwrap([_word(part) for part in parts], node)
    return found


def find_fallbacks(
    commands: Sequence[ShellCommand], tool: str, allowed: Collection[str] = ()
) -> list[int]:
    """The positions of the commands that read or change files without the tool.

    Looking around (`ls`, `find`), reading its manual and filtering its output are not among them.
    """
    tool_output: set[str] = set()  # files that hold the tool's output
    uses = []
    for index, command in enumerate(commands):
        after_tool = command.piped and any(c.program == tool for c in commands[:index])
        if command.program == tool or after_tool:
            tool_output.update(command.writes)
            if command.program == "tee":
                tool_output.update(_operands(command))
        if command.program not in (tool, *allowed) and _touches_files(command, tool_output):
            uses.append(index)
    return uses


def _touches_files(command: ShellCommand, tool_output: Collection[str]) -> bool:
    program = command.program
    args = command.words[1:]
    if program in _DATABASES:
        return True
    if _INTERPRETER.fullmatch(program):
        inline = command.script or {"-c", "-e"} & set(args)
        return bool(inline and _OPENS_FILES.search(" ".join([*args, command.script])))
    if program in ("echo", "printf"):
        files = list(command.writes)
    elif program in _WITH_PATTERN | _ON_FILES:
        operands = _operands(command)
        recursive = "grep" in program and any(re.match(r"-[a-zA-Z]*[rR]|--recur", a) for a in args)
        searches_here = recursive or (program in ("rg", "ag") and not command.piped)
        if command.given_files or (searches_here and not operands):
            return True
        files = [*operands, *command.reads, *command.writes]
    else:
        return False
    return any(file not in tool_output and not _NOT_DATA.match(file) for file in files)


def _operands(command: ShellCommand) -> list[str]:
    """The files that it names: not its options, their values or its pattern."""
    program = re.sub(r"^[efg](?=grep|awk)", "", command.program)
    takes_value = _TAKES_VALUE.get(program, "").split()
    operands: list[str] = []
    words = iter(command.words[1:])
    pattern_comes_first = command.program in _WITH_PATTERN
    for word in words:
        if word in takes_value:
            next(words, None)
        elif word in ("--arg", "--argjson"):  # jq's, which take a name and a value
            next(words, None)
            next(words, None)
        elif word == "-e" and program in ("grep", "sed", "rg"):
            if next(words, None):
                pattern_comes_first = False
        elif not word.startswith(("-", "<(")):
            operands.append(word)
    return operands[1:] if pattern_comes_first else operands


def _unwrap(words: list[str], node: Node, given_files: bool = False) -> Iterator[ShellCommand]:
    while words and (wrapper := os.path.basename(words[0])) in _WRAPPERS:
        if words[:2] == ["command", "-v"]:
            return
        given_files |= wrapper == "xargs"
        words = words[1:]
        while words and re.match(r"-|\d|\w+=", words[0]):
            takes_value = words[0] in _TAKES_VALUE.get(wrapper, "").split()
            words = words[2:] if takes_value else words[1:]
    if not words:
        return
    if words[0] in _SHELLS and len(words) > 2 and re.fullmatch(r"-\w*c", words[1]):
        yield from commands_in(words[2])
    elif words[0] == "find" and "-exec" in words:
        yield from _unwrap(words[words.index("-exec") + 1 :], node, given_files=True)
    else:
        yield _with_redirections(words, node, given_files)


def _with_redirections(words: list[str], node: Node, given_files: bool) -> ShellCommand:
    redirects = node.children_by_field_name("redirect")
    piped = False
    # The grammar hangs a redirection on the whole pipeline or list, but it is the last command's.
    last = True
    while parent := node.parent:
        if parent.type == "redirected_statement":
            if last:
                redirects += parent.children_by_field_name("redirect")
        elif parent.type in ("pipeline", "list"):
            last &= node.next_named_sibling is None
            piped |= parent.type == "pipeline" and node.prev_sibling is not None
        else:
            break
        node = parent
    reads: list[str] = []
    writes: list[str] = []
    script = ""
    for redirect in [*redirects, *(inner for outer in redirects for inner in outer.children)]:
        target = redirect.child_by_field_name("destination")
        if redirect.type == "heredoc_body":
            script = _text(redirect)
        elif target and target.type not in ("number", "process_substitution"):
            if any(child.type == "<" for child in redirect.children):
                reads.append(_word(target))
            else:
                writes.append(_word(target))
    return ShellCommand(tuple(words), piped, given_files, tuple(reads), tuple(writes), script)


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _word(node: Node) -> str:
    try:
        return " ".join(shlex.split(_text(node)))
    except ValueError:
        return _text(node)
