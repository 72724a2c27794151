"""Running a command in a real process that has its imports behind it.

Importing zicato and the anthropic SDK takes longer than most commands under test. A fork server
does it once, and each command is a fork of that with its own folder, environment and output.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(
    ["zicato.cli", "zicato.api", "anthropic", "filelock", "git", "jinja2", "structlog"]
)


def run_forked(arguments, cwd, environment, timeout):
    with tempfile.TemporaryDirectory() as folder:
        outputs = [Path(folder, "stdout"), Path(folder, "stderr")]
        process = _FORKS.Process(target=_command, args=(arguments, cwd, environment, outputs))
        process.start()
        try:
            process.join(timeout)
        finally:
            process.kill()
            process.join()
        stdout, stderr = (path.read_text(encoding="utf-8") for path in outputs)
    return subprocess.CompletedProcess(arguments, process.exitcode, stdout, stderr)


def _command(arguments, cwd, environment, outputs):
    """What `python -m zicato` would do."""
    from zicato.cli import main

    for fd, path in enumerate(outputs, 1):
        with path.open("wb") as file:
            os.dup2(file.fileno(), fd)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    sys.dont_write_bytecode = False
    sys.path.insert(0, os.getcwd())
    sys.argv = ["zicato", *arguments]
    main()
