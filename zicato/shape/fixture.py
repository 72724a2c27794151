"""The files that a trial works in: its copy of the battery's folder, the tool, and the fixture."""

import contextlib
import hashlib
import os
import re
import shlex
import shutil
import stat
import subprocess
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from zicato.base.errors import InvalidInput
from zicato.base.redact import learn_secrets, redact
from zicato.base.text import one_line
from zicato.contract.project import OWN_FILES
from zicato.runner.processes.trees import SlotTree
from zicato.shape.battery import Battery, TrialSettings, digest
from zicato.shape.measure import Invocation
from zicato.shape.sandbox import MESSAGE_LENGTH, Sandbox, Shell, ShellResult, last_words
from zicato.shape.tool import Tool, ToolHelp, full_path
from zicato.surface.snapshot import Tree, snapshot

HELP_SECONDS = 20  # for one `--help`; enough for a JVM's cold start
# The agent can write to the log of calls, so only this much of it is read.
MAX_CALLS = 1000
MAX_LOG_BYTES = 20_000  # of each file
CANNOT_START = (126, 127)  # a shell's statuses for "not executable" and "not found"

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
_HARMLESS = re.compile(r"LANG|LANGUAGE|LC_\w+|TZ|USER|LOGNAME")
# Variables with such names are never passed on, even if their values do not look like keys.
_KEY = re.compile("KEY|TOKEN|SECRET|PASS|AUTH|SESSION")
# Pipes and `|| true` hide the tool's status from the shell tool, so each call reports its own.
_SHIM = """\
#!/bin/sh
[ -z "$ZICATO_IN_TOOL" ] || exec {program} "$@"
call={calls}/$$
while [ -e "$call.args" ]; do call="$call+"; done
printf '%s\\0' {name} "$@" >"$call.args"
echo "${{call##*/}}" >>{calls}/order
ZICATO_IN_TOOL=1 {program} "$@" 2>"$call.stderr"
status=$?
echo $status >"$call.status"
[ ! -s "$call.stderr" ] || cat "$call.stderr" >&2
exit $status
"""
_PRIVATE = shutil.ignore_patterns(".zicato", ".env", ".env.*")
_BUILD_FOLDERS = ("target", "build", "dist", "node_modules", ".venv")
# Checkpoints, reports and batteries. They hold the tasks' criteria, or earlier agents' answers.
_OUR_OUTPUT = re.compile(
    rb'\s*(\{\s*"section":|\{\s*"subject":.*"run_timestamp":|# Agent shape)|.*^\[\[tasks\.',
    re.S | re.M,
)
_LOOSE_NOTES = re.compile(r"[^/]+\.(jsonl?|md|txt|log|out|toml|html)")


class Unmeasurable(Exception):
    """The trial says nothing about the tool, and waiting would not help."""


