"""Compares every native target on the default device with the reference, bit for bit."""

import functools
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jax_he._diagnostics.operands import Operand, polys
from jax_he._ops import conversion, convolution, digits, gaussian, hoisting, mixed_radix, ring, rlwe
from jax_he._ops import sampling as samplers
from jax_he._primes import primes
from jax_he._ring.poly import Ring
from jax_he._rlwe.parameters import MAX_PRIME_BITS
from jax_he._runtime import backend, entropy
from jax_he._runtime.backend import Avoid
from jax_he._runtime.basis import Basis
from jax_he.bfv._ops import behz, plaintext

# Random values, the largest ones, and a mix of edges.
_BATCH = (3,)


class Case(NamedTuple):
    name: str
    function: Callable[..., Any]
    operands: tuple[Operand, ...]


def _case(
    name: str, function: Any, context: tuple[Any, ...], *operands: Operand, **options: Any
) -> Case:
    return Case(name, functools.partial(function, *context, **options), operands)


def ring_cases(degree: int, bits: int) -> Iterator[Case]:
    basis = Ring(degree, primes(degree, [bits] * 2))._basis
    x = polys(_BATCH, (), basis.moduli, degree, basis.words)
    yield _case("forward transform", ring.forward, (basis,), x)
    yield _case("inverse transform", ring.inverse, (basis,), x)
    yield _case("product", ring.product, (basis,), x, x)
    yield _case("pointwise product", ring.pointwise, (basis,), x, x)
    for name, form in (("automorphism", False), ("automorphism in NTT form", True)):
        yield _case(name, ring.automorphism, (basis,), x, element=3, transformed=form)


def scheme_cases(degree: int, bits: int) -> Iterator[Case]:
    every = primes(degree, [bits] * 3)
    moduli, t = every[:-1], (1 << bits // 2) + 1
    chain, level = rlwe.Chain(degree, moduli, every[-1:]), plaintext.Level(degree, t, moduli)
    basis = chain.basis
    poly, pair = polys(_BATCH, (), moduli, degree), polys(_BATCH, (2,), moduli, degree)
    key = polys((), (len(moduli), 2), every, degree)
    seeds, message = Operand(_BATCH, (8,), 1 << 32, 1), Operand(_BATCH, (degree,), t)
    rows = polys((4,), (*_BATCH, 1), moduli, degree)
    weights = Operand((), (2, *_BATCH, len(moduli)), moduli)

    yield _case("ChaCha20", samplers.chacha20, (), seeds, Operand(_BATCH, (4,), 1 << 32, 1))
    for kind in ("UNIFORM", "TERNARY", "ERROR"):
        context = basis, samplers.Distribution[kind], len(moduli)
        yield _case(f"{kind.lower()} sampler", samplers.sample, context, seeds)
    ternary = basis, samplers.Distribution.TERNARY
    yield _case("transformed sampler", samplers.sample_transformed, ternary, seeds)
    yield _case("encryption", rlwe.encrypt_zero, (chain,), seeds, polys((), (2,), every, degree))
    place, secret = Operand((), (4,), 1 << 32, 1), polys((), (), every, degree)
    yield _case("key encryption", rlwe.encrypt_key, (chain,), seeds, place, secret, secret)
    yield _case("phase", rlwe.phase, (basis,), pair, polys((), (1,), every, degree))
    yield _case("key switch", rlwe.key_switch, (chain,), pair, key, element=3)
    yield _case("hoisted key switch", hoisting.switch, (chain, (3,)), pair, key)
    yield _case("multiplication", behz.multiply, (chain, t), pair, pair, key)
    yield _case("modulus switch", conversion.divide, (moduli[:1], moduli[1:]), poly)
    yield _case("inner product", ring.inner_product, (basis,), pair, rows)
    yield _case("inner product of pairs", ring.inner_product, (basis,), pair, pair)
    yield _case("matrix product", ring.matrix_product, (basis,), weights, pair)
    yield _case("addition of a message", plaintext.add_message, (level,), pair, message)
    yield _case("lifting of a message", plaintext.lift, (level,), message)
    yield _case("spoiling", plaintext.spoil, (level,), pair, Operand(_BATCH, (), 2, 1))
    yield _case("rounding", plaintext.round_phase, (level,), poly)
    yield _case("noise measurement", plaintext.noise_bits, (level,), poly)


def lifting_cases() -> Iterator[Case]:
    """A chain so long, and a batch so large, that a GPU lifts the key."""
    degree, every = 64, primes(64, [60] * 8)
    chain = rlwe.Chain(degree, every[:-1], every[-1:])
    x, key = polys((16,), (3,), chain.moduli, degree), polys((), (7, 2), every, degree)
    yield _case("key switch", rlwe.key_switch, (chain,), x, key)


def integer_cases() -> Iterator[Case]:
    """Long enough for carries to cross the GPU's tiles."""
    x = Operand(_BATCH, (600,), (1 << 64) - 1)
    plan = convolution.Plan(5, Basis(128, convolution.PRIMES[:3]))

    def spread_and_collect(x: np.ndarray) -> jax.Array:
        return convolution.collect(plan, convolution.spread(plan, x), 70, 38000)

    basis = plan.basis
    rows, words = polys(_BATCH, (), basis.moduli, 128), Operand(_BATCH, (128,), (1 << 64) - 1)
    yield _case("residues to words", mixed_radix.to_words, (basis,), rows, signed=True)
    yield _case("residues from words", mixed_radix.from_words, (basis,), words, signed=True)
    yield _case("addition", digits.add, (), x, x, bits=38401)
    yield _case("conditional subtraction", digits.fold, (), x, x, bits=38400)
    yield _case("spreading and collecting of digits", spread_and_collect, (), x)


def dgt_cases() -> Iterator[Case]:
    """A product of two tiles runs every kernel of the transform."""
    for degree, moduli in [(8192, (2**31 - 1,)), (4096, (2**61 - 1,))]:
        x = polys(_BATCH, (), moduli, degree, gaussian.word_count(moduli))
        context = gaussian.Kind.PRODUCT, moduli
        yield _case(f"product modulo {moduli[0]}", gaussian.apply, context, x, x)


def _results(function: Callable[..., Any], arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(function(*arrays))])


