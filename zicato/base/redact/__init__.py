"""Keeping secrets out of records, logs and prompts, without changing a score or an edit.

What is stored or shown is masked (`redact`). What is graded is not: it has a stand-in for each
key (`disguise`). What a proposer edits has masks that can be undone (`mask_texts`, `unmask`).
"""

import functools
import itertools
import os
import re
import string
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar, cast

from zicato.base.redact.finding import secrets_in
from zicato.base.redact.matching import Secrets, is_words

T = TypeVar("T")

MASK = "[redacted]"
_NUMBERED_MASK = re.compile(r"\[redacted-\d+\]")

# The fields of events and records by which they refer to each other, or to fixed choices.
# A password that happens to be part of an entry's id must not cut that entry off from its runs.
_IDENTIFIERS = {"type", "kind", "role", "outcome", "stop", "severity", "drift_kind", "judge"}
_IDENTIFIERS |= {"digest", "model", "models", "path", "reads", "purpose", "status", "side"}
_IDENTIFIERS |= {"id", "ids", "run_id", "entry_id", "epoch_id", "pairs", "quoted", "example"}
_IDENTIFIERS |= {"examples", "edits", "supersedes", "banned", "chosen", "point", "proposer"}
_IDENTIFIERS |= {"name", "commit", "parent", "candidate", "champion", "challenger", "generation"}
_IDENTIFIERS |= {"to", "decision", "stop_reason", "rolled", "draft", "tasks", "unseen", "control"}
_IDENTIFIERS |= {"first_run", "basis", "models_before", "models_after"}
_USERS_FIELDS = {"metrics", "data"}  # whose keys, too, come from users' code

_ALPHABETS = (string.ascii_lowercase, string.ascii_uppercase, string.digits)
# A stand-in keeps a prefix such as sk- or ghp_, by which a judge would know it for a key.
_KEY_PREFIX = re.compile(r"(?:[a-z]{2,4}[-_]){,2}(?=.{16})|")

_known = Secrets()
_stand_ins: dict[str, str] = {}


def learn_secrets(environment: Mapping[str, str], dotenv: Mapping[str, str]) -> None:
    for name, value in [*environment.items(), *dotenv.items()]:
        for secret in secrets_in(name, value, in_dotenv=name in dotenv):
            _known.add(secret)


def learn_secret(value: str) -> None:
    """For a value that is known to be a key, whatever its variable is called."""
    _known.add(value.strip())


def learn_vocabulary(files: Iterable[bytes]) -> None:
    """A password that these files use as a word in a sentence is masked only as a value."""
    words = [secret for secret in _known.values if secret.isalpha() and is_words(secret)]
    for data, word in itertools.product(files, words):
        if re.search(rb"[a-z] %s\b|\b%s [a-z]" % (word.encode(), word.encode()), data):
            _known.allow_in_sentences(word)


def holds_secret(text: str) -> bool:
    return bool(_known.spans(text))


def redact(value: T) -> T:
    """Text, or plain data that holds text, with every secret masked."""
    if isinstance(value, str):
        return cast(T, _masked(value))
    return cast(T, _map_texts(value, functools.cache(_masked)))  # keys and many values repeat


def redact_fields(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of an event or a record, masked but for their names and identifiers."""
    return _map_fields(fields, _masked)


def disguise(fields: Mapping[str, Any], *, but_for: Callable[[], str]) -> dict[str, Any]:
    """An event's fields for grading: each key becomes random text of the same shape.

    A judge then still sees that a key was given away, and its provider does not get the key.
    Plain words stay, since the agent may mean them as words. So does a key in the text that
    `but_for` returns, such as a reference answer, which the judge has to compare with.
    """

    def replace(secret: str) -> str:
        return secret if is_words(secret) or secret in but_for() else _stand_in(secret)

    return _map_fields(fields, lambda text: _replaced(text, replace, by_shape=False))


def mask_texts(texts: Mapping[str, str]) -> dict[str, str]:
    """Texts for a proposer to edit. Each secret has a numbered mask, which `unmask` undoes."""
    masks = _masks(texts)
    return {id: _replaced(text, masks.__getitem__) for id, text in texts.items()}


def unmask(returned: str, texts: Mapping[str, str]) -> str:
    """A proposer's text with its secrets back in. `texts` is what `mask_texts` was given.

    A mask that stands for nothing becomes `MASK`, which no edit may add.
    """

    def restore(found: re.Match[str]) -> str:
        is_own_text = any(found[0] in text for text in texts.values())
        return found[0] if is_own_text else secrets.get(found[0], MASK)

    secrets = {mask: secret for secret, mask in _masks(texts).items()}
    return _NUMBERED_MASK.sub(restore, returned)


def adds_key(new: str, texts: Mapping[str, str]) -> bool:
    """Whether a new text would put a known key into the agent's files that they do not hold."""
    found = (new[start:end] for start, end in _known.spans(new, by_shape=False))
    keys = [secret for secret in found if not is_words(secret)]
    return any(all(key not in text for text in texts.values()) for key in keys)


def _masks(texts: Mapping[str, str]) -> dict[str, str]:
    """The mask of each secret. One that the texts hold as their own words is not used."""
    taken = {mask for text in texts.values() for mask in _NUMBERED_MASK.findall(text)}
    numbered = (f"[redacted-{number}]" for number in itertools.count(1))
    free = (mask for mask in numbered if mask not in taken)
    found = (text[start:end] for text in texts.values() for start, end in _known.spans(text))
    return dict(zip(dict.fromkeys(found), free, strict=False))


def _stand_in(secret: str) -> str:
    def another(character: str) -> str:
        alphabet = next((letters for letters in _ALPHABETS if character in letters), character)
        return alphabet[os.urandom(1)[0] % len(alphabet)]

    if secret not in _stand_ins:
        prefix = _KEY_PREFIX.findall(secret)[0]
        stand_in = prefix + "".join(map(another, secret.removeprefix(prefix)))
        _stand_ins[secret] = stand_in
        # A judge's evidence and a run's loss may quote it, and there it should read as a mask.
        _stand_ins[stand_in] = stand_in
        _known.add(stand_in)
    return _stand_ins[secret]


def _masked(text: str) -> str:
    return _replaced(text, lambda secret: MASK)


def _replaced(text: str, replace: Callable[[str], str], *, by_shape: bool = True) -> str:
    if not text:
        return text
    parts = []
    position = 0
    for start, end in _known.spans(text, by_shape=by_shape):
        parts += [text[position:start], replace(text[start:end])]
        position = end
    return "".join([*parts, text[position:]]) if parts else text


def _map_texts(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, dict):
        return {_map_texts(key, change): _map_texts(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_texts(item, change) for item in value]
    return value


def _map_fields(fields: Mapping[str, Any], change: Callable[[str], str]) -> dict[str, Any]:
    mapped = dict(fields)
    for name, value in fields.items():
        if value and type(value) not in (int, float):  # most fields are numbers or empty
            mapped[name] = _map_field(name, value, change)
    return mapped


def _map_field(name: str, value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, str):
        return value if name in _IDENTIFIERS else change(value)
    if name in _USERS_FIELDS:
        return _map_texts(value, change)
    if isinstance(value, dict):
        return _map_fields(value, change)
    if isinstance(value, list | tuple):
        return [_map_field(name, item, change) for item in value]
    return value
