"""What a candidate must pass before a run is spent on it."""

import functools
import re
from collections.abc import Mapping

from zicato.base.files import decode, parse_json, unix_lines
from zicato.base.redact import MASK
from zicato.surface.documents import as_text
from zicato.surface.placeholders import placeholder_problem, placeholders
from zicato.surface.points import MARKER, Point, Surface
from zicato.surface.snapshot import File
from zicato.surface.structure import structure_problem
from zicato.surface.syntax import syntax_error

# The limits stop a runaway, not a bold rewrite: bare tool names that become full descriptions grow
# about tenfold, and 300 lines of code are some 15,000 characters.
GROWTH = 40_000  # characters
GROWTH_FACTOR = 10
MORE_EXAMPLES = 200
EXAMPLES_GROWTH = 60_000

_ELIDED = re.compile(
    r"(?im)^[^\w\n]*(?:the )?(?:rest|remainder) (?:of .{1,30})?(?:is |stays |remains )?"
    r"(?:unchanged|as before|the same)|^[^\w\n]*\.\.\. ?(?:existing|unchanged|same)\b"
    r"|^ *\[(?:\.\.\.|…)\] *$|\[(?:unchanged|truncated)\]|characters cut …\]"
)
_END_LENGTH = 40  # characters in which to look for a dangling word
_DANGLING = re.compile(r"(?:[,(]|\b(?:the|an|and|or))\s*\Z")
# A phrase can end so ("where and when"), but a text of whole sentences does not.
_DANGLING_IN_SENTENCES = re.compile(r"\b(?:a|of|if|when)\s*\Z")
_FENCE = re.compile(r"(?m)^[ \t]*```[^`\n]*$")
_SENTENCE_ENDS = (".", "!", "?")


def problem(surface: Surface, texts: Mapping[str, str], first: Mapping[str, str]) -> str | None:
    """Why these new texts cannot be run, if they cannot. `first` has each point's first text."""
    for id, text in texts.items():
        point = surface.points[id]
        if found := _text_problem(surface, point, text, first.get(id, point.text)):
            return f"{id}: {found}"
    try:
        files = surface.files(texts)
    except ValueError as error:
        return str(error)
    # A literal's quoting is zicato's own, and was checked as it was written.
    for path in {surface.points[id].path for id in texts if surface.points[id].sort != "literal"}:
        if path in files and (found := _file_problem(path, surface.tree.get(path), files[path])):
            return found
    return None


def whole_problem(point: Point, old: str, new: str) -> str | None:
    """Why a proposed text cannot be trusted in any part, if it cannot."""
    if len(new) > len(old) + 2 * GROWTH_FACTOR * max(len(old), GROWTH):
        return "grows far past its limit"
    abridged = len(_ELIDED.findall(new)) > len(_ELIDED.findall(old)) and old.strip() not in new
    if abridged or not new.strip() or (point.is_prose and _unfinished(old, new)):
        return "looks cut off or abridged; give the whole new text"
    return None


def read_examples(text: str) -> list[dict[str, str]]:
    """The lines of an examples file. ValueError names the first bad one."""
    examples = []
    for number, line in enumerate(unix_lines(text).split("\n"), 1):
        if line.strip():
            try:
                examples.append(dict(_example(line)))
            except ValueError as error:
                raise ValueError(f"line {number} {error}") from None
    return examples


def _file_problem(path: str, old: File | None, new: File) -> str | None:
    fault = syntax_error(path, new.data)
    if fault and not (old and syntax_error(path, old.data)):
        return f"breaks the syntax of {path}: {fault}"
    if not old:
        return None
    texts = [unix_lines(decode(file.data, path)) for file in (old, new)]
    found = structure_problem(path, *texts)
    return found and f"{path}: {found}"


def _unfinished(old: str, new: str) -> bool:
    if new.count("```") % 2 > old.count("```") % 2 and len(_FENCE.findall(new)) % 2:
        return True
    if _DANGLING.search(new[-_END_LENGTH:]) and not _DANGLING.search(old[-_END_LENGTH:]):
        return True
    if _DANGLING_IN_SENTENCES.search(new[-_END_LENGTH:]) and old.rstrip().endswith(_SENTENCE_ENDS):
        return True
    last = new.rstrip().rpartition("\n")[2]
    lines = old.rstrip().split("\n")
    if not last[-1].isalnum() or last in map(str.rstrip, lines):
        return False
    # Its last line stops in the middle of an old one, and the old text's end has gone.
    ending_lost = lines[-1] not in new and (
        lines[-1].endswith(_SENTENCE_ENDS) or not lines[-1].startswith(last)
    )
    return ending_lost and any(line.startswith(last) for line in lines)


@functools.lru_cache(maxsize=10_000)
def _example(line: str) -> dict[str, str]:
    try:
        example = parse_json(line)
    except ValueError as error:
        raise ValueError(f"is not valid JSON: {getattr(error, 'msg', error)}") from None
    if not isinstance(example, dict) or not {"input", "output"} <= example.keys():
        raise ValueError('is not an object with "input" and "output"')
    return {key: as_text(example[key]) for key in ("input", "output")}


def _text_problem(surface: Surface, point: Point, text: str, first: str) -> str | None:
    if text.count(MASK) > point.text.count(MASK):
        return f"holds {MASK}, which stands for a secret"
    if point.sort == "examples":
        return _examples_problem(text, first)
    if len(text) > (limit := max(GROWTH_FACTOR * len(first), len(first) + GROWTH)):
        return f"grows past its limit of {limit:,} characters"
    if "\0" in text or _markers(text) != _markers(point.text):
        return "adds or changes a zicato:mutable marker or a NUL character"
    if point.text.strip() and not text.strip():
        return "leaves nothing of the text"
    if point.is_code or point.fields is not None:
        return None
    # A text that was no template does not become one because an earlier edit wrote `{label}`.
    old = point.text if placeholders(first, first, False) else first
    return placeholder_problem(old, text, surface.formats_strings)


def _markers(text: str) -> list[object]:
    return MARKER.findall(text) if "zicato:mutable" in text else []


def _examples_problem(text: str, first: str) -> str | None:
    if len(text) > len(first) + EXAMPLES_GROWTH or (
        text.count("\n") > first.count("\n") + MORE_EXAMPLES
    ):
        return f"grows by over {MORE_EXAMPLES} examples or {EXAMPLES_GROWTH:,} characters"
    try:
        read_examples(text)
    except ValueError as error:
        return str(error)
    return None
