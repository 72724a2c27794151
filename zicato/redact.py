"""Keeping keys out of the workspace, the logs and every prompt."""

import functools
import re
from collections.abc import Mapping
from typing import Any, TypeVar, cast

T = TypeVar("T")

MASK = "[redacted]"
_SECRET_NAME = re.compile(
    r"KEY(?!WORD|BOARD)|TOKEN(?!IZER)|SECRET|PASSW|CREDENTIAL|_PASS$|_PAT$|AUTH$|_DSN$|COOKIE", re.I
)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s@]+)@")
_OPAQUE = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[\w+=.-]{20,}")
_KEY_SHAPED = re.compile(r"(?=.*\d)(?=.*[A-Za-z])\S{10,}")
_SHORTEST = 8  # shorter values are ordinary words too often

_secrets: set[str] = set()


def learn_secrets(environment: Mapping[str, str], dotenv: Mapping[str, str]) -> None:
    """Hide variables named like keys, passwords in URLs, and key-shaped values in `.env`."""
    for name, value in [*environment.items(), *dotenv.items()]:
        found = _URL_PASSWORD.findall(value)
        if _SECRET_NAME.search(name) and not value.startswith("/"):
            found += [value.strip(), *value.split("\n")]
        elif name in dotenv and "MODEL" not in name.upper() and _OPAQUE.fullmatch(value):
            found.append(value)
        _secrets.update(secret for secret in found if len(secret) >= _SHORTEST)
    _longest_first.cache_clear()
    _key_ends.cache_clear()


def redact(value: T) -> T:
    """Text, or plain data holding text, with every known secret masked.

    Whoever cut a text short, zicato or a library, may have cut a key, so its ends are masked too.
    """
    result: Any = value
    if isinstance(result, str):
        for secret in _longest_first():
            if secret in result:
                result = result.replace(secret, MASK)
        for start, end, secret in _key_ends():
            if start in result or end in result:
                result = _mask_ends(result, secret)
    elif isinstance(result, dict):
        result = {redact(key): redact(item) for key, item in result.items()}
    elif isinstance(result, list | tuple):
        result = [redact(item) for item in result]
    return cast(T, result)


@functools.cache
def _longest_first() -> list[str]:
    return sorted(_secrets, key=len, reverse=True)


@functools.cache
def _key_ends() -> list[tuple[str, str, str]]:
    keys = filter(_KEY_SHAPED.fullmatch, _longest_first())
    return [(key[:_SHORTEST], key[-_SHORTEST:], key) for key in keys]


def _mask_ends(text: str, secret: str) -> str:
    for size in range(len(secret) - 1, _SHORTEST - 1, -1):
        text = text.replace(secret[:size], MASK).replace(secret[-size:], MASK)
    return text
