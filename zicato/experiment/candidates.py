"""A candidate is the champion with some edits. This builds one, and the files that run it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from zicato.contract.board import plain
from zicato.contract.entry import Entry
from zicato.experiment.context import Context
from zicato.runner.engine import Job
from zicato.surface.checks import problem, read_examples
from zicato.surface.edits import Conflict, Edit, apply_edits
from zicato.surface.points import Surface
from zicato.surface.snapshot import Tree
from zicato.workspace.records import Generation

EXAMPLE_FOLDS = 5  # few enough that a provider's prompt cache still serves most runs


@dataclass(frozen=True)
class Candidate:
    edits: tuple[str, ...] = ()
    texts: Mapping[str, str] = field(default_factory=dict, compare=False)  # those that differ


CHAMPION = Candidate()


class Candidates:
    def __init__(self, context: Context) -> None:
        self.context = context
        self._fitting: dict[tuple[str, str], bool] = {}
        self._folds = {
            plain(entry.input): int(context.board.tasks[entry.id], 16) % EXAMPLE_FOLDS
            for entry in context.board.entries
            if entry.input
        }

    def build(self, edits: Sequence[str], first: Sequence[str] = ()) -> Candidate:
        """As many of these edits as pass the checks together. Those in `first` win a conflict."""
        edits = [id for id in dict.fromkeys(edits) if id not in self.context.history.banned]
        if whole := self._built(edits):
            return whole
        built = CHAMPION
        for id in dict.fromkeys([*(id for id in first if id in edits), *edits]):
            wanted = {*built.edits, id}
            built = self._built([other for other in edits if other in wanted]) or built
        return built

    def fits(self, id: str) -> bool:
        """Whether the champion has a place for this edit, and does not have it already."""
        key = self.context.history.champion, id
        if key not in self._fitting:
            edit = self.context.history.edits[id].edit
            adds_only = not any(replacement.old for replacement in edit.replacements)
            has_it = adds_only and edit.is_in(self.context.champion.texts)
            self._fitting[key] = not has_it and self._built([id]) is not None
        return self._fitting[key]

    def job(self, candidate: Candidate, entry: Entry) -> Job:
        """A search run."""
        return Job(
            entry=entry,
            purpose="search",
            candidate=self.context.history.champion,
            edits=candidate.edits,
            overlay=self.overlay(self.context.champion, candidate.texts, entry),
        )

    def overlay(self, surface: Surface, texts: Mapping[str, str], entry: Entry) -> Tree:
        """The files in which a run differs from v0, which the executor already has."""
        first = self.context.backend.surface("v0").tree
        paths = {point.path for point in surface.points.values()} & surface.tree.keys()
        changed = {p: surface.tree[p] for p in paths if surface.tree[p] != first.get(p)}
        return changed | surface.files(self._without_own_example(surface, texts, entry))

    def generation(self, candidate: Candidate) -> Generation:
        """The candidate as a generation, which it may be already."""
        history = self.context.history
        for known in history.generations.values():
            if known.parent == history.champion and set(known.edits) == set(candidate.edits):
                return known
        name = f"v{len(history.generations)}"
        hypotheses = dict.fromkeys(f"- {history.edits[id].hypothesis}" for id in candidate.edits)
        message = "\n".join([name, "", *hypotheses])
        files = self.context.champion.files(candidate.texts)
        commit = self.context.backend.commit(name, history.champion, files, message)
        made = Generation(name=name, commit=commit, parent=history.champion, edits=candidate.edits)
        self.context.backend.record(made)
        return made

    def _built(self, ids: Sequence[str]) -> Candidate | None:
        champion = self.context.champion
        try:
            texts = apply_edits(champion.texts, [self.context.history.edits[id].edit for id in ids])
        except Conflict:
            return None
        if problem(champion, texts, self.context.backend.surface("v0").texts):
            return None
        return Candidate(tuple(ids), texts)

    def _without_own_example(
        self, surface: Surface, texts: Mapping[str, str], entry: Entry
    ) -> Mapping[str, str]:
        """Beside its own worked example, an entry would say nothing about any other task."""
        task = plain(entry.input or "")
        if task not in example_inputs(surface, texts):
            return texts
        kept = dict(texts)
        for id, text in _example_texts(surface, texts).items():
            lines = text.split("\n")
            kept[id] = "\n".join(line for line in lines if self._fold(line) != self._folds[task])
        return kept

    def _fold(self, line: str) -> int | None:
        examples = read_examples(line)
        return self._folds.get(plain(examples[0]["input"])) if examples else None


def is_example(surface: Surface, edit: Edit) -> bool:
    return all(surface.points[change.point].sort == "examples" for change in edit.replacements)


def example_inputs(surface: Surface, texts: Mapping[str, str]) -> set[str]:
    """The tasks among a candidate's worked examples, whoever put them there."""
    files = _example_texts(surface, texts).values()
    return {plain(example["input"]) for text in files for example in read_examples(text)} - {""}


def _example_texts(surface: Surface, texts: Mapping[str, str]) -> dict[str, str]:
    points = [point for point in surface.points.values() if point.sort == "examples"]
    return {point.id: texts.get(point.id, point.text) for point in points}
