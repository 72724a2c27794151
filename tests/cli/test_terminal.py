"""What a person sees on a terminal."""

import contextlib
import os
import pty
import re
import subprocess
import sys

from tests.support.project import clean_environment


def test_the_plan_is_printed_above_the_progress_line_and_not_into_it(project):
    screen, terminal = pty.openpty()
    command = [sys.executable, "-m", "zicato", "evolve", "--max-runs", "30"]
    environment = clean_environment() | {"TERM": "xterm", "COLUMNS": "100"}
    with subprocess.Popen(
        command, cwd=project.root, env=environment, stdout=terminal, stderr=terminal
    ) as process:
        os.close(terminal)
        seen = b""
        with contextlib.suppress(OSError):  # how Linux tells that the other end has closed
            while data := os.read(screen, 65536):
                seen += data
    os.close(screen)
    assert process.returncode == 0
    plain = re.sub(r"\x1b\[[0-9;?]*[a-zA-Z]", "", seen.decode())
    assert re.search(r"[\r\n]Epoch  ", plain)
