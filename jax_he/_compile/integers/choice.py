"""Chooses the plain moduli, the layout and the parameters of an integer program."""

import contextlib
import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jax_he import bfv
from jax_he._compile.graph import Graph
from jax_he._compile.integers import steps
from jax_he._compile.integers.affine import Register
from jax_he._compile.integers.circuit import IntegerCircuit
from jax_he._compile.integers.codec import IntegerCodec, Modulus
from jax_he._compile.integers.elementwise import holds
from jax_he._compile.integers.emission import emit
from jax_he._compile.integers.layout import Layout
from jax_he._compile.integers.rules import Registers, registers_of
from jax_he._compile.integers.steps import Channel
from jax_he._compile.nodes import refusal
from jax_he._compile.seam import Circuit, Options, Progress
from jax_he._compile.sites import UNKNOWN
from jax_he._errors import ParameterError, PlanError
from jax_he._primes import is_prime, largest_primes
from jax_he._rlwe.parameters import RECOMMENDED_MODULUS_BITS
from jax_he._tracing.intervals import describe
from jax_he.bfv._plan import as_columns, as_size, summarise
from jax_he.bfv._planning import search
from jax_he.bfv._planning.analysis import Analysis, Problem
from jax_he.bfv._planning.verdict import require_sound

# A plain modulus has at most the first figure of bits, and need not go below the second.
_MOST_BITS, _FEWEST_BITS = 48, 16
# A packed tile costs about as much as so many with examples in slots, for its rotations and masks.
_PACKED_COST = 16
_MAX_BYTES = 1 << 36
_TOY_DEGREE, _TOY_PRIMES = 64, (2, 4, 8, 16, 32)


def _layout(registers: Registers, degree: int, batch: int) -> Layout:
    def cost(layout: Layout) -> int:
        count = layout.groups * sum(layout.tiles(x.shape) for x in registers.order)
        return count * (_PACKED_COST if layout.is_packed else 1)

    return min(Layout(degree, batch, False), Layout(degree, batch, True), key=cost)


def _bits(registers: Registers) -> int:
    """Of the results, with a sign. A spec shows no more of their range than this."""
    return max(abs(end) for x in registers.outputs for end in x.ends).bit_length() + 1


