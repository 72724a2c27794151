"""The private git repository: a commit for each generation."""

import errno
import functools
import os
import tempfile
import time
from collections.abc import Collection
from pathlib import Path
from typing import TYPE_CHECKING

from zicato.base.errors import ZicatoError
from zicato.base.files import write_atomic
from zicato.surface.snapshot import File, Tree

if TYPE_CHECKING:
    from git import Git

TREES_KEPT = 16  # a command asks for the same few commits many times, and they never change


class Generations:
    def __init__(self, path: Path) -> None:
        self.path = path
        self._tree = functools.lru_cache(maxsize=TREES_KEPT)(self._read_tree)

    def commit(self, ref: str, files: Tree, message: str, parent: str | None = None) -> str:
        """Commit these files on top of the parent's. The user's hooks and filters play no part."""
        self._prepare()
        stream = [
            f"commit refs/heads/{ref}\nmark :1\n".encode(),
            f"committer zicato <zicato@localhost> {int(time.time())} +0000\n".encode(),
            _data(message.encode(errors="replace")),
            f"from {parent}\n".encode() if parent else b"",
        ]
        for path, file in files.items():
            mode = b"100755" if file.executable else b"100644"
            stream += [b'M %s inline "%s"\n' % (mode, _quoted(path)), _data(file.data)]
        stream.append(b"\nget-mark :1\n")
        output = self._git("fast-import", "--quiet", "--force", feed=b"".join(stream))
        return output.decode().strip()

    def of_epoch(self, epoch_id: str) -> dict[str, tuple[str, str]]:
        """Each generation's commit and that commit's parent, if any, by the generation's name."""
        if not (self.path / "HEAD").exists():
            return {}
        columns = "--format=%(refname:lstrip=3) %(objectname) %(parent)"
        listing = self._git("for-each-ref", columns, f"refs/heads/{epoch_id}/").decode()
        rows = (line.split(" ") for line in listing.splitlines())
        return {name: (commit, parent) for name, commit, parent in rows}

    def tree(self, commit: str, paths: Collection[str] | None = None) -> Tree:
        """All of a commit's files, or those of `paths` that it has."""
        return self._tree(commit, None if paths is None else frozenset(paths))

    def _read_tree(self, commit: str, paths: frozenset[str] | None) -> Tree:
        listing = self._git("ls-tree", "-rz", commit).split(b"\0")[:-1]
        rows = [row.split(b"\t", 1) for row in listing]
        rows = [row for row in rows if paths is None or os.fsdecode(row[1]) in paths]
        wanted = b"".join(about.split()[2] + b"\n" for about, _ in rows)
        blobs = self._git("cat-file", "--batch", "--buffer", feed=wanted)
        position = 0
        tree = {}
        for about, path in rows:
            start = blobs.index(b"\n", position) + 1
            end = start + int(blobs[position:start].split()[2])
            tree[os.fsdecode(path)] = File(blobs[start:end], about.startswith(b"100755"))
            position = end + 1
        return tree

    def _prepare(self) -> None:
        # Writers hold the workspace's lock, so any lock of git's was left by a killed process.
        for pattern in ("*.lock", "refs/**/*.lock", "objects/pack/tmp_*", "objects/pack/*.keep"):
            for stale in self.path.glob(pattern):
                stale.unlink()
        # Laid out by hand, since a copy of the workspace may have lost the empty folders.
        for folder in ("objects/pack", "refs/heads"):
            (self.path / folder).mkdir(parents=True, exist_ok=True)
        if not (self.path / "HEAD").exists():
            write_atomic(
                self.path / "config", b"[core]\n\tbare = true\n\tlogAllRefUpdates = false\n"
            )
            write_atomic(self.path / "HEAD", b"ref: refs/heads/main\n")

    @functools.cached_property
    def _command(self) -> "Git":
        from git import Git

        return Git(self.path.parent)

    def _git(self, *arguments: str, feed: bytes = b"") -> bytes:
        from git import CommandError

        # A git hook or CI job that calls zicato has git's variables set for another repository.
        unset = [word for name in os.environ if name.startswith("GIT_") for word in ("-u", name)]
        unconfigured = [f"GIT_CONFIG_GLOBAL={os.devnull}", "GIT_CONFIG_NOSYSTEM=1"]
        command = [
            "env",
            *unset,
            *unconfigured,
            "LC_ALL=C",
            "git",
            f"--git-dir={self.path}",
            *arguments,
        ]
        with tempfile.TemporaryFile() as source:
            source.write(feed)
            source.seek(0)
            try:
                output = self._command.execute(
                    command,
                    istream=source,
                    stdout_as_string=False,
                    strip_newline_in_stdout=False,
                )
            except CommandError as error:
                # A full disk is an OSError everywhere else, and an evolve resumes after one.
                for code in (errno.ENOSPC, errno.EDQUOT):
                    if os.strerror(code) in error.stderr:
                        raise OSError(code, os.strerror(code), str(self.path)) from None
                raise ZicatoError(f"git failed in {self.path}:{error.stderr}") from None
        return bytes(output)


def _data(content: bytes) -> bytes:
    return b"data %d\n%s\n" % (len(content), content)


def _quoted(path: str) -> bytes:
    return os.fsencode(path).replace(b"\\", b"\\\\").replace(b'"', b'\\"').replace(b"\n", b"\\n")
