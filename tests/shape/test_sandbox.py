import os
import sys
import time

from tests.shape.support import needs_sandbox
from zicato.shape.fixture import TrialFolder
from zicato.shape.sandbox import OUTPUT_KEPT, Shell
from zicato.shape.tool import locate


def soon():
    return time.monotonic() + 60


def test_the_shell_survives_whatever_is_typed(tmp_path):
    shell = Shell([], tmp_path, {"PATH": os.defpath})
    steps = [
        ("mkdir a; cd a; X=1", 0, ""),
        ("printf %s $X ${PWD##*/}", 0, "1a"),
        ("cat; read line", 1, ""),
        ("exec >/dev/null", 0, ""),
        ("echo back >&2; echo again", 0, "back\nagain\n"),
        ("sleep 600 &", 0, ""),
        ("printf '\\xff'", 0, "\ufffd"),
        ("kill %1; exit 7", 7, ""),
        ("echo new$X", 0, "new\n"),
    ]
    assert [(line, *shell.run(line, soon())) for line, _, _ in steps] == steps
    assert shell.run("echo 'unclosed", soon()).status == 2
    assert len(shell.run("yes | head -c 5000000", soon()).output) < 3 * OUTPUT_KEPT
    assert shell.run("yes", time.monotonic() + 0.05).status is None
    shell.close()


@needs_sandbox
def test_an_installed_python_tool_runs_in_the_sandbox(tmp_path):
    (work := tmp_path / "work").mkdir()
    tool = locate(os.path.join(os.path.dirname(sys.executable), "zicato"), work)
    folder = TrialFolder(tool, root=work, tree=work, scratch=tmp_path, workdir=work, confined=True)
    assert folder.run("zicato --version", soon()).status == 0
    assert folder.run(f"ls {tool.code}/../pyproject.toml", soon()).status == 2
    folder.reset()
