"""Doing many things at once, so that the first error stops them all and surfaces as itself."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable
from typing import TypeVar

T = TypeVar("T")
U = TypeVar("U")


@contextlib.asynccontextmanager
async def task_group() -> AsyncIterator[asyncio.TaskGroup]:
    try:
        async with asyncio.TaskGroup() as group:
            yield group
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None


async def map_limited(work: Callable[[T], Awaitable[U]], items: Iterable[T], limit: int) -> list[U]:
    """Results in order. Items are taken only as a worker comes free."""
    results: dict[int, U] = {}
    queue = enumerate(items)

    async def worker() -> None:
        for index, item in queue:
            results[index] = await work(item)

    async with task_group() as group:
        for _ in range(limit):
            group.create_task(worker())
    return [results[index] for index in sorted(results)]
