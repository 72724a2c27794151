"""The judged trials, a line each, in the format that jig reads and writes."""

import codecs
from pathlib import Path

from pydantic import ValidationError

from zicato.errors import InvalidInput
from zicato.files import read_bytes
from zicato.logs import log
from zicato.redact import redact
from zicato.shape.records import Result
from zicato.text import count
from zicato.workspace.journal import LineFile


class Checkpoint:
    def __init__(self, path: Path) -> None:
        self.path, self._file = path, LineFile(path)
        data = read_bytes(path).removeprefix(codecs.BOM_UTF8) if path.exists() else b""
        self._unended = bool(data) and not data.endswith(b"\n")
        self.results: list[Result] = []
        lines = [line for line in data.splitlines() if line.strip()]
        for line in lines:
            try:
                self.results.append(Result.model_validate_json(line))
            except ValidationError:
                continue
        if lines and not self.results and not lines[0].startswith(b'{"section"'):
            raise InvalidInput(
                f"{path}: not a checkpoint, which is UTF-8 with a trial on each line"
            )
        if damaged := len(lines) - len(self.results):
            log.warning(f"skipped {count(damaged, 'damaged line')}", file=str(path))

    def add(self, result: Result) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        if self._unended:  # the file may be someone's own, so its last line is never cut
            with self.path.open("ab") as file:
                file.write(b"\n")
            self._unended = False
        self._file.append(redact(result.model_dump(mode="json")))
        self._file.close()
