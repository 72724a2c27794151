"""Finding, in a line of shell, where an agent went round the tool to its files."""

import os
import re
import shlex
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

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
class Command:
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


def commands_in(line: str) -> list[Command]:
    """Every simple command as it is written, in pipes, lists, loops and substitutions alike."""
    found: list[Command] = []
    waiting = [_PARSER.parse(line.encode(errors="replace")).root_node]
    while waiting:
        node = waiting.pop()
        waiting += reversed(node.children)
        if node.type == "command":
            parts = [*node.children_by_field_name("name"), *node.children_by_field_name("argument")]
            found += _unwrap([_word(part) for part in parts], node)
    return found


def raw_uses(commands: Sequence[Command], tool: str, allowed: Collection[str] = ()) -> list[int]:
    """The positions of the commands that read or change files without the tool.

    Looking around (`ls`, `find`), reading its manual and filtering its output are not among them.
    """
    own: set[str] = set()  # files that hold the tool's output
    uses = []
    for index, command in enumerate(commands):
        after_tool = command.piped and any(c.program == tool for c in commands[:index])
        if command.program == tool or after_tool:
            own.update(command.writes, _operands(command) if command.program == "tee" else ())
        if command.program not in (tool, *allowed) and _is_raw(command, own):
            uses.append(index)
    return uses


def _is_raw(command: Command, own: Collection[str]) -> bool:
    program, args = command.program, command.words[1:]
    if program in _DATABASES:
        return True
    if _INTERPRETER.fullmatch(program):
        inline = command.script or {"-c", "-e"} & set(args)
        return bool(inline and _OPENS_FILES.search(" ".join([*args, command.script])))
    if program in ("echo", "printf"):
        files = list(command.writes)
    elif program in _WITH_PATTERN | _ON_FILES:
        operands = _operands(command)[program in _WITH_PATTERN :]
        recursive = "grep" in program and any(re.match(r"-[a-zA-Z]*[rR]|--recur", a) for a in args)
        searches_here = recursive or (program in ("rg", "ag") and not command.piped)
        if command.given_files or (searches_here and not operands):
            return True
        files = [*operands, *command.reads, *command.writes]
    else:
        return False
    return any(file not in own and not _NOT_DATA.match(file) for file in files)


def _operands(command: Command) -> list[str]:
    program = re.sub(r"^[efg](?=grep|awk)", "", command.program)
    takes_value = _TAKES_VALUE.get(program, "").split()
    operands: list[str] = []
    words, patterns = iter(command.words[1:]), 0
    for word in words:
        if word in takes_value:
            next(words, None)
        elif word in ("--arg", "--argjson"):
            next(words, None), next(words, None)
        elif word == "-e" and program in ("grep", "sed", "rg"):
            patterns += bool(next(words, None))
        elif not word.startswith(("-", "<(")):
            operands.append(word)
    return ["pattern"] * bool(patterns) + operands


def _unwrap(words: list[str], node: Node, given_files: bool = False) -> Iterator[Command]:
    while words and (wrapper := os.path.basename(words[0])) in _WRAPPERS:
        if words[:2] == ["command", "-v"]:
            return
        given_files |= wrapper == "xargs"
        words = words[1:]
        while words and re.match(r"-|\d|\w+=", words[0]):
            words = words[1 + (words[0] in _TAKES_VALUE.get(wrapper, "").split()) :]
    if not words:
        return
    if words[0] in _SHELLS and len(words) > 2 and re.fullmatch(r"-\w*c", words[1]):
        yield from commands_in(words[2])
    elif words[0] == "find" and "-exec" in words:
        yield from _unwrap(words[words.index("-exec") + 1 :], node, given_files=True)
    else:
        yield _with_plumbing(words, node, given_files)


def _with_plumbing(words: list[str], node: Node, given_files: bool) -> Command:
    redirects, piped = node.children_by_field_name("redirect"), False
    # The grammar hangs a redirection on the whole pipeline or list, but it is the last command's.
    last = True
    while parent := node.parent:
        if parent.type == "redirected_statement":
            redirects += parent.children_by_field_name("redirect") if last else []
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
            is_input = any(child.type == "<" for child in redirect.children)
            (reads if is_input else writes).append(_word(target))
    return Command(tuple(words), piped, given_files, tuple(reads), tuple(writes), script)


def _text(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


def _word(node: Node) -> str:
    try:
        return " ".join(shlex.split(_text(node)))
    except ValueError:
        return _text(node)
