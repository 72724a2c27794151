"""Telling when the contract has changed, and opening the next epoch with what still holds."""

import hashlib
import json
import re
import shutil
from datetime import UTC, datetime

import orjson

from zicato import predicates
from zicato.base.errors import InvalidInput
from zicato.base.files import decode, unix_lines, write_atomic
from zicato.base.redact import holds_secret, redact, redact_fields
from zicato.contract.project import PARTS, Project
from zicato.surface.points import Surface
from zicato.surface.snapshot import Tree, same_file
from zicato.workspace.journal import Journal
from zicato.workspace.merging import surface_at, texts_of
from zicato.workspace.records import EditsRestored, EpochInfo, EpochOpened, Generation, Refusal
from zicato.workspace.rejecting import note_files
from zicato.workspace.store import Epoch, Workspace
from zicato.workspace.user_files import UserFiles

_EMPTY = {"brief.md": b"", "scoring.json": b"{}\n"}


def changed_parts(epoch: Epoch, project: Project) -> list[str]:
    """The parts of the contract in which the live files differ from the epoch."""
    changed = {part for part in PARTS if project.hashes[part] != epoch.info.hashes[part]}
    if not _is_known_source(epoch, project.surface):
        changed.add("harness")
    return [part for part in PARTS if part in changed]


def _is_known_source(epoch: Epoch, live: Surface) -> bool:
    """Whether the files are as the epoch found them, but for edits that its champions have had."""
    if epoch.history.all(EditsRestored):  # the files now have an edit that the champion lost
        return False
    if _digest(live) == epoch.info.source_digest:
        return True
    files = UserFiles(epoch, live)
    source = surface_at(epoch, epoch.info.source)
    fixed = (source.tree.keys() | live.tree.keys()) - files.paths
    if source.points.keys() != live.points.keys() or not all(
        same_file(source.tree.get(path), live.tree.get(path)) for path in fixed
    ):
        return False
    return any(
        all(known.meaning(path) == live.meaning(path) for path in files.paths)
        for known in files.expected_states()
    )


def check_name(name: str, workspace: Workspace) -> None:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise InvalidInput(f"the epoch name {name!r} must be up to 64 of A-Z a-z 0-9 _ and -")
    if any(epoch.id.lower() == _dated(name).lower() for epoch in workspace.epochs()):
        raise InvalidInput(f"the epoch {_dated(name)} exists already; choose another name")


def open_epoch(
    workspace: Workspace, project: Project, *, name: str | None = None, goal: str = ""
) -> Epoch:
    """Freeze the live files. `epoch.json` is written last, so a kill leaves no half epoch."""
    epochs = workspace.epochs()
    previous = epochs[-1] if epochs else None
    taken = {epoch.id.lower() for epoch in epochs}
    names = [name] if name else [f"e{len(epochs) + extra}" for extra in range(len(epochs) + 1)]
    id = next(id for id in map(_dated, names) if id.lower() not in taken)
    folder = workspace.path / "epochs" / id
    shutil.rmtree(folder, ignore_errors=True)
    for file, data in (_EMPTY | project.files).items():
        write_atomic(folder / file, _without_keys(file, data))
    write_atomic(folder / "grading.json", orjson.dumps(project.code, option=orjson.OPT_INDENT_2))

    if previous:
        note_files(previous, project.surface)
        carried, opened = _carry(previous, project)
    else:
        carried = {}
        opened = EpochOpened()
    repository = workspace.generations
    source = repository.commit(f"{id}/v0", project.source, f"The source as {id} opened")
    first = source
    if carried:
        first = repository.commit(f"{id}/v0", carried, "Carry the champion's edits", source)
    journal = Journal(folder)
    journal.append(opened)
    journal.append(Generation(name="v0", commit=first))
    journal.close()
    info = EpochInfo(
        id=id,
        number=len(epochs),
        parent=previous.id if previous else None,
        goal=goal,
        hashes=project.hashes,
        source=source,
        source_digest=_digest(project.surface),
        checks=predicates.VERSION,
        rules=project.rules,
        counter=previous.history.counter if previous else 0,
    )
    write_atomic(folder / "epoch.json", info.model_dump_json(indent=2).encode())
    return Epoch(folder, repository)


def _without_keys(file: str, data: bytes) -> bytes:
    """Runs are given the live board and brief, so the frozen copies need not hold a key."""
    text = unix_lines(decode(data, file))
    if file == "scoring.json" or not holds_secret(text):
        return data
    if file == "brief.md":
        return redact(text).encode()
    rows = (redact_fields(json.loads(line)) for line in text.split("\n") if line.strip())
    return "".join(f"{json.dumps(row)}\n" for row in rows).encode()


def _digest(surface: Surface) -> str:
    files = [(path, hashlib.sha256(file.data).digest()) for path, file in surface.tree.items()]
    return hashlib.sha256(ascii([files, list(surface.points)]).encode()).hexdigest()[:16]


def _dated(name: str) -> str:
    return f"{datetime.now(UTC):%Y-%m-%d}_{name}"


def _carry(previous: Epoch, project: Project) -> tuple[Tree, EpochOpened]:
    """The files that the new v0 has over the user's, and what the new epoch is to remember."""
    history = previous.history
    files = UserFiles(previous, project.surface)
    change = files.change()
    texts = texts_of(project.surface) | change.texts
    held = files.known.held(texts)
    promoted = {record.id for record in history.champion_edits()}
    inherited = [
        record.model_copy(update={"prior": history.effects.get(id, record.prior)})
        for id, record in history.edits.items()
        if id not in promoted
    ]
    return project.surface.files(change.texts), EpochOpened(
        rolled=tuple(changed_parts(previous, project)),
        carried=tuple(r for r in change.added if r.id in held or not change.conflicts),
        conflicts=tuple(Refusal(diff=diff, why=why) for diff, why in change.conflicts),
        inherited=tuple(inherited),
        banned=tuple(sorted(history.banned)),
        rejections=history.rejections,
    )
