"""Threads for hashing and copying, which release Python's lock."""

from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

# None stands for a job that was done at once.
Job = Future[None] | None


class Worker:
    """Does jobs in order. Its thread starts with the first."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1)

    def start(self, function: Callable[[Any], None], argument: Any) -> Job:
        try:
            return self._thread.submit(function, argument)
        except RuntimeError:  # No thread starts once Python is exiting, when users still save.
            self._thread.shutdown()
            function(argument)
            return None

    def close(self) -> None:
        self._thread.shutdown(wait=False, cancel_futures=True)


def wait_for(jobs: Iterable[Job]) -> None:
    for job in filter(None, jobs):
        job.result()
