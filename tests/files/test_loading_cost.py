"""A stranger chooses a file's shapes and parameters, so loading must not pay for each anew."""

import contextlib
import dataclasses
import time

import jax
import numpy as np
import pytest
from support import ROOT, need, same_bits, toy_parameters
from support.forgery import CKKS, Forgery, load, pack

import jax_he as he
from jax_he import _primes, bfv, bigint, ckks
from jax_he._files import masks
from jax_he._ops import ring
from jax_he._rlwe.keys import with_mask


@contextlib.contextmanager
def no_new_programs():
    """Tracing comes first, and happens even if JAX's compilation cache has the program."""
    traced = []

    def listen(event, _seconds, **details):
        if event.endswith("jaxpr_trace_duration"):
            traced.append(details)

    searches = _primes.smallest_root.cache_info().misses
    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert (traced, _primes.smallest_root.cache_info().misses) == ([], searches)


def test_a_new_program_is_noticed():
    with pytest.raises(AssertionError), no_new_programs():
        jax.jit(lambda x: x + 1)(1)


def rebatched(data, batch):
    """A file of single values, with zeros of a batch shape in their place."""
    file = Forgery(data)
    for name, tensor in list(file.tensors.items())[1:-1]:
        file.tensors[name] = np.zeros(batch + tensor.shape, tensor.dtype)
    return file


@pytest.fixture(scope="module")
def singles():
    """One value of each kind that has a batch shape, with the keys seeded."""
    params = toy_parameters()
    sk, pt = bfv.secret_key(params), bfv.encode(params, [1])
    values = [sk, bfv.public_key(sk), bfv.evaluation_keys(sk), pt, he.ntt(pt)]
    values += [bfv.encrypt(sk, pt), bfv.encrypt_seeded(sk, pt), bfv.encode_matrix(params, [[1]])]
    values += [he.Poly(he.Ring(4, [17]), [[1, 2, 3, 4]]), he.random.key(bytes(32))]
    values += [he.integers(5), bigint.from_int(5), bigint.transform(bigint.from_int(5))]
    data = he.dumps(values, seeded=True, allow_secret=True)
    for batch in ((), (100,)):
        load(rebatched(data, batch).signed())
    return data


def in_version_1(file):
    file.metadata["version"] = "1"
    for node in file.tree["items"]:
        for name in [
            part["residues"] for part in (node, *node.get("keys", ())) if "residues" in part
        ]:
            file.dtypes[name] = "U32" if node["type"] == "poly" else "U64"
            residues = file.residues(name).astype(f"u{int(file.dtypes[name][1:]) // 8}")
            file.tensors[name] = residues[..., 0, :] if node["type"] == "plaintext" else residues
    digest, tensors = np.zeros(32, np.uint8), list(file.tensors.items())[1:-1]
    file.tensors = {"header_sha256": digest, **dict(tensors), "file_sha256": digest}
    file.dtypes |= {"header_sha256": "U8", "file_sha256": "U8"}
    for node in file.tree["items"]:
        for name in ("tag", "fingerprint", "norm", *["valid"] * (node["type"] == "matrix")):
            file.tensors.pop(node.pop(name, None), None)
    return file


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("batch", [(2**30, 0), (0, 2**30), (3, 0, 5), (7,), (2, 1, 9), (70,)])
def test_a_new_batch_shape_costs_no_program(singles, batch, version):
    file = rebatched(singles, batch)
    data, start = (in_version_1(file) if version == 1 else file).signed(), time.process_time()
    with no_new_programs():
        assert {value.shape for value in load(data)} == {batch}
    assert time.process_time() - start < 1


@pytest.mark.parametrize("bits", [31, 42, 60])
def test_new_parameters_cost_no_program_and_no_root_of_unity(singles, bits):
    file = rebatched(singles, ())
    *moduli, special = he.primes(1 << 17, [bits] * 4)
    file.parameters[0].update(moduli=moduli, special_moduli=[special])
    for name, (_, old) in file.rows.items():
        if len(old) > 1:
            file.tensors[name] = pack(file.residues(name), [*moduli, special])
    with no_new_programs():
        assert load(file.signed())[0].params.special_moduli == (special,)


@pytest.mark.parametrize("batch", [(2**30, 0), (3, 0, 5), (7,), (2, 1, 9)])
def test_a_new_batch_shape_costs_ckks_no_program(batch):
    stored = load(CKKS)
    sk, pt = stored["sk"], stored["pt"][0]
    values = [pt, stored["factor"], stored["product"], ckks.encrypt_seeded(sk, pt)]
    data = he.dumps(values)
    load(rebatched(data, (100,)).signed())
    load(data)
    data = rebatched(data, batch).signed()
    with no_new_programs():
        assert {value.shape for value in load(data)} == {batch}


def test_parameters_that_no_value_names_cost_no_primality_test():
    file = Forgery(he.dumps(None))
    file.parameters = Forgery(he.dumps(toy_parameters())).parameters * 256
    tests = _primes.is_prime.cache_info()
    assert load(file.signed()) is None
    assert _primes.is_prime.cache_info() == tests


