"""Compares every native target on the default device with the reference, bit for bit."""

import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import numpy as np

from jax_he._diagnostics.catalogue import integers, ntt_form, packing, rings, schemes, tags
from jax_he._diagnostics.catalogue.case import Case, Cases
from jax_he._ops import convolution
from jax_he._ops.chain import Chain
from jax_he._ops.packing import Packing
from jax_he._primes import primes
from jax_he._rlwe.parameters import MAX_PRIME_BITS
from jax_he._runtime import backend, entropy
from jax_he._runtime.backend import Avoid


def _chain(degree: int, bits: int, limbs: int) -> Chain:
    every = primes(degree, [bits] * (limbs + 1))
    return Chain(degree, every[:-1], special=every[-1:])


def _mixed_chain(degree: int, bits: list[int], special_bits: list[int]) -> Chain:
    every = primes(degree, bits + special_bits)
    return Chain(degree, every[: len(bits)], every[len(bits) :], centred=True, mixed=True)


def _fixed_groups() -> Iterator[tuple[str, Cases]]:
    # A chain so long, and a batch so large, that a GPU lifts the key.
    lifted = schemes.evaluation_cases(_chain(64, bits=60, limbs=7), t=65537, limbs=7, batch=16)
    yield "Lifted keys", {"rotate": lifted["rotate"]}
    # Long enough for the tensor cores to convert its digits.
    hybrid = ntt_form.ntt_form_cases(_mixed_chain(128, [60, 40, 40], [50, 50]))
    yield "Several special primes", {"multiply": hybrid["NTT form: multiply"]}
    # Long enough for carries to cross the GPU's tiles.
    yield (
        "Long integers",
        rings.word_cases(rings.basis_of(128, convolution.PRIMES[:3]))
        | integers.carry_cases(600, 600)
        | integers.convolution_cases(rows=5, primes=3, degree=128),
    )
    # Long enough for several of the CPU's tiles.
    yield "Packing", packing.packing_cases(Packing.tight(1024, primes(1024, [60, 43, 17])), count=5)
    # Large enough for the GPU's reductions to take several warps.
    yield "Tags", tags.tag_cases(degree=1024, terms=200)
    # Two of the GPU's tiles, for each size of word.
    sizes = {2**31 - 1: 8192, 2**61 - 1: 4096}
    products = {p: rings.dgt_cases(degree, (p,))["product"] for p, degree in sizes.items()}
    yield "Discrete Galois transform", {f"product modulo {p}": x for p, x in products.items()}


def _sized_group(degree: int, bits: int) -> tuple[str, Cases]:
    basis = rings.basis_of(degree, primes(degree, [bits] * 2))
    cases = rings.ring_cases(basis)
    # 32-bit words are for rings alone, and schemes stop at 60 bits.
    if basis.words == 2 and bits <= MAX_PRIME_BITS:
        chain = _chain(degree, bits, limbs=2)
        cases |= {"ChaCha20": schemes.chacha_case()} | schemes.key_switching_cases(chain, limbs=2)
        cases |= schemes.bfv_cases(chain, t=(1 << bits // 2) + 1)
        cases |= ntt_form.ntt_form_cases(_mixed_chain(degree, [bits, 40, 40], [bits]))
    count = sum(not case.is_variant for case in cases.values())
    return f"N = {degree}, {bits}-bit primes, {count} operations", cases


def groups(degrees: Sequence[int], widths: Sequence[int]) -> list[tuple[str, Cases]]:
    """The cases of the catalogue that the self-test runs, under their titles."""
    every = [*_fixed_groups(), *(_sized_group(n, bits) for n in degrees for bits in widths)]
    return [
        (title, {name: case for name, case in cases.items() if not case.is_variant})
        for title, cases in every
    ]


def _results(function: Callable[..., Any], arrays: Sequence[np.ndarray]) -> np.ndarray:
    return np.concatenate([np.ravel(x) for x in jax.tree.leaves(function(*arrays))])


def _judge() -> Any:
    """Where the reference runs. The CPU shares no fault with the card."""
    try:
        return jax.local_devices(backend="cpu")[0]
    except RuntimeError:  # JAX_PLATFORMS leaves it out.
        return jax.local_devices()[0]


def _faults(name: str, case: Case) -> Iterator[str]:
    arrays = case.fill()
    with backend.backend("reference"), jax.default_device(_judge()):
        expected = _results(case.run, arrays)
    paths = {name: Avoid(0)}
    if backend.home_platform() == "cuda":
        paths[f"{name}, as for a large batch"] = Avoid.LATENCY_KERNELS
    for path, avoid in paths.items():
        try:
            with backend.avoiding(avoid):
                wrong = np.count_nonzero(_results(case.run, arrays) != expected)
        except jax.errors.JaxRuntimeError as error:
            yield f"{path}: {error}"
            continue
        if wrong:
            yield f"{path}: {wrong} of {expected.size} words differ from the reference's"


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


def _group_faults(cases: Cases) -> Iterator[str]:
    for name, case in cases.items():
        yield from _faults(name, case)


def run(degrees: Sequence[int], widths: Sequence[int]) -> int:
    """Prints a line for each size and width, and returns the exit status."""
    checks = [("Entropy", _entropy_faults())]
    checks += [(title, _group_faults(cases)) for title, cases in groups(degrees, widths)]

    failures = 0
    with backend.backend("native"):
        device = jax.local_devices()[0].device_kind
        print(f"Kernels on {device}, against the reference on {_judge().device_kind}.")
        for number, (title, faults) in enumerate(checks, 1):
            print(f"[{number}/{len(checks)}] {title}: ", end="", flush=True)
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
