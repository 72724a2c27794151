"""Checking the JSON Schema of a `json_schema` expectation, before a run is paid for."""

import functools
from collections.abc import Iterator
from typing import Any

import orjson

_TYPES = ("object", "array", "string", "number", "integer", "boolean", "null")


def check_schema(schema: object) -> None:
    """ValueError says what is wrong with it."""
    if not isinstance(schema, dict):
        raise ValueError("a JSON Schema must be an object")
    if not _is_plain(schema):
        _check_in_full(orjson.dumps(schema))


def _is_plain(schema: object) -> bool:
    """Whether it uses only the commonest keywords, and rightly. The full check is slow."""
    return isinstance(schema, dict) and all(_is_plain_use(*item) for item in schema.items())


def _is_plain_use(keyword: str, value: Any) -> bool:
    match keyword, value:
        case ("const", _) | ("enum", list()) | ("title" | "description", str()):
            return True
        case "type", str():
            return value in _TYPES
        case "required", list():
            return len({name for name in value if isinstance(name, str)}) == len(value)
        case "properties", dict():
            return all(map(_is_plain, value.values()))
        case "items" | "additionalProperties", _:
            return isinstance(value, bool) or _is_plain(value)
        case "minimum" | "maximum", _:
            return type(value) in (int, float)
    return False


@functools.lru_cache(maxsize=1024)  # many entries share one schema
def _check_in_full(text: bytes) -> None:
    from jsonschema import SchemaError, validators
    from referencing import Registry, Resource
    from referencing.jsonschema import DRAFT202012

    schema = orjson.loads(text)
    try:
        if not isinstance(schema.get("$schema", ""), str):
            raise SchemaError("$schema must be a string")
        validators.validator_for(schema).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"not a valid JSON Schema: {error.message}") from None
    root = Resource.from_contents(schema, default_specification=DRAFT202012)
    if dangling := next(_dangling(root, Registry().resolver_with_root(root)), None):
        raise ValueError(
            f"the $ref {dangling!r} leads nowhere; zicato fetches no schema, so put it under $defs"
        )


def _dangling(resource: Any, resolver: Any) -> Iterator[str]:
    from referencing.exceptions import Unresolvable

    if isinstance(resource.contents, dict) and "$ref" in resource.contents:
        try:
            resolver.lookup(resource.contents["$ref"])
        except (Unresolvable, ValueError):
            yield resource.contents["$ref"]
    for inner in resource.subresources():
        yield from _dangling(inner, resolver.in_subresource(inner))
