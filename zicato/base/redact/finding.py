"""Which values, or parts of values, in the environment are secrets."""

import base64
import contextlib
import os
import re
from collections.abc import Iterator
from urllib.parse import unquote

# These are found anywhere in a name, as in PGPASSWORD.
_SECRET_STEMS = re.compile(
    r"KEY(?!WORD|BOARD|SPACE|CLOAK|RING|MAP)|TOKEN(?!IZ)|SECRET|PASSW|PASSPHRASE|PASSCODE"
    r"|CREDENTIAL|COOKIE|AUTHORI[SZ]ATION|AUTH$|BEARER|WEBHOOK|MNEMONIC|SESSION_?ID|.PWD$"
)
# These count only as whole words of a name, so that PATH and GIT_AUTHOR_NAME are left alone.
_SECRET_WORDS = {"PASS", "PWD", "PW", "PAT", "PIN", "PSK", "AUTH", "CRED", "CREDS", "DSN", "JWT"}
_SECRET_WORDS |= {"SALT", "PEPPER", "SAS", "SIG", "SIGNATURE", "HMAC", "OTP", "TOTP"}
# A name that ends in one of these describes a secret, as KEY_FILE and AUTH_METHOD do.
_DESCRIPTIONS = {"FILE", "PATH", "DIR", "SOCK", "HOST", "DOMAIN", "PORT", "REGION", "USER", "NAME"}
_DESCRIPTIONS |= {"USERNAME", "TYPE", "MODE", "METHOD", "PROVIDER", "ALGORITHM", "TTL", "LIMIT"}
_WORKING_FOLDERS = ("PWD", "OLDPWD")
_SWITCH = re.compile(r"true|false|yes|no|on|off|none|null|\d{1,3}|", re.I)