class TrialFolder:
    """A trial's copy of the tool, a shim that logs each call of it, and a confined shell.

    `tree` is the trial's copy of `root`, the battery's folder.
    """

    def __init__(
        self,
        tool: Tool,
        *,
        root: Path,
        tree: Path,
        scratch: Path,
        workdir: Path,
        confined: bool,
        strip_env: Sequence[str] = (),
        keep_env: Sequence[str] = (),
    ) -> None:
        self.tool = tool
        self.root = root
        self.tree = tree
        self.workdir = workdir
        self.scratch = scratch
        self.confined = confined
        self.program = self.own_copy(tool.program)
        self.shims = scratch / "bin"
        self.call_log = scratch / "calls"
        home = scratch / "home"
        for made in (self.call_log, home, self.shims):
            made.mkdir()
        paths = {"program": self.program, "calls": self.call_log, "name": tool.name}
        shim = self.shims / tool.name
        shim.write_text(_SHIM.format_map({key: shlex.quote(str(p)) for key, p in paths.items()}))
        shim.chmod(0o755)
        self.sandbox = Sandbox(
            writable=[workdir, self.call_log, home],
            readable=[tree, self.shims, *map(self.own_copy, tool.readable)],
            hidden=[Path.home(), root],
        )
        self.environment = self._environment(home, strip_env, keep_env)
        self.help = ToolHelp(lambda args: self.ask(args).output)
        self._shell: Shell | None = None

    def own_copy(self, path: str) -> Path:
        """The tree's version of a file, which under `evolve` is the candidate's."""
        if Path(path).is_relative_to(self.root):
            copy = self.tree / Path(path).relative_to(self.root)
            if copy.exists():
                return copy
        return Path(path)

    def run(self, command: str, deadline: float) -> ShellResult:
        if self._shell is None:
            boxed = self.confined and shutil.which("bwrap")
            prefix = [*self.sandbox.bubblewrap(), "--chdir", str(self.workdir)] if boxed else []
            self._shell = Shell(prefix, self.workdir, self.environment)
        return self._shell.run(command, deadline)

    def ask(self, args: Sequence[str]) -> ShellResult:
        """Run the tool without the shim, so that the call is not counted as the agent's."""
        return self.run(shlex.join([str(self.program), *args]), time.monotonic() + HELP_SECONDS)

    def reset(self) -> None:
        """End every process, and forget whatever was done to the shell."""
        if self._shell:
            self._shell.close()

    def calls(self) -> list[Invocation]:
        """Every call of the tool so far, in the order that they began."""
        calls = []
        for name in self._read("order").split()[:MAX_CALLS]:
            words = self._read(f"{name}.args").removesuffix("\0").split("\0")
            status = self._read(f"{name}.status")
            code = int(status) if re.fullmatch(r"\d{1,3}\n", status) else None
            calls.append(Invocation(tuple(words[1:]), code, self._read(f"{name}.stderr")))
        return calls

    def _read(self, name: str) -> str:
        """The agent can write to this folder, so nothing in it may lead outside the sandbox."""
        with contextlib.suppress(OSError, ValueError):
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(self.call_log / os.path.basename(name), flags), "rb") as file:
                if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    return file.read(MAX_LOG_BYTES).decode(errors="replace")
        return ""

    def _environment(
        self, home: Path, strip_env: Sequence[str], keep_env: Sequence[str]
    ) -> dict[str, str]:
        """Only what is known to be harmless: a key can go by any name."""
        learn_secrets(os.environ, {})
        prefix = re.sub(r"\W", "_", self.tool.name).upper() + "_"
        kept = {
            name: value
            for name, value in os.environ.items()
            if _HARMLESS.fullmatch(name)
            or (name.startswith(prefix) and not _KEY.search(name) and redact(value) == value)
        }
        rest = _SYSTEM_PATH if self.confined else os.environ.get("PATH", _SYSTEM_PATH)
        path = filter(None, [str(self.shims), os.path.dirname(self.tool.interpreter), rest])
        kept |= {"PATH": os.pathsep.join(path), "TERM": "dumb", "PAGER": "cat"}
        kept["HOME"] = str(home if self.confined else Path.home())
        if self.tool.code and (code := self.own_copy(self.tool.code)) != Path(self.tool.code):
            kept["PYTHONPATH"] = str(code.parent)  # ahead of an editable install
        kept |= {name: os.environ[name] for name in keep_env if name in os.environ}
        return {name: value for name, value in kept.items() if name not in strip_env}


def private_workdir(settings: TrialSettings, root: Path, tree: Path, scratch: Path) -> Path:
    """Where this trial's agent starts."""
    if _is_private(settings, root):
        return tree / full_path(settings.workdir, root).relative_to(root)
    return scratch / "work"


