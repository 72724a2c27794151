"""Choosing where runs happen."""

from zicato.errors import InvalidInput
from zicato.runner.local import LocalExecutor
from zicato.runner.requests import Deployment, Executor


def open_executor(name: str, deployment: Deployment, address: str | None = None) -> Executor:
    if name != "local" or address:
        raise InvalidInput(f"no executor {name!r}; use local")
    return LocalExecutor(deployment)
