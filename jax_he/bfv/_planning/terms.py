"""A ciphertext as a sum of earlier ones, which are its sources, under automorphisms."""

import dataclasses
import hashlib
import itertools
from typing import Any

from jax_he.bfv._planning.estimates import Estimate

# The period of a constant polynomial, since every Galois element is 1 or -1 modulo this.
CONSTANT = 4

_serial_numbers = itertools.count()


@dataclasses.dataclass(frozen=True)
class Source:
    """Two are equal only where they are certainly the same polynomials.

    Attributes:
      name: a digest of all that it depends on.
      estimate: its values and its noise.
      size: how many of its leading polynomials can differ from zero.
      period: unless it is 0, the Galois elements that are 1 or -1 modulo this change nothing.
      first: its estimate where only the first coefficient's noise counts, as in a sum of all slots.
    """

    name: bytes
    estimate: Estimate = dataclasses.field(compare=False)
    size: int = dataclasses.field(compare=False)
    period: int = dataclasses.field(compare=False)
    first: Estimate = dataclasses.field(compare=False)


# The weight of each source under each Galois element. With no terms, the ciphertext is zero.
Terms = dict[tuple[Source, int], int]


def single(
    estimate: Estimate,
    size: int,
    recipe: Any = None,
    period: int = 0,
    first: Estimate | None = None,
) -> Terms:
    """One source. Its recipe is all that it depends on; without one, it equals no other."""
    text = repr(next(_serial_numbers) if recipe is None else (recipe,))
    name = hashlib.sha256(text.encode()).digest()
    return {(Source(name, estimate, size, period, first or estimate), 1): 1}


def moved(terms: Terms, element: int, degree: int) -> Terms:
    """Under an automorphism. Of the elements that act alike on a source, the least is kept."""
    result = {}
    for (x, earlier), weight in terms.items():
        g = earlier * element % (2 * degree)
        result[x, min(g % x.period, -g % x.period) if x.period else g] = weight
    return result


def spelled(terms: Terms, least_size: int = 1) -> list[tuple[bytes, int, str]]:
    """For a recipe: the terms that reach a ciphertext's polynomials from that one on."""
    return sorted(
        (x.name, g, hex(weight)) for (x, g), weight in terms.items() if x.size >= least_size
    )


def size_of(terms: Terms) -> int:
    """0 for zero, and 1 for a ciphertext with no mask."""
    return max((source.size for source, _ in terms), default=0)


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class Followed(Estimate):
    """Of one ciphertext, where a plain `Estimate` stands for any with those bounds."""

    bounds: Estimate  # the same, as the object that it shares with others
    terms: Terms

    @classmethod
    def of(cls, bounds: Estimate, terms: Terms) -> "Followed":
        return cls(**vars(bounds), bounds=bounds, terms=terms)


def shared_bounds(operand: Any) -> Any:
    """A step's operand, or each of a tuple, without what tells one ciphertext from another."""
    if isinstance(operand, tuple):
        return tuple(x.bounds if type(x) is Followed else x for x in operand)
    return operand.bounds if type(operand) is Followed else operand
