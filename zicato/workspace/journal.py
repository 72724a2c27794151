"""Append-only JSON lines, and the folder of runs that goes with them."""

import contextlib
import mmap
import os
import re
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, cast

import orjson

from zicato.errors import ZicatoError
from zicato.events import Event, parse_event
from zicato.files import write_atomic
from zicato.workspace.records import (
    RECORDS,
    Checkpoint,
    EvolveFinished,
    EvolveStarted,
    Loss,
    Record,
    RunLabel,
)

INDEXED_BYTES = 4 << 20  # a shorter journal is scanned in a few milliseconds
_INDEX = "journal.index"
_NOT_A_RUN = rb'(?!\{"type":"run_)'


class LineFile:
    """A line counts once its newline is written, so a torn last line was never there."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._fd: int | None = None

    def append(self, fields: Any) -> None:
        if self._fd is None:
            self._fd = os.open(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT, 0o666)
            size = os.fstat(self._fd).st_size
            if size and os.pread(self._fd, 1, size - 1) != b"\n":
                os.ftruncate(self._fd, len(self.whole_lines()))
        line = orjson.dumps(fields, option=orjson.OPT_APPEND_NEWLINE)
        try:
            while line:
                line = line[os.write(self._fd, line) :]
        except OSError:
            self.close()  # opening it again drops the torn line
            raise

    def whole_lines(self) -> bytes:
        try:
            data = self.path.read_bytes()
        except FileNotFoundError:
            return b""
        return data if data.endswith(b"\n") else data[: data.rfind(b"\n") + 1]

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None


class Journal:
    """A folder with `journal.jsonl` and `runs/`. Only the holder of the lock writes to it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.file = LineFile(folder / "journal.jsonl")

    def append(self, record: Record) -> None:
        fields = record.model_dump(mode="json", exclude_none=True)
        self.file.append({"type": record.type, **fields})
        if isinstance(record, Checkpoint | EvolveFinished):
            with contextlib.suppress(OSError):  # the index only saves time
                self._write_index()

    def read(self, *types: type[Record], runs: bool = True, start: int = 0) -> Iterator[Record]:
        """Naming the types, or leaving out the runs, makes a long journal quick to read."""
        wanted = _one_of(types) if types else b"" if runs else _NOT_A_RUN
        with self._mapped() as data:
            indexed = wanted == _NOT_A_RUN and not start
            for offset, line in self._outline(data) if indexed else _lines(data, wanted, start):
                try:
                    fields = orjson.loads(line)
                    yield RECORDS[fields["type"]].model_validate(fields)
                except (ValueError, KeyError, TypeError) as error:
                    number = data[:offset].count(b"\n") + 1
                    where = f"{self.file.path}:{number}"
                    raise ZicatoError(f"{where}: damaged record: {error}") from None

    def tail(self, *also: type[Record]) -> Iterator[Record]:
        """The records from the last that sums up the spending so far, or is of these types."""
        marks: list[type[Record]] = [*also, Checkpoint, EvolveStarted]
        with self._mapped() as data:
            start, end = 0, max(0, data.rfind(b"\n"))
            for cls in marks:
                start = max(start, data.rfind(b'\n{"type":"%s"' % _name(cls), start, end) + 1)
        return self.read(start=start)

    def last(self, cls: type[Record], most: int) -> Iterator[Record]:
        """The latest records of a type, oldest first, without reading those before them."""
        with self._mapped() as data:
            start = max(0, data.rfind(b"\n"))
            for _ in range(most):
                if not (start := max(0, data.rfind(b'\n{"type":"%s"' % _name(cls), 0, start))):
                    break
        return self.read(cls, start=start and start + 1)

    def count(self, *types: type[Record]) -> int:
        with self._mapped() as data:
            return sum(1 for _ in _lines(data, _one_of(types), 0))

    def _outline(self, data: bytes) -> Iterator[tuple[int, bytes]]:
        """The lines that are not of runs: those in the index, if it fits, and then the rest."""
        known: list[tuple[int, bytes]] = []
        with contextlib.suppress(OSError, ValueError, TypeError):
            digest, spans = orjson.loads((self.folder / _INDEX).read_bytes())
            found = [(start, data[start:end]) for start, end in spans]
            known = found if _digest(found) == digest else []
        yield from known[:-1]
        yield from _lines(data, _NOT_A_RUN, known[-1][0] if known else 0)

    def _write_index(self) -> None:
        with self._mapped() as data:
            if len(data) >= INDEXED_BYTES:
                lines = list(self._outline(data))
                spans = [(start, start + len(line)) for start, line in lines]
                write_atomic(self.folder / _INDEX, orjson.dumps([_digest(lines), spans]))

    @contextlib.contextmanager
    def _mapped(self) -> Iterator[bytes]:
        if not (self.file.path.exists() and self.file.path.stat().st_size):
            yield b""
            return
        with self.file.path.open("rb") as file:
            yield cast(bytes, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))

    def run_folder(self, run: RunLabel) -> Path:
        return self.folder.joinpath("runs", run.entry_id, run.run_id)

    def event_file(self, run: RunLabel) -> LineFile:
        return LineFile(self.run_folder(run) / "events.jsonl")

    def events(self, run: RunLabel) -> list[Event]:
        lines = self.event_file(run).whole_lines().splitlines()
        return [parse_event(orjson.loads(line)) for line in lines]

    def write_events(self, run: RunLabel, events: Iterable[Event]) -> None:
        lines = [orjson.dumps(event, option=orjson.OPT_APPEND_NEWLINE) for event in events]
        write_atomic(self.event_file(run).path, b"".join(lines))

    def loss(self, run: RunLabel) -> Loss | None:
        path = self.run_folder(run) / "loss.json"
        try:
            return Loss.model_validate_json(path.read_bytes())
        except (FileNotFoundError, ValueError):  # a power cut can leave it empty
            return None

    def write_loss(self, loss: Loss) -> None:
        data = orjson.dumps(loss.model_dump(mode="json"), option=orjson.OPT_INDENT_2)
        write_atomic(self.run_folder(loss) / "loss.json", data)

    def close(self) -> None:
        self.file.close()


def _digest(lines: Iterable[tuple[int, bytes]]) -> int:
    return zlib.crc32(b"\n".join(line for _, line in lines))


def _name(cls: type[Record]) -> bytes:
    return str(cls.model_fields["type"].default).encode()


def _one_of(types: Iterable[type[Record]]) -> bytes:
    return rb'(?=\{"type": ?"(?:%s)")' % b"|".join(map(_name, types))


def _lines(data: bytes, wanted: bytes, start: int) -> Iterator[tuple[int, bytes]]:
    """Whole lines that begin as wanted. A pattern that starts at a newline is found fastest."""
    line = wanted + rb"([^\n]+)(?=\n)"
    if not start and (first := re.match(line, data)):
        yield 0, first[1]
    for found in re.compile(rb"\n" + line).finditer(data, max(0, start - 1)):
        yield found.start(1), found[1]
