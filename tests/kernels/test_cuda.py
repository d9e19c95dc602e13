"""Every CUDA kernel against the CPU's, which test_operations.py holds to the reference.

Operands are made on the host and operations run eagerly, so XLA has nothing to compile for the GPU
but the custom calls. A sweep also fails if a case did not take the kernels that it is meant to
test, as support/launches.py lists them.

`pytest --rehearse-cuda` runs this file on a second CPU device, and
`compute-sanitizer python -m pytest -m sanitize` checks each kind of kernel.
"""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from support import (
    CPU,
    REFERENCE,
    assert_none,
    cases,
    chain,
    differences,
    has_gpu,
    launches,
    toy,
)
from support.launches import Batch
from support.sweeps import (
    ARITHMETICS,
    CAPTURE,
    KEYS,
    SCHEMES,
    SHORT_BASES,
    TRANSFORMS,
    WITH_SCRATCH,
    bfv_cases,
    ring_cases,
    short_base_cases,
    sweep,
)

import jax_he as he
from jax_he import bfv
from jax_he._ops import ring, rlwe
from jax_he._runtime import backend
from jax_he.bfv._ops import behz


def sweep_ring(paths, degree, arithmetic, batch, names=None, size=Batch.ANY, limbs=3):
    named = ring_cases(degree, arithmetic, batch, limbs)
    return sweep(paths, named, names, f"{arithmetic} ", launches.of_ring(degree, size))


def sweep_bfv(paths, degree, scheme, batch, names=None, size=Batch.ANY):
    bits, special_bits, _, limbs = SCHEMES[scheme]
    required = launches.of_scheme(chain(degree, bits, special_bits), limbs, size)
    return sweep(paths, bfv_cases(degree, scheme, batch), names, f"{scheme} ", required)


@pytest.mark.parametrize("arithmetic", ARITHMETICS)
@pytest.mark.parametrize("degree", [2**k for k in range(1, 18)])
def test_ring(paths, degree, arithmetic):
    batch, varied = 7 if degree <= 16384 else 3, [*TRANSFORMS, "automorphism"]
    others = [name for name in ring_cases(degree, arithmetic, batch) if name not in varied]
    lines = sweep_ring(paths, degree, arithmetic, batch, varied)
    assert_none(lines + sweep_ring(paths[:1], degree, arithmetic, batch, others))


@pytest.mark.parametrize("scheme", SCHEMES)
@pytest.mark.parametrize("degree", [8, 256, 2048, 4096, 8192, 16384, 32768])
def test_bfv(paths, degree, scheme):
    batch = 7 if degree <= 4096 else 3
    named = bfv_cases(degree, scheme, batch)
    varied = [name for name in named if name.startswith((*WITH_SCRATCH, *KEYS, "swap rows"))]
    others = [name for name in named if name not in varied]  # no transform, so only one path
    lines = sweep_bfv(paths, degree, scheme, batch, varied)
    assert_none(lines + sweep_bfv(paths[:1], degree, scheme, batch, others))


@pytest.mark.parametrize(
    ("degree", "scheme"), [(256, "lower level"), (256, "hybrid"), (8192, "60-bit")]
)
def test_mod_up_key_product_and_mod_down(paths, degree, scheme):
    bits, special_bits, _, limbs = SCHEMES[scheme]
    named = cases.key_switching_cases(chain(degree, bits, special_bits), limbs or len(bits))
    assert_none(sweep(paths[:2], named))


@pytest.mark.sanitize
@pytest.mark.parametrize("degree", [256, 1024])
def test_conversions_of_short_bases(paths, degree):
    lines = []
    for bits, t in SHORT_BASES:
        named = short_base_cases(degree, bits, t)
        names = ["tensor", "tensor of 3 and 2, broadcast"]
        required = launches.of_scheme(chain(degree, bits, [50]))
        lines += sweep(paths[:1], named, names, f"{bits} ", required)
    assert_none(lines)


@pytest.mark.parametrize("degree", [4096, 8192, 16384])
def test_transforms_that_only_a_graph_would_split(paths, degree):
    unfused = [paths[0]._replace(avoid=backend.Avoid.FUSION)]
    lines = sweep_bfv(unfused, degree, "49-bit", 1, WITH_SCRATCH, Batch.FEW)
    for arithmetic in ("32-bit", "49-bit", "50-bit"):
        lines += sweep_ring(unfused, degree, arithmetic, 3, TRANSFORMS, Batch.FEW)
    assert_none(lines)


@pytest.mark.parametrize("batch", [1, 3])
@pytest.mark.parametrize("degree", [4096, 8192, 16384, 32768])
def test_presets(paths, degree, batch):
    preset = bfv.Parameters.preset(degree, 65537)._chain
    named = cases.bfv_cases(preset, 65537, batch=batch)
    chosen = paths[:1] if batch == 1 else paths[1:]
    names = [*WITH_SCRATCH, *KEYS, "round", "noise bits"]
    assert_none(sweep(chosen, named, names, required=launches.of_scheme(preset)))


