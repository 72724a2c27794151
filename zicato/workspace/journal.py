"""Append-only JSON lines, and the folder of runs that goes with them."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import orjson

from zicato.errors import ZicatoError
from zicato.events import Event, parse_event
from zicato.files import write_atomic
from zicato.redact import redact
from zicato.workspace.records import RECORDS, Loss, Record, RunLabel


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

    def read(self, *, runs: bool = True) -> Iterator[Record]:
        """Leaving out the runs makes a long journal quick to read."""
        data = self.file.whole_lines()
        pattern = rb"\n([^\n]+)" if runs else rb'\n(?!\{"type":"run_)([^\n]+)'
        for found in re.finditer(pattern, b"\n" + data):
            try:
                fields = orjson.loads(found[1])
                yield RECORDS[fields["type"]].model_validate(fields)
            except (ValueError, KeyError, TypeError) as error:
                line = data.count(b"\n", 0, found.start()) + 1
                raise ZicatoError(f"{self.file.path}:{line}: damaged record: {error}") from None

    def run_folder(self, run: RunLabel) -> Path:
        return self.folder / "runs" / run.entry_id / run.run_id

    def event_file(self, run: RunLabel) -> LineFile:
        return LineFile(self.run_folder(run) / "events.jsonl")

    def events(self, run: RunLabel) -> list[Event]:
        lines = self.event_file(run).whole_lines().splitlines()
        return [parse_event(orjson.loads(line)) for line in lines]

    def loss(self, run: RunLabel) -> Loss | None:
        path = self.run_folder(run) / "loss.json"
        return Loss.model_validate_json(path.read_bytes()) if path.exists() else None

    def write_loss(self, loss: Loss) -> None:
        data = orjson.dumps(redact(loss.model_dump(mode="json")), option=orjson.OPT_INDENT_2)
        write_atomic(self.run_folder(loss) / "loss.json", data)

    def close(self) -> None:
        self.file.close()
