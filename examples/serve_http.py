"""A program behind four routes of aiohttp. Part of serve.py.

GET /spec       the program's spec
POST /keys      takes a client's keys, and gives a token for `Authorization: Bearer TOKEN`
POST /queries   with the token, takes a query and gives its reply
DELETE /keys    with the token, forgets the keys
"""

import asyncio
import dataclasses
import secrets
import time
from typing import Any

import jax
import numpy as np
from aiohttp import web
from serve_batches import Batcher, size_in_bytes

import jax_he as he

BODY_SECONDS = 300
MOST_WAITING = 256
# Once `he.load` has seen this much of one shape, it has compiled its fast way to expand seeds.
WARMING_BYTES = 1 << 20
RETRY = {"Retry-After": "1"}


@dataclasses.dataclass(frozen=True)
class Limits:
    clients: int = 256  # whose keys are held
    memory: int = 4 << 30  # in bytes, for each of the keys, the waiting queries and one batch
    batch: int = 16
    idle_seconds: float = 600  # after which a client's keys may give way to another's


@dataclasses.dataclass
class Session:
    keys: he.Keys
    last_used: float
    waiting: int = 0


def arguments_of(spec: he.Spec, leaves: list[Any]) -> list[Any]:
    """What `Client.encrypt` takes, from an array for each of the spec's inputs."""
    arguments: dict[Any, Any] = {}
    for wanted, leaf in zip(spec.inputs, leaves, strict=True):
        branch = arguments
        for key in wanted.path[:-1]:
            branch = branch.setdefault(key, {})
        branch[wanted.path[-1]] = leaf
    return [arguments[place] for place in sorted(arguments)]


def outline(message: Any) -> Any:
    """All that the compiled program depends on: parameters, levels, shapes and types."""
    leaves, structure = jax.tree.flatten(message)
    return structure, [(leaf.shape, leaf.dtype) for leaf in leaves]


