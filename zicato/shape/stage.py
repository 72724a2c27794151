"""A trial's folder: its copy of the tool, the shim that logs calls of it, and a confined shell."""

import contextlib
import os
import re
import shlex
import shutil
import stat
import time
from collections.abc import Sequence
from pathlib import Path

from zicato.redact import learn_secrets, redact
from zicato.shape.classify import Call, Manual
from zicato.shape.sandbox import Sandbox
from zicato.shape.shell import Outcome, Shell
from zicato.shape.tool import Tool

HELP_SECONDS = 20
MAX_CALLS = 1000
MAX_READ = 20_000

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
_HARMLESS = re.compile(r"LANG|LANGUAGE|LC_\w+|TZ|USER|LOGNAME")
_KEY = re.compile("KEY|TOKEN|SECRET|PASS|AUTH|SESSION")  # whose value may be too short to redact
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


class Stage:
    """`tree` is the trial's copy of `root`, the battery's folder."""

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
        self.tool, self.root, self.tree, self.workdir = tool, root, tree, workdir
        self.scratch, self.confined = scratch, confined
        self.program = self.own_copy(tool.program)
        self.shims = shims = scratch / "bin"
        self._calls, home = scratch / "calls", scratch / "home"
        for folder in (self._calls, home, shims):
            folder.mkdir()
        paths = {"program": self.program, "calls": self._calls, "name": tool.name}
        shim = shims / tool.name
        shim.write_text(_SHIM.format_map({key: shlex.quote(str(p)) for key, p in paths.items()}))
        shim.chmod(0o755)
        self.sandbox = Sandbox(
            writable=[workdir, self._calls, home],
            readable=[tree, shims, *map(self.own_copy, tool.readable)],
            hidden=[Path.home(), root],
        )
        self.environment = self._environment(shims, home, strip_env, keep_env)
        self.manual = Manual(lambda args: self.ask(args).output)
        self._shell: Shell | None = None

    def own_copy(self, path: str) -> Path:
        """The tree's version of a file, which under `evolve` is the candidate's."""
        if Path(path).is_relative_to(self.root):
            copy = self.tree / Path(path).relative_to(self.root)
            if copy.exists():
                return copy
        return Path(path)

    def run(self, command: str, deadline: float) -> Outcome:
        if self._shell is None:
            boxed = self.confined and shutil.which("bwrap")
            prefix = [*self.sandbox.bubblewrap(), "--chdir", str(self.workdir)] if boxed else []
            self._shell = Shell(prefix, self.workdir, self.environment)
        return self._shell.run(command, deadline)

    def ask(self, args: Sequence[str]) -> Outcome:
        """Run the tool for zicato's own sake, so unlogged."""
        return self.run(shlex.join([str(self.program), *args]), time.monotonic() + HELP_SECONDS)

    def reset(self) -> None:
        """End every process, and forget whatever was done to the shell."""
        if self._shell:
            self._shell.close()

    def calls(self) -> list[Call]:
        """Every call of the tool so far, in the order that they began."""
        calls = []
        for name in self._read("order").split()[:MAX_CALLS]:
            args, status, stderr = (self._read(f"{name}.{p}") for p in ("args", "status", "stderr"))
            code = int(status) if re.fullmatch(r"\d{1,3}\n", status) else None
            calls.append(Call(tuple(args.removesuffix("\0").split("\0")[1:]), code, stderr))
        return calls

    def _read(self, name: str) -> str:
        """The agent can write to this folder, so nothing in it may lead outside the sandbox."""
        with contextlib.suppress(OSError, ValueError):
            flags = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
            with open(os.open(self._calls / os.path.basename(name), flags), "rb") as file:
                if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
                    return file.read(MAX_READ).decode(errors="replace")
        return ""

    def _environment(
        self, shims: Path, home: Path, strip_env: Sequence[str], keep_env: Sequence[str]
    ) -> dict[str, str]:
        """Only what is known to be harmless: a key can go by any name."""
        learn_secrets(os.environ, {})
        own = re.sub(r"\W", "_", self.tool.name).upper() + "_"
        kept = {
            name: value
            for name, value in os.environ.items()
            if _HARMLESS.fullmatch(name)
            or (name.startswith(own) and not _KEY.search(name) and redact(value) == value)
        }
        rest = _SYSTEM_PATH if self.confined else os.environ.get("PATH", _SYSTEM_PATH)
        path = filter(None, [str(shims), os.path.dirname(self.tool.interpreter), rest])
        kept |= {"PATH": os.pathsep.join(path), "TERM": "dumb", "PAGER": "cat"}
        kept["HOME"] = str(home if self.confined else Path.home())
        if self.tool.code and (code := self.own_copy(self.tool.code)) != Path(self.tool.code):
            kept["PYTHONPATH"] = str(code.parent)  # ahead of an editable install
        kept |= {name: os.environ[name] for name in keep_env if name in os.environ}
        return {name: value for name, value in kept.items() if name not in strip_env}
