"""Real programs, run through the real shell and shim, and classified from their real help."""

import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.shape.support import EXAMPLE
from zicato.shape.fixture import TrialFolder
from zicato.shape.measure import Invocation, classify, commands_in, find_fallbacks, measure
from zicato.shape.tool import ToolHelp, locate, read_help

# A line of shell, and the kind of each call that it makes; an invented one is given by its name.
CALLS = {
    "notes": [
        ("notes list", "ok"),
        ("notes list | head -1", "ok"),
        ("notes ls | cat", "ls"),
        ("notes ls 2>/dev/null || true", "ls"),
        ("notes add A && notes show 1 && notes list", "ok, show"),
        ("(cd . && notes find x); echo $(notes list)", "find, ok"),
        ("for c in list rm; do notes $c; done", "ok, rm"),
        ("echo A | xargs notes search", "ok"),
        ("bash -c 'notes grep x'", "grep"),
        ("false && notes never; echo notes bogus # notes other", ""),
        ("notes --help; notes tag -h; notes; notes --version", "help, help, help, help"),
        ("notes help", "help!"),
        ("notes show --help", "show"),
        ("notes archive 99", "failed"),
        ("notes archive 'Old doc'", "failed"),
        ("notes list extra", "failed"),
        ("notes list --tag", "failed"),
        ("notes list --json --all", "list --json + list --all"),
        ("notes search --query=x", "search --query"),
        ("notes --json", "--json"),
        ("notes list --arch", "ok"),
        ("notes search -- --json", "ok"),
        ("notes search find", "ok"),
        (f"{EXAMPLE}/bin/notes view 1", "view"),
    ],
    "git": [
        ("git init -q && git status -sb", "ok, ok"),
        ("git -C . -c a.b=c status", "ok"),
        ("git stauts", "stauts"),
        ("git -C . uncommit --soft", "uncommit"),
        ("git rev-parse --git-dir", "ok"),
        ("git cherry-pick nothing", "failed"),
        ("git log --oneline --graph nothing", "failed"),
        ("git log --since", "failed"),
        ("git checkout nothing", "failed"),
        ("git status --json", "status --json"),
        ("git commit --mesage=x", "commit --mesage"),
        ("git branch -Z", "branch -Z"),
        ("git --frobnicate status", "--frobnicate"),
        ("git remote list", "remote list"),
        ("git remote remove nothing", "failed"),
        ("git remote add --bogus a b", "remote add --bogus"),
        ("git stash list", "ok"),
        ("git stash everything", "stash everything"),
        ("git submodule fetch", "submodule fetch"),
        ("git worktree delete x", "worktree delete"),
        ("git -c alias.st=status st", "ok"),
        ("git --help; git commit -h", "help, help"),
    ],
    "pip": [
        ("pip instal x", "instal"),
        ("pip show no-such-package", "failed"),
        ("pip show --json pip", "show --json"),
        ("pip cache clear", "cache clear"),
        ("pip --timeout 5 cache dir", "ok"),
        ("pip help show", "help"),
    ],
    "cargo": [
        ("cargo compile", "compile"),
        ("cargo b", "failed"),
        ("cargo tree", "failed"),
        ("cargo rm nothing", "failed"),
        ("cargo --color never build --fast", "build --fast"),
        ("cargo new --name", "failed"),
        ("cargo report timing-chart", "report timing-chart"),
        ("cargo help; cargo build --help", "help, help"),
        ("cargo init -q --vcs none --name demo", "ok"),
    ],
    "zicato": [
        ("zicato optimise", "optimise"),
        ("zicato board show", "board show"),
        ("zicato board list --all", "board list --all"),
        ("zicato board list --workspace", "failed"),
        ("zicato board --help", "help"),
    ],
}


def program(name):
    if name == "notes":
        return str(EXAMPLE / "bin" / "notes")
    if name == "cargo" and shutil.which("rustup"):  # its proxy would pick a toolchain every time
        found = subprocess.run(["rustup", "which", "cargo"], capture_output=True, text=True)
        return found.stdout.strip()
    folders = [os.path.dirname(sys.executable), f"{sys.base_prefix}/bin", os.environ["PATH"]]
    return shutil.which(name, path=":".join(folders))


