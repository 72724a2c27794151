"""Template placeholders in a text, told apart from the braces and dollars of ordinary writing."""

import functools
import re
from collections import Counter

# The variables that stand for the user's message, unless an entry gives one of that name.
MESSAGE_NAMES = (
    *("input", "question", "prompt", "message", "query", "text", "task", "utterance"),
    *("user_input", "user_message", "user_query", "user_question"),
)
JINJA_EXTENSIONS = ("jinja2.ext.loopcontrols", "jinja2.ext.do")

_NAME = r"[^\W\d]\w*(?:\.\w+|\[\w+\])*"
_FORM = r"(?:![rsa])?(?::[<>^=+#\d,_.%]*[bdefgnsx%]?)?"
_NAMED = re.compile(
    r"\{\{\{?[-~]?\s*(?P<doubled>[#/>^]?[ \t]*[.$]?[^\W\d][\w.-]*)(?:[\s|\[(][^{}]*)?~?\}\}"
    rf"|\{{%.*?%\}}|\$\{{[^{{}}\n]+\}}|%\(\w+\)[sdrf]|\{{{_NAME}{_FORM}\}}"
)
# The arguments of \boxed{answer} or \frac{a}{b}, and the scripts of x_{i}^{n}.
LATEX = re.compile(
    r"\\[A-Za-z]{2,}(?:\[\w*\])?(?:\{(?!\{)(?:[^{}]|\{[^{}]*\})*\})+"
    r"|(?:\^|(?<![A-Za-z]{2})_|\\[A-Za-z]{2,}_)\{\w+\}"
)
# These are placeholders in some texts, and an empty object or a shell variable in others.
# Each pattern starts with its sign and looks back from there, which scans much faster.
_POSITIONAL = re.compile(
    rf'\{{(?<!\{{\{{)(?<!": \{{)(?<!":\{{)(?<!\\\w\{{)\d*{_FORM}\}}|%(?<![%\d]%)s\b'
)
_DOLLAR = re.compile(
    r'\$(?<![\w"`$]\$)[A-Za-z_]\w*+(?!(?:[^$\n]{0,30}\S)?\$(?![\w{]))'
)  # not $x + y$
_FORMAT_FIELD = re.compile(rf"\{{\{{|\}}\}}|\{{(?:{_NAME}|\d*){_FORM}\}}")
_PERCENT_FIELD = re.compile(r"%%|%(?:\(\w+\))?[\d.]*[sdrf]")
_BLOCK_TAG = re.compile(r"\{%[-+]?\s*(\w+)|\{\{~?\s*([#^/])")


def placeholder_problem(old: str, new: str, formatted: bool) -> str | None:
    """`formatted`: the project's code may pass a text through `str.format`."""
    if not any(sign in old or sign in new for sign in "{$%"):
        return None
    has_fields = "{" in map(_style, placeholders(old, old, False))
    formatted = formatted and has_fields and is_format_string(old)
    were = placeholders(old, old, formatted)
    are = placeholders(new, old, formatted)
    if dropped := were - are:
        return f"drops the placeholder {min(dropped)}"
    if not formatted and (broken := block_problem(old, new)):
        return broken
    styles = set(map(_style, were))
    if added := [name for name in are - were if _needs_filling(name, styles, old)]:
        advice = "; write literal braces doubled" if formatted else ""
        return f"adds the placeholder {min(added)}, which nothing fills in{advice}"
    if formatted and not is_format_string(new):
        return "has a lone brace, which breaks its template; write braces doubled"
    if "%" in styles and _has_lone_percent(new) and not _has_lone_percent(old):
        return "has a lone %, which breaks its template; write it doubled"
    return None


