"""The OpenCL back end. Each size, word and operation is a compilation, so few are used."""

import concurrent.futures
import contextlib
import itertools
import os
import re

import jax
import numpy as np
import pytest
from hypothesis import given
from support import ROOT, need, oracle, rng, run_python, same_bits, toy

import jax_he as he
from jax_he import bfv, testing
from jax_he._ops import ring as ops
from jax_he._runtime import backend
from jax_he._runtime.opencl.schedule import LEAST_LOCAL_BYTES, Limits, make_schedule
from jax_he.transforms import Ntt

# The largest primes of each word, where lazy reduction has the least room.
NARROW = he.Ring(256, [8380417, *he.primes(256, [30])])
WIDE = he.Ring(16, he.primes(16, [62, 31]))


@pytest.fixture(scope="module")
def device():
    try:
        with he.backend("opencl"):
            return backend.opencl_device.value
    except he.BackendError as error:
        if os.environ.get("JAX_HE_REQUIRE_OPENCL"):
            raise
        pytest.skip(str(error))


@contextlib.contextmanager
def launches(device):
    """Runs a block on `device`, and lists the kernels that it launches."""
    names, launch = [], device._launch

    def recording(kernel, *arguments):
        names.append(kernel.function_name)
        launch(kernel, *arguments)

    with pytest.MonkeyPatch.context() as patch, he.backend("opencl"), backend.opencl_device(device):
        patch.setattr(device, "_launch", recording)
        yield names


def random_poly(ring, *batch, seed=0):
    moduli = np.array(ring.moduli)[:, None]
    residues = np.random.default_rng(seed).integers(0, moduli, (*batch, len(moduli), ring.degree))
    residues.reshape(-1, *residues.shape[-2:])[:1] = moduli - 1
    return he.Poly(ring, residues)


def all_three(a, b):
    return jax.block_until_ready(
        (he.ntt(a), he.intt(he.Poly(a.ring, a.residues, ntt_form=True)), a * b)
    )


@pytest.mark.parametrize(
    "ring", [pytest.param(NARROW, marks=pytest.mark.slow), WIDE], ids=["32 bits", "64 bits"]
)
def test_against_python_integers(device, ring):
    @given(testing.polys(ring), testing.polys(ring))
    def check(a, b):
        with launches(device) as names:
            forward, inverse, product = all_three(a, b)
        assert names == ["forward_tiles", "inverse_tiles", "product_tiles"]
        rows = oracle.integers(np.asarray(a.residues))
        assert np.array_equal(forward.residues, oracle.ntt(rows, ring.moduli))
        assert np.array_equal(inverse.residues, oracle.intt(rows, ring.moduli))
        expected = oracle.product(a.to_integers(), b.to_integers())
        assert np.array_equal(product.residues, oracle.residues(expected, ring.moduli))

    check()


@pytest.mark.quick
def test_a_mapped_batch_is_one_launch(device, x64):
    a, b = random_poly(WIDE, 3), random_poly(WIDE, 5, seed=1)
    outer = jax.jit(jax.vmap(jax.vmap(lambda x, y: he.ntt(x * y), (None, 0)), (0, None)))
    expected = outer(a, b)
    with launches(device) as names:
        assert he.active_backend() == "opencl"
        assert same_bits(outer(a, b), expected)
        assert he.ntt(a[:0]).shape == (0,)
        with he.backend("native"):
            assert same_bits(outer(a, b), expected)
    assert names == ["product_tiles", "forward_tiles"]


def test_a_transformed_operand(device):
    a, b = random_poly(NARROW, 3), random_poly(NARROW, seed=1)
    expected, transformed = a * b, he.ntt(b)
    with launches(device) as names:
        product = ops.product(NARROW._basis, a._words, transformed._words, b_transformed=True)
        assert np.array_equal(product, expected._words)
    assert names == ["product_tiles"]


@pytest.mark.slow
def test_a_small_device_takes_passes_and_chunks(device):
    """Two passes over global memory for each transform, and two polynomials at a time."""
    ring = he.Ring(1024, he.primes(1024, [62, 40]))
    small = type(device)(device._device, Limits(4, local_bytes=128, buffer_bytes=2 * 16384))
    a, b = random_poly(ring, 3, 1), random_poly(ring, 3, seed=1)
    expected = all_three(a, b)
    with launches(small) as names:
        assert same_bits(all_three(a, b), expected)
    assert names[:6] == ["forward_pass", "forward_pass", "forward_tiles"] * 2
    assert names.count("product_tiles") == 5


def with_local_overhead(device, local_bytes, overhead):
    """The device, with a driver that adds to what each kernel declares."""
    local_size = need("pyopencl").kernel_work_group_info.LOCAL_MEM_SIZE

    class Greedy(type(device)):
        def _ask(self, kernel, question):
            return super()._ask(kernel, question) + overhead * (question == local_size)

    return Greedy(device._device, Limits(4, local_bytes, buffer_bytes=1 << 20))


@pytest.mark.slow
def test_tiles_shrink_if_the_driver_needs_local_memory_too(device):
    a = random_poly(WIDE, 3)
    expected, row_bytes = he.ntt(a), 8 * WIDE.degree
    assert not make_schedule(WIDE.degree, 64, Limits(4, row_bytes, 1 << 20)).passes
    with launches(with_local_overhead(device, row_bytes, overhead=8)) as names:
        assert same_bits(he.ntt(a), expected)
    assert names == ["forward_pass", "forward_tiles"]
    with (
        launches(with_local_overhead(device, row_bytes, overhead=row_bytes + 8)),
        pytest.raises(he.BackendError, match=r"has 128 bytes of local memory.*another one"),
    ):
        he.ntt(a)


