"""What SEAL's CKKS lays out differently.

Its parameters have no scale, and its plaintexts are polynomials at a level and a scale, where ours
are slots.
"""

import contextlib
import math
import statistics
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._errors import FormatError, ParameterError, RangeError
from jax_he._files.residues import to_device, to_host
from jax_he._ops import ring
from jax_he._rlwe.parameters import MAX_PRIME_BITS
from jax_he._runtime.mechanism import Operand, run
from jax_he._runtime.tracing import eval_context
from jax_he.ckks._ops import embedding, floats, verdict
from jax_he.ckks._parameters import HEADROOM_BITS, Parameters
from jax_he.ckks._plaintext import NttPlaintext, Plaintext


def _preferred_scales(moduli: Sequence[int], stated: float) -> list[float]:
    """The scale that a wrapper of SEAL states, and powers of two, the best first.

    SEAL's ciphertexts can go down to the first prime, and ours only to a level that holds the
    scale, so a scale that this prime holds comes first. Next counts the distance from the middle
    primes, or where there are none, from two thirds of the first.
    """
    # The moduli have not been checked yet.
    first, *middle = (math.log2(max(q, 1)) for q in moduli or [1])
    usual = statistics.median_low(middle) if middle else 2 * first / 3
    sizes = range(MAX_PRIME_BITS, 0, -1)
    ranked = sorted(sizes, key=lambda bits: (bits + HEADROOM_BITS > first, abs(bits - usual)))
    fits = stated > 1 and math.log2(stated) + HEADROOM_BITS <= first
    return [stated] * fits + [2.0**bits for bits in ranked]


def chosen_scale(fields: Mapping[str, Any], stated: float) -> float:
    """The best scale that parameters with these other fields accept; failing that, the best."""
    scales = _preferred_scales(fields["moduli"], stated)
    for scale in scales:
        with contextlib.suppress(ParameterError):
            return Parameters(**fields, scale=scale, security=None).scale
    return scales[0]


def _centred(rows: np.ndarray, primes: Sequence[int]) -> np.ndarray:
    """Python integers with these residues."""
    modulus = math.prod(primes)
    units = np.array([modulus // q * pow(modulus // q, -1, q) for q in primes], object)
    return (units @ rows.astype(object) + modulus // 2) % modulus - modulus // 2


def _slots(coefficients: jax.Array, layout: jax.Array) -> jax.Array:
    return floats.bits_of(jnp.concatenate(embedding.to_slots(layout, floats.of(coefficients)), -1))


def _too_large() -> FormatError:
    return FormatError(
        f"The plaintext has a value beyond ±2^{floats.LARGEST_BITS}. Scale the values down. "
        "Damage, or a decryption with the wrong key, looks the same."
    )


def plaintext(params: Parameters, residues: np.ndarray, scale: float) -> Plaintext:
    """Decodes residues [level, N] in NTT form, at any positive and finite scale."""
    primes = params._chain.moduli[: len(residues)]
    with eval_context():
        rows = to_host(ring.inverse(params._chain.basis, to_device(residues)))
    # Recombining all rows would take time quadratic in their number. A few determine the message,
    # and the others must agree with it.
    count = verdict.primes_to_read(primes, scale)
    integers = _centred(rows[:count], primes[:count])
    others = zip(primes[count:], rows[count:], strict=True)
    # No coefficient exceeds the largest slot. Integers keep an extreme scale from overflowing.
    numerator, denominator = scale.as_integer_ratio()
    if abs(integers).max() * denominator > numerator << (floats.LARGEST_BITS + 1) or any(
        (integers % q != row).any() for q, row in others
    ):
        raise _too_large()
    coefficients = floats.on_host(integers * denominator / numerator)
    with eval_context():
        operands: list[Operand] = [(coefficients, 2), (embedding.layout(params.degree).words, 3)]
        (words,) = run(_slots, (), operands, [(params.degree, 2)])
    real, imaginary = abs(floats.from_host(words)).reshape(2, -1).max(-1)
    if max(real, imaginary) > floats.LARGEST:
        raise _too_large()
    # It may be a decryption, so it is judged as one.
    is_real = np.asarray(imaginary <= verdict._NOISE_SHARE * max(real, 1))
    pt = Plaintext._make(params=params, _words=words, valid=np.ones((), bool), _real=is_real)
    return pt._with_flags_on_device()


def polynomial(pt: Plaintext | NttPlaintext) -> tuple[np.ndarray, float]:
    """Residues [level, N] in NTT form, and their scale. A `Plaintext` gets the top level."""
    params = pt.params
    if isinstance(pt, NttPlaintext):
        slots, words, level, scale = pt._slots, pt._words, pt.level, pt.scale
    else:
        slots, scale = pt._words, params._scales[level := len(params.moduli)]
        with eval_context():
            words = ring.forward(params._chain.basis, pt._residues(level, scale).words)
    largest = np.hypot(*np.split(floats.from_host(slots), 2)).max()
    if largest >= (room := verdict.room(params._chain.moduli[:level], scale)):
        raise RangeError(
            f"The plaintext holds {largest:.6g}, but its level holds only ±{room:.6g}, so SEAL "
            "could read other values. Scale them down, or use a higher level."
        )
    return to_host(words), scale
