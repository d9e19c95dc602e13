"""The coefficient moduli that SEAL chooses by default, its `CoeffModulus.BFVDefault`."""

from jax_he._errors import ParameterError
from jax_he._primes import check_degree, largest_primes
from jax_he.bfv._parameters import Parameters

# By security and degree, how many primes there are of each bit size. They are the largest of their
# size, in falling order, and of several the last is the special prime.
_PRIME_COUNTS = {
    (128, 4096): {36: 2, 37: 1},
    (128, 8192): {43: 2, 44: 3},
    (128, 16384): {48: 3, 49: 6},
    (128, 32768): {55: 15, 56: 1},
    (192, 1024): {19: 1},
    (192, 4096): {25: 3},
    (192, 8192): {38: 4},
    (192, 16384): {50: 6},
    (192, 32768): {54: 5, 55: 6},
    (256, 1024): {14: 1},
    (256, 8192): {39: 2, 40: 1},
    (256, 16384): {47: 3, 48: 2},
    (256, 32768): {52: 1, 53: 8},
}
# The other defaults are one prime each, which is not the largest of its size.
_LONE_PRIMES = {
    (128, 1024): 0x7E00001,
    (128, 2048): 0x3FFFFFFF000001,
    (192, 2048): 0x1FFFFC0001,
    (256, 2048): 0x1FFC0001,
    (256, 4096): 0x3FFFFFFFF040001,
}


def default_parameters(degree: int, plain_modulus: int, security: int = 128) -> Parameters:
    """The parameters of a SEAL program that uses `CoeffModulus.BFVDefault(degree, security)`.

    They follow the security standard of 2018. Where no SEAL program takes part, prefer
    `bfv.Parameters.preset`, which meets today's stricter limits.
    """
    key = (security, degree := check_degree(degree))
    if key not in (*_PRIME_COUNTS, *_LONE_PRIMES):
        raise ParameterError(
            f"SEAL has no default for degree {degree} at security={security!r}. Use a degree from "
            "1024 to 32768 at 128, 192 or 256, or build bfv.Parameters directly."
        )
    if key in _LONE_PRIMES:
        primes = [_LONE_PRIMES[key]]
    else:
        counts = _PRIME_COUNTS[key].items()
        primes = [prime for bits, count in counts for prime in largest_primes(degree, bits, count)]
    split = max(len(primes) - 1, 1)
    return Parameters(
        degree=degree,
        moduli=primes[:split],
        special_moduli=primes[split:],
        plain_modulus=plain_modulus,
        security=security,
    )
