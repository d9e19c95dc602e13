"""examples/serve.py, with real requests on loopback."""

import asyncio
import contextlib
import dataclasses
import gzip
import importlib
import re
import subprocess
import threading

import jax
import numpy as np
import pytest
from support import ROOT, need, python_command

import jax_he as he

SERVE = ROOT / "examples/serve.py"
NUMBERS = {"pair": he.Private(shape=(2,), dtype=int, low=1, high=15)}


def product(record):
    return record["pair"][0] * record["pair"][1]


@pytest.fixture(scope="module")
def example():
    need("aiohttp")
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(SERVE.parent)
        return importlib.import_module("serve")


@pytest.fixture(scope="module")
def compiled(example):
    program = he.load(he.dumps(he.compile(product, NUMBERS)))
    return example.Server(program, example.Limits(batch=4))


@pytest.fixture
def server(compiled):
    before = vars(compiled).copy()
    yield compiled
    assert compiled.waiting == compiled.uploading == 0
    compiled.sessions.clear()
    vars(compiled).update(before)


@pytest.fixture
def run(example, server):
    """Runs a coroutine function against the server, on a port of its own."""

    async def serving(scenario):
        await (runner := example.web.AppRunner(server.application())).setup()
        try:
            await example.web.TCPSite(runner, "127.0.0.1", 0).start()
            async with contextlib.AsyncExitStack() as stack, asyncio.timeout(120):
                url = f"http://127.0.0.1:{runner.addresses[0][1]}"
                await scenario(lambda: stack.enter_async_context(example.connect(url)))
        finally:
            await runner.cleanup()

    return lambda scenario: asyncio.run(serving(scenario))


def query_of(connection, *pair):
    return connection.client.encrypt({"pair": pair})


async def post(connection, path, data, **headers):
    async with connection.http.post(
        path, data=data, headers=connection.headers | headers
    ) as answer:
        return f"{answer.status} {(await answer.read())[:500].decode(errors='replace')}"


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


@contextlib.asynccontextmanager
async def held_back(server, first):
    """The device is busy with a first query, so that later ones wait together."""
    server.batcher.device.submit((released := threading.Event()).wait)
    try:
        task = asyncio.ensure_future(first)
        await until(lambda: server.batcher.worker and not server.batcher.worker.done())
        yield
    finally:
        released.set()
    await task


def test_clients_share_a_call_and_a_bad_query_spoils_nothing(run, server):
    async def scenario(connect):
        clients = [await connect() for _ in range(3)]
        queries = [query_of(client, i + 2, 5) for i, client in enumerate(clients)]
        # It claims the first client's name, but is under the second's key.
        queries[0] = dataclasses.replace(queries[1], client=queries[0].client)
        async with held_back(server, clients[0].ask({"pair": [1, 1]})):
            sent = asyncio.gather(
                *(c.send(he.dumps(x)) for c, x in zip(clients, queries, strict=True))
            )
            await until(lambda: len(server.batcher.waiting) == 3)
        replies, sizes = zip(*await sent, strict=True)
        assert sizes == (3, 3, 3)
        assert [clients[i].client.decrypt(he.load(replies[i])) for i in (1, 2)] == [15, 20]
        with pytest.raises(he.DecryptionError):
            clients[0].client.decrypt(he.load(replies[0]))

    run(scenario)


def test_a_call_that_fails_is_repeated_for_each_query(run, server, monkeypatch):
    def failing(pairs, size):
        if any(query.count == 7 for query, _ in pairs):
            raise RuntimeError("The device failed.")
        return call(pairs, size)

    async def scenario(connect):
        good = query_of(client := await connect(), 2, 3)
        bad = dataclasses.replace(good, count=np.array(7, np.uint32))
        async with held_back(server, client.ask({"pair": [1, 1]})):
            sent = asyncio.gather(
                *(post(client, "/queries", he.dumps(x)) for x in (good, bad, good))
            )
            await until(lambda: len(server.batcher.waiting) == 3)
        assert [answer[:3] for answer in await sent] == ["200", "500", "200"]

    call = server.batcher.call
    monkeypatch.setattr(server.batcher, "call", failing)
    run(scenario)


