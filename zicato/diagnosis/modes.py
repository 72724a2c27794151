"""Grouping symptoms into failure modes, with no model.

Each symptom offers the statements that are true of it, such as "expected 'a', got 'b'" or "calls
refund". It goes to the most telling one that another entry shares, so a label is true of every
run under it.
"""

import heapq
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum, auto

from zicato.base.text import one_line, word_count, words
from zicato.contract.entry import Entry
from zicato.diagnosis import messages
from zicato.diagnosis.habits import habits_of, telling_habits
from zicato.predicates import is_number
from zicato.workspace.records import RunFinished, Symptom

LABEL_WORDS = 4  # an answer or a reply with more is prose, which seldom recurs word for word
TITLE_LENGTH = 100
MOST_LONE_MESSAGES = 3  # of one kind and tool; any more that match no other are pooled
PASSING_REPLIES_READ = 500
MOST_CODES = 3  # in the name of one mode
LARGEST_CLASS = 0.75  # of the entries; an answer that more of them expect tells none apart


@dataclass(frozen=True)
class Mode:
    kind: str
    source: str
    names: tuple[str, ...]  # what its symptoms share; none: whatever fits no clearer mode
    title: str = field(default="", compare=False)

    @property
    def has_code(self) -> bool:
        return any(name in messages.codes_in(f"error {name}") for name in self.names)

    @property
    def label(self) -> str:
        subject = f"{self.kind} in {self.source}" if self.source else self.kind
        return f"{subject}: {self.title}" if self.title else subject


NOTHING_STANDS_OUT = Mode("failed", "", (), "nothing stands out")


class _Sort(IntEnum):
    """The sorts of statement, the most telling first."""

    CONFUSION = auto()  # this answer was expected, and that one given
    MESSAGE = auto()  # an error or feedback, but for its ids and amounts
    OUTLINE = auto()  # the same, but for its rare words too
    MESSAGE_PHRASE = auto()
    REPLY_PHRASE = auto()
    HABIT = auto()
    EXPECTED = auto()
    LONE_CONFUSION = auto()
    GIVEN = auto()
    LONE_MESSAGE = auto()


_Case = tuple[str, str, str, str, str]  # an entry's id, and a symptom but for its loss
_Statement = tuple[_Sort, str, str, str]  # with the kind, the tool and the words