@contextlib.contextmanager
def fixture(settings: TrialSettings, folder: TrialFolder, warnings: list[str]) -> Iterator[None]:
    """Runs the setup, and afterwards the cleanup. They are the user's own code, so unconfined."""
    named = full_path(settings.workdir, folder.root)
    private = _is_private(settings, folder.root)
    if not private and Path.home().is_relative_to(named):
        raise Unmeasurable(f"fixture.workdir is {named}, which holds your home; name another")
    made = folder.workdir if private else named
    if private and named != folder.root and named.is_dir():
        _fill_in(named, made)  # the copy has no git-ignored files, and no .git
    _link_build_folders(folder)
    # A workdir at a fixed place serves one setup at a time, and each trial takes a copy.
    lock_file = f"{tempfile.gettempdir()}/zicato-fixture-{os.getuid()}-{digest(str(named))}.lock"
    lock = contextlib.nullcontext() if private else FileLock(lock_file)
    try:
        with lock:
            if fault := _run_script(settings.setup, settings, folder, made):
                raise Unmeasurable(f"the setup failed: {fault}")
            if not made.is_dir():
                raise Unmeasurable(f"the setup failed: it left no folder {settings.workdir}")
            if not private:
                _fill_in(made, folder.workdir)
        yield
    finally:
        folder.reset()
        with lock:
            if fault := _run_script(settings.cleanup, settings, folder, made):
                warnings.append(f"the cleanup failed: {fault}")


def _is_private(settings: TrialSettings, root: Path) -> bool:
    """Whether the setup, run in a copy of the battery's folder, makes its workdir there."""
    relative = not settings.workdir.startswith(("/", "~", "$"))
    return relative and full_path(settings.workdir, root).is_relative_to(root)


def _fill_in(source: Path, target: Path) -> None:
    """Copy what the target lacks, but for private files."""

    def unwanted(folder: str, names: list[str]) -> set[str]:
        there = target / os.path.relpath(folder, source)
        merged = {entry.name for entry in os.scandir(folder) if entry.is_dir(follow_symlinks=False)}
        present = {name for name in names if os.path.lexists(there / name)}
        return _PRIVATE(folder, names) | (present - merged)

    shutil.copytree(source, target, symlinks=True, ignore=unwanted, dirs_exist_ok=True)


def _link_build_folders(folder: TrialFolder) -> None:
    """Let the setup reach build folders. The links lead nowhere inside the sandbox."""
    for name in _BUILD_FOLDERS:
        link = folder.tree / name
        on_the_way = folder.workdir.is_relative_to(link) or folder.workdir == folder.tree
        if (folder.root / name).is_dir() and not on_the_way and not os.path.lexists(link):
            link.symlink_to(folder.root / name)


def _run_script(command: str, settings: TrialSettings, folder: TrialFolder, workdir: Path) -> str:
    """Returns what went wrong, if anything did."""
    if not (command := command.strip()):
        return ""
    cwd = folder.tree if _is_private(settings, folder.root) else folder.root
    if not os.path.isabs(command) and os.path.isfile(cwd / command.split()[0]):
        command = f"./{command}"
    environment = {
        name: value for name, value in os.environ.items() if name not in settings.strip_env
    }
    path = [folder.program.parent, os.path.dirname(folder.tool.interpreter), os.environ["PATH"]]
    environment["PATH"] = os.pathsep.join(map(str, filter(None, path)))
    environment["ZICATO_WORKDIR"] = str(workdir)
    with tempfile.TemporaryFile() as output:  # not a pipe, which a server would hold open
        try:
            status = subprocess.call(
                ["/bin/sh", "-c", command],
                cwd=cwd,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                timeout=settings.fixture_seconds,
            )
        except subprocess.TimeoutExpired:
            return f"still running after {settings.fixture_seconds:g} s (fixture.timeout_seconds)"
        said = last_words(output) or "no output"
    return f"exit {status}: {said}" if status else ""


