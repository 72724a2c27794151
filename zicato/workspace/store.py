"""The workspace folder: its format, its lock and its epochs."""

import contextlib
import itertools
import os
import socket
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

import orjson

from zicato.base.errors import InvalidInput, TryLater, nearest
from zicato.base.files import read_text, write_atomic
from zicato.contract.board import Board, read_board
from zicato.contract.code import Module
from zicato.contract.project import read_scoring
from zicato.contract.scoring import Scoring
from zicato.contract.settings import no_project
from zicato.surface.points import Surface
from zicato.workspace.generations import Generations
from zicato.workspace.history import History
from zicato.workspace.journal import Journal
from zicato.workspace.records import EpochInfo, Generation, Record, RunFinished
from zicato.workspace.repair import SET_ASIDE, begins_well, mended_history, rebuild_info

FORMAT = "1"
LOCK_SECONDS = 0.2  # `busy` takes the lock for an instant, and a writer must outwait that
LATEST_RUNS = 5000  # enough to tell what a run costs and how noisy it is, and quick to read
_OWN = (
    "format",
    "lock",
    "holder",
    "epochs",
    "generations.git",
    "report.html",
    "shape",
    "judges",
    SET_ASIDE,
    "lost+found",
)


class Epoch:
    """A frozen contract, and everything that was measured under it."""

    def __init__(
        self, folder: Path, generations: Generations, info: EpochInfo | None = None
    ) -> None:
        self.folder = folder
        self.generations = generations
        self.info = info or EpochInfo.model_validate_json((folder / "epoch.json").read_bytes())
        self.id = self.info.id
        self.journal = Journal(folder)

    @cached_property
    def board(self) -> Board:
        return read_board(self.folder / "board.jsonl")

    @cached_property
    def scoring(self) -> Scoring:
        return read_scoring(self.folder / "scoring.json")

    @cached_property
    def brief(self) -> str:
        return read_text(self.folder / "brief.md")

    @cached_property
    def code(self) -> dict[str, Module]:
        path = self.folder / "grading.json"
        try:
            stored = orjson.loads(path.read_bytes())
        except (FileNotFoundError, ValueError):
            advice = "`zicato epoch new` freezes the checks again, and keeps the champion"
            raise InvalidInput(f"{path} is damaged; {advice}") from None
        return {name: Module(**fields) for name, fields in stored.items()}

    @cached_property
    def history(self) -> History:
        history = self.journal.history(self.info.counter)
        if begins_well(history.records) and not self.journal.has_damage:
            return history
        return mended_history(self.journal, self.generations, history.counter)

    def latest_runs(self, most: int = LATEST_RUNS) -> list[RunFinished]:
        return list(self.journal.last(RunFinished, most))

    def record(self, record: Record) -> None:
        history = self.history  # read first, or it would hold the record twice
        self.journal.append(record)
        history.add(record)

    def surface(self, generation: str) -> Surface:
        commit = self.history.generations[generation].commit
        return Surface(self.generations.tree(commit), self.info.rules)


def _opened_at(folder: Path) -> float:
    return next((record.at for record in Journal(folder).read()), 0.0)


def _foreign(folder: Path) -> list[str]:
    names = os.listdir(folder) if folder.is_dir() else []
    return sorted(name for name in names if name not in _OWN and not name.startswith("."))


class Workspace:
    def __init__(self, path: str | os.PathLike[str] = ".zicato") -> None:
        path = Path(os.path.abspath(path))
        self.root = path.parent.resolve()
        self.path = self.root / path.name
        self.generations = Generations(self.path / "generations.git")
        marker = self.path / "format"
        found = read_text(marker).strip() if marker.is_file() else ""
        if found and found != FORMAT:  # a power cut can leave it empty
            raise InvalidInput(f"{self.path} has format {found!r}, not {FORMAT}; upgrade zicato")
        if (self.path / "zicato.toml").exists():
            raise InvalidInput(f"--workspace names the project; use {self.path / '.zicato'}")
        if self.path.is_file():
            raise InvalidInput(f"{self.path} is a file; the workspace is a folder such as .zicato")
        # Its .gitignore would hide the user's files from git, and snapshots would leave them out.
        if path.name != ".zicato" and not marker.exists() and (theirs := _foreign(self.path)):
            raise InvalidInput(f"{self.path} is no workspace: it holds {theirs[0]!r}; use .zicato")

    def epochs(self) -> list[Epoch]:
        """Oldest first. A folder without `epoch.json` was never finished, and is no epoch."""
        found = []
        damaged = []
        for path in self.path.glob("epochs/*/epoch.json"):
            try:
                found.append(Epoch(path.parent, self.generations))
            except ValueError:
                damaged.append(path.parent)
        taken = {epoch.info.number for epoch in found}
        free = (number for number in itertools.count() if number not in taken)
        for folder in sorted(damaged, key=_opened_at):
            if info := rebuild_info(folder, next(free), self.generations):
                found.append(Epoch(folder, self.generations, info))
        return sorted(found, key=lambda epoch: epoch.info.number)

    def latest(self) -> Epoch | None:
        epochs = self.epochs()
        return epochs[-1] if epochs else None

    def epoch(self, name: str | None = None) -> Epoch:
        """By id or by name; the latest if neither is given."""
        epochs = self.epochs()
        if not epochs and not (self.root / "zicato.toml").exists():
            raise no_project(self.root)
        if not epochs:
            raise InvalidInput(
                f"{self.path} has no epoch yet; `zicato run` or `zicato evolve` opens one"
            )
        for epoch in reversed(epochs):
            if name in (None, epoch.id, epoch.id.partition("_")[2]):
                return epoch
        raise InvalidInput(f"no epoch {name!r}{nearest(str(name), [e.id for e in epochs])}")

    def generation(self, name: str | None = None) -> tuple[Epoch, Generation]:
        """`vN` in the latest epoch, or `EPOCH/vN`; the champion if none is named."""
        epoch_name, _, short = (name or "").rpartition("/")
        epoch = self.epoch(epoch_name or None)
        known = epoch.history.generations
        if short and short not in known:
            raise InvalidInput(f"{epoch.id} has no generation {short!r}; it has {', '.join(known)}")
        return epoch, known[short or epoch.history.champion]

    @contextlib.contextmanager
    def lock(self, command: str) -> Iterator[None]:
        """Be the only writer. The system frees the lock when its holder dies."""
        from filelock import FileLock, Timeout

        self.path.mkdir(exist_ok=True)
        lock = FileLock(self.path / "lock")
        try:
            lock.acquire(timeout=LOCK_SECONDS)
        except Timeout:
            raise TryLater(f"{self.path} is busy: {self._holder()}") from None
        try:
            holder = f"zicato {command}, pid {os.getpid()} on {socket.gethostname()}"
            write_atomic(self.path / "holder", holder.encode())
            for name, content in ((".gitignore", "*"), ("format", FORMAT)):
                path = self.path / name
                if not (path.exists() and path.stat().st_size):
                    write_atomic(path, f"{content}\n".encode())
            yield
        finally:
            (self.path / "holder").unlink(missing_ok=True)
            lock.release()

    def busy(self) -> str | None:
        """Who is writing now, if anyone."""
        if not (self.path / "holder").exists():
            return None
        from filelock import FileLock, Timeout

        try:
            with FileLock(self.path / "lock", timeout=0):
                return None
        except Timeout:
            return self._holder()

    def _holder(self) -> str:
        try:
            return read_text(self.path / "holder")
        except InvalidInput:
            return "another zicato process"
