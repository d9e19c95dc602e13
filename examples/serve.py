"""Serves a saved program over HTTP, and queries it. The server sees no input and no result."""

import argparse
import asyncio
import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any

import aiohttp
import jax
import numpy as np
from aiohttp import web
from serve_http import Limits, Server, arguments_of

import jax_he as he

FEATURES = 16
TOLERANCE = 0.01
MEASURED_CLIENTS = (1, 64)
MEASURED_SECONDS = 1
# Every reply is decrypted afterwards, which on a GPU takes longer than answering did.
MOST_MEASURED_QUERIES = 384


class RefusedError(Exception):
    """The server's status and its reason."""


class Connection:
    """A client whose keys are on the server."""

    def __init__(self, http: aiohttp.ClientSession, client: he.Client) -> None:
        self.http, self.client = http, client
        self.headers: dict[str, str] = {}
        self.renewing = asyncio.Lock()

    async def upload_keys(self, dumped: bytes = b"") -> None:
        data = dumped or he.dumps(self.client.keys)
        token, _ = await request(self.http, "POST", "/keys", data=data)
        self.headers = {"Authorization": f"Bearer {token.decode()}"}

    async def send(self, query: bytes) -> tuple[bytes, int]:
        """The reply, and how many queries shared its call."""
        used = self.headers
        try:
            reply, headers = await request(self.http, "POST", "/queries", data=query, headers=used)
        except RefusedError as error:
            if error.args[0] != web.HTTPUnauthorized.status_code:
                raise
            async with self.renewing:  # The keys were idle, and gave way to another client's.
                if self.headers is used:
                    await self.upload_keys()
            options = {"data": query, "headers": self.headers}
            reply, headers = await request(self.http, "POST", "/queries", **options)
        return reply, int(headers["Batch-Size"])

    async def ask(self, *inputs: Any) -> Any:
        reply, _ = await self.send(he.dumps(self.client.encrypt(*inputs)))
        return self.client.decrypt(he.load(reply))


async def request(
    http: aiohttp.ClientSession, method: str, path: str, **options: Any
) -> tuple[bytes, Any]:
    async with http.request(method, path, allow_redirects=False, **options) as response:
        body = await response.read()
    if response.status >= 300:
        raise RefusedError(response.status, body[:1000].decode(errors="replace"))
    return body, response.headers


@contextlib.asynccontextmanager
async def connect(url: str) -> AsyncIterator[Connection]:
    """Makes keys for the server's program, uploads them, and removes them at the end."""
    async with aiohttp.ClientSession(url, timeout=aiohttp.ClientTimeout()) as http:
        spec, _ = await request(http, "GET", "/spec")
        connection = Connection(http, he.Client(he.load(spec)))
        await connection.upload_keys()
        try:
            yield connection
        finally:
            with contextlib.suppress(RefusedError, aiohttp.ClientError):
                await request(http, "DELETE", "/keys", headers=connection.headers)


async def ask(url: str, files: list[Path]) -> None:
    leaves = [np.load(file) for file in files]
    async with connect(url) as connection:
        if len(leaves) != len((spec := connection.client.spec).inputs):
            raise SystemExit(f"Give a file for each of {[x.name for x in spec.inputs]}.")
        print(await connection.ask(*arguments_of(spec, leaves)))


async def serve(file: Path, host: str, port: int, limits: Limits) -> None:
    if not isinstance(program := he.load(file), he.Program):
        raise SystemExit(f"{file} must hold one he.Program alone: he.save(file, he.compile(...)).")
    server = Server(program, limits)
    await (runner := web.AppRunner(server.application())).setup()
    try:
        await web.TCPSite(runner, host, port).start()
        print(
            f"http://{f'[{host}]' if ':' in host else host}:{runner.addresses[0][1]}",
            f"serves {program!r} on {jax.devices()[0].device_kind}, in batches of",
            f"{list(server.batcher.calls)}. It holds keys for {server.most_clients} clients, and",
            f"takes up to {server.keys.limit} bytes of keys and {server.queries.limit} of a query.",
            flush=True,
        )
        await asyncio.Event().wait()
    finally:
        await runner.cleanup()


def score(features: Any) -> Any:
    """The squared distance from a template that only the server knows."""
    return ((features - np.linspace(-1, 1, FEATURES)) ** 2).sum()


def save_example(file: Path) -> None:
    features = he.Private(shape=(FEATURES,), dtype=float, low=-1, high=1)
    he.save(file, he.compile(score, features, tolerance=TOLERANCE))