def test_the_cyclic_transform_uses_the_device(device):
    ntt, a = Ntt(WIDE.degree, WIDE.moduli, cyclic=True), random_poly(WIDE).residues
    expected = ntt.forward(a)
    with launches(device) as names:
        assert np.array_equal(ntt.forward(a), expected)
    assert names == ["forward_tiles"]


def test_the_documented_block(device):
    """It is not marked `python run`, since test_documents.py must pass with no device."""
    page = (ROOT / "docs/transforms.md").read_text()
    (block,) = re.findall(r"^```python\n(.*?)^```", page, re.DOTALL | re.MULTILINE)
    with launches(device) as names, he.backend("native"):
        exec(block, {"he": he, "jax": jax, "np": np})
    assert names == ["product_tiles"]


def test_bfv_gives_the_same_bits(device):
    client = toy()

    def compute():
        ct = bfv.encrypt(client.pk, bfv.encode(client.params, [1, 2, 3]), rng=rng())
        return jax.block_until_ready(he.ntt(ct * ct))

    expected = compute()
    with launches(device) as names:
        assert same_bits(compute(), expected)
    assert {"forward_tiles", "inverse_tiles"} <= set(names)


@pytest.mark.quick
@pytest.mark.parametrize("kind", [jax.sharding.AxisType.Auto, jax.sharding.AxisType.Explicit])
def test_a_sharded_batch(device, kind):
    a = random_poly(WIDE, 4)
    mesh = jax.make_mesh((2,), ("batch",), (kind,), devices=jax.devices("cpu")[:2])
    sharded = jax.device_put(a, jax.NamedSharding(mesh, jax.P("batch")))

    def step(x):
        return he.ntt(x * (x + x))

    expected = step(a)
    each = jax.shard_map(step, mesh=mesh, in_specs=jax.P("batch"), out_specs=jax.P("batch"))
    with launches(device) as names:
        assert same_bits(jax.jit(step)(sharded), expected)
        assert same_bits(jax.jit(each)(sharded), expected)
    assert names.count("product_tiles") == 2 + 2


@pytest.mark.slow
def test_a_large_operand_on_one_core(device):
    """A callback that waits for XLA's only thread would never return."""
    script = """
import faulthandler, os
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
import jax, numpy as np, jax_he as he
faulthandler.dump_traceback_later(120, exit=True)
with he.backend("opencl"):
    there_and_back = jax.jit(lambda x: he.intt(he.ntt(x)))
    x = he.Poly(he.Ring(2048, [8380417]), np.ones((4096, 1, 2048), int))
    print(all((np.asarray(there_and_back(x).residues) == 1).all() for _ in range(4)))
"""
    assert run_python("-c", script, JAX_PLATFORMS="cpu").strip() == "True"


def test_threads_share_a_device(device):
    polys = [random_poly(NARROW, 3, seed=seed) for seed in range(32)]

    def transform(poly):
        with he.backend("opencl", device=device._device):
            assert backend.opencl_device.value is device
            return jax.block_until_ready(he.ntt(poly))

    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        assert same_bits(list(pool.map(transform, polys)), list(map(he.ntt, polys)))


def test_every_schedule_fits_its_device():
    sizes = itertools.product(
        range(1, 18), (32, 64), (1, 64, 256, 1024), (LEAST_LOCAL_BYTES, 1024, 32768, 49152)
    )
    for log_degree, bits, items, local_bytes in sizes:
        schedule = make_schedule(1 << log_degree, bits, Limits(items, local_bytes, 1 << 28))
        assert 1 << schedule.log_group <= items
        assert bits // 8 << (schedule.log_group + schedule.width) <= local_bytes
        assert 1 <= schedule.width <= schedule.log_tile <= schedule.log_group + schedule.width
        assert max(schedule.width, schedule.pass_width) <= 5
        assert schedule.log_tile + len(schedule.passes) * schedule.pass_width == log_degree
        if items >= 256 and log_degree <= 13 and bits // 8 << log_degree <= local_bytes:
            assert not schedule.passes


def test_a_bad_device_is_refused(device, monkeypatch):
    with pytest.raises(he.OperandTypeError, match="'gpu'"), he.backend("opencl", device="gpu"):
        pass
    monkeypatch.setenv("PYOPENCL_CTX", "no such platform")
    with pytest.raises(he.BackendError, match=r"no such platform.*one of"), he.backend("opencl"):
        pass


@pytest.mark.slow
def test_no_device_is_a_clear_error(device, tmp_path):
    """The OpenCL loader finds its drivers through these variables. NVIDIA's then needs a card."""
    script = """
import jax_he as he
try:
    with he.backend("opencl"):
        pass
except he.BackendError as error:
    print(error)
"""
    hidden = {"OCL_ICD_VENDORS": str(tmp_path), "OCL_ICD_FILENAMES": "", "CUDA_VISIBLE_DEVICES": ""}
    output = run_python("-c", script, JAX_PLATFORMS="cpu", **hidden)
    assert "There is no OpenCL device" in output
    assert "pocl-opencl-icd" in output