class Expected:
    """Checks a body against an honest one, so that a stranger's never reaches XLA's compiler."""

    def __init__(self, honest: he.Keys | he.Query) -> None:
        data = he.dumps(honest)
        self.sample, self.limit = he.load(data), 2 * len(data)
        for _ in range(WARMING_BYTES // len(data)):
            he.load(data)
        self.name, self.outline = f"he.{type(honest).__name__}", outline(self.sample)

    def too_large(self, size: int) -> web.HTTPException:
        text = (
            f"The body has {size} bytes or more, and the limit is {self.limit}, twice this "
            f"program's {self.name}. It may be for another program: start from GET /spec."
        )
        return web.HTTPRequestEntityTooLarge(self.limit, size, text=text)

    def parse(self, body: bytes) -> Any:
        try:
            message = he.load(body)
        except he.Error as error:
            raise web.HTTPBadRequest(text=str(error)) from None
        if type(message) is not type(self.sample):
            raise web.HTTPUnprocessableEntity(text=f"The body must hold one {self.name} alone.")
        if message.identity != self.sample.identity:
            raise web.HTTPConflict(
                text=f"The body is for another program, {message.identity[:8]}, and this is "
                f"{self.sample.identity[:8]}. Make the client from GET /spec."
            )
        if outline(message) != self.outline:
            raise web.HTTPUnprocessableEntity(
                text=f"This {self.name} has other parameters or shapes than the program's. Send it "
                "as he.Client made it."
            )
        return message

    async def receive(self, request: web.Request) -> Any:
        if (size := request.content_length or 0) > self.limit:
            raise self.too_large(size)
        pieces, size = [], 0
        try:
            async with asyncio.timeout(BODY_SECONDS):
                async for piece in request.content.iter_any():
                    if (size := size + len(piece)) > self.limit:
                        raise self.too_large(size)
                    pieces.append(piece)
        except TimeoutError:
            raise web.HTTPRequestTimeout(text=f"The body took over {BODY_SECONDS} s.") from None
        except (ConnectionError, web.RequestPayloadError):
            raise web.HTTPBadRequest(text="The body broke off. Send it again.") from None
        return await asyncio.to_thread(self.parse, b"".join(pieces))


class Server:
    """Making one compiles the program, so that no request waits for that."""

    def __init__(self, program: he.Program, limits: Limits) -> None:
        spec, client = program.spec, he.Client(program.spec)
        first = () if spec.batch is None else (1,)
        lowest = [np.full(first + x.shape, x.low) for x in spec.inputs]
        self.keys = Expected(client.keys)
        self.queries = Expected(client.encrypt(*arguments_of(spec, lowest)))
        self.spec, self.idle_seconds = he.dumps(spec), limits.idle_seconds

        def room_for(expected: Expected) -> int:
            """While it loads, a message is held as its body too."""
            return max(limits.memory // (size_in_bytes(expected.sample) + expected.limit), 1)

        self.most_clients = min(limits.clients, room_for(self.keys))
        self.most_waiting = min(MOST_WAITING, room_for(self.queries))
        self.sessions: dict[str, Session] = {}
        self.uploading = self.waiting = 0
        sample = self.queries.sample, self.keys.sample
        self.batcher = Batcher(program, sample, limits.batch, limits.memory)

    def application(self) -> web.Application:
        # A compressed body could be a bomb, and ciphertexts do not compress.
        application = web.Application(handler_args={"auto_decompress": False})
        application.router.add_get("/spec", self.give_spec)
        application.router.add_post("/keys", self.add_keys)
        application.router.add_delete("/keys", self.remove_keys)
        application.router.add_post("/queries", self.answer)
        return application

    def token_of(self, request: web.Request) -> str:
        token = request.headers.get("Authorization", "").removeprefix("Bearer ")
        if token not in self.sessions:
            raise web.HTTPUnauthorized(
                text="No keys are held for this token. POST them to /keys for a new one.",
                headers={"WWW-Authenticate": "Bearer"},
            )
        return token

    def make_room(self) -> None:
        """Only keys that have long been idle give way, so no client can push out another's."""
        if len(self.sessions) + self.uploading < self.most_clients:
            return
        cutoff = time.monotonic() - self.idle_seconds
        idle = [t for t, s in self.sessions.items() if s.last_used <= cutoff and not s.waiting]
        if not idle:
            text = f"The server holds the keys of {self.most_clients} clients already. Try later."
            raise web.HTTPTooManyRequests(text=text, headers=RETRY)
        del self.sessions[min(idle, key=lambda token: self.sessions[token].last_used)]

    async def give_spec(self, _request: web.Request) -> web.Response:
        return web.Response(body=self.spec)

    async def add_keys(self, request: web.Request) -> web.Response:
        self.make_room()
        self.uploading += 1
        try:
            keys = await self.keys.receive(request)
        finally:
            self.uploading -= 1
        # The name that keys give themselves is anyone's to copy, so the server draws its own.
        self.sessions[token := secrets.token_urlsafe()] = Session(keys, time.monotonic())
        return web.Response(status=201, text=token)

    async def remove_keys(self, request: web.Request) -> web.Response:
        if self.sessions[token := self.token_of(request)].waiting:
            raise web.HTTPConflict(text="Queries are still using these keys. Await them first.")
        del self.sessions[token]
        return web.Response(status=204)

    async def answer(self, request: web.Request) -> web.Response:
        session = self.sessions[self.token_of(request)]
        # One client gets at most half of the places that the others leave.
        if self.waiting + session.waiting >= self.most_waiting:
            text = f"{self.waiting} queries are waiting, {session.waiting} of them yours."
            raise web.HTTPTooManyRequests(text=text, headers=RETRY)
        self.waiting += 1
        session.waiting += 1
        try:
            query = await self.queries.receive(request)
            if not np.array_equal(query.client, session.keys.client):
                raise web.HTTPForbidden(text="The query is of another client than these keys.")
            reply, together = await self.batcher.answer(query, session.keys)
            body = await asyncio.to_thread(he.dumps, reply)
        finally:
            self.waiting -= 1
            session.waiting -= 1
            session.last_used = time.monotonic()
        return web.Response(body=body, headers={"Batch-Size": str(together)})
