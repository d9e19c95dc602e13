"""The back end for floats, on CKKS.

1. samples.py picks the examples to calibrate on, and has JAX compute their true results.
2. lowering.py turns the graph into the steps of steps.py: linear maps, products, functions of one
   number, and loops. Every register of a step holds values of about ±1.
3. fitting.py replaces each function by a polynomial, and noise.py finds the noise that they bear.
4. choice.py picks the parameters, and of several layouts the fastest. For each, placements.py puts
   elements in slots, plans.py makes rotations and diagonals of each matrix, and bootstraps.py
   places any bootstraps.

circuit.py runs the steps on ciphertexts, simulation.py in the clear, and codec.py is the client's.
"""

import numpy as np

from jax_he._compile.graph import Graph
from jax_he._compile.nodes import CompileError, refusal
from jax_he._compile.reals import choice, fitting, kinds, report, samples  # noqa: F401
from jax_he._compile.reals.circuit import RealCircuit, codec_of
from jax_he._compile.reals.listing import Listing
from jax_he._compile.reals.lowering import Lowering
from jax_he._compile.seam import Circuit, Options, Progress

# Of the tolerance, for compressing the reply.
_ROUNDING_SHARE = 1 / 256


def _checked_samples(lowering: Lowering, truth: np.ndarray, tolerance: float) -> fitting.Samples:
    """Refuses a function whose steps, with exact functions, do not give JAX's results."""
    graph, site = lowering.graph, lowering.hints[-1].site
    if not np.isfinite(truth).all():
        raise refusal(site, "A result is not finite on the samples", "Check the weights")
    arrays = np.split(truth, np.cumsum([x.size for x in graph.outputs])[:-1])
    arrays = [x / unit for x, unit in zip(arrays, lowering.result_units, strict=True)]
    # An array's largest value is above half its unit, unless the array vanishes on the samples.
    largest = min((peak for x in arrays if (peak := abs(x).max(initial=0)) > 0.25), default=1)
    truth = np.concatenate(arrays)
    if abs(lowering.samples[-1] - truth).max() > fitting.NOISE_SHARE * tolerance * largest:
        values = [*graph.inputs, *(x for node in graph.nodes for x in node.results)]
        if any(x.dtype.kind in "iu" for x in values):
            problem = (
                "JAX's results differ from those of real numbers, as when an integer overflows"
            )
            raise refusal(site, problem, "Convert the inputs to floats first")
        problem = "On the samples, a result is no more than the rounding errors of its terms"
        raise refusal(site, problem, "If it is always zero, leave it out")
    return fitting.Samples(lowering.samples[: len(graph.inputs)], truth, largest)


def lower(graph: Graph, options: Options, progress: Progress) -> Circuit:
    if options.hide_weights:
        raise CompileError(
            "hide_weights=True needs a program of integers: the noise of a float result depends on "
            "the weights, and enough noise to hide that would swamp the result. Quantize the "
            "model to integers, or leave the option out."
        )
    with samples.in_float64():
        progress("calibrating")
        examples = samples.chosen(graph, progress)
        lowering = Lowering(graph, examples, progress)
        lowering.run()
        own = _checked_samples(lowering, samples.true_results(graph, examples), options.tolerance)
    listing = Listing.of(Listing(lowering.steps, lowering.hints).lines)
    units, result_units = np.array(lowering.input_units, float), lowering.result_units
    del lowering  # Its samples can take gigabytes.
    listing, error = fitting.fitted(listing, own, options.tolerance, progress)
    listing, layout = choice.chosen(listing, own, options, progress)
    codec = codec_of(layout, units, [x.size for x in graph.outputs], result_units)
    rounding = _ROUNDING_SHARE * options.tolerance * float(own.largest)
    summary = report.summary(listing, layout, codec, error, rounding)
    return RealCircuit(layout, codec, summary, rounding)
