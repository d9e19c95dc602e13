"""Threads for hashing and copying, which release Python's lock."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

Job = Future[Any]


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


def wait_for(jobs: Iterable[Job]) -> list[Any]:
    return [job.result() for job in jobs]
