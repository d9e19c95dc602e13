"""Checks that a call took the CUDA kernels that its test is meant for.

Every path gives the same bits, so comparing results cannot tell a fused kernel from its fallback.
The extension counts the paths of cuda/paths.h, and this says which of them a case must take.
"""

import enum
import functools
import re
from typing import NamedTuple

import jax

from jax_he._diagnostics.paths import NO_GRAPHS
from jax_he._runtime import backend, cuda_support
from jax_he._runtime.backend import Avoid
from support import differences, has_gpu

# The ways to do one step. A case that must take one of them must take none of the others.
RIVALS = [
    {"whole_transform", "split_transform"},
    {"fused_product", "composed_product"},
    {"scattered_automorphism", "gathered_automorphism"},
    {"fused_sample", "composed_sample"},
    {"tensor_core_matrix", "integer_matrix"},
    {"float_conversion", "tensor_core_conversion", "integer_conversion"},
    {"tensor_core_digits", "integer_digits"},
    {"fused_tensor", "composed_tensor"},
    {"fused_key_product", "lifted_key_product", "composed_key_product"},
    {"fused_mod_down", "composed_mod_down"},
]

IN_FLOATS = {"float_conversion", "lifted_key_product", "fused_sample"}
FUSED = {"fused_product", "fused_tensor", "fused_key_product", "fused_mod_down"}
ON_TENSOR_CORES = {"tensor_core_matrix", "tensor_core_conversion", "tensor_core_digits"}
SWITCHED_OFF = {
    Avoid.FLOAT: IN_FLOATS,
    Avoid.COMPACT_SHAPES: {"compact"},
    Avoid.FUSION: FUSED | IN_FLOATS | ON_TENSOR_CORES,
    Avoid.LATENCY_KERNELS: {"fused_sample"},
}

KEY_SWITCHES = ("relinearize", "rotate", "swap rows", "multiply")


class Batch(enum.Enum):
    """How a test's batch compares with the card. It matters from N = 4096 on."""

    FEW = enum.auto()  # so few rows that kernels for latency take them
    ANY = enum.auto()
    FILLING = enum.auto()  # enough for the fused kernels, even if no path is avoided


class Card(NamedTuple):
    tensor_cores: bool
    hopper: bool  # clusters of 16 blocks and 227 KiB of shared memory, which every kernel fits
    emulated: bool  # and so has two multiprocessors, for which no batch is few


@functools.cache
def card():
    """None if the tests are only rehearsed on the CPU's kernels."""
    if has_gpu():
        major = int(jax.devices()[0].compute_capability.split(".")[0])
        build = cuda_support.build_of(backend.extension())
        clusters = build is None or build.toolkit >= (12, 1)  # nvcc 12.0 builds none.
        return Card(tensor_cores=major >= 8, hopper=major == 9 and clusters, emulated=False)
    native = backend.extension()
    if hasattr(native, "launch_counts") and "cuda" not in native.targets:
        return Card(tensor_cores=True, hopper=True, emulated=True)
    return None


def uses_floats(path):
    with path.active():
        return backend.prefers_float64()


def _has_clusters(path):
    return path.card.cluster_blocks > 1


def _is_few(path, degree, batch):
    real_hopper = card().hopper and not card().emulated
    allowed = not path.avoid & Avoid.LATENCY_KERNELS
    return batch is Batch.FEW and degree >= 4096 and real_hopper and allowed


def _stays_on_chip(path, degree, batch):
    """Whether one kernel takes a whole polynomial. None if that depends on the card."""
    if degree < 4096:
        return True
    if _is_few(path, degree, batch) or (degree > 8192 and not _has_clusters(path)):
        return False
    throughput = batch is Batch.FILLING or path.avoid & Avoid.LATENCY_KERNELS
    return True if throughput and card().hopper else None


def _fused_or_composed(step, path, fuses):
    if path.avoid & Avoid.FUSION or fuses is False:
        return {f"composed_{step}"}
    return {f"fused_{step}"} if fuses else set()


def _automorphism(path, degree):
    if degree < 4096:
        return {"gathered_automorphism"}
    scatters = path.avoid & Avoid.LATENCY_KERNELS and card().hopper
    return {"scattered_automorphism"} if scatters else set()


def of_ring(degree, batch=Batch.ANY):
    """What the cases of `ring_cases` must launch, as a function of a case's name and a path."""

    def required(name, path):
        on_chip = _stays_on_chip(path, degree, batch)
        clustered = on_chip and degree >= 8192 and _has_clusters(path)
        cluster = {"cluster"} if clustered else set()
        if name.endswith("product"):
            return _fused_or_composed("product", path, on_chip) | cluster
        if name in ("forward", "inverse") and on_chip:
            return {"whole_transform"} | cluster
        if name in ("forward", "inverse") and on_chip is False:
            # Otherwise a few rows may be split only while a graph is recorded.
            splits = degree > 16384 or path.avoid & Avoid.FUSION or not _has_clusters(path)
            return {"split_transform"} if splits else set()
        return _automorphism(path, degree) if name == "automorphism" else set()

    return required


