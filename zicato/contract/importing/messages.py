"""Chat messages as OpenAI, Anthropic, Gemini, LangChain, ShareGPT and OpenTelemetry write them."""

from dataclasses import dataclass
from typing import Any

from zicato.contract.importing.rows import get, text_of
from zicato.contract.tables import column_key
from zicato.surface.documents import unpacked

_ROLES = {
    **dict.fromkeys(("user", "human", "customer"), "user"),
    **dict.fromkeys(("assistant", "ai", "gpt", "model", "bot", "agent"), "assistant"),
    **dict.fromkeys(("system", "developer"), "system"),
    **dict.fromkeys(("tool", "function", "observation", "functioncall"), "tool"),
}
_MEDIA = ("image", "audio", "video", "file", "document", "blob", "uri", "inlinedata")
_NOT_SAID = ("tool", "function", "thinking", "reasoning")
_REPLY_PATHS = (
    *("choices.0.message", "choices.0.text", "candidates.0.content", "generations.0.0.text"),
    *("generations.0.text", "output_text", "output", "answer", "response", "reply", "result"),
    *("completion", "content", "text", "message"),
)


@dataclass(frozen=True)
class Message:
    role: str  # user, assistant, system or tool
    text: str
    name: str = ""
    has_media: bool = False


def messages_in(value: Any) -> list[Message]:
    """Empty if the value is no conversation."""
    value = unpacked(value)
    if isinstance(value, dict):
        if one := _message(value):
            return [one]
        inner = get(value, "messages", "contents")
        return messages_in(inner) if isinstance(inner, list) else []
    if not isinstance(value, list):
        return []
    if len(value) == 1 and isinstance(value[0], list) and not _message(value[0]):
        return messages_in(value[0])  # LangChain records a batch of one
    return [message for message in map(_message, value) if message]


def reply_in(value: Any) -> str:
    """The text of a recorded output."""
    if messages := messages_in(value):
        last = messages[-1]
        return last.text if last.role == "assistant" else ""
    wrapper = value if isinstance(value, str) and '"role"' not in value else unpacked(value)
    if isinstance(wrapper, dict) and (inner := get(wrapper, *_REPLY_PATHS)) is not None:
        return reply_in(inner)
    return text_of(value)


def content_text(content: Any) -> str:
    """What was said in a message's content, without tool calls, tool results and thoughts."""
    if isinstance(content, list):
        return "\n".join(filter(None, map(content_text, content)))
    if not isinstance(content, dict):
        return text_of(content)
    if content.get("thought") or any(word in str(content.get("type")) for word in _NOT_SAID):
        return ""
    return content_text(get(content, "text", "content", "parts"))


def _message(item: Any) -> Message | None:
    match item:
        case [str(role), str(text)] if role in _ROLES:
            return Message(_ROLES[role], text_of(text))
        case {"lc": _, "id": [*_, str(kind)], "kwargs": dict(fields)}:
            role = kind.removesuffix("Chunk").removesuffix("Message")
            return _message({"role": role} | fields)
        case {"type": str(role), "data": dict(fields)}:
            return _message(fields | {"role": role})
    if not isinstance(item, dict):
        return None
    role = column_key(text_of(get(item, "role", "from", "speaker", "sender", "type")))
    content = get(item, "content", "parts", "value", "text", "message")
    if role not in _ROLES or (content is None and _ROLES[role] == "user"):
        return None
    has_media = isinstance(content, list) and any(map(_is_media, content))
    return Message(_ROLES[role], content_text(content), text_of(item.get("name")), has_media)


def _is_media(part: object) -> bool:
    if not isinstance(part, dict):
        return False
    signs = [str(part.get("type")), *(column_key(key) for key in part if part[key])]
    return any(word in sign for sign in signs for word in _MEDIA)
