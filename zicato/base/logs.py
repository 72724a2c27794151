"""Log lines: on stderr, one to an event, with no secret and no control character."""

import sys
import time
from collections.abc import MutableMapping
from typing import Any

from zicato.base.redact import redact
from zicato.base.text import printable


class _Log:
    """A structlog logger that is set up by its first line, since that import is a slow one."""

    def __getattr__(self, level: str) -> Any:
        import structlog

        if not structlog.is_configured():  # a program that has its own set-up keeps it
            # A progress display swaps stderr, so it is looked up for each line.
            structlog.configure(
                [_render], logger_factory=lambda *_: structlog.PrintLogger(sys.stderr)
            )
        return getattr(structlog.get_logger(), level)


log = _Log()


def _render(logger: object, level: str, event: MutableMapping[str, Any]) -> str:
    message = str(event.pop("event"))
    if level != "info":
        message = f"{level}: {message}"
    fields = [f"{key}={value}" for key, value in event.items()]
    return printable(redact("  ".join([time.strftime("%H:%M:%S"), message, *fields])))