def test_a_large_tensor_pays_only_for_the_primes_that_it_has():
    params = toy_parameters(1 << 17, [59] * 63, [59])
    file = Forgery(he.dumps(bfv.encrypt_seeded(*small_operands())))
    file.parameters = Forgery(he.dumps(params)).parameters
    file.tensors[file.tree["residues"]] = np.zeros(params.degree * 59 // 32, np.uint32)
    searches = _primes.smallest_root.cache_info().misses
    assert load(file.signed()).level == 1
    assert _primes.smallest_root.cache_info().misses <= searches + 1


def small_operands():
    return bfv.secret_key(params := toy_parameters()), bfv.encode(params, [1])


def test_an_empty_transform_of_the_greatest_length_costs_nothing():
    file = Forgery(he.dumps(bigint.transform(bigint.from_int(5))))
    fields, bits = file.tree["fields"], 1 << 26
    fields["product_bits"]["hex"] = fields["value"]["fields"]["bits"]["hex"] = hex(bits)
    empty = np.zeros((0, bits // 64, 2), np.uint32)
    file.edit(fields["value"]["fields"]["digits"], lambda _: empty, "data")
    with no_new_programs():
        assert load(file.signed()).shape == (0,)


def test_gentry_halevi_ciphertexts_of_a_new_shape_cost_no_program():
    need("gmpy2")
    stored = Forgery((ROOT / "tests/data/gentry-halevi-1.safetensors").read_bytes())
    stored.tree = stored["ct"]
    digits = [stored.tree["fields"][name]["fields"]["digits"] for name in ("modulus", "value")]
    kept = {"header_sha256", "file_sha256", *(node["data"] for node in digits)}
    stored.tensors = {name: tensor for name, tensor in stored.tensors.items() if name in kept}
    stored.edit(digits[1], lambda words: np.zeros((3, 7, *words.shape[-2:]), np.uint32), "data")
    with no_new_programs():
        assert load(stored.signed()).shape == (3, 7)


@pytest.mark.parametrize(
    ("degree", "batch", "generator"),
    [
        (2, (5, 1), "chacha20"),
        (16, (500,), "chacha20"),
        pytest.param(16, (3,), "salsa20", marks=pytest.mark.slow),
    ],
)
def test_masks_on_the_host_equal_those_of_the_kernels(monkeypatch, degree, batch, generator):
    params = toy_parameters(degree, (60, 8, 33), (49,), t=2)
    chain, random = (
        dataclasses.replace(params, generator=generator)._chain,
        np.random.default_rng(0),
    )
    bodies = random.integers(1 << 32, size=(*batch, 3, degree, 2), dtype=np.uint32)
    seeds = random.integers(1 << 32, size=(*batch, 8, 1), dtype=np.uint32)
    expected = with_mask(chain, bodies, seeds)
    assert same_bits(masks.with_masks(chain, bodies, seeds), expected)
    monkeypatch.setattr(masks, "_BYTES_WORTH_COMPILING", 1)
    assert same_bits(masks.with_masks(chain, bodies, seeds), expected)


def test_tensors_that_are_alike_earn_a_program_together(monkeypatch):
    chain, calls = toy_parameters(8, (60, 14, 33), (49,), t=2)._chain, []
    monkeypatch.setattr(masks, "with_mask", lambda *x: calls.append(x) or with_mask(*x))
    monkeypatch.setattr(masks, "_BYTES_WORTH_COMPILING", 1000)
    masks._arrivals.cache_clear()
    for batch, count in [((3, 1), 0), ((3, 1), 0), ((1, 3), 0), ((3, 1), 0), ((3, 1), 1)]:
        shapes = (*batch, 3, 8, 2), (*batch, 8, 1)  # 321 bytes
        masks.with_masks(chain, *(np.zeros(shape, np.uint32) for shape in shapes))
        assert len(calls) == count


@pytest.mark.parametrize(("degree", "batch"), [(8, (3, 1)), (1024, (2,))])
def test_transforms_on_the_host_equal_those_of_the_kernels(monkeypatch, degree, batch):
    chain, random = (
        toy_parameters(degree, (60, 14, 33), (49,), t=2)._chain,
        np.random.default_rng(0),
    )
    q = np.array(chain.moduli, np.uint64)[:, None]
    residues = random.integers(q, size=(*batch, 3, degree), dtype=np.uint64)
    residues[0] = q - 1
    bodies = residues[..., None].view(np.uint32)
    seeds = random.integers(1 << 32, size=(*batch, 8, 1), dtype=np.uint32)
    expected = ring.forward(chain.basis, with_mask(chain, bodies, seeds))
    assert same_bits(masks.with_masks(chain, bodies, seeds, transform=True), expected)
    monkeypatch.setattr(masks, "_BYTES_WORTH_COMPILING", 1)
    assert same_bits(masks.with_masks(chain, bodies, seeds, transform=True), expected)


def test_the_reduction_on_the_host_is_exact_beside_multiples_of_the_prime():
    for q in (5, *he.primes(2, [32, 53, 60])):
        top = (1 << 192) // q * q
        numbers = [0, q - 1, q, q + 1, top - 1, top, (1 << 192) - 1]
        numbers += [(top >> shift) // q * q + step for shift in range(128) for step in (-1, 0)]
        words = np.frombuffer(b"".join(n.to_bytes(24, "little") for n in numbers), "<u4")
        assert masks._reduce(words.reshape(1, -1, 6), (q,)).tolist() == [[n % q for n in numbers]]