_URL = re.compile(
    r"://(?:(?P<user>[^/\s:@]*)(?::(?P<password>\S*))?@)?[^/\s?#]*(?P<path>[^\s?#]*)(?P<query>\S*)"
)
# A part of a connection string, a query, a header, a JSON object or a command line.
_PAIR = re.compile(
    r"""(?=(?:(?<![\w-])(?P<name>[\w-]+)["']?\s*[=:]\s*|--(?P<option>[\w-]+)\s+)
    (?P<value>"(?:[^"\\]|\\.)*"|'[^']*'|\{[^{}"]*\}|(?:(?i:Bearer|Basic|Token)\ )?[^\s;&,"']+))""",
    re.X,
)
# A login with no URL around it: user:password@host, Oracle's user/password@host, email:password.
_LOGIN = re.compile(r"[\w.-]+[:/]([^\s/]+)@[\w(]\S*|[\w.+-]+@[\w.-]+:([^\s/]+)")
_SCHEME = re.compile(r"\b(Bearer|Basic|Token|Bot|ApiKey)(?: +|%20)([\w.~+/=-]{8,})", re.I)
_KEY_CHARACTERS = re.compile(r"[\w+/=.:~-]+")
_FILE_PATH = re.compile(r"[.~]*/\S*\.[a-z][a-z0-9]{1,4}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.I)
# Twelve letters and digits in a row are rare in a name, such as a model's or a bucket's.
_RANDOM_RUN = re.compile(r"[A-Za-z0-9+]{12,}")
OPAQUE_LENGTH = 16  # the shortest keys that services commonly issue
_SHORTEST_PART = 8  # of a line or an item within a secret, to be masked by itself
_SHORTEST_HOOK_TOKEN = 6
# The share of capitals among random letters is near a half. Words in CamelCase have far fewer.
_FEWEST_CAPITALS = 0.3
_MOST_CAPITALS = 0.8
# A key in groups changes between letters and digits more often than "gpt-4o-2024-08-06" does.
_LEAST_CHANGES = 4


def secrets_in(name: str, value: str, *, in_dotenv: bool) -> Iterator[str]:
    """Users keep secrets in `.env`, so there a random-looking value is one under any name."""
    value = value.strip()
    if name in _WORKING_FOLDERS or _SWITCH.fullmatch(value):
        return
    if "TOKENS" in name.upper() and value.isdigit():
        return
    named = is_secret_name(name)
    yield from _parts(value)
    urls = list(_URL.finditer(value))
    for url in urls:
        is_hook = "HOOK" in name.upper() or (in_dotenv and "hook" in url[0])
        yield from _in_url(url, suspect=named or in_dotenv, is_hook=is_hook)
    if _is_path(value) or (urls and re.match(r"[\w+:.-]+://", value)):
        return
    if named or (in_dotenv and "MODEL" not in name.upper() and _is_opaque(value)):
        yield from _whole(value)
    login = _LOGIN.fullmatch(value)
    if login and in_dotenv and _mixes_cases_and_digits(password := login[1] or login[2]):
        yield password
    if named or in_dotenv:
        yield from filter(_is_opaque, re.findall(r"(?<=[\s,;\"'])[^\s,;\"']+", value))
        yield from filter(_is_opaque, re.findall(r"^[^\s,;\"']+(?=[\s,;])", value))


def is_secret_name(name: str) -> bool:
    words = re.findall("[A-Z0-9]+", re.sub("(?<=[a-z])(?=[A-Z])", "_", name).upper())
    if not words or words[-1] in _DESCRIPTIONS:
        return False
    return bool(_SECRET_STEMS.search("_".join(words)) or _SECRET_WORDS.intersection(words))


def _whole(value: str) -> Iterator[str]:
    """A private key may be printed line by line, and a list of keys is used one at a time."""
    yield value
    for line in re.split(r"\r?\n|\\n|,(?=\S{8})", value):
        if len(line) >= _SHORTEST_PART and not line.startswith(("-----", " ", "\t", '"', "{")):
            yield line


def _parts(value: str) -> Iterator[str]:
    for pair in _PAIR.finditer(value):
        part = pair["value"].strip("\"'{}")
        is_setting = _SWITCH.fullmatch(part) or _is_path(part) or part.startswith("//")
        if is_secret_name(pair["name"] or pair["option"]) and not is_setting and "://" not in part:
            yield from _whole(part)
            yield unquote(part)
    for scheme, token in _SCHEME.findall(value):
        if not token.islower() or not token.isalpha():  # "basic training" is no header
            yield token
        if scheme.lower() == "basic":
            with contextlib.suppress(ValueError):
                yield base64.b64decode(token).decode().partition(":")[2]


def _in_url(url: re.Match[str], *, suspect: bool, is_hook: bool) -> Iterator[str]:
    if url["password"]:
        yield url["password"]
        yield unquote(url["password"])
    if _is_opaque(url["user"] or ""):  # as in a Sentry DSN, or a git remote with a token
        yield url["user"]
    segments = url["path"].strip("/").split("/")
    if suspect:
        values = re.findall(r"=([^&;]+)", url["query"])
        yield from filter(_is_opaque, [*segments, *values, *map(unquote, values)])
    token = segments[-1]
    if is_hook and len(token) >= _SHORTEST_HOOK_TOKEN and not re.fullmatch("[a-z_-]{,15}", token):
        yield token


def _mixes_cases_and_digits(text: str) -> bool:
    """Unlike a port, a repository's name or most other things in a login's place."""
    return bool(re.search(r"\d", text) and re.search("[A-Z]", text) and re.search("[a-z]", text))


def _is_path(value: str) -> bool:
    """A key in base64 may start with a slash too."""
    if not value.startswith(("/", "./", "../", "~/")):
        return False
    path = os.path.expanduser(value)
    in_known_folder = os.path.dirname(path).strip("/") and os.path.isdir(os.path.dirname(path))
    return bool(_FILE_PATH.fullmatch(value) or os.path.exists(path) or in_known_folder)


def _is_opaque(value: str) -> bool:
    """Whether it looks drawn at random."""
    if len(value) < OPAQUE_LENGTH or not _KEY_CHARACTERS.fullmatch(value) or "://" in value:
        return False
    if _UUID.search(value):
        return True
    for run in _RANDOM_RUN.findall(value):
        has_digits = re.search(r"\d", run) and not run.isdigit()
        capitals = sum(map(str.isupper, run)) / len(run)
        if has_digits or _FEWEST_CAPITALS < capitals < _MOST_CAPITALS:
            return True
    return len(re.findall(r"[A-Za-z](?=\d)|\d(?=[A-Za-z])", value)) >= _LEAST_CHANGES