@functools.lru_cache(maxsize=1024)
def placeholders(text: str, old: str, formatted: bool) -> Counter[str]:
    """A text's placeholders. Repeats count only if positional, since each takes an argument.

    `old` is the text before an edit, which shows what sorts of placeholder are in use.
    """
    if formatted:
        text = _FORMAT_FIELD.sub(lambda field: " " if field[0] in ("{{", "}}") else field[0], text)
    else:
        text = LATEX.sub(lambda formula: " ".join(re.findall(r"\{\{\w+\}\}", formula[0])), text)
    found = Counter({_spelling(name) for name in _NAMED.finditer(text)})
    plain = LATEX.sub("", old)
    if formatted or "%s" in old or (is_format_string(old) and _POSITIONAL.search(plain)):
        found.update(_POSITIONAL.findall(text))
    if "$" in old and _DOLLAR.search(old):
        names = set(_DOLLAR.findall(text))
        found.update(name for name in names if not name.isupper() or name in old)
    return found


def block_problem(old: str, new: str) -> str | None:
    """Whether the edit breaks a template's loops and conditions, or takes a variable out of one."""
    if not is_jinja(old) or isinstance(were := jinja_variables(old), str):
        balanced = _open_blocks(old) == _open_blocks(new)
        return None if balanced else "leaves a block of its template unopened or unclosed"
    are = jinja_variables(new)
    if isinstance(are, str):
        return f"breaks its template: {are}"
    if are - were:
        return f"adds the placeholder {{{{{min(are - were)}}}}}, which nothing fills in"
    return None


def is_jinja(text: str) -> bool:
    """Whether it has a `{{ variable }}` or a `{% tag %}`."""
    if re.search(r"\{\{-?\s*\(\w", text):  # an expression may open with a bracket
        return True
    return any(name["doubled"] or name[0].startswith("{%") for name in _NAMED.finditer(text))


@functools.lru_cache(maxsize=256)
def jinja_variables(text: str) -> frozenset[str] | str:
    """The names that a Jinja template takes from outside, or the parser's complaint."""
    import jinja2
    from jinja2.meta import find_undeclared_variables

    environment = jinja2.Environment(extensions=JINJA_EXTENSIONS)
    try:
        tree = environment.parse(text)
        for used in tree.find_all(jinja2.nodes.Filter):  # the project may have filters of its own
            environment.filters.setdefault(used.name, str)
        return frozenset(find_undeclared_variables(tree))
    except jinja2.TemplateSyntaxError as error:
        return f"line {error.lineno}: {error.message}"
    except RecursionError:
        return "nested too deeply"


@functools.lru_cache(maxsize=256)
def is_format_string(text: str) -> bool:
    """Whether `str.format` would find nothing in it but placeholders."""
    return not re.search("[{}]", _FORMAT_FIELD.sub("", text))


def _spelling(found: re.Match[str]) -> str:
    """Without what a rewrite may change: spacing, filters and the control of white space."""
    name = f"{{{{{found['doubled'].rstrip('-')}}}}}" if found["doubled"] else found[0]
    return re.sub(r"\s+|(?<=\{%)[-+]|[-+](?=%\})", "", name)


def _style(name: str) -> str:
    return "{{" if name.startswith(("{{", "{%")) else name[0]


def _needs_filling(name: str, styles: set[str], old: str) -> bool:
    """In a text that is no template, `{label}` or `${HOME}` is only writing."""
    if _style(name) != "{{":
        return _style(name) in styles or name.strip("${}") in MESSAGE_NAMES
    if "{{" not in styles:
        return True
    # `block_problem` has passed the template's variables; a new field of one may not exist.
    parsed = not isinstance(jinja_variables(old), str)
    return not parsed or (name.startswith("{{") and "." in name and "loop." not in name)


def _open_blocks(text: str) -> dict[str, int]:
    """For templates that Jinja cannot parse, such as Handlebars and Liquid."""
    tags = Counter(word or sign for word, sign in _BLOCK_TAG.findall(text))
    balance = {tag: tags[tag.removeprefix("end")] - tags[tag] for tag in tags if tag[:3] == "end"}
    balance["#"] = tags["#"] + tags["^"] - tags["/"]
    return {tag: count for tag, count in balance.items() if count}


def _has_lone_percent(text: str) -> bool:
    return "%" in _PERCENT_FIELD.sub("", text)
