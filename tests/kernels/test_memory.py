"""Parameter sets that come and go leave nothing behind, and those in use are not compiled again."""

import gc

import jax
import numpy as np
import pytest
from support import run_python

import jax_he as he
from jax_he import bfv
from jax_he._ops import conversion, rlwe
from jax_he._runtime import basis, programs
from jax_he._runtime.programs import ProgramCache
from jax_he.bfv._ops import plaintext


def live_executables():
    gc.collect()
    return len(jax.devices()[0].client.live_executables())


def add_in(ring):
    x = he.Poly.from_integers(ring, [1, -1])
    return x + x


def map_in(ring):
    xs = he.Poly.from_integers(ring, [[1, -1]] * 2)
    return jax.vmap(lambda x: x + x)(xs)


def transform_in(ring):
    return he.ntt(he.Poly.from_integers(ring, [1]))


@pytest.mark.quick
@pytest.mark.parametrize("use", [add_in, map_in, transform_in])
def test_a_dropped_program_frees_its_executables(monkeypatch, use):
    # A reference is compiled for its primes, and a native call for their size.
    rings = [he.Ring(2, he.primes(2, [bits])) for bits in range(40, 43)]
    monkeypatch.setattr(programs, "cache", ProgramCache(per_operation=1, total=100))
    counts = []
    for ring in rings:
        jax.block_until_ready(use(ring))
        counts.append(live_executables())
    assert counts[2] <= counts[1]


def count_misses(cache, keys, operation="add"):
    missing = 0
    for key in keys:
        if cache.get(key) is None:
            cache.add(key, operation, print)
            missing += 1
    return missing


def test_what_is_in_use_outlives_what_passes_through():
    cache = ProgramCache(per_operation=4, total=100)
    count_misses(cache, ["idle"], "negate")
    assert count_misses(cache, [key for once in range(50) for key in ("busy", once)]) == 51
    assert [key for key in ["idle", "busy", *range(50)] if cache.get(key)] == [
        *("idle", "busy"),
        *(47, 48, 49),
    ]


def test_a_loop_over_many_programs_stops_compiling():
    cache = ProgramCache(per_operation=4, total=100)
    assert [count_misses(cache, range(30)) for _ in range(4)] == [30, 26, 0, 0]


def test_recurring_programs_are_bounded_too():
    cache = ProgramCache(per_operation=2, total=10)
    for start in range(0, 60, 6):
        count_misses(cache, [*range(start, start + 6)] * 2)
    assert sum(cache.get(key) is not None for key in range(60)) == 10


@pytest.mark.slow
def test_memory_levels_off_as_parameter_sets_come_and_go():
    script = """
import gc, resource, jax, jax_he as he
from jax_he import bfv
jax.config.update("jax_enable_compilation_cache", False)
primes = he.primes(16, [40] * 90)
for t, prime in enumerate(primes, 1000):
    params = bfv.Parameters(degree=16, plain_modulus=t, moduli=[prime], security=None)
    sk = bfv.secret_key(params)
    ct = bfv.encrypt(sk, bfv.encode_coefficients(params, [1]))
    assert bfv.decode_coefficients(bfv.decrypt(sk, ct))[0] == 1
    if t in (1069, 1089):
        gc.collect()
        print(len(jax.devices()[0].client.live_executables()))
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10)
"""
    before, after = np.array(run_python("-c", script, JAX_PLATFORMS="cpu").split(), int).reshape(
        2, 2
    )
    executables, mebibytes = after - before
    assert executables <= 0
    assert mebibytes < 40


@pytest.mark.slow
def test_the_tables_of_past_parameter_sets_are_freed():
    """Tables are too small to show in the process's size, so this counts their own bytes."""

    def live_bytes_after(primes):
        for q, p in zip(primes[::2], primes[1::2], strict=True):
            params = bfv.Parameters(
                degree=16, moduli=[q], special_moduli=[p], plain_modulus=97, security=None
            )
            basis.stored_twiddles(params._chain.basis, traced=False)
            plaintext.plain_table(params._level(1))
            rlwe.switching_tables(params._chain, 1)
            conversion.division_table((q,), (p,))
        gc.collect()
        return sum(array.nbytes for array in jax.live_arrays())

    primes = he.primes(16, [40] * 2000)
    settled = live_bytes_after(primes[:400])
    assert live_bytes_after(primes[400:]) <= settled
