"""Grouping symptoms into failure modes.

A code that recurs across entries (`E42`, `404`) names a mode by itself. Without one, symptoms go
together when their words do, once ids, paths, times, amounts, names and echoes are gone.
"""

import functools
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from zicato.contract.entry import Entry
from zicato.text import one_line
from zicato.workspace.records import RunFinished, Symptom

SIMILAR = 0.55
SIMILAR_REPLY = 0.45
MAX_CLUSTERS = 40  # for one kind and source

_VOLATILE = re.compile(
    r"""\b[a-z]+://\S+ | [\w.+-]+@[\w.-]+ | (?:[\w.~:-]*[/\\])+[\w.-]+ | \b[\w-]+\.[a-z]{2,4}\b
    | \b[0-9a-f]{8}(?:-[0-9a-f]{4,12}){4}\b | \b\d+(?:[-:.,]\d+)+(?:T[\d:.+-]+)?Z?
    | [$€£#]\s?\d+ | (?-i:(?<=[a-z,]\s)[A-Z][a-z]+\b)
    | \b\d+\s?(?:%|(?:ms|s|secs?|seconds?|min\w*|hours?|days?|[kmg]?b|bytes|usd|eur)\b)
    | \b(?:line|row|column|char|step|attempt|port)\s\d+ | \b(?=[a-f]*\d)[0-9a-f]{7,}\b""",
    re.I | re.X,
)
_TOKEN = re.compile(r"[A-Z]{2,}-\d+|\w+")
_CODE = re.compile(r"[45]\d\d|[A-Za-z_]+-?\d+\w*")
_DIGIT = re.compile(r"\d")

Bucket = tuple[str, str]


@dataclass(frozen=True)
class Mode:
    kind: str
    source: str
    names: tuple[str, ...]  # none: whatever fits no clearer mode
    title: str = field(default="", compare=False)

    @property
    def has_code(self) -> bool:
        return any(map(_DIGIT.search, self.names))

    @property
    def label(self) -> str:
        if self.kind == "failed":
            return (
                f"failed: {'; '.join(filter(None, [self.source, self.title])) or 'in mixed ways'}"
            )
        return (
            f"{self.kind}{self.source and f' in {self.source}'}{self.title and f': {self.title}'}"
        )


@functools.lru_cache(maxsize=50_000)
def _tokens(text: str) -> tuple[tuple[str, ...], frozenset[str]]:
    """Its words, in order, and the tokens that might be codes."""
    tokens = _TOKEN.findall(_VOLATILE.sub(" ", text))
    words = dict.fromkeys(token.lower() for token in tokens if not _DIGIT.search(token))
    return tuple(words), frozenset(filter(_CODE.fullmatch, tokens))


def _shape(code: str) -> str:
    return _DIGIT.sub("9", code)


