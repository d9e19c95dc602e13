"""The smallest secure parameters for a function: the least degree, then the fewest primes."""

import bisect
import contextlib
import functools
import itertools

from jax_he._errors import Error, MismatchError, ParameterError, PlanError
from jax_he._primes import MAX_MODULI, has_transform, is_prime, largest_primes
from jax_he._rlwe.parameters import MAX_MODULUS_BITS, MAX_PRIME_BITS, RECOMMENDED_MODULUS_BITS
from jax_he.bfv._parameters import Parameters
from jax_he.bfv._planning.analysis import Analysis, Problem
from jax_he.bfv._planning.verdict import require_sound

# The kernels are fastest below 2^50, and a residue takes 8 bytes whatever its prime.
_PRIME_BITS = 49


def _most_primes(degree: int, security: int) -> int:
    """Enough to use all the bits that are secure, and from degree 4096 two beside the special."""
    enough = -(-MAX_MODULUS_BITS[security][degree] // _PRIME_BITS)
    return min(max(enough, 3 * (degree >= 4096)), MAX_MODULI)


def _prime_sizes(degree: int, security: int, count: int) -> list[int]:
    """As large as is secure and fast, the special prime last.

    The accepted bits are spread evenly, and the last prime gives up those beyond the recommended
    limit. As in the presets, a smaller special prime costs no depth.
    """
    bits = min(MAX_MODULUS_BITS[security][degree], count * _PRIME_BITS)
    *sizes, last = ((bits + i) // count for i in range(count))
    return [*sizes, min(last, RECOMMENDED_MODULUS_BITS[security][degree] - sum(sizes))]


def _parameters(
    degree: int, security: int, t: int, count: int, special: bool, parties: int = 1
) -> Parameters:
    """With `count` primes in all."""
    sizes = _prime_sizes(degree, security, count)
    pools = {size: largest_primes(degree, size, sizes.count(size), [t]) for size in set(sizes)}
    primes = [pools[size].pop() for size in sizes]
    split = count - special
    return Parameters(
        degree=degree,
        moduli=primes[:split],
        special_moduli=primes[split:],
        plain_modulus=t,
        security=security,
        parties=parties,
    )


def _plain_modulus(least: int, degree: int, slots: bool) -> int:
    if not slots:
        return least
    first = least + (1 - least) % (2 * degree)
    return next(filter(is_prime, itertools.count(first, 2 * degree)))


def _crosses_rows(analysis: Analysis) -> bool:
    """Whether the function rotates a vector that spills from the first row into the second."""
    degree = analysis.params.degree
    spills = any(spec._shape[-1] > degree // 2 for spec in analysis.problem.encodables)
    return spills and any(step.site.operation == "rotate" for step in analysis.steps)


def _at_degree(problem: Problem, degree: int, security: int, t: int | None) -> Analysis:
    @functools.cache
    def analyse(t: int, count: int, special: bool) -> Analysis:
        return Analysis(problem, _parameters(degree, security, t, count, special, problem.parties))

    # Ranges and keys do not depend on t or the primes, so any trace tells them.
    most = _most_primes(degree, security)
    probe = analyse(t or _plain_modulus(2, degree, True), most, most > 1)
    special = bool(probe.keys)
    if t is None:
        slots = any(not spec.coefficients for spec in problem.encodables) or any(
            step.options.get("slots") or step.name == "diagonals" for step in probe.steps
        )
        least = int(min(probe.least_modulus, 1 << MAX_PRIME_BITS))
        if (t := _plain_modulus(least, degree, slots)) >> MAX_PRIME_BITS:
            (t,) = largest_primes(degree, MAX_PRIME_BITS, 1)  # To show what outgrows even this.

    def works(count: int) -> bool:
        try:
            return bool(require_sound(analyse(t, count, special)))
        except ParameterError:  # Also too few primes for t, or for the function's mod_switch.
            return False

    require_sound(analyse(t, most, special))
    counts = range(1 + special, most + 1)
    return analyse(t, counts[bisect.bisect_left(counts, True, key=works)], special)


def _degrees(problem: Problem, security: int, t: int | None) -> list[int]:
    """Those at which a given t has the slots that are needed, or else the least, to say so."""
    degrees = list(RECOMMENDED_MODULUS_BITS[security])
    if t is None or all(spec.coefficients for spec in problem.encodables):
        return degrees
    return [degree for degree in degrees if has_transform(degree, t)] or degrees[:1]


def smallest(problem: Problem, degree: int | None, security: int, t: int | None) -> Analysis:
    """Tries the given degree, or each in turn. If all fail, raises what the largest did."""
    if degree and degree not in RECOMMENDED_MODULUS_BITS[security]:
        raise ParameterError(
            f"No modulus at degree {degree} is known to have {security}-bit security. Use degree "
            f"{min(RECOMMENDED_MODULUS_BITS[security])} or more."
        )
    *smaller, largest = [degree] if degree else _degrees(problem, security, t)
    for candidate in smaller:
        with contextlib.suppress(Error):
            if not _crosses_rows(analysis := _at_degree(problem, candidate, security, t)):
                return analysis
    try:
        return _at_degree(problem, largest, security, t)
    except (PlanError, MismatchError) as error:
        if degree or largest == max(RECOMMENDED_MODULUS_BITS[security]):
            raise
        raise type(error)(
            f"{error}\nplain_modulus {t} has no slots above degree {largest}. For a larger degree, "
            "let bfv.plan choose the plain modulus."
        ) from None
