"""Where each type of record is in a journal, so that a reader need not parse every run."""

import contextlib
import io
import zlib
from array import array
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import orjson

from zicato.base.files import write_atomic
from zicato.workspace.records import RECORDS

UNREADABLE = ""  # stands for the type of a damaged line
SAVE_BYTES = 2**18  # of new lines before it is saved; fewer are parsed in a millisecond or two
CHECKED_BYTES = 4096  # several lines; each holds its time, so moved lines cannot match by chance
LAYOUT = 2  # seeds the checksum of the index's file, so that one of another layout is built again


class Index:
    """A cache. It is built again if its file is lost, or if the journal's lines have moved."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._clear()

    def _clear(self) -> None:
        self.offsets: dict[str, array[int]] = defaultdict(lambda: array("q"))  # by type
        self.open_runs: dict[str, int] = {}  # the offset of the start of each unfinished run
        self._size = 0  # how much of the journal it covers
        self._check = 0
        self._saved_size = 0

    def update(self, journal: BinaryIO) -> None:
        """Take in the lines that were appended since."""
        if not self._size:
            self._load()
        if _checksum(journal, self._size) != self._check:
            self._clear()
        for offset, line in whole_lines(journal, self._size):
            self._add(offset, line)
            self._size = offset + len(line)
        self._check = _checksum(journal, self._size)
        if self._size - self._saved_size >= SAVE_BYTES:
            self._save()

    def _add(self, offset: int, line: bytes) -> None:
        try:
            fields = orjson.loads(line)
            kind = str(fields["type"])
            if kind == "run_started":
                self.open_runs[str(fields["run_id"])] = offset
            elif kind == "run_finished":
                self.open_runs.pop(fields["run_id"], None)
        except (ValueError, KeyError, TypeError):
            kind = UNREADABLE
        self.offsets[kind if kind in RECORDS else UNREADABLE].append(offset)

    def _load(self) -> None:
        try:
            digest, _, data = self.path.read_bytes().partition(b"\n")
            if int(digest) != zlib.crc32(data, LAYOUT):
                return
        except (OSError, ValueError):
            return
        file = io.BytesIO(data)
        header = orjson.loads(file.readline())
        for kind, count in header["counts"].items():
            self.offsets[kind].fromfile(file, count)
        self.open_runs = header["open_runs"]
        self._size = header["size"]
        self._saved_size = header["size"]
        self._check = header["check"]

    def _save(self) -> None:
        """A checksum, a line of JSON, and then the offsets in binary, which is quicker to read."""
        header = {
            "size": self._size,
            "check": self._check,
            "open_runs": self.open_runs,
            "counts": {kind: len(offsets) for kind, offsets in self.offsets.items()},
        }
        data = b"".join([orjson.dumps(header), b"\n", *self.offsets.values()])
        with contextlib.suppress(OSError):  # a reader may have no right to write
            write_atomic(self.path, b"%d\n%s" % (zlib.crc32(data, LAYOUT), data))
        self._saved_size = self._size


def whole_lines(file: BinaryIO, start: int) -> Iterator[tuple[int, bytes]]:
    """Each line from `start` on that has its newline and is not blank, with its offset."""
    offset = file.seek(start)
    for line in file:
        if not line.endswith(b"\n"):
            return
        if not line.isspace():
            yield offset, line
        offset += len(line)


def _checksum(journal: BinaryIO, end: int) -> int:
    """Of the bytes just before `end`, which change if any earlier line is added or removed."""
    start = journal.seek(max(0, end - CHECKED_BYTES))
    return zlib.crc32(journal.read(end - start))