class Grouping:
    """Learns from runs which statements make modes; then gives any symptom its mode."""

    def __init__(self, runs: Iterable[RunFinished], entries: Mapping[str, Entry]) -> None:
        runs = [run for run in runs if run.loss is not None]
        passing = [run for run in runs if _passed(run)]
        self._entries = entries
        self._answers = Counter(entry.answer for entry in entries.values())
        replies = list(dict.fromkeys(run.reply for run in passing))[:PASSING_REPLIES_READ]
        self._passing_replies = {_as_label(reply) for reply in replies}
        self._passing_codes = {code for reply in replies for code in messages.codes_in(reply)}
        self._id_shapes = {shape for reply in replies for shape in messages.id_shapes(reply)}

        cases = {_case(s, run.entry_id): s for run in runs for s in run.symptoms}
        self._acting = {_case(s, run.entry_id) for run in runs if run.tools for s in run.symptoms}
        self._shown_by: dict[str, set[str]] = defaultdict(set)  # the entries, by word or code
        for (entry_id, *_), symptom in cases.items():
            text = f"{symptom.source}\n{symptom.text}"
            for token in [*words(text), *messages.codes_in(text)]:
                self._shown_by[token].add(entry_id)
        self._wordings: dict[Mode, set[str]] = defaultdict(set)
        for (entry_id, *_), symptom in cases.items():
            if codes := self._codes(symptom, entry_id):
                mode = Mode(symptom.kind, symptom.source, codes)
                self._wordings[mode].add(messages.template(symptom.text, codes))

        self._message_phrases, self._reply_phrases = _phrases(cases, entries, replies)
        self._telling, self._habits = _habits(runs, passing)
        self._ranks: dict[_Statement, int] = {}
        self._known: dict[_Case, Mode] = {}
        unnamed = {case: s for case, s in cases.items() if not self._named(s, case[0])}
        self._choose({case: list(self._statements(s, case[0])) for case, s in unnamed.items()})

    def mode_of(self, symptom: Symptom, entry_id: str = "") -> Mode:
        case = _case(symptom, entry_id)
        if case not in self._known:
            self._known[case] = self._named(symptom, entry_id) or self._stated(symptom, entry_id)
        return self._known[case]

    def _named(self, symptom: Symptom, entry_id: str) -> Mode | None:
        """A cause or an error code is a mode even if only one entry shows it."""
        if symptom.cause:
            return Mode(symptom.kind, "", (symptom.cause,), one_line(symptom.cause, 200))
        if not (codes := self._codes(symptom, entry_id)):
            return None
        if symptom.kind == "failed":
            return Mode("failed", "", codes, f"reports {' and '.join(codes)}")
        wordings = self._wordings.get(Mode(symptom.kind, symptom.source, codes), set())
        wording = messages.template(symptom.text, codes)
        if wordings == {wording} and all(code in wording[: TITLE_LENGTH - 1] for code in codes):
            return Mode(symptom.kind, symptom.source, codes, one_line(wording, TITLE_LENGTH))
        return Mode(symptom.kind, symptom.source, codes, " and ".join(codes))

    def _codes(self, symptom: Symptom, entry_id: str) -> tuple[str, ...]:
        entry = self._entries.get(entry_id)
        text = symptom.text
        may_guess = True
        if symptom.kind == "failed":
            text = f"{_feedback(symptom, entry)}\n{text}"
            may_guess = messages.tells_of_trouble(text) and not _is_conversation(entry)
        if not (found := messages.codes_in(text)):
            return ()
        asked = [*entry.script, *map(str, entry.context.values())] if entry else []
        task = set(words(" ".join(asked)))

        def recurs(code: str) -> bool:
            is_id = messages.id_shapes(code) & self._id_shapes or task.issuperset(words(code))
            return may_guess and not is_id and len(self._shown_by.get(code, ())) > 1

        codes = [code for code, is_error in found.items() if is_error or recurs(code)]
        if symptom.kind == "failed":
            codes = [code for code in codes if code not in self._passing_codes]
        return tuple(sorted(codes)[:MOST_CODES])

    def _stated(self, symptom: Symptom, entry_id: str) -> Mode:
        chosen = [s for s in self._statements(symptom, entry_id) if s in self._ranks]
        if chosen:
            _, kind, tool, title = min(chosen, key=self._ranks.__getitem__)
            return Mode(kind, tool, (title,), title)
        if symptom.kind == "failed":
            return NOTHING_STANDS_OUT
        return Mode(symptom.kind, symptom.source, ())

    def _statements(self, symptom: Symptom, entry_id: str) -> Iterator[_Statement]:
        if symptom.kind == "failed":
            for sort, title in self._about_failure(symptom, entry_id):
                yield sort, "failed", "", title
            return
        for sort, title in self._about_message(symptom.text):
            # A model words each violation afresh, and its judge is the mode.
            if sort != _Sort.MESSAGE_PHRASE or not symptom.kind.startswith("custom:"):
                yield sort, symptom.kind, symptom.source, title

    def _about_message(self, text: str) -> Iterator[tuple[_Sort, str]]:
        if not words(whole := one_line(messages.template(text), TITLE_LENGTH)):
            return
        yield _Sort.MESSAGE, whole
        yield _Sort.LONE_MESSAGE, whole
        if outline := messages.outline(text, lambda word: len(self._shown_by.get(word, ())) > 1):
            yield _Sort.OUTLINE, one_line(outline, TITLE_LENGTH)
        for phrase in _among(self._message_phrases, text):
            yield _Sort.MESSAGE_PHRASE, f"{messages.GAP} {one_line(phrase)} {messages.GAP}"

    def _about_failure(self, symptom: Symptom, entry_id: str) -> Iterator[tuple[_Sort, str]]:
        entry = self._entries.get(entry_id)
        case = _case(symptom, entry_id)
        feedback = _feedback(symptom, entry)
        yield from self._about_message(feedback)
        for habit in self._habits.get(case, ()):
            yield _Sort.HABIT, habit

        given = _as_label(symptom.text)
        if entry and entry.answer and (wanted := _as_label(entry.answer)):
            if wanted != given and (not feedback or wanted in feedback.casefold()):
                yield from self._about_answer(entry.answer, wanted, given)
            if given:
                return
        # Where an agent acts, or talks on, its last words are no account of what went wrong.
        acted = case in self._acting and not messages.tells_of_trouble(symptom.text)
        if acted or _is_conversation(entry):
            return
        says_something = given and given == messages.template(given)  # which an id does not
        if (
            says_something
            and given not in self._passing_replies
            and not messages.is_courtesy(given)
        ):
            yield _Sort.GIVEN, f"the reply is {given!r}"
        if not given:
            for phrase in _among(self._reply_phrases, symptom.text):
                yield _Sort.REPLY_PHRASE, f"the reply says {phrase!r}"

    def _about_answer(self, answer: str, wanted: str, given: str) -> Iterator[tuple[_Sort, str]]:
        # Two sums that come to 12 have nothing in common, and nor have tasks that all expect "ok".
        sharing = self._answers[answer]
        is_class = 1 < sharing <= LARGEST_CLASS * len(self._entries) and not is_number(answer)
        if is_class:
            yield _Sort.EXPECTED, f"expected {wanted!r}, got something else"
        if given:
            yield _Sort.CONFUSION, f"expected {wanted!r}, got {given!r}"
            yield _Sort.GIVEN, f"got {given!r} where something else was expected"
        if given and is_class:
            yield _Sort.LONE_CONFUSION, f"expected {wanted!r}, got {given!r}"

    def _choose(self, offered: Mapping[_Case, Sequence[_Statement]]) -> None:
        """Rank the statements by their sort, and then by how many entries they newly cover."""
        cases: dict[_Sort, dict[_Statement, list[_Case]]] = defaultdict(lambda: defaultdict(list))
        for case, statements in offered.items():
            for statement in statements:
                cases[statement[0]][statement].append(case)
        left = set(offered)
        for sort, covered in sorted(cases.items()):
            if sort == _Sort.LONE_MESSAGE:
                lone = [statement for statement in covered if left.intersection(covered[statement])]
                crowd = Counter(statement[1:3] for statement in lone)
                covered = {s: covered[s] for s in lone if crowd[s[1:3]] <= MOST_LONE_MESSAGES}
            least = 1 if sort in (_Sort.LONE_CONFUSION, _Sort.LONE_MESSAGE) else 2
            for statement in self._widest_first(covered, left, least):
                self._ranks[statement] = len(self._ranks)
                left.difference_update(covered[statement])

    def _widest_first(
        self, covered: Mapping[_Statement, Sequence[_Case]], left: set[_Case], least: int
    ) -> Iterator[_Statement]:
        """The caller takes cases out of `left` as it goes. Among equals, the longest says most."""

        def place(statement: _Statement) -> tuple[int, int, int, _Statement]:
            entries = {case[0] for case in covered[statement] if case in left}
            title = statement[-1]
            return self._telling.get(title, 0), -len(entries), -len(title), statement

        waiting = sorted(place(s) for s in covered if len(covered[s]) >= least)
        while waiting:
            before = heapq.heappop(waiting)
            now = place(before[-1])
            if -now[1] < least:
                continue
            if now == before:
                yield now[-1]
            else:
                heapq.heappush(waiting, now)


