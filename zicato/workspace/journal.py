"""Append-only JSON lines, and the folder of runs that goes with them."""

import hashlib
import io
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import orjson

from zicato.base.events import Event, parse_event
from zicato.base.files import write_atomic
from zicato.base.logs import log
from zicato.base.redact import redact_fields
from zicato.workspace.history import History, R
from zicato.workspace.index import UNREADABLE, Index, whole_lines
from zicato.workspace.records import (
    RECORDS,
    Checkpoint,
    EvolveStarted,
    Loss,
    Record,
    RunFinished,
    RunLabel,
    RunStarted,
)

_NOT_A_RECORD = (ValueError, KeyError, TypeError, FileNotFoundError)
_WITHHELD = "withheld"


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
        return data[: data.rfind(b"\n") + 1]

    def close(self) -> None:
        if self._fd is not None:
            os.close(self._fd)
            self._fd = None


class Journal:
    """A folder with `journal.jsonl` and `runs/`. Only the holder of the lock appends to it.

    Secrets are masked on the way in. A damaged line is left out on the way out, with a warning.
    """

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.file = LineFile(folder / "journal.jsonl")
        self.damaged: set[int] = set()  # the offsets of the damaged lines that were met
        self._aside = LineFile(folder / "journal.damaged")
        self._to_set_aside: list[bytes] = []
        self._index = Index(folder / "journal.index")

    def append(self, record: Record) -> None:
        if self._to_set_aside:
            with self._aside.path.open("ab") as file:
                file.writelines(self._to_set_aside)
            self._to_set_aside.clear()
        fields = {"type": record.type, **record.model_dump(mode="json", exclude_none=True)}
        masked = redact_fields(fields)
        if masked != fields:
            masked = redact_fields(_map_edits(fields, self._withhold))
        self.file.append(masked)
        if isinstance(record, Checkpoint):
            self.index()  # so that a reader finds it nearly up to date

    def read(self, *types: type[Record]) -> Iterator[Record]:
        """Every record or, much more quickly, those of some types."""
        if not types:
            return self._from(0)
        by_type = self.index().offsets
        names = [UNREADABLE, *map(_name, types)]  # reading a damaged line gives its warning
        offsets = sorted(offset for name in names for offset in by_type[name])
        return (record for record in self._at(Record, offsets) if isinstance(record, types))

    def history(self, counter: int = 0) -> History:
        """`counter` is the history's counter before this journal's first record."""
        offsets = self.index().offsets
        open_runs = self._index.open_runs.values()
        kinds = offsets.keys() - {_name(RunStarted), _name(RunFinished)}
        others = [offset for kind in kinds for offset in offsets[kind]]
        # The starts of the finished runs are only counted, and their ends are read on first use.
        counter += len(offsets[_name(RunStarted)]) - len(open_runs)
        finished = self._at(RunFinished, offsets[_name(RunFinished)][:])
        return History(self._at(Record, sorted([*others, *open_runs])), counter, finished)

    def runs_since_checkpoint(self) -> list[Record]:
        """The starts and ends of the latest evolve's runs that no record sums up yet."""
        offsets = self.index().offsets
        sums = [offset for cls in (Checkpoint, EvolveStarted) for offset in offsets[_name(cls)]]
        later = self._from(max(sums, default=0))
        return [run for run in later if isinstance(run, RunLabel) and run.purpose != "measure"]

    def all(self, cls: type[R]) -> Iterator[R]:
        """Every record of a type, without reading any other."""
        return self._at(cls, self.index().offsets[_name(cls)][:])

    def last(self, cls: type[R], most: int) -> Iterator[R]:
        """The latest records of a type, oldest first."""
        return self._at(cls, self.index().offsets[_name(cls)][-most:])

    @property
    def has_damage(self) -> bool:
        """Whether this command has met a damaged line, or an earlier one has set one aside."""
        return bool(self.damaged) or self._aside.path.exists()

    def index(self) -> Index:
        with self._opened() as file:
            self._index.update(file)
        return self._index

    def note_lost_start(self) -> None:
        """For a journal whose first records are gone, with no damaged line to show for it."""
        note = b"(the journal's first records were missing)\n"
        if note not in self._to_set_aside and note not in self._aside.whole_lines():
            self._to_set_aside.append(note)
            log.warning(
                f"{self.file.path} has lost its first records, and the runs and decisions in "
                "them; work goes on, and every generation can still be applied by its name"
            )

    def run_folder(self, run: RunLabel) -> Path:
        return self.folder.joinpath("runs", run.entry_id, run.run_id)

    def event_file(self, run: RunLabel) -> LineFile:
        return LineFile(self.run_folder(run) / "events.jsonl")

    def events(self, run: RunLabel) -> list[Event]:
        """Up to any damage, so that a run with a gap counts as cut off and is never regraded."""
        file = self.event_file(run)
        events: list[Event] = []
        try:
            for line in file.whole_lines().splitlines():
                events.append(parse_event(orjson.loads(line)))
        except _NOT_A_RECORD:
            log.warning(f"{file.path}:{len(events) + 1} is damaged; the later events are left out")
        return events

    def write_events(self, run: RunLabel, events: Iterable[Event]) -> None:
        lines = [orjson.dumps(redact_fields(vars(event))) + b"\n" for event in events]
        write_atomic(self.event_file(run).path, b"".join(lines))

    def loss(self, run: RunLabel) -> Loss | None:
        path = self.run_folder(run) / "loss.json"
        try:
            return Loss.model_validate_json(path.read_bytes())
        except (FileNotFoundError, ValueError):  # a power cut can leave it empty
            return None

    def write_loss(self, loss: Loss) -> Loss:
        """Returns it as it was written, with its secrets masked."""
        fields = loss.model_dump(mode="json")
        masked = redact_fields(fields)
        data = orjson.dumps(masked, option=orjson.OPT_INDENT_2)
        write_atomic(self.run_folder(loss) / "loss.json", data)
        return loss if masked == fields else Loss.model_validate(masked)

    def close(self) -> None:
        self.file.close()
        self.index()

    def _opened(self) -> BinaryIO:
        try:
            return self.file.path.open("rb")
        except FileNotFoundError:
            return io.BytesIO()

    def _from(self, offset: int) -> Iterator[Record]:
        with self._opened() as file:
            yield from self._parsed(whole_lines(file, offset))

    def _at(self, cls: type[R], offsets: Iterable[int]) -> Iterator[R]:
        with self._opened() as file:
            lines = ((file.seek(offset), file.readline()) for offset in offsets)
            yield from (record for record in self._parsed(lines) if isinstance(record, cls))

    def _parsed(self, lines: Iterable[tuple[int, bytes]]) -> Iterator[Record]:
        for offset, line in lines:
            try:
                fields = orjson.loads(line)
                if _WITHHELD.encode() in line:
                    fields = _map_edits(fields, self._restore)
                record = RECORDS[fields["type"]].model_validate(fields)
            except _NOT_A_RECORD:
                self._note_damage(offset, line)
            else:
                yield record

    def _note_damage(self, offset: int, line: bytes) -> None:
        """Every command warns of it, until one that writes has set it aside."""
        if offset in self.damaged:
            return
        self.damaged.add(offset)
        if line in io.BytesIO(self._aside.whole_lines()):
            return
        self._to_set_aside.append(line)
        with self._opened() as file:
            number = file.read(offset).count(b"\n") + 1
        kinds = [name for name in RECORDS if f'"{name}"'.encode() in line]
        lost = f"its {' and '.join(kinds)} record is" if kinds else "what it recorded is"
        log.warning(
            f"{self.file.path}:{number} is damaged, and {lost} lost; work goes on without it, "
            f"and the next command that writes sets the line aside in {self._aside.path.name}"
        )

    def _withhold(self, edit: dict[str, Any]) -> dict[str, Any]:
        """An edit beside a secret needs its exact text, which goes into a file of its own."""
        if redact_fields(edit) == edit:
            return edit
        data = orjson.dumps(edit)
        name = hashlib.sha256(data).hexdigest()[:16]
        (self.folder / _WITHHELD).mkdir(mode=0o700, exist_ok=True)
        write_atomic(self.folder / _WITHHELD / f"{name}.json", data)
        return edit | {_WITHHELD: {"id": name}}

    def _restore(self, edit: dict[str, Any]) -> Any:
        if _WITHHELD not in edit:
            return edit
        path = self.folder / _WITHHELD / f"{edit[_WITHHELD]['id']}.json"
        return orjson.loads(path.read_bytes())


def _map_edits(value: Any, change: Callable[[dict[str, Any]], Any]) -> Any:
    """A record's fields, with each edit among them changed."""
    if isinstance(value, list):
        return [_map_edits(item, change) for item in value]
    if not isinstance(value, dict):
        return value
    if isinstance(value.get("replacements"), list):
        return change(value)
    return {name: _map_edits(item, change) for name, item in value.items()}


def _name(cls: type[Record]) -> str:
    return str(cls.model_fields["type"].default)