@dataclass(frozen=True)
class BatteryFiles:
    """The tool and the files around it, read once for all of a battery's trials."""

    battery: Battery
    tool: Tool
    tree: Tree

    @contextlib.contextmanager
    def without_fixture(self, confined: bool) -> Iterator[TrialFolder]:
        """The tool as a trial would meet it, but in an empty workdir."""
        with tempfile.TemporaryDirectory(prefix="zicato-") as name:
            scratch = Path(name).resolve()
            SlotTree(scratch / "tree", self.tree).sync({})
            (scratch / "work").mkdir()
            folder = TrialFolder(
                self.tool,
                root=self.battery.root,
                tree=scratch / "tree",
                scratch=scratch,
                workdir=scratch / "work",
                confined=confined,
                strip_env=self.battery.config.fixture.strip_env,
                keep_env=self.battery.config.fixture.keep_env,
            )
            try:
                _require_tool_starts(folder)
                yield folder
            finally:
                folder.reset()

    def tool_digest(self, folder: TrialFolder) -> str:
        """Changes with the tool, its help, its skill file or the fixture's files."""
        unused = self._unused_notes()
        files = {name: _hash(file.data) for name, file in self.tree.items() if name not in unused}
        outside = [Path(self.tool.program)]
        if skill := self.battery.config.subject.skill:
            outside.append(full_path(skill, self.battery.root))
        if self.tool.code:
            code = Path(self.tool.code)
            outside += sorted(code.rglob("*")) if code.is_dir() else [code]
        contents = [_hash(p.read_bytes()) for p in outside if p.is_file() and p.suffix != ".pyc"]
        said = folder.help.page().text + folder.ask(["--version"]).output
        return digest(files, contents, said.replace(str(folder.scratch), ""))

    def _unused_notes(self) -> set[str]:
        """Logs and notes beside the battery that nothing names. Saving one changes no trial."""
        config = self.battery.config
        if full_path(config.fixture.workdir, self.battery.root) == self.battery.root:
            return set()  # the agent works among them
        loose = {name for name in self.tree if _LOOSE_NOTES.fullmatch(name)}
        texts = [f"{config.fixture.setup} {config.subject.skill}".encode()]
        texts += [file.data for name, file in self.tree.items() if name not in loose]
        return {name for name in loose if not any(os.fsencode(name) in text for text in texts)}


def read_files(battery: Battery, leave_out: Iterable[Path] = ()) -> BatteryFiles:
    root = battery.root
    subject = battery.config.subject
    tool = battery.tool()
    if subject.skill and not full_path(subject.skill, root).is_file():
        raise InvalidInput(f"{battery.path.name}: subject.skill: there is no file {subject.skill}")
    if Path.home().resolve().is_relative_to(root) and "." in battery.config.fixture.files:
        raise InvalidInput(
            f"each trial gets a copy of {root}, and that holds your home; move "
            f"{battery.path.name} to a folder of its own, or list what to copy in fixture.files"
        )
    skipped = [battery.path, *(root / name for name in OWN_FILES), *map(Path.resolve, leave_out)]
    try:
        tree = snapshot(root, battery.config.fixture.files, skipped)
    except InvalidInput as error:
        problem = re.sub(r"^zicato.toml: harness\S* |; read data .*", "", str(error))
        problem = problem.replace("harness.source", "fixture.files")
        raise InvalidInput(
            f"{battery.path.name}: fixture.files, which lists what each trial gets a copy of: "
            + problem
        ) from None
    kept = {
        name: file
        for name, file in tree.items()
        if not (name.endswith((".json", ".jsonl", ".md", ".toml")) and _OUR_OUTPUT.match(file.data))
    }
    return BatteryFiles(battery, tool, kept)


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def _require_tool_starts(folder: TrialFolder) -> None:
    """Otherwise every trial would be paid for, and scored as the agent's failure."""
    status, output = folder.ask(["--help"])
    crashed = status and re.search(r"Traceback \(most|Cannot find module|rustup", output)
    if status is not None and status not in CANNOT_START and not crashed:
        return
    problem = f"`{folder.tool.program} --help` does not run"
    said = one_line(output[-MESSAGE_LENGTH:], MESSAGE_LENGTH) or "it never finished"
    if folder.confined:
        advice = "list the folders that it needs in subject.readable"
        raise InvalidInput(f"{problem} in the sandbox: {said}; {advice}")
    raise InvalidInput(f"{problem}: {said}")
