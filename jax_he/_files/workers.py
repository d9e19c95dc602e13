"""Threads for hashing and copying, which release Python's lock."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

# None stands for a job that was done at once.
Job = Future[None] | None


class Worker:
    """Does jobs in order. Its thread starts with the first."""

    _thread: ThreadPoolExecutor | None = None

    def start(self, function: Callable[[Any], None], argument: Any) -> Job:
        self._thread = self._thread or ThreadPoolExecutor(1)
        try:
            return self._thread.submit(function, argument)
        except RuntimeError:  # No thread starts once Python is exiting, when users still save.
            self._thread.shutdown()
            function(argument)
            return None

    def close(self) -> None:
        if self._thread:
            self._thread.shutdown(wait=False, cancel_futures=True)


def wait_for(jobs: Iterable[Job]) -> None:
    for job in filter(None, jobs):
        job.result()
