"""What the compact shapes gain, on this GPU held to the limits of each lesser card.

Its clock, memory and caches stay its own, so these are not those cards' times.
"""

from collections.abc import Iterator

import reals
import schemes
from measure import Table

from jax_he._runtime import backend
from jax_he._runtime.backend import Avoid
from jax_he._runtime.cards import CARDS

_DEGREES = (8192, 16384)
_BATCH = 128
_EXACT = ("multiply+relinearize", "rotate", "encrypt", "decrypt")


def _times(degree: int) -> Iterator[tuple[str, float]]:
    exact = schemes.Workload(schemes.seal_parameters(degree), _BATCH)
    approximate = reals.Workload(reals.chain_parameters(degree), _BATCH)
    yield from ((f"BFV {name}", exact.time(name)) for name in _EXACT)
    yield from ((f"CKKS {name}", approximate.time(name)) for name in ("multiply", "rotate"))


def tables() -> Iterator[Table]:
    columns = [f"{degree}{without}" for degree in _DEGREES for without in ("", " without")]
    for name, card in CARDS.items():
        table = Table(f"Held to the limits of the {name}, us in a batch of {_BATCH}", columns)
        for degree in _DEGREES:
            for avoid in (Avoid(0), Avoid.COMPACT_SHAPES):
                with backend.held_to(card), backend.avoiding(avoid):
                    for row, microseconds in _times(degree):
                        table.add(row, microseconds)
        yield table
