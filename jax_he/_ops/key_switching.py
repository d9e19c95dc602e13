"""The three steps of hybrid key switching, for any scheme.

Q is the product of a polynomial's primes, and P that of the special primes. The gadget splits the
primes of Q into dnum groups with products Q_d. Pair d of a key decrypts under s to P * g_d * s',
where the gadget value g_d is 1 modulo Q_d and 0 modulo the other groups.

1. `mod_up`: digit d of c is c modulo Q_d, so c = sum_d digit_d * g_d modulo Q. Extend each digit,
   which is small beside QP, to the working primes: those of Q, then those of P.
2. `key_product`: sum_d digit_d * key_d modulo QP is a pair that decrypts to P * c * s' plus noise.
3. `mod_down`: divide by P. That leaves c * s', and shrinks the noise.

Each step takes coefficient form or, if `transformed`, NTT form, and returns the form that it took.
Between the steps, values are ordinary polynomials over `chain.working_basis(limbs)`. So `ring` can
permute one ModUp for many rotations (hoisting), and permute, multiply and add many key products
before one ModDown (double hoisting). `rlwe.key_switch` and `hoisting.switch` fuse all three steps.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._ops import conversion, modular, ring
from jax_he._ops.chain import Chain
from jax_he._ops.conversion import Primes
from jax_he._ops.modular import Moduli
from jax_he._runtime.basis import Basis
from jax_he._runtime.mechanism import run
from jax_he._runtime.words import Array, split_on_host


def _transform(chain: Chain, transform: Callable[[Basis, Array], jax.Array], x: Array) -> jax.Array:
    """Takes Q and P apart below the top level, where a joint basis would need its own twiddles."""
    limbs = x.shape[-3] - len(chain.special)
    if limbs == len(chain.moduli):
        return transform(chain.basis, x)
    in_q = transform(chain.basis, x[..., :limbs, :, :])
    in_p = transform(chain.basis_of(chain.special), x[..., limbs:, :, :])
    return jnp.concatenate([in_q, in_p], -3)


def forward(chain: Chain, x: Array) -> jax.Array:
    """The NTT of [working primes, N]."""
    return _transform(chain, ring.forward, x)


def inverse(chain: Chain, x: Array) -> jax.Array:
    return _transform(chain, ring.inverse, x)


def _digit_rows(chain: Chain, limbs: int) -> list[tuple[Primes, slice]]:
    digits = chain.digits(limbs)
    width = len(digits[0])
    return [(primes, slice(d * width, (d + 1) * width)) for d, primes in enumerate(digits)]


def mod_up_reference(chain: Chain, x: jax.Array) -> jax.Array:
    """In coefficient form."""
    limbs = x.shape[-2]
    working, digits = chain.working_basis(limbs).moduli, _digit_rows(chain, limbs)
    if (
        len(digits) == limbs and not chain.centres_digits
    ):  # Converting from one prime is a reduction.
        return modular.reduce(x[..., None, :], Moduli.of(working))
    raised = [
        conversion.fast_convert(x[..., rows, :], primes, working, chain.centres_digits)
        for primes, rows in digits
    ]
    return jnp.stack(raised, -3)


def mod_up(chain: Chain, x: Array, *, transformed: bool) -> jax.Array:
    """The gadget digits [dnum, working primes, N] of a polynomial [limbs, N].

    The conversion is the fast one, so a digit of w primes lies in [0, w * Q_d).
    """
    if transformed:
        return forward(chain, mod_up(chain, ring.inverse(chain.basis, x), transformed=False))
    limbs = x.shape[-3]
    working, digits = chain.working_basis(limbs), _digit_rows(chain, limbs)
    if len(digits) == limbs:  # XLA does every reduction in one loop.
        result = (limbs, len(working.moduli), *x.shape[-2:])
        return run(mod_up_reference, (chain,), [(x, 3)], [result])[0]
    raised = [
        conversion.convert(Basis(chain.degree, primes), working, x[..., rows, :, :])
        for primes, rows in digits
    ]
    return jnp.stack(raised, -4)


def key_product_reference(chain: Chain, digits: jax.Array, key: jax.Array) -> jax.Array:
    """In NTT form."""
    dnum, limbs = digits.shape[-3], digits.shape[-2] - len(chain.special)
    rows = np.r_[:limbs, len(chain.moduli) : len(chain.basis.moduli)]
    factors, m = (
        key[..., :dnum, :, :, :][..., rows, :],
        Moduli.of(chain.working_basis(limbs).moduli),
    )
    return modular.dot(digits[..., None, :, :], factors, -4, m)


def key_product(chain: Chain, digits: Array, key: Array, *, transformed: bool) -> jax.Array:
    """The pair [2, working primes, N] for digits [dnum, working primes, N].

    The key is [dnum at the top level, 2, every prime, N], always in NTT form.
    """
    if not transformed:
        return inverse(chain, key_product(chain, forward(chain, digits), key, transformed=True))
    dnum, limbs = digits.shape[-4], digits.shape[-3] - len(chain.special)
    if limbs < len(chain.moduli):
        pairs = key[..., :dnum, :, :, :, :]
        in_q, in_p = pairs[..., :limbs, :, :], pairs[..., len(chain.moduli) :, :, :]
        key = jnp.concatenate([in_q, in_p], -3)
    return ring.inner_product(chain.working_basis(limbs), key, digits[..., None, :, :, :])


def mod_down(basis: Basis, x: Array, dropped: Primes, *, transformed: bool) -> jax.Array:
    """Divides by the product of the `dropped` primes, as `conversion.divide` rounds.

    The rows of x are leading primes of `basis`, and then the dropped ones. Dropping the special
    primes ends a key switch, dropping the last prime of Q is a rescale, and one call can do both.
    """
    if not dropped:
        return jnp.asarray(x)
    limbs = x.shape[-3] - len(dropped)
    kept, divisor = basis.moduli[:limbs], math.prod(dropped)
    if not transformed:
        return conversion.divide(kept, dropped, x)
    # The quotient is x / P plus a term that depends on the dropped rows alone. Dividing by P is the
    # same in either form, so only those rows go back to coefficients.
    remainder = ring.inverse(Basis(basis.degree, dropped), x[..., limbs:, :, :])
    rounding = ring.forward(basis, conversion.rounding_term(kept, dropped, remainder))
    reciprocal = split_on_host(modular.column([pow(divisor, -1, q) for q in kept]))
    return ring.add(basis, ring.pointwise(basis, x[..., :limbs, :, :], reciprocal), rounding)
