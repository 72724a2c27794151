"""What there is to take: the champion's edits that the files lack, and an unproven candidate."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from zicato.base.estimate import Estimate
from zicato.base.redact import redact
from zicato.contract.project import Project
from zicato.reports.figures import points, with_interval
from zicato.reports.gains import Gain, gain_of
from zicato.workspace.applying import tree_diff
from zicato.workspace.history import History
from zicato.workspace.records import EditRecord, Refusal, Unproven
from zicato.workspace.store import Epoch
from zicato.workspace.user_files import UserFiles

_BASES = {
    "held-out": "on held-out entries",
    "board": "on the board",
    "search": "on the search's own runs, which flatter it",
}


@dataclass(frozen=True)
class EditRow:
    id: str
    hypothesis: str
    mode: str
    diff: str
    effect: Estimate | None  # the fall in loss, as the search estimated it
    fate: str


@dataclass(frozen=True, kw_only=True)
class Offer:
    """What `apply` would do."""

    generation: str
    argument: str  # what follows `apply` or `diff` on the command line
    edits: list[EditRow] = field(default_factory=list)  # that it adds
    removed: list[EditRow] = field(default_factory=list)  # barred, and still in the files
    deleted: list[EditRow] = field(default_factory=list)  # by the user, and so to be rejected
    conflicts: list[Refusal] = field(default_factory=list)
    diff: str = ""
    gain: Gain | None = None  # of `edits`; if there are none, of the promotions that the files have

    @property
    def changes_files(self) -> bool:
        return bool(self.edits or self.removed or self.diff or self.conflicts)


@dataclass(frozen=True, kw_only=True)
class UnprovenOffer:
    """An evolve's best edits, which no gate has promoted."""

    generation: str
    argument: str
    edits: list[EditRow]
    basis: str
    gain: Estimate | None
    score_gain: Estimate | None
    to_prove: str

    @property
    def looks_better(self) -> bool:
        return self.gain is not None and self.gain.value > 0

    @property
    def estimate(self) -> str:
        source = _BASES[self.basis]
        if self.score_gain:
            return f"{points(self.score_gain)} {source}"
        return (
            f"a fall in loss of {with_interval(self.gain)} {source}" if self.gain else "not known"
        )


def offer_of(epoch: Epoch, latest: Epoch, project: Project) -> Offer:
    history = epoch.history
    name = None if epoch.id == latest.id else history.champion
    files = UserFiles(epoch, project.surface, name, latest)
    argument = f"{epoch.id}/{name}" if name else ""
    if not files.has_any_edits:
        return Offer(generation=history.champion, argument=argument)
    change = files.change()
    own = history.lineage(history.champion)
    measured = {record.id for record in change.added}
    if not measured and not change.removed:
        measured = files.held.intersection(own)
    return Offer(
        generation=history.champion,
        argument=argument,
        edits=[
            edit_row(record, history, "promoted" if record.id in own else "carried")
            for record in change.added
        ],
        removed=[edit_row(r, history, barred_why(r.id, latest.history)) for r in change.removed],
        deleted=[edit_row(record, history, "you removed it") for record in files.deleted],
        conflicts=[Refusal(diff=redact(diff), why=why) for diff, why in change.conflicts],
        diff=redact(tree_diff(project.source, project.surface.files(change.texts))),
        gain=gain_of(measured, files.known, epoch.id),
    )


def candidate_of(epoch: Epoch, latest: Epoch, project: Project | None) -> UnprovenOffer | None:
    """The latest unproven candidate, for as long as it has anything over champion and files."""
    history = epoch.history
    unproven = history.last(Unproven)
    if not unproven or unproven.champion != history.champion:
        return None
    ids = set(history.generations[unproven.generation].edits)
    if ids in history.rejected_challengers():
        return None
    ids -= latest.history.banned
    if project:
        ids -= UserFiles(epoch, project.surface, unproven.generation, latest).held
    if not ids:
        return None
    records = (history.edits[id] for id in history.generations[unproven.generation].edits)
    return UnprovenOffer(
        generation=unproven.generation,
        argument=("" if epoch.id == latest.id else f"{epoch.id}/") + unproven.generation,
        edits=[edit_row(record, history, "unproven") for record in records if record.id in ids],
        basis=unproven.basis,
        gain=unproven.gain,
        score_gain=unproven.score_gain,
        to_prove=unproven.to_prove,
    )


def edit_row(record: EditRecord, history: History, fate: str) -> EditRow:
    effect = history.effects.get(record.id, record.prior)
    diff = redact(record.edit.diff())  # the user's source may hold a key
    return EditRow(record.id, redact(record.hypothesis), redact(record.mode), diff, effect, fate)


def by_effect(rows: Iterable[EditRow]) -> list[EditRow]:
    return sorted(rows, key=lambda row: -abs(row.effect.value) if row.effect else 0)


def barred_why(id: str, history: History) -> str:
    if id not in history.rejections:
        return "rolled back"
    why = redact(history.rejections[id])
    return f"rejected: {why}" if why else "rejected"