def of_scheme(chain, limbs=None, batch=Batch.ANY, lifts=False):
    """The same for `bfv_cases`. `lifts` says that the batch is one for which a key is lifted."""
    degree, limbs = chain.degree, limbs or len(chain.moduli)

    def conversion(path, floats):
        if path.avoid & Avoid.FUSION or degree < 128 or limbs > 20:
            return {"integer_conversion"}
        if floats and limbs <= 4 and degree >= 256:
            return {"float_conversion"}
        # The tensor cores take up to 20 moduli in each base, and the auxiliary one is the longer.
        bits = sum(q.bit_length() for q in chain.moduli[:limbs])
        return {"tensor_core_conversion"} if card().tensor_cores and bits < 900 else set()

    def required(name, path):
        floats = uses_floats(path) and max(chain.basis.moduli) < 2**50
        on_chip = _stays_on_chip(path, degree, batch)
        fuses = 4096 <= degree <= 32768 and on_chip
        fuses_keys = len(chain.special) == 1 and fuses
        if name in ("secret key", "public key", "switching key"):
            fused = floats and degree in (4096, 8192) and _is_few(path, degree, batch)
            return _fused_or_composed("sample", path, True) if fused else set()
        if name.startswith("phase"):
            return _fused_or_composed("product", path, on_chip)
        if name.startswith("encrypt zero"):
            return _fused_or_composed("key_product", path, fuses_keys)
        if name.startswith("rotate hoisted"):
            return _fused_or_composed("mod_down", path, fuses_keys)
        if name == "tensor of 3 and 2, broadcast":
            return {"composed_tensor"} | conversion(path, floats)

        kernels = set()
        if name == "tensor" or name.startswith("multiply"):
            kernels |= _fused_or_composed("tensor", path, fuses)
            if not lifts:  # Lifting a key has conversions of its own, of other sizes.
                kernels |= conversion(path, floats)
        if name.startswith(("rotate", "swap rows")):
            kernels |= _automorphism(path, degree)
        if name.startswith(KEY_SWITCHES):
            may_lift = uses_floats(path) and not path.avoid & Avoid.FUSION
            if lifts and may_lift and "batched keys" not in name:
                return kernels | {"lifted_key_product"}
            kernels |= _fused_or_composed("key_product", path, fuses_keys)
        return kernels

    return required


def of_ntt_form(degree, batch=Batch.ANY, special=1):
    """The same for `ntt_form_cases`, with at most 20 primes dropped at once."""

    def required(name, path):
        if not name.startswith("NTT form") or re.search("inner product|hoisted sums|affine", name):
            return set()
        fuses = 4096 <= degree <= 65536 and _stays_on_chip(path, degree, batch)
        if "hoisted" in name:
            return {"composed_key_product"}
        in_bytes = card().tensor_cores and degree >= 128 and not path.avoid & Avoid.FUSION
        digits = {"tensor_core_digits" if in_bytes else "integer_digits"}
        kernels = _fused_or_composed("mod_down", path, fuses)
        if "rescale" in name or "mod down" in name:
            # Dropping one or two primes needs no conversion of digits.
            dropped = special * ("mod down" in name) + ("rescale" in name)
            return kernels | digits if dropped > 2 else kernels
        kernels |= _fused_or_composed("key_product", path, fuses)
        return kernels | digits if special > 1 else kernels

    return required


def _grown_since(before):
    return {name for name, n in backend.extension().launch_counts().items() if n > before[name]}


def compare(name, path, function, arguments, expected, required):
    """As `differences`, with a line too for each kernel that should or should not have run.

    `required(path)` gives the names of those that must.
    """
    if not card():
        return differences(name, [path], function, arguments, expected)
    before, wanted = backend.extension().launch_counts(), required(path)
    lines = differences(name, [path], function, arguments, expected)
    if wanted and not lines and not _grown_since(before):
        # XLA may have replayed a CUDA graph, which calls no handler and so counts nothing.
        direct = jax.jit(functools.partial(function), compiler_options=NO_GRAPHS)
        lines = differences(name, [path], direct, arguments, expected)
    taken = _grown_since(before)

    barred = set().union(
        *(rivals - wanted for rivals in RIVALS if rivals & wanted),
        *(kernels for flag, kernels in SWITCHED_OFF.items() if path.avoid & flag),
        () if _has_clusters(path) else {"cluster"},
        () if path.card.fast_float64 else IN_FLOATS,
        () if path.card.tensor_cores else ON_TENSOR_CORES,
    )
    faults = [f"{kernel} did not run" for kernel in sorted(wanted - taken)]
    faults += [f"{kernel} ran" for kernel in sorted(taken & barred)]
    return lines + [f"{name}, {path}: {fault}; the call took {sorted(taken)}" for fault in faults]
