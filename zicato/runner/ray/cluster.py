"""The executor for a Ray cluster. Ray only places the work: deadlines and kills stay zicato's."""

import asyncio
import contextlib
import importlib.util
import logging
import os
import socket
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

from zicato.base.concurrency import task_group
from zicato.base.errors import InvalidInput, TryLater, Unavailable, ZicatoError, missing_extra
from zicato.contract.project import OWN_FILES, read_dotenv
from zicato.runner.ray.node import Done, NodeRequest, RayNode
from zicato.runner.requests import Deployment, Link, RunRequest
from zicato.surface.snapshot import Tree, snapshot

CLOSE_SECONDS = 5
CONNECT_SECONDS = 10
ACTOR_CALLS = 10_000  # in flight at once; high, so that only the slots limit a node's runs


@dataclass
class _Share:
    """Some of the slots, and the actor that has them. They move on if its node is lost."""

    deployment: Deployment
    node_id: str = ""
    actor: Any = None
    started: "asyncio.Task[Any] | None" = None
    running: int = 0


class RayExecutor:
    def __init__(self, deployment: Deployment, address: str | None) -> None:
        if not importlib.util.find_spec("ray"):
            raise missing_extra("ray", "--executor ray")
        self.deployment = deployment
        self.address = address or os.environ.get("RAY_ADDRESS")
        self._shares: list[_Share] = []
        self._free = asyncio.Semaphore(deployment.slots)
        self._losses: Counter[str] = Counter()  # by node
        self._connected_here = False

    async def start(self) -> None:
        root = Path(self.deployment.root)
        self._environment = {name: os.environ[name] for name in read_dotenv(root)}
        self._ray = await asyncio.to_thread(self._connect)
        on_this_machine = self._connected_here and not self.address
        self._project = self._ray.put(None if on_this_machine else _project_files(root))
        slots = self.deployment.slots
        if not (count := min(slots, len(self._nodes()))):
            raise TryLater("the Ray cluster has no live node with a CPU")
        for n in range(count):
            first = n * slots // count
            end = (n + 1) * slots // count
            own = replace(self.deployment, first_slot=first, slots=end - first)
            self._shares.append(_Share(own))
        try:
            await asyncio.gather(*map(self._actor, self._shares))
        except self._ray.exceptions.RayError as error:
            raise ZicatoError(
                f"a Ray node could not start zicato; install the same version on each: {error}"
            ) from None

    async def execute(self, request: RunRequest, link: Link) -> None:
        async with self._free:
            share = min(self._shares, key=lambda share: share.running / share.deployment.slots)
            share.running += 1
            starting = self._actor(share)
            try:
                await _follow(await asyncio.shield(starting), request, link)
            except self._lost as error:
                if share.started is starting:
                    self._losses[share.node_id] += 1
                    self._drop(share)
                raise Unavailable("the Ray node was lost during the run") from error
            finally:
                share.running -= 1

    async def close(self) -> None:
        closing = [share.actor.close.remote() for share in self._shares if share.actor]
        with contextlib.suppress(TimeoutError):
            await asyncio.wait_for(asyncio.gather(*closing, return_exceptions=True), CLOSE_SECONDS)
        for share in self._shares:
            self._drop(share)
        if self._connected_here:
            self._ray.shutdown()

    @property
    def _lost(self) -> tuple[type[Exception], ...]:
        errors = self._ray.exceptions
        return errors.RayActorError, errors.ActorUnschedulableError, errors.ObjectLostError

    def _connect(self) -> Any:
        # Ray reads these as it is imported. Under `uv run` it would upload the folder, .env too.
        quiet = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_UV_RUN_RUNTIME_ENV": "0"}
        loopback = {} if self.address else {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        for name, value in (quiet | loopback).items():
            os.environ.setdefault(name, value)
        import ray

        if ray.is_initialized():
            return ray
        options = {"logging_level": logging.ERROR, "log_to_driver": False}
        if self.address:
            _check_reachable(self.address)
            try:
                ray.init(self.address, **options)
            except (ConnectionError, RuntimeError, ValueError) as error:
                raise ZicatoError(f"cannot join Ray at {self.address}: {error}") from None
        else:
            with without_dashboard():
                ray.init("local", include_dashboard=False, **options)
        self._connected_here = True
        return ray

    def _nodes(self) -> list[str]:
        """A head node with no CPUs is one that is meant to run nothing."""
        return [n["NodeID"] for n in self._ray.nodes() if n["Alive"] and n["Resources"].get("CPU")]

    def _actor(self, share: _Share) -> "asyncio.Task[Any]":
        if share.started is None:
            if not (nodes := self._nodes()):
                raise TryLater("the Ray cluster has lost every node")
            load = Counter(other.node_id for other in self._shares)
            # Ray goes on listing a lost node for some seconds.
            share.node_id = min(nodes, key=lambda node: (self._losses[node], load[node]))
            place = self._ray.util.scheduling_strategies.NodeAffinitySchedulingStrategy
            share.actor = self._ray.remote(
                num_cpus=0,
                max_concurrency=ACTOR_CALLS,
                scheduling_strategy=place(share.node_id, soft=False),
            )(RayNode).remote()
            share.started = asyncio.create_task(self._deploy(share.actor, share.deployment))
        return share.started

    async def _deploy(self, actor: Any, deployment: Deployment) -> Any:
        if error := await actor.start.remote(deployment, self._project, self._environment):
            raise error
        return actor

    def _drop(self, share: _Share) -> None:
        if share.actor:
            self._ray.kill(share.actor)
        share.actor = None
        share.started = None
        share.node_id = ""


async def _follow(actor: Any, request: RunRequest, link: Link) -> None:
    """Ray retries none of these calls, so no run is paid for twice without a record."""
    run_id = request.run_id

    async def answer(question: NodeRequest) -> None:
        def waiting(holding: bool) -> None:
            actor.hold.remote(run_id, question.id, holding)

        reply = link.complete(question.call, waiting) if question.call else link.next_turn()
        actor.answer.remote(run_id, question.id, await reply)

    answers: list[asyncio.Task[None]] = []
    try:
        async with task_group() as group:
            news = actor.begin.remote(request)
            while True:
                for message in await news:
                    if isinstance(message, NodeRequest):
                        answers.append(group.create_task(answer(message)))
                    elif not isinstance(message, Done):
                        link.emit(message)
                    elif message.error:
                        raise message.error
                    else:
                        for task in answers:
                            task.cancel()
                        return
                news = actor.listen.remote(run_id)
    except BaseException:
        actor.cancel.remote(run_id)
        raise


@contextlib.contextmanager
def without_dashboard() -> Iterator[None]:
    """Ray's dashboard process starts even when turned off, and probes cloud metadata addresses.

    Ray has no public switch for it. If this private name moves, the patch raises, and Ray's tests
    here fail.
    """
    with mock.patch("ray._private.node.Node.start_api_server"):
        yield


def _check_reachable(address: str) -> None:
    """Fail at once on an address that does not answer. Ray would go on trying for minutes."""
    if address == "auto":
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), timeout=CONNECT_SECONDS).close()
    except ValueError:
        raise InvalidInput(f"--ray-address: write {address!r} as HOST:PORT, or auto") from None
    except OSError as error:
        raise TryLater(f"no Ray cluster answers at {address}: {error}") from None


def _project_files(root: Path) -> Tree:
    """What a node needs for preloaded modules, setup commands and $ZICATO_PROJECT_ROOT."""
    try:
        return snapshot(root, ["."], leave_out=[root / name for name in OWN_FILES])
    except InvalidInput as error:
        raise InvalidInput(
            f"Ray nodes get a copy of the project, less what git ignores, but: {error}"
        ) from None