async def report_rate(connections: list[Connection]) -> None:
    """Each client sends its next query when it has its reply. Only that is timed."""
    inputs = np.random.default_rng(len(connections)).uniform(-1, 1, (len(connections), FEATURES))
    queries = [he.dumps(c.client.encrypt(x)) for c, x in zip(connections, inputs, strict=True)]
    answers: list[tuple[int, bytes, int]] = []

    async def keep_asking(i: int) -> None:
        while time.perf_counter() < end and len(answers) < MOST_MEASURED_QUERIES:
            answers.append((i, *await connections[i].send(queries[i])))

    await connections[0].send(queries[0])
    end = (start := time.perf_counter()) + MEASURED_SECONDS
    await asyncio.gather(*map(keep_asking, range(len(connections))))
    rate = len(answers) / (time.perf_counter() - start)
    for i, reply, _ in answers:
        result = connections[i].client.decrypt(he.load(reply))
        if not abs(result - score(inputs[i])).max() <= TOLERANCE:
            raise SystemExit(f"Client {i} got {result}, and not {score(inputs[i])}.")
    print(
        f"Clients {len(connections):3}{rate:9.1f} queries a second, in batches of",
        f"{statistics.harmonic_mean([size for *_, size in answers]):.1f} on average;",
        f"all {len(answers)} replies checked ({len(queries[0])} bytes up, {len(reply)} down)",
    )


async def measure(file: Path, batch: int) -> None:
    """The server is a process of its own on the default device, and the clients use the CPU."""
    jax.config.update("jax_platforms", "cpu")
    save_example(file)
    command = [sys.executable, __file__, "serve", str(file), "--port=0", f"--batch={batch}"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            spec = he.load(file).spec
            clients = [he.Client(spec) for _ in range(max(MEASURED_CLIENTS))]
            keys = [he.dumps(client.keys) for client in clients]
            if not (banner := server.stdout.readline() if server.stdout else ""):
                raise SystemExit("The server did not start.")
            print(banner, end="")
            async with aiohttp.ClientSession(banner.split()[0]) as http:
                connections = [Connection(http, client) for client in clients]
                await asyncio.gather(*map(Connection.upload_keys, connections, keys))
                for count in MEASURED_CLIENTS:
                    await report_rate(connections[:count])
        finally:
            server.terminate()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    saving = commands.add_parser("example", help=f"save a program that scores {FEATURES} floats")
    serving = commands.add_parser("serve", help="serve a saved program")
    asking = commands.add_parser("ask", help="send one query, and print the result")
    measuring = commands.add_parser("measure", help="report queries a second on the example")
    for command in (saving, serving):
        command.add_argument("program", type=Path)
    for command in (serving, measuring):
        command.add_argument("--batch", type=int, default=Limits.batch, help="queries in a call")
    serving.add_argument("--host", default="127.0.0.1")
    serving.add_argument("--port", type=int, default=8000, help="0 takes any that is free")
    serving.add_argument("--clients", type=int, default=Limits.clients, help="sets of keys to hold")
    serving.add_argument(
        "--memory",
        type=float,
        default=Limits.memory / 2**30,
        help="GiB for each of the keys, the waiting queries and one batch",
    )
    asking.add_argument("inputs", nargs="+", type=Path, help="a .npy file for each private array")
    asking.add_argument("--url", default="http://127.0.0.1:8000")
    options = parser.parse_args()
    for name in ("batch", "clients", "memory"):
        if not 0 < getattr(options, name, 1) < np.inf:
            parser.error(f"--{name} must be a positive number")
    return options


def main() -> None:
    options = parse_arguments()
    try:
        if options.command == "example":
            save_example(options.program)
        elif options.command == "serve":
            limits = Limits(options.clients, int(options.memory * 2**30), options.batch)
            asyncio.run(serve(options.program, options.host, options.port, limits))
        elif options.command == "ask":
            asyncio.run(ask(options.url, options.inputs))
        else:
            with tempfile.TemporaryDirectory() as folder:
                asyncio.run(measure(Path(folder, "program.safetensors"), options.batch))
    except RefusedError as error:
        raise SystemExit("The server answered {}: {!r}".format(*error.args)) from None
    except (OSError, EOFError, ValueError, OverflowError, aiohttp.ClientError, he.Error) as error:
        raise SystemExit(str(error)) from None
    except KeyboardInterrupt:
        pass


if __name__ == "__main__":
    main()