def test_bad_bodies_are_refused_and_the_server_goes_on(run, server):
    async def chunked():
        for _ in range(server.queries.limit // 2**16 + 1):
            yield bytes(2**16)

    async def scenario(connect):
        client, other = await connect(), await connect()
        query, keys = query_of(client, 3, 4), client.client.keys
        data, stranger = he.dumps(query), he.Client(he.compile(product, NUMBERS).spec)
        emptied = jax.tree.map(lambda x: x[:0], query.data)
        cases = [
            ("/queries", bytes(server.queries.limit + 1), f"413 .*limit is {server.queries.limit}"),
            ("/keys", bytes(server.keys.limit + 1), f"413 .*limit is {server.keys.limit}"),
            ("/queries", chunked(), "413 "),
            ("/queries", b"", "400 .*truncated"),
            ("/queries", data[:-1], "400 .*truncated"),
            ("/queries", data[:-99] + bytes([data[-99] ^ 1]) + data[-98:], "400 .*checksum"),
            ("/keys", b"hello, world", "400 "),
            ("/keys", he.dumps(stranger.keys), "409 .*another program"),
            ("/queries", he.dumps(stranger.encrypt({"pair": [1, 2]})), "409 .*another program"),
            ("/keys", data, "422 .*he.Keys"),
            ("/queries", he.dumps([query]), "422 .*he.Query"),
            ("/queries", he.dumps(dataclasses.replace(query, data=emptied)), "422 .*shapes"),
            ("/keys", he.dumps(dataclasses.replace(keys, data=())), "422 .*shapes"),
            ("/queries", he.dumps(query_of(other, 1, 2)), "403 .*another client"),
        ]
        for path, body, expected in cases:
            assert re.match(expected, await post(client, path, body))
        packed = await post(client, "/queries", gzip.compress(data), **{"Content-Encoding": "gzip"})
        assert re.match("400 .*compressed", packed)
        assert re.match("401 ", await post(client, "/queries", data, Authorization="Bearer no"))
        assert await client.ask({"pair": [3, 4]}) == 12

    run(scenario)


def test_a_body_that_stalls_gives_up_its_place(run, server, monkeypatch):
    async def stalling():
        yield b"the start"
        await asyncio.sleep(60)

    async def scenario(connect):
        client = await connect()
        monkeypatch.setattr("serve_http.BODY_SECONDS", 0.05)
        assert re.match("408 ", await post(client, "/keys", stalling()))
        client.headers = {}

    run(scenario)


def test_keys_are_bounded_and_no_client_can_replace_another_s(run, server, example):
    async def scenario(connect):
        first, second = await connect(), await connect()
        forged = dataclasses.replace(second.client.keys, client=first.client.keys.client)
        assert re.match("201 ", await post(first, "/keys", he.dumps(forged)))
        with pytest.raises(example.RefusedError, match=r"429.*3 clients"):
            await connect()
        assert await first.ask({"pair": [2, 2]}) == 4
        # Now the second client has been idle for longest, and must upload its keys again.
        server.idle_seconds, tokens = 0, [first.headers, second.headers]
        await connect()
        assert await second.ask({"pair": [2, 3]}) == 6
        assert await first.ask({"pair": [2, 4]}) == 8
        assert (first.headers == tokens[0], second.headers == tokens[1]) == (True, False)
        assert len(server.sessions) == 3

    server.most_clients = 3
    run(scenario)
    assert not server.sessions


def test_one_client_cannot_take_every_place(run, server):
    async def scenario(connect):
        greedy, other = await connect(), await connect()
        async with held_back(server, greedy.ask({"pair": [1, 1]})):
            assert re.match("429 ", await post(greedy, "/queries", b""))
            result = asyncio.ensure_future(other.ask({"pair": [5, 5]}))
            await until(lambda: server.batcher.waiting)
        assert await result == 25

    server.most_waiting = 2
    run(scenario)


@pytest.mark.slow
def test_the_commands(example, tmp_path, monkeypatch, capsys):
    def call(*arguments):
        monkeypatch.setattr("sys.argv", ["serve.py", *map(str, arguments)])
        example.main()

    async def report_rate(url):
        async with example.connect(url) as connection:
            await example.report_rate([connection])
            monkeypatch.setattr(example, "score", lambda features: -1)
            with pytest.raises(SystemExit, match="and not -1"):
                await example.report_rate([connection])

    monkeypatch.setattr(example, "MOST_MEASURED_QUERIES", 2)
    program, features = tmp_path / "program", tmp_path / "features.npy"
    call("example", program)
    np.save(features, np.linspace(-1, 1, 16) * 0.5)
    command = python_command(SERVE, "serve", program, "--port=0", "--batch=1")
    with subprocess.Popen(**command, stdout=subprocess.PIPE) as process:
        try:
            url = process.stdout.readline().split()[0]
            assert url.startswith("http://127.0.0.1:")
            call("ask", features, "--url", url)
            with pytest.raises(SystemExit, match="a file for each"):
                call("ask", features, features, "--url", url)
            asyncio.run(report_rate(url))
        finally:
            process.terminate()
    result, rate = capsys.readouterr().out.splitlines()
    assert re.match(r"Clients +1 +[\d.]+ queries a second.* replies checked", rate)
    assert float(result) == pytest.approx((np.load(features) ** 2).sum(), abs=0.01)
    with pytest.raises(SystemExit, match=r"he\.save"):
        call("serve", features)
