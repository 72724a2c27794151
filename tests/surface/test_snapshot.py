import os
import subprocess

import pytest

from zicato.base.errors import InvalidInput
from zicato.surface import snapshot as module
from zicato.surface.snapshot import snapshot


def lay_out(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text("*.log\ndata/\n" if name.endswith(".gitignore") else name)


@pytest.mark.parametrize("repository", [None, ".", ".."])
def test_secrets_environments_and_ignored_files_stay_out(tmp_path, repository, monkeypatch):
    root = tmp_path / "outer" / "my project"
    kept = [".gitignore", "a.py", "p/é.md", "sub/.gitignore", "sub/b.py"]
    lay_out(root, *kept, ".env", "p/.env.local", "p/x.log", "data/big", "sub/c.log")
    lay_out(root, "env/pyvenv.cfg", "env/lib/d.py", "p/__pycache__/a.pyc", "node_modules/e.js")
    (root / "secret.txt").symlink_to(".env")
    (root / "linked env").symlink_to(root / "env")
    os.mkfifo(root / "pipe")
    for folder in filter(None, [repository, "sub"]):
        subprocess.run(["git", "init", "-q", root / folder], check=True)
    monkeypatch.setenv("GIT_DIR", str(tmp_path / "another"))
    assert list(snapshot(root, ["."])) == kept
    assert list(snapshot(root, ["**/*.py"])) == ["a.py", "sub/b.py"]
    with pytest.raises(InvalidInput, match=r"(?s)'\.env' is git-ignored.*'nope' matches no"):
        snapshot(root, [".env", "nope"])


def test_a_symlink_inside_the_project_is_read_as_its_target(tmp_path):
    lay_out(tmp_path, "shared/a.md")
    (tmp_path / "p").symlink_to("shared")
    assert snapshot(tmp_path, ["p"])["p/a.md"].data == b"shared/a.md"


@pytest.mark.parametrize("name", ["out", "out/secret", "out/*", "a"])
def test_a_symlink_may_not_lead_out_or_round(tmp_path, name):
    root = tmp_path / "project"
    lay_out(tmp_path, "outside/secret", "project/a/1", "project/b/2")
    (root / "out").symlink_to("../outside")
    (root / "a/to_b").symlink_to("../b")
    (root / "b/to_a").symlink_to("../a")
    with pytest.raises(InvalidInput, match="symlink leads out of the project or round"):
        snapshot(root, [name])


def test_too_large_a_source_is_refused_before_it_is_read(tmp_path):
    with (tmp_path / "weights").open("wb") as sparse:
        sparse.truncate(module.MAX_BYTES + 1)
    with pytest.raises(InvalidInput, match="passes the limit"):
        snapshot(tmp_path, ["."])