def _phrases(
    cases: Mapping[_Case, Symptom], entries: Mapping[str, Entry], passing_replies: Sequence[str]
) -> tuple[list[str], list[str]]:
    """The common phrases of errors and feedback; and those of failing replies alone."""
    told = []
    replies = []
    for (entry_id, *_), symptom in cases.items():
        if symptom.kind != "failed":
            told.append((entry_id, symptom.text))
        elif not symptom.cause:
            told.append((entry_id, _feedback(symptom, entries.get(entry_id))))
            replies.append((entry_id, symptom.text))
    usual = messages.GAP.join(map(messages.substance, passing_replies))
    unusual = [phrase for phrase in messages.common_phrases(replies) if phrase not in usual]
    return messages.common_phrases(told), unusual


def _among(phrases: Sequence[str], text: str) -> list[str]:
    return [phrase for phrase in phrases if phrase in messages.substance(text)]


def _habits(
    runs: Sequence[RunFinished], passing: Sequence[RunFinished]
) -> tuple[dict[str, int], dict[_Case, frozenset[str]]]:
    """The telling habits, each with its rank; and those that every run of a case has."""
    tools = {tool for run in runs for tool in run.tools}
    failing = [run for run in runs if run.status == "completed" and not _passed(run)]
    # An entry that ran many times is still one observation.
    sides = [{run.entry_id: run for run in side}.values() for side in (failing, passing)]
    found = telling_habits(*([habits_of(run, tools) for run in side] for side in sides))
    if not found:
        return {}, {}
    titles = {habit: f"{habit}, unlike most passing runs" for habit in found}
    by_case: dict[_Case, frozenset[str]] = {}
    for run in failing:
        own = frozenset(titles[habit] for habit in habits_of(run, tools) if habit in titles)
        for symptom in run.symptoms:
            case = _case(symptom, run.entry_id)
            by_case[case] = by_case.get(case, own) & own
    return {title: rank for rank, title in enumerate(titles.values())}, by_case


def _case(symptom: Symptom, entry_id: str) -> _Case:
    return entry_id, symptom.kind, symptom.source, symptom.text, symptom.cause


def _passed(run: RunFinished) -> bool:
    return run.score == 1 or not run.symptoms


def _is_conversation(entry: Entry | None) -> bool:
    return entry is not None and entry.turn_limit > 1


def _feedback(symptom: Symptom, entry: Entry | None) -> str:
    """A predicate's or a rubric's own words. A built-in check only repeats answer and reply."""
    check = entry.expectation if entry else None
    if check is None or check.kind == "rubric":
        return symptom.source
    is_own = check.kind == "predicate" and not check.spec.startswith("zicato.predicates")
    return symptom.source if is_own else ""


def _as_label(text: str) -> str:
    """A short answer in one spelling; empty if it is prose."""
    label = one_line(text.casefold().strip().rstrip("."), TITLE_LENGTH)
    return label if word_count(label) <= LABEL_WORDS and len(label) < TITLE_LENGTH else ""