class Grouping:
    """Learns from runs which tokens are names; then gives any symptom its mode."""

    def __init__(self, runs: Iterable[RunFinished], entries: Mapping[str, Entry]) -> None:
        self._entries = entries
        self._echoes: dict[str, frozenset[str]] = {}
        self._codes: dict[str, set[str]] = defaultdict(set)  # each with the entries that showed it
        self._words: dict[str, set[str]] = defaultdict(set)
        self._details: dict[str, set[str]] = defaultdict(set)
        self._in_passing: Counter[str] = Counter()
        self._passing = 0
        seen: dict[tuple[str, str, str, str], Symptom] = {}
        for run in runs:
            if not run.symptoms and self._passing < 500:
                self._passing += 1
                self._in_passing.update(token for part in _tokens(run.reply) for token in part)
            seen |= {(run.entry_id, s.kind, s.source, s.text): s for s in run.symptoms}
        for (entry, *_), symptom in seen.items():
            words, codes = self._parts(symptom, entry)
            for table, keys in ((self._words, words), (self._codes, codes)):
                for key in keys:
                    table[key].add(entry)
            self._details[symptom.source].add(entry)
        self._failing = len({entry for entry, *_ in seen})
        self._name_shapes = self._shapes_of_names()
        self._leaders: dict[Bucket, list[tuple[dict[str, float], Mode]]] = defaultdict(list)
        self._known: dict[tuple[Bucket, tuple[str, ...]], Mode] = {}
        self._pooled: dict[Mode, Mode] = {}
        members = defaultdict(set)
        for (entry, *_), symptom in seen.items():
            members[self.mode_of(symptom, entry)].add(entry)
        # What only one entry shows is no pattern, unless it carries a code.
        lonely = [
            mode
            for mode, shown_by in members.items()
            if len(shown_by) < 2 and not self._codes.keys() & mode.names
        ]
        titles: dict[Bucket, set[str]] = defaultdict(set)
        for mode in lonely:
            titles[mode.kind, mode.source].add(mode.title)
        for mode in lonely:
            agreed = len(titles[mode.kind, mode.source]) == 1 and mode.kind != "failed"
            self._pooled[mode] = Mode(mode.kind, mode.source, (), mode.title * agreed)

    def mode_of(self, symptom: Symptom, entry_id: str = "") -> Mode:
        words, codes = self._parts(symptom, entry_id)
        shared = symptom.kind != "failed" or len(self._details.get(symptom.source, ())) > 1
        bucket = symptom.kind, symptom.source if shared else ""
        if names := sorted(filter(self._is_name, codes)):
            key = bucket, tuple(names[:3])
            if key not in self._known:
                self._known[key] = Mode(*bucket, key[1], self._title(symptom, names))
            return self._known[key]
        if symptom.kind == "failed":
            words = tuple(word for word in words if len(self._words.get(word, ())) > 1)
        elif symptom.kind.startswith("custom:") and len(self._leaders[bucket]) > 3:
            words = ()  # a model words each violation afresh, and the judge is the mode
        if (bucket, words) not in self._known:
            self._known[bucket, words] = self._cluster(bucket, words, symptom)
        mode = self._known[bucket, words]
        return self._pooled.get(mode, mode)

    def _parts(self, symptom: Symptom, entry_id: str) -> tuple[tuple[str, ...], frozenset[str]]:
        text = f"{symptom.source}\n{symptom.text}" if symptom.kind == "failed" else symptom.text
        words, codes = _tokens(text)
        if entry_id not in self._echoes:
            entry = self._entries.get(entry_id)
            task = " ".join([*entry.script, *entry.context.values()]) if entry else ""
            self._echoes[entry_id] = frozenset(filter(_DIGIT.search, _TOKEN.findall(task)))
        return words, codes - self._echoes[entry_id]

    def _shapes_of_names(self) -> set[str]:
        """If `E07` and `E12` are names then so is `E31`, though only one entry has shown it."""
        recurring, total = Counter[str](), Counter[str]()
        for code, entries in self._codes.items():
            total[_shape(code)] += len(entries)
            recurring[_shape(code)] += len(entries) * (len(entries) > 1)
        return {shape for shape in total if recurring[shape] >= 0.3 * total[shape]}

    def _is_name(self, code: str) -> bool:
        usual = self._in_passing[code] > 0.02 * self._passing + 1
        # Something that only a few entries ever mention, such as an order, is theirs alone.
        short = len(_DIGIT.findall(code)) <= 3 and not code.isdigit()
        return not usual and (_shape(code) in self._name_shapes or (short and self._failing < 12))

    def _weight(self, word: str, kind: str) -> float:
        entries = len(self._words.get(word, ()))
        share = max(entries, 1) / (self._failing + 1)
        if kind != "failed":  # from a template, where one word may make all the difference
            return -math.log(share) * (1 if entries > 1 else 0.35)
        passing = self._in_passing[word] / (self._passing + 1)
        return math.sqrt(share * (1 - share)) * max(0.0, 1 - passing / share)

    def _cluster(self, bucket: Bucket, words: tuple[str, ...], symptom: Symptom) -> Mode:
        vector = {word: self._weight(word, bucket[0]) for word in words}
        if not (length := math.hypot(*vector.values())):
            return Mode(*bucket, ())
        vector = {word: weight / length for word, weight in vector.items()}
        leaders = self._leaders[bucket]
        likeness = [
            sum(w * other.get(word, 0) for word, w in vector.items()) for other, _ in leaders
        ]
        if leaders and max(likeness) >= (SIMILAR_REPLY if bucket[0] == "failed" else SIMILAR):
            return leaders[likeness.index(max(likeness))][1]
        if len(leaders) >= MAX_CLUSTERS:
            return Mode(*bucket, ())
        telling = sorted(words, key=lambda word: -vector[word])[:6]
        leaders.append((vector, Mode(*bucket, tuple(sorted(telling)), self._title(symptom, ()))))
        return leaders[-1][1]

    def _title(self, symptom: Symptom, names: Sequence[str]) -> str:
        """The symptom with all that is particular to one entry left out."""

        def kept(token: re.Match[str]) -> str:
            recurs = len(self._words.get(token[0].lower(), ())) > 1
            return token[0] if token[0] in names or recurs else "…"

        text = _TOKEN.sub(kept, _VOLATILE.sub("…", symptom.text))
        title = one_line(re.sub(r"…(?:\W*…)+", "…", text), 80) if _TOKEN.search(text) else ""
        return " ".join([*(name for name in names if name not in title), title]).strip()