@pytest.mark.parametrize("name", CALLS)
def test_calls_of_real_tools(name, tmp_path):
    if not (path := program(name)):
        pytest.skip(f"needs {name}")
    (work := tmp_path / "work").mkdir()
    folders = {"root": work, "tree": work, "workdir": work, "scratch": tmp_path}
    folder = TrialFolder(locate(path, work), **folders, confined=False)
    folder.environment |= {"HOME": str(tmp_path / "home"), "CARGO_NET_OFFLINE": "true"}
    found = []
    seen = 0
    for line, _ in CALLS[name]:
        status, output = folder.run(line, time.monotonic() + 60)
        calls = folder.calls()[seen:]
        seen = len(folder.calls())
        result = measure([line], [f"Exit code {status}\n{output}"], calls, folder.help, name)
        commands, flags = (
            [text.removeprefix(f"{name} ") for text in texts]
            for texts in (result.invented_commands, result.invented_flags)
        )
        kinds = [
            commands.pop(0).replace("help", "help!")
            if call.kind == "invented_command"
            else " + ".join(flags)
            if call.kind == "invented_flag"
            else call.kind
            for call in result.calls
        ]
        found.append((line, ", ".join(kinds)))
    listed = folder.help.commands()
    folder.reset()
    assert found == CALLS[name]
    assert listed >= LISTED[name] and not listed & {"See", "or", "the", "object", "Example"}


LISTED = {
    "notes": {"add", "list", "search", "tag", "archive"},
    "git": {"clone", "add", "bisect", "commit", "push"},
    "pip": {"install", "cache", "help"},
    "cargo": {"build", "b", "uninstall"},
    "zicato": {"evolve", "board", "shape", "status", "apply"},
}

COBRA = {
    (): """Ships things.

Usage:
  ship [command]

Available Commands:
  crate       Work with crates, even where the description is so long that it
              wraps onto another line
  help        Help about any command

Harbour Tools:
  dock        Tie up

Flags:
  -h, --help            help for ship
  -p, --port string     where to go

Use "ship [command] --help" for more information about a command.
""",
    ("crate",): """Usage:
  ship crate [command]

Aliases:
  crate, cr

Available Commands:
  load        Load one

Global Flags:
  -p, --port string     where to go
""",
    ("crate", "load"): "Usage:\n  ship crate load NAME [flags]\n\nFlags:\n  -h, --help   help\n",
}


def cobra(args):
    path = tuple(word.replace("cr", "crate") if word == "cr" else word for word in args[:-1])
    if path and path[0] not in ("crate", "dock"):
        return f'Error: unknown command "{path[0]}" for "ship"'
    while path not in COBRA:
        path = path[:-1]
    return COBRA[path]


@pytest.mark.parametrize(
    ("line", "status", "stderr", "expected"),
    [
        ("-p crate crate load x", 0, "", "ok"),
        ("cr load x", 0, "", "ok"),
        ("crate unload", 0, "", "crate unload"),
        ("crate", 0, "", "help"),
        ("sail", 1, 'Error: unknown command "sail" for "ship"', "sail"),
        ("crate load", 1, "Error: accepts 1 arg(s), received 0\nUsage:\n  ship crate", "failed"),
        ("crate load -xz a", 1, "Error: unknown shorthand flag: 'x' in -xz", "crate load -xz"),
        ("crate load --all", 1, "Error: unknown flag: --all", "crate load --all"),
    ],
)
def test_calls_in_cobra_style(line, status, stderr, expected):
    finding = classify(Invocation(tuple(line.split()), status, stderr), ToolHelp(cobra))
    assert (" ".join(finding.invented) or finding.kind) == expected


def test_a_tool_with_one_page_of_help_is_taken_at_its_word():
    manual = ToolHelp(lambda args: "usage: t <command>\n\ncommands:\n  list   show all\n")
    assert classify(Invocation(("ls",), 0), manual).kind == "ok"
    assert classify(Invocation(("dir",), 1, "what?"), manual).invented == ("dir",)
    assert classify(Invocation(("list", "x"), 1, "what?"), manual).kind == "failed"


