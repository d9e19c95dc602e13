"""Answers waiting queries together, in one call of a program. Part of serve.py."""

import asyncio
import collections
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

import jax_he as he

# XLA compiles once for each batch size, so only the powers of this are used.
SIZE_STEP = 4


def size_in_bytes(tree: Any) -> int:
    return sum(leaf.nbytes for leaf in jax.tree.leaves(tree))


@jax.jit
def answer_all(program: he.Program, pairs: list[tuple[he.Query, he.Keys]]) -> list[he.Reply]:
    """Each query has its own keys, so a batch can mix clients."""
    if len(pairs) == 1:
        return [program(*pairs[0])]
    replies = jax.vmap(program)(*jax.tree.map(lambda *leaves: jnp.stack(leaves), *pairs))
    return [jax.tree.map(lambda x, i=i: x[i], replies) for i in range(len(pairs))]


class Job(NamedTuple):
    pair: tuple[he.Query, he.Keys]
    result: asyncio.Future[tuple[he.Reply, int]]


class Batcher:
    """A query never waits for company: a batch is what arrived while the last one ran."""

    def __init__(
        self, program: he.Program, sample: tuple[he.Query, he.Keys], largest: int, memory: int
    ) -> None:
        """Compiles for each size up to `largest` whose call fits in `memory` bytes."""
        self.program = program
        self.waiting: collections.deque[Job] = collections.deque()
        self.worker: asyncio.Task[None] | None = None
        self.device = ThreadPoolExecutor(1)
        self.calls: dict[int, Any] = {1: answer_all.lower(program, [sample]).compile()}
        used = self.calls[1].memory_analysis()
        each = used.temp_size_in_bytes + used.output_size_in_bytes + size_in_bytes(sample)
        sizes = [1]
        while sizes[-1] * SIZE_STEP <= min(largest, memory // each):
            sizes.append(sizes[-1] * SIZE_STEP)
        with ThreadPoolExecutor() as pool:
            lowered = (answer_all.lower(program, [sample] * size) for size in sizes[1:])
            self.calls |= zip(sizes[1:], pool.map(lambda x: x.compile(), lowered), strict=True)
        for size in sizes:
            self.call([sample], size)

    def call(self, pairs: list[tuple[he.Query, he.Keys]], size: int) -> list[he.Reply]:
        padded = pairs + pairs[-1:] * (size - len(pairs))
        return jax.block_until_ready(self.calls[size](self.program, padded))[: len(pairs)]

    async def answer(self, query: he.Query, keys: he.Keys) -> tuple[he.Reply, int]:
        """The reply, and how many queries shared its call. Both must be shaped as the sample."""
        self.waiting.append(job := Job((query, keys), asyncio.get_running_loop().create_future()))
        if self.worker is None or self.worker.done():
            self.worker = asyncio.create_task(self.work())
        return await job.result

    async def work(self) -> None:
        while count := len(self.waiting):
            # Less than half of a call is padding.
            size = max(size for size in self.calls if size < 2 * count)
            await self.run([self.waiting.popleft() for _ in range(min(size, count))], size)

    async def run(self, jobs: list[Job], size: int) -> None:
        loop, pairs = asyncio.get_running_loop(), [job.pair for job in jobs]
        try:
            replies = await loop.run_in_executor(self.device, self.call, pairs, size)
        except Exception as error:
            # Alone, only the query that is at fault fails.
            for job in jobs:
                if size > 1:
                    await self.run([job], 1)
                elif not job.result.cancelled():
                    job.result.set_exception(error)
            return
        for job, reply in zip(jobs, replies, strict=True):
            if not job.result.cancelled():
                job.result.set_result((reply, len(jobs)))