def _judge() -> Any:
    """Where the reference runs. The CPU shares no fault with the card."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves it out.
        return jax.local_devices()[0]


def _faults(case: Case) -> Iterator[str]:
    generator = np.random.default_rng(0)
    arrays = [operand.fill(0, generator) for operand in case.operands]
    with backend.backend("reference"), jax.default_device(_judge()):
        expected = _results(case.function, arrays)
    paths = {case.name: Avoid(0)}
    if backend.home_platform() == "cuda":
        paths[f"{case.name}, as for a large batch"] = Avoid.LATENCY_KERNELS
    for name, avoid in paths.items():
        try:
            with backend.avoiding(avoid):
                wrong = np.count_nonzero(_results(case.function, arrays) != expected)
        except jax.errors.JaxRuntimeError as error:
            yield f"{name}: {error}"
            continue
        if wrong:
            yield f"{name}: {wrong} of {expected.size} words differ from the reference's"


def _entropy_faults() -> Iterator[str]:
    """Entropy has no reference, but no seed may come twice, in one run or in two."""
    try:
        seeds = [
            seed.tobytes() for _ in range(2) for seed in np.array(entropy.fresh_seeds((4,), None))
        ]
    except jax.errors.JaxRuntimeError as error:
        yield str(error)
        return
    if len(set(seeds)) < len(seeds):
        yield "a seed came twice"


def _group_faults(cases: Sequence[Case]) -> Iterator[str]:
    for case in cases:
        yield from _faults(case)


def run(degrees: Sequence[int], widths: Sequence[int]) -> int:
    """Prints a line for each size and width, and returns the exit status."""
    groups = [
        ("Entropy", _entropy_faults()),
        ("Lifted keys", _group_faults(list(lifting_cases()))),
        ("Long integers", _group_faults(list(integer_cases()))),
        ("Discrete Galois transform", _group_faults(list(dgt_cases()))),
    ]
    for degree in degrees:
        for bits in widths:
            cases = list(ring_cases(degree, bits))
            # 32-bit words are for rings alone, and BFV stops at 60 bits.
            if 30 < bits <= MAX_PRIME_BITS:
                cases += scheme_cases(degree, bits)
            title = f"N = {degree}, {bits}-bit primes, {len(cases)} operations"
            groups.append((title, _group_faults(cases)))

    failures = 0
    with backend.backend("native"):
        device = jax.local_devices()[0].device_kind
        print(f"Kernels on {device}, against the reference on {_judge().device_kind}.")
        for number, (title, faults) in enumerate(groups, 1):
            print(f"[{number}/{len(groups)}] {title}: ", end="", flush=True)
            start, found = time.perf_counter(), list(faults)
            print(f"{'FAILED' if found else 'ok'}, {time.perf_counter() - start:.0f} s")
            for fault in found:
                print(f"    {fault}")
            failures += len(found)
    if failures:
        print(
            f"FAILED: {failures} of the checks. Do not trust the kernels on this device. Compute "
            'under `with he.backend("reference")`, and report this with the output of `python -m '
            "jax_he doctor`."
        )
        return 1
    print("Passed: every result equals the reference's.")
    return 0
