"""Choosing where runs happen."""

from pathlib import Path

import structlog

from zicato.errors import InvalidInput, missing_extra
from zicato.runner.command import check_command
from zicato.runner.local import LocalExecutor
from zicato.runner.observing.frameworks import untraceable
from zicato.runner.requests import Deployment, Executor

log = structlog.get_logger()


def open_executor(name: str, deployment: Deployment, address: str | None = None) -> Executor:
    if name != "local" or address:
        raise InvalidInput(f"no executor {name!r}; use local")
    check_harness(deployment)
    return LocalExecutor(deployment)


def check_harness(deployment: Deployment) -> None:
    """What can be known about this machine and this agent before any run."""
    tree = deployment.tree
    if deployment.harness["command"]:
        check_command(deployment.harness, tree, Path(deployment.root))
    elif deployment.harness["entrypoint"]:
        for name in untraceable(tree[path].data for path in tree if path.endswith(".py")):
            log.warning(str(missing_extra("otel", f"seeing the tool calls of {name}")))