@pytest.mark.parametrize(("bits", "special"), [(49, 1), (60, 1), (60, 20)])
def test_64_primes(paths, bits, special):
    many = chain(16, [bits] * (64 - special), [bits] * special)
    assert_none(
        sweep(paths[:2], cases.bfv_cases(many, 2**60 - 1), required=launches.of_scheme(many))
    )


@pytest.mark.parametrize("bits", [58, 59])
def test_the_longest_lazy_sums_of_the_fused_key_product(paths, bits):
    long = chain(4096, [bits] * 33, [bits])
    named = cases.bfv_cases(long, 65537, batch=7)
    assert_none(sweep(paths[1:2], named, ["relinearize"], required=launches.of_scheme(long)))


@pytest.mark.parametrize("degree", [4096, 8192, 16384, 32768])
def test_a_batch_that_fills_the_card(paths, degree):
    """The kernels that run with nothing avoided, and blocks that go on to a second polynomial."""
    batch = 2**20 // degree + 5
    lines = sweep_bfv(paths[:1], degree, "49-bit", batch, WITH_SCRATCH, Batch.FILLING)
    for arithmetic in ("32-bit", "49-bit", "60-bit"):
        lines += sweep_ring(paths[:1], degree, arithmetic, 3 * batch, TRANSFORMS[:3], Batch.FILLING)
    assert_none(lines)


@pytest.mark.parametrize("rows", [1, 130])
@pytest.mark.parametrize("degree", [256, 8192, 32768])
def test_a_batch_larger_than_the_scratch(paths, little_scratch, degree, rows):
    little_scratch(8 * degree * rows)
    lines = sweep_bfv(
        paths, degree, "49-bit", 5, [*WITH_SCRATCH, "multiply, broadcast, batched keys"]
    )
    little_scratch(8 * 4 * degree * min(rows, 7))
    assert_none(lines + sweep_ring(paths, 4 * degree, "60-bit", 5, TRANSFORMS[2:]))


@pytest.mark.parametrize("scheme", ["49-bit", "hybrid"])
@pytest.mark.parametrize(("degree", "batch", "rows"), [(256, 1001, 12_000), (4096, 29, 250)])
def test_products_gather_for_the_key_switch(paths, little_scratch, degree, batch, rows, scheme):
    """Several groups of products, each made in several chunks."""
    little_scratch(8 * degree * rows)
    names = ["multiply", "multiply, broadcast, batched keys"][: 1 + (batch < 100)]
    assert_none(sweep_bfv(paths, degree, scheme, batch, names))


@pytest.mark.parametrize("arithmetic", ["32-bit", "49-bit", "62-bit"])
def test_more_polynomials_than_a_grid_axis_holds(paths, arithmetic):
    assert_none(sweep_ring(paths[:2], 8, arithmetic, 2**16 + 3, limbs=2))


def test_more_ciphertexts_than_a_grid_axis_holds(paths):
    lines = sweep_bfv(paths[:1], 8, "50-bit", 2**16 + 3)
    assert_none(lines + sweep(paths[:1], {"chacha": cases.chacha_case(2**16 + 3)}))


def test_buffers_of_more_than_2_to_the_31_words(paths):
    """Broadcasting makes the buffer on the device, and only its corners come back."""
    words = 2**31 if has_gpu() else 2**21
    if has_gpu() and jax.devices()[0].memory_stats()["bytes_limit"] < 12 * words:
        pytest.skip("the card cannot hold two such buffers")
    degree, scheme = 4096, chain(4096, [49, 49], [49])

    def transforms(basis, a, b):
        product = ring.product(basis, ring.inverse(basis, ring.pointwise(basis, a, b)), b)
        return ring.forward(basis, product)

    def evaluation(x, y, key):
        return rlwe.key_switch(scheme, behz.multiply(scheme, 65537, x, y, key), key, 3)

    def corners(function):
        def sliced(*arrays):
            result = function(*arrays)
            return [result[i, j] for i in (0, -1) for j in (0, -1)]

        return jax.jit(sliced)

    jobs = {"multiply and rotate": (evaluation, cases.bfv_cases(scheme, 65537)["multiply"])}
    for bits in (30, 49, 60):
        basis = cases.basis_of(degree, he.primes(degree, [bits]))
        case = cases.ring_cases(basis)["product"]
        jobs[f"{bits}-bit transforms"] = functools.partial(transforms, basis), case
    lines = []
    for name, (function, case) in jobs.items():
        x, y, *key = case.operands
        side = int((words / (np.prod(x.core) * x.words)) ** 0.5) + 2
        operands = [x._replace(batch=(side, 1)), y._replace(batch=(side,)), *key]
        a, b, *key = dataclasses.replace(case, operands=operands).fill()
        expected = CPU.run(corners(function), a[[0, -1]], b[[0, -1]], *key)
        lines += differences(name, paths[:1], corners(function), [a, b, *key], expected)
    assert_none(lines)


