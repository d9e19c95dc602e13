"""Threads for hashing and copying, which release Python's lock."""

import collections
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar

Job = Future[Any]
_Item = TypeVar("_Item")


class Worker:
    """Does jobs in order. Its thread starts with the first."""

    _thread: ThreadPoolExecutor | None = None

    def start(self, function: Callable[[Any], Any], argument: Any) -> Job:
        self._thread = self._thread or ThreadPoolExecutor(1)
        try:
            return self._thread.submit(function, argument)
        except RuntimeError:  # No thread starts once Python is exiting, when users still save.
            self._thread.shutdown()
            job: Job = Future()
            job.set_result(function(argument))
            return job

    def close(self, wait: bool = False) -> None:
        if self._thread:
            self._thread.shutdown(wait, cancel_futures=True)


def ahead(items: Iterable[_Item], count: int) -> Iterator[_Item]:
    """Gives each item once `count` later ones have been started."""
    started: collections.deque[_Item] = collections.deque()
    for item in items:
        started.append(item)
        if len(started) > count:
            yield started.popleft()
    while started:
        yield started.popleft()


def wait_for(jobs: Iterable[Job]) -> list[Any]:
    return [job.result() for job in jobs]
