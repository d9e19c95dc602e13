"""Finds which CUDA kernels the main steps take, by running each and reading the launch counts."""

import functools
from typing import NamedTuple

import jax

from jax_he._diagnostics.catalogue import ntt_form, rings, schemes
from jax_he._diagnostics.catalogue.case import Case
from jax_he._ops.chain import Chain
from jax_he._primes import primes
from jax_he._runtime import backend
from jax_he._runtime.backend import Avoid

DEGREES = (4096, 8192, 16384, 32768)
# Replaying a CUDA graph calls no handler, and so counts nothing.
NO_GRAPHS = {"xla_gpu_enable_command_buffer": ""}


class Step(NamedTuple):
    case: Case
    fused: str  # its path in cuda/paths.h when one kernel does it


def steps(degree: int) -> dict[str, Step]:
    first, second, special = primes(degree, [49] * 3)
    chain = Chain(degree, (first, second), (special,))
    centred = Chain(degree, chain.moduli, chain.special, centred=True, mixed=True)
    exact = schemes.evaluation_cases(chain, 65537, limbs=2, batch=1)
    approximate = ntt_form.ntt_form_cases(centred, batch=1)
    return {
        "transform": Step(rings.ring_cases(chain.basis, batch=1)["forward"], "whole_transform"),
        "BFV product": Step(exact["tensor"], "fused_tensor"),
        "BFV key switch": Step(exact["relinearize"], "fused_key_product"),
        "CKKS key switch": Step(approximate["NTT form: rotate"], "fused_key_product"),
    }


def way(step: Step) -> str:
    """How a large batch is done: "composed", or the most special shape among the step's kernels."""
    counts = backend.extension().launch_counts
    before = counts()
    with backend.avoiding(backend.avoiding.value | Avoid.LATENCY_KERNELS):
        run = jax.jit(functools.partial(step.case.run), compiler_options=NO_GRAPHS)
        jax.block_until_ready(run(*step.case.fill()))
    taken = {name for name, count in counts().items() if count > before[name]}
    if step.fused not in taken:
        return "composed"
    return next((shape for shape in ("compact", "cluster") if shape in taken), "block")


def survey() -> dict[str, list[str]]:
    """For each step, its way at each of DEGREES."""
    columns = [steps(degree) for degree in DEGREES]
    return {name: [way(column[name]) for column in columns] for name in columns[0]}