@pytest.mark.parametrize("degree", [256, 8192, 32768])
def test_replayed_graphs(paths, degree):
    named = bfv_cases(degree, "49-bit", 3) | ring_cases(degree, "60-bit", 3)
    named = {name: case for name, case in named.items() if "," not in name}

    def everything(operands):
        return [case.run(*operands[name]) for name, case in named.items()]

    captured, lines = jax.jit(everything, compiler_options=CAPTURE), []
    for seed in range(4):  # XLA warms up, records, and only then replays.
        operands = {name: case.fill(seed) for name, case in named.items()}
        expected = CPU.run(everything, operands)
        lines += differences(f"run {seed}", paths[:2], captured, [operands], expected)
    assert_none(lines)


def test_calls_are_captured(paths, tmp_path):
    if not has_gpu():
        pytest.skip("only XLA's GPU compiler makes command buffers")
    case = bfv_cases(256, "49-bit", 3)["multiply"]
    options = CAPTURE | {"xla_dump_to": str(tmp_path)}
    paths[0].run(jax.jit(case.run, compiler_options=options), *case.fill())
    thunks = "".join(file.read_text() for file in tmp_path.glob("*thunk_sequence*.txt"))
    assert "CommandBuffer" in thunks, sorted(file.name for file in tmp_path.iterdir())


def test_randomness_is_fresh_under_replay(paths):
    client = toy()
    pk, pt = jax.device_get((client.pk, bfv.encode(client.params, [1])))

    def twice_in_a_loop(pk, pt):
        def body(*_):
            return None, [bfv.encrypt(pk, pt)._words, bfv.encrypt(pk, pt)._words]

        return jax.lax.scan(body, None, length=3)[1]

    captured = jax.jit(twice_in_a_loop, compiler_options=CAPTURE)
    runs = [paths[0].run(captured, pk, pt) for _ in range(5)]
    assert len({x.tobytes() for run in runs for batch in run for x in batch}) == 5 * 2 * 3


def test_a_sweep_fails_if_its_kernel_did_not_run(paths):
    if not launches.card():
        pytest.skip("the CPU's kernels count no launches")
    named = ring_cases(256, "60-bit", 3)
    lines = sweep(paths[-1:], named, ["product"], required=lambda *_: {"fused_product"})
    assert len(lines) == 2, lines
    assert "fused_product did not run" in lines[0]
    assert "composed_product ran" in lines[1]


def test_the_reference_runs_on_the_device(paths):
    path = paths[0]._replace(backend=REFERENCE.backend)
    named = ring_cases(16, "62-bit", 3) | {"chacha": cases.chacha_case()}
    assert_none(sweep([path], named, ["product", "chacha"]))


@pytest.mark.sanitize
@pytest.mark.parametrize("degree", [4, 64, 256, 4096, 16384, 32768, 65536, 131072])
def test_each_kind_of_ring_kernel(paths, degree):
    lines = []
    batch = 11 if degree == 65536 else 3  # enough for a team to prefetch for a later one
    for arithmetic in ("32-bit", "49-bit", "62-bit"):
        names = None if degree == 256 else TRANSFORMS[:3]
        chosen = [*paths[:2], paths[3]] if degree >= 16384 else paths[:2]
        lines += sweep_ring(chosen, degree, arithmetic, batch, names, limbs=1)
    assert_none(lines)


@pytest.mark.sanitize
@pytest.mark.parametrize(
    ("degree", "scheme"), [(8, "hybrid"), (4096, "49-bit"), (8192, "60-bit"), (32768, "50-bit")]
)
def test_each_kind_of_bfv_kernel(paths, degree, scheme):
    lines = sweep_bfv(paths[1:], degree, scheme, 1, WITH_SCRATCH)
    names = None if degree <= 4096 else WITH_SCRATCH
    lines += sweep_bfv(paths[:1], degree, scheme, 1, names, Batch.FEW)
    assert_none(lines + sweep(paths[:1], {"chacha": cases.chacha_case()}))


@pytest.mark.sanitize
def test_the_kernels_that_make_and_share_keys(paths):
    lines = sweep_bfv(paths[:1], 8192, "50-bit", 1, KEYS, Batch.FEW)
    for scheme in ("49-bit", "60-bit"):
        lines += sweep_bfv(paths[:1], 256, scheme, 5, ["rotate hoisted"])
    assert_none(lines)


@pytest.mark.sanitize
def test_the_entropy_kernel(paths):
    params = toy().params
    secrets = [paths[0].run(bfv.secret_key, params)[0].tobytes() for _ in range(2)]
    assert secrets[0] != secrets[1]
