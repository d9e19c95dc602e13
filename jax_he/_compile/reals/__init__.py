"""The back end for floats, on CKKS.

1. samples.py picks the examples to calibrate on, and has JAX compute their true results.
2. lowering.py turns the graph into the three kinds of steps.py: linear maps, products, and
   functions of one number. Every register of a step holds values of about ±1.
3. fitting.py replaces each function by a polynomial, and measures how much noise the results bear.
4. parameters.py picks the cheapest secure chain for that depth and noise.
5. layouts.py places examples and elements in slots, and schedules.py makes diagonals of a matrix.

circuit.py runs the steps on ciphertexts, and codec.py is the client's half.
"""

import numpy as np

from jax_he._compile.graph import CompileError, Graph
from jax_he._compile.reals import fitting, kinds, layouts, parameters, samples  # noqa: F401
from jax_he._compile.reals.circuit import RealCircuit
from jax_he._compile.reals.lowering import Lowering
from jax_he._compile.seam import Circuit, Options, Progress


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
        lowering = Lowering(graph, examples)
        lowering.run(progress)
        truth = samples.true_results(graph, examples)
    progress("fitting polynomials")
    arrays = np.split(truth, np.cumsum([x.size for x in graph.outputs])[:-1])
    normalised = [x / unit for x, unit in zip(arrays, lowering.result_units, strict=True)]
    fitted = fitting.fitted(lowering, normalised, options.tolerance)
    params = parameters.chosen(fitted, options)
    progress("choosing a layout")
    layout = layouts.cheapest(fitted.steps, lowering.hints, params, options.batch or 1)
    return RealCircuit.of(fitted, lowering, layout, options.tolerance)
