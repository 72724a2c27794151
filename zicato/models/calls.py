"""What goes to a model and what comes back, whoever provides it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from zicato.base.events import Usage

DEFAULT_MAX_TOKENS = 8192  # thinking counts against it, so a small limit can leave no text

PROVIDER_NAMES = ("anthropic", "openai", "azure", "bedrock", "vertex")

Stop = Literal["end", "length", "refusal", "invalid"]


@dataclass(frozen=True)
class Price:
    """Dollars for a million tokens."""

    input: float
    output: float


@dataclass(frozen=True)
class ModelSpec:
    model: str  # provider/name, or module:callable
    base_url: str | None = None
    api_key_env: str | None = None
    price: Price | None = None
    max_tokens: int | None = None
    timeout_seconds: float | None = None
    params: Mapping[str, Any] = field(default_factory=dict, hash=False)  # added to each request
    region: str | None = None  # Bedrock's or Vertex's
    project: str | None = None  # Vertex's
    api_version: str | None = None  # Azure's

    @property
    def provider(self) -> str:
        """Empty for a callable."""
        return self.model.partition("/")[0] if self.name else ""

    @property
    def name(self) -> str:
        return self.model.partition("/")[2]


@dataclass(frozen=True, kw_only=True)
class Call:
    system: str
    messages: Sequence[Mapping[str, str]]
    model: str = ""  # another model of the same provider
    schema: Mapping[str, Any] | None = None  # a request only: some servers ignore it
    max_tokens: int = DEFAULT_MAX_TOKENS
    cache_system: bool = False
    logprobs: bool = False
    is_long: bool = False  # it may take many minutes, so it is streamed


@dataclass(frozen=True)
class Token:
    text: str
    alternatives: Mapping[str, float]  # log probabilities, this token's among them


@dataclass(frozen=True)
class Completion:
    text: str
    stop: Stop = "end"
    usage: Usage = field(default_factory=Usage)
    tokens: Sequence[Token] = ()
    refusal: str = ""  # the model's reason, where it gave one


class Provider(Protocol):
    url: str  # of its server; empty for a callable

    async def complete(self, call: Call, count: Callable[[Usage], None]) -> Completion:
        """`count` gets the usage of every reply, also of one that breaks off or is cancelled."""
        ...

    async def close(self) -> None: ...


def from_user(text: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": text}]
