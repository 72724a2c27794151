import os

import pytest

from zicato.base.files import write_atomic, write_together


def rights(path):
    status = path.stat()
    return status.st_uid, status.st_gid, status.st_mode


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize("may_give_away", [True, False])
def test_a_file_keeps_its_owner(tmp_path, monkeypatch, may_give_away):
    def refuse(*_):
        raise PermissionError

    path = tmp_path / "prompt.md"
    path.write_text("the old and longer text")
    os.chown(path, 1234, 5678)
    path.chmod(0o660)
    before = rights(path)
    if not may_give_away:
        monkeypatch.setattr(os, "chown", refuse)
    write_together({path: b"new"})
    assert (path.read_text(), rights(path)) == ("new", before)
    assert os.listdir(tmp_path) == ["prompt.md"]


def test_a_hard_link_keeps_sharing_its_file(tmp_path):
    path = tmp_path / "prompt.md"
    path.write_text("old")
    os.link(path, tmp_path / "link.md")
    write_together({path: b"new"})
    assert (tmp_path / "link.md").read_text() == "new"


def test_a_replaced_file_keeps_its_mode_and_has_a_new_time(tmp_path):
    path = tmp_path / "prompt.md"
    path.write_text("old")
    path.chmod(0o400)
    os.utime(path, (1, 1))
    before = rights(path)
    write_atomic(path, b"")
    assert (path.read_text(), rights(path)) == ("", before)
    assert path.stat().st_mtime > 1
