"""Choosing where runs happen."""

from pathlib import Path

from zicato.base.errors import InvalidInput, missing_extra
from zicato.base.logs import log
from zicato.runner.harnesses.command import check_command
from zicato.runner.observing.frameworks import untraceable
from zicato.runner.processes.local import LocalExecutor
from zicato.runner.requests import Deployment, Executor


def open_executor(name: str, deployment: Deployment, address: str | None = None) -> Executor:
    if name not in ("local", "ray"):
        raise InvalidInput(f"no executor {name!r}; use local or ray")
    if address and name != "ray":
        raise InvalidInput("--ray-address needs --executor ray")
    tree = deployment.tree
    if deployment.harness["command"]:
        check_command(deployment.harness, tree, Path(deployment.root))
    elif deployment.harness["entrypoint"]:
        for framework in untraceable(tree[path].data for path in tree if path.endswith(".py")):
            log.warning(str(missing_extra("otel", f"seeing the tool calls of {framework}")))
    if name == "local":
        return LocalExecutor(deployment)
    from zicato.runner.ray.cluster import RayExecutor

    return RayExecutor(deployment, address)
