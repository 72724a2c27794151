"""What lives on a Ray node: the local executor, with its link turned into messages."""

import asyncio
import itertools
import os
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from zicato.base.errors import ZicatoError
from zicato.base.events import Event
from zicato.base.imports import import_roots
from zicato.runner.processes.local import LocalExecutor
from zicato.runner.processes.trees import SlotTree
from zicato.runner.requests import Deployment, RunRequest
from zicato.surface.snapshot import Tree


@dataclass(frozen=True)
class NodeRequest:
    """Asks the coordinator for a model call or, if `call` is None, for the user's next turn."""

    id: int
    call: Mapping[str, Any] | None


@dataclass(frozen=True)
class Done:
    error: BaseException | None


Message = Event | NodeRequest | Done


class RayNode:
    """A Ray actor. It has its process to itself, and so may change that process's environment."""

    def __init__(self) -> None:
        self._runs: dict[str, _Run] = {}

    async def start(
        self, deployment: Deployment, project: Tree | None, environment: Mapping[str, str]
    ) -> ZicatoError | None:
        """With a `project`, work from a copy of those files and never from the original folder."""
        os.environ.update(environment)
        if project is not None:
            live = import_roots(Path(deployment.root))
            sys.path[:] = [path for path in sys.path if path not in live]
            root = Path(tempfile.mkdtemp(prefix="zicato-project-")).resolve()
            # A shell removes the copy when its input closes, as it does however this process
            # ends. It waits in the background, because Ray kills a worker's children with it.
            tidy = ["sh", "-c", 'exec 3<&0; (read -r _ <&3; rm -rf "$0") &', str(root)]
            self._tidier = subprocess.Popen(tidy, stdin=subprocess.PIPE, start_new_session=True)
            SlotTree(root, project).sync({})
            deployment = replace(deployment, root=str(root))
        try:
            self._executor = LocalExecutor(deployment)
            await self._executor.start()
        except ZicatoError as error:
            return error
        return None

    async def begin(self, request: RunRequest) -> list[Message]:
        run = _Run()
        self._runs[request.run_id] = run
        run.task = asyncio.create_task(self._executor.execute(request, run))
        run.task.add_done_callback(
            lambda task: run.outbox.put_nowait(Done(None if task.cancelled() else task.exception()))
        )
        return await self.listen(request.run_id)

    async def listen(self, run_id: str) -> list[Message]:
        """All that the run has said since the last call, once there is something."""
        outbox = self._runs[run_id].outbox
        messages = [await outbox.get()]
        messages += [outbox.get_nowait() for _ in range(outbox.qsize())]
        if isinstance(messages[-1], Done):
            del self._runs[run_id]
        return messages

    async def answer(self, run_id: str, id: int, value: object) -> None:
        if (run := self._runs.get(run_id)) and id in run.asked and not run.asked[id][0].done():
            run.asked[id][0].set_result(value)

    async def hold(self, run_id: str, id: int, holding: bool) -> None:
        if (run := self._runs.get(run_id)) and id in run.asked:
            run.asked[id][1](holding)

    async def cancel(self, run_id: str) -> None:
        if run := self._runs.pop(run_id, None):
            run.task.cancel()

    async def close(self) -> None:
        await self._executor.close()


class _Run:
    task: asyncio.Task[None]

    def __init__(self) -> None:
        self.outbox: asyncio.Queue[Message] = asyncio.Queue()
        self.asked: dict[int, tuple[asyncio.Future[Any], Callable[[bool], None]]] = {}
        self._ids = itertools.count()

    def emit(self, event: Event) -> None:
        self.outbox.put_nowait(event)

    async def next_turn(self) -> str | None:
        turn: str | None = await self._ask(None, lambda holding: None)
        return turn

    async def complete(
        self, call: Mapping[str, Any], waiting: Callable[[bool], None]
    ) -> dict[str, Any]:
        return dict(await self._ask(call, waiting))

    async def _ask(self, call: Mapping[str, Any] | None, waiting: Callable[[bool], None]) -> Any:
        id = next(self._ids)
        future = asyncio.get_running_loop().create_future()
        self.asked[id] = future, waiting
        self.outbox.put_nowait(NodeRequest(id, call))
        try:
            return await future
        finally:
            del self.asked[id]
