"""What a model said of failing runs. The file serves every epoch, so the modes keep their names."""

import contextlib
from typing import Any

from pydantic import ValidationError

from zicato.workspace.journal import LineFile
from zicato.workspace.records import RunLabel, Stored
from zicato.workspace.store import Epoch


class Diagnosis(Stored):
    epoch_id: str
    run_id: str
    entry_id: str
    digest: str  # of the run as the model saw it
    step: int  # at which it first went wrong, counting turns, thoughts and tool calls from 1
    tool: str
    why: str
    mode: str


class Diagnoses:
    """`causes.jsonl`, oldest first. It is a cache: a damaged line costs one more reading."""

    def __init__(self, epoch: Epoch) -> None:
        self._epoch_id = epoch.id
        self._file = LineFile(epoch.folder.parents[1] / "causes.jsonl")
        self.all: list[Diagnosis] = []
        for line in self._file.whole_lines().splitlines():
            with contextlib.suppress(ValidationError):
                self.all.append(Diagnosis.model_validate_json(line))
        self._by_run = {found.run_id: found for found in self.all if found.epoch_id == epoch.id}

    def of(self, run: RunLabel) -> Diagnosis | None:
        return self._by_run.get(run.run_id)

    def add(self, run: RunLabel, **fields: Any) -> None:
        found = Diagnosis(
            epoch_id=self._epoch_id, run_id=run.run_id, entry_id=run.entry_id, **fields
        )
        with contextlib.closing(self._file):
            self._file.append(found.model_dump())
        self.all.append(found)
        self._by_run[run.run_id] = found