@pytest.mark.parametrize(
    ("text", "commands"),
    [
        (COBRA[()], "crate dock help"),
        ("usage: t [-h] {red,green} name\n\npositional arguments:\n  name   who\n", ""),
        (
            "usage: t [-h] CMD ...\n\npositional arguments:\n  CMD\n    list (ls)\n"
            "              show\n    add       put\n\noptions:\n  -h   help\n",
            "add list ls",
        ),
        ("USAGE:\n    t <SUBCOMMAND>\n\nSUBCOMMANDS:\n    go    Run [aliases: g]\n", "g go"),
        (
            "Usage:\nt get <key>\nt set <key>\n\nAll commands:\n\n    ci, ls,\n    up, x\n",
            "ci get ls set up x",
        ),
        ("USAGE\n  t <command>\n\nCORE COMMANDS\n  pr:  Pulls\n\nFLAGS\n  --help  x\n", "pr"),
        (" Usage: t COMMAND\n╭─ Commands ──╮\n│ \x1b[1mgo\x1b[0m   Run │\n╰──╯\n", "go"),
    ],
)
def test_commands_in_each_style_of_help(text, commands):
    assert sorted(read_help(text).commands) == commands.split()


@pytest.mark.parametrize(
    ("line", "programs"),
    [
        ("notes list | grep invoice | head -n 3 | awk -F: '{print $1}'", ""),
        ("notes list | grep -e a -A 2 2>/dev/null", ""),
        ("notes list > all.txt && grep a all.txt", ""),
        ("notes list | tee all.txt; wc -l all.txt", ""),
        ("grep a <(notes list)", ""),
        ("ls -la; pwd; find . -name '*.txt'; cat README.md; command -v grep", ""),
        ("echo 'grep -r a .' >&2; notes search 'cat x'", ""),
        ("notes list | python3 -c 'import sys; print(sys.stdin.read())'", ""),
        ("grep -ri invoice", "grep"),
        ("cd .notes && (rg invoice || cat *.txt)", "rg cat"),
        ("find . -type f -exec grep -l a {} +", "grep"),
        ("find . -type f | xargs -n 1 cat", "cat"),
        ("echo $(sed -n 1p .notes/1.txt)", "sed"),
        ("A=1 timeout 5 sqlite3 notes.db .tables", "sqlite3"),
        ("sh -c 'mv .notes/2.txt .notes/archive/'", "mv"),
        ("notes list && echo new >> .notes/1.txt", "echo"),
        ("awk 1 < .notes/1.txt", "awk"),
        ("cat > .notes/9.txt <<EOF\nhi\nEOF", "cat"),
        ("python3 <<EOF\nopen('.notes/1.txt')\nEOF", "python3"),
    ],
)
def test_fallbacks(line, programs):
    commands = commands_in(line)
    assert [commands[i].program for i in find_fallbacks(commands, "notes")] == programs.split()
    assert not find_fallbacks(commands, "notes", allowed=programs.split())


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    st.lists(st.sampled_from([*"|&;()<>'\"`$\\\n\0é-", "sh -c", "xargs", "find", "-exec", "ship"])),
    st.lists(st.sampled_from(["crate", "load", "-p", "--", "-", "", "help", "--x=(", "+a", "["])),
)
def test_no_command_is_too_odd_to_measure(pieces, args):
    result = measure(
        [" ".join(pieces)], [""], [Invocation(tuple(args), 1)], ToolHelp(cobra), "ship"
    )
    assert not result.first_try


def test_the_log_of_calls_never_leads_outside(tmp_path):
    (tmp_path / "secret").write_text("tool\0private\0")
    folders = dict.fromkeys(("root", "tree", "workdir", "scratch"), tmp_path)
    folder = TrialFolder(locate(program("notes"), Path()), **folders, confined=False)
    (tmp_path / "calls/order").write_text("1\n")
    (tmp_path / "calls/1.args").symlink_to(tmp_path / "secret")
    os.mkfifo(tmp_path / "calls/1.status")
    assert folder.calls() == [Invocation((), None)]