def _plain_moduli(registers: Registers, degree: int, count: int) -> list[int]:
    """Together they hold the results, and each tells the values of every lookup apart."""
    domain = max((len(x.data) for x in registers.order if x.operation == "lookup"), default=1)
    least = 1 << max(-(-_bits(registers) // count), (domain - 1).bit_length(), degree.bit_length())
    return list(itertools.islice(filter(is_prime, itertools.count(least + 1, 2 * degree)), count))


def _plan(
    registers: Registers, channel: Channel, layout: Layout, t: int, options: Options
) -> bfv.Plan:
    """Of the noise in one group. The values have been proved already."""
    inputs = [
        bfv.Encrypted((layout.tiles(x.shape), 1, 1), 0, 0)
        for x in registers.order
        if x.operation == "input"
    ]
    operands = list(map(steps.described_operand, channel.steps))
    function = functools.partial(steps.run, channel, options.hide_weights)
    arguments = operands, inputs, bfv.EvaluationKeys, bfv.PublicKey
    problem = Problem(function, arguments, True, True, 1, checks_domains=False)
    if options.security:
        return summarise(search.smallest(problem, layout.degree, options.security, t))

    def toy(count: int) -> bfv.Plan:
        special, *moduli = largest_primes(layout.degree, 49, count + 1, [t])
        primes = {"moduli": moduli, "special_moduli": [special], "security": None}
        params = bfv.Parameters(degree=layout.degree, plain_modulus=t, **primes)  # type: ignore[arg-type]
        return summarise(require_sound(Analysis(problem, params)))

    for count in _TOY_PRIMES[:-1]:
        with contextlib.suppress(PlanError):
            return toy(count)
    return toy(_TOY_PRIMES[-1])


def _require_memory(registers: Registers, layout: Layout, params: bfv.Parameters) -> None:
    """A lookup holds about twice the root of its degree in powers and sums."""
    for x in registers.order:
        copies = 2 * math.isqrt(1 << x.depth - x.sources[0].depth) if x.operation == "lookup" else 1
        count = copies * layout.tiles(x.shape) * layout.groups
        if (size := count * 16 * layout.degree * len(params.moduli)) > _MAX_BYTES:
            problem = f"The {x.operation} here needs about {as_size(size)} of ciphertexts"
            raise refusal(x.site, problem, "Compile for a smaller batch, or smaller arrays")


def _dtype(declared: np.dtype, register: Register) -> str:
    """The function's own, unless a result may outgrow it."""
    fitting = (x.name for x in (declared, np.dtype(np.int64)) if holds(x, *register.ends))
    return next(fitting, "object")


def _description(registers: Registers, layout: Layout, plans: Sequence[bfv.Plan]) -> str:
    kind = "packed" if layout.is_packed else "examples in slots"
    summary = [
        ("Scheme", "BFV, exact" + f", joined from {len(plans)} residues" * (len(plans) > 1)),
        ("Layout", f"{kind}, {layout.groups} x {layout.lanes} examples"),
    ]
    for plan in plans:
        summary += [*plan._summary()[:2], ("Noise budget", f"{plan.budget} bits left, at least")]
    query, keys, reply = np.sum([(x.input_bytes, x.key_bytes, x.result_bytes) for x in plans], 0)
    sizes = {"query": query * layout.groups // 2, "keys": keys, "reply": reply * layout.groups}
    summary.append(("To send", ", ".join(f"{k} {as_size(int(n))}" for k, n in sizes.items())))
    rows = [("Step", "Source", "Shape", "Range", "Depth", "Error")]
    for x in registers.order:
        source = "" if x.site is UNKNOWN else str(x.site)
        rows.append((x.operation, source, str(x.shape), describe(*x.ends), str(x.depth), "0"))
    return f"{as_columns(summary)}\n\n{as_columns(rows)}"


class _Choice(NamedTuple):
    layout: Layout
    channels: list[Channel]
    plans: list[bfv.Plan]

    @property
    def cost(self) -> int:
        """The size of a key, which is also about the work of a product or a rotation."""
        primes = (len(plan.params.moduli) for plan in self.plans)
        return self.layout.degree * sum(count * (count + 1) for count in primes)


def _chosen(registers: Registers, options: Options, degree: int, count: int) -> _Choice | None:
    """With so many plain moduli, unless that is too noisy."""
    choice = _Choice(_layout(registers, degree, options.batch or 1), [], [])
    for t in _plain_moduli(registers, degree, count):
        # Each product in a row multiplies the noise by more than t * sqrt(N).
        least = max(x.depth for x in registers.order) * math.log2(t * degree**0.5)
        if options.security and least > RECOMMENDED_MODULUS_BITS[options.security][degree]:
            return None
        choice.channels.append(channel := emit(registers, choice.layout, t))
        try:
            choice.plans.append(_plan(registers, channel, choice.layout, t, options))
        except ParameterError:
            return None
    return choice


def _cheapest(registers: Registers, options: Options, progress: Progress) -> _Choice:
    """More plain moduli, which are smaller and less noisy, are tried where that saves a degree."""
    fewest, most = (-(-_bits(registers) // bits) for bits in (_MOST_BITS, _FEWEST_BITS))
    security, choices = options.security, []
    degrees = list(RECOMMENDED_MODULUS_BITS[security]) if security else [_TOY_DEGREE]
    for count in sorted({fewest, min(2 * fewest, most), most}):
        for degree in degrees:
            progress(f"trying degree {degree}")
            if choice := _chosen(registers, options, degree, count):
                choices.append(choice)
                degrees = degrees[: degrees.index(degree)]
                break
    if choices:
        return min(choices, key=lambda choice: choice.cost)
    deepest = max(registers.order, key=lambda x: x.depth)
    raise refusal(
        deepest.site,
        f"The function is {deepest.depth} products deep here, which is too noisy for any degree",
        "Narrow the ranges that are compared or looked up, or chain fewer such steps and products",
    )


def lower(graph: Graph, options: Options, progress: Progress) -> Circuit:
    progress("proving ranges")
    registers = registers_of(graph)
    layout, channels, plans = _cheapest(registers, options, progress)
    _require_memory(registers, layout, plans[0].params)
    pairs = zip(graph.outputs, registers.outputs, strict=True)
    codec = IntegerCodec(
        layout,
        tuple(Modulus(x.params, x.elements, x.relinearization) for x in plans),
        tuple(x.shape for x in graph.inputs),
        tuple(x.shape for x in graph.outputs),
        tuple(_dtype(output.dtype, register) for output, register in pairs),
    )
    description = _description(registers, layout, plans)
    return IntegerCircuit(codec, tuple(channels), options.hide_weights, description)
