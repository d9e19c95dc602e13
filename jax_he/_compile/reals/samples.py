"""The examples that a program is calibrated on, and what JAX makes of them."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jax_he._compile.graph import Graph
from jax_he._compile.nodes import Loop, Node, Value, evaluate
from jax_he._compile.private import Private
from jax_he._compile.seam import Progress

# Of more samples than this, or than hold this many numbers, only a share and the extremes are kept.
_MOST_EXAMPLES, _MOST_NUMBERS = 1024, 1 << 22
_LEAST_EXAMPLES, _DRAWN_EXAMPLES = 16, 256
_MOST_FUSED_NODES = 150
_SCATTERS: dict[str, Any] = {"scatter-add": jax.lax.scatter_add, "scatter-sub": jax.lax.scatter_sub}


@contextlib.contextmanager
def in_float64() -> Iterator[None]:
    """On the CPU if JAX has one, where small programs compile fastest."""
    try:
        device = jax.local_devices(backend="cpu")[0]
    except RuntimeError:
        device = None
    with jax.enable_x64(True), jax.default_device(device):
        yield


def is_float(dtype: Any) -> bool:
    return bool(jnp.issubdtype(dtype, jnp.floating))


def _round(loop: Loop, apply: Any, constants: list[Any], carry: list[Any], items: list[Any]) -> Any:
    """The next carries, and the other outputs."""
    given = dict(zip(loop.inputs, [*constants, *carry, *items], strict=True))
    values = evaluate(loop.nodes, given, apply)
    outputs = [values[x] if isinstance(x, Value) else x for x in loop.outputs]
    updates = [y.astype(x.dtype) for x, y in zip(carry, outputs, strict=False)]
    return updates, outputs[loop.carries :]


def _apply(node: Node, *operands: Any, apply: Any = None) -> list[Any]:
    if not (loop := node.params.get("loop")):
        return node.apply(*operands)
    constants, first, rows = loop.parted(operands)
    body = functools.partial(_round, loop, apply or _apply, constants)
    last, stacked = jax.lax.scan(body, first, rows, loop.length)
    return [*last, *stacked]


def apply_widely(node: Node, *operands: Any) -> list[Any]:
    """With float64 in place of every narrower float."""
    types = ("preferred_element_type", "new_dtype")
    own = {key: node.params[key] for key in types if node.params.get(key) is not None}
    changed = {key: np.dtype(float) for key, dtype in own.items() if is_float(dtype)}
    wide = [x.astype(float) if is_float(x.dtype) else x for x in operands]
    if scatter := _SCATTERS.get(node.name):  # Its parameters hold a sum of the narrow type.
        return [scatter(*wide, node.params["dimension_numbers"], mode=node.params["mode"])]
    if "loop" in node.params:
        return _apply(node, *wide, apply=apply_widely)
    return node.apply(*wide, **changed)


def carries(loop: Loop, operands: list[np.ndarray]) -> list[np.ndarray]:
    """From a loop's operands [size, examples], each carry before each round and after the last."""
    rounds = loop.constants + loop.carries

    def history(*flat: jax.Array) -> list[jax.Array]:
        constants, first, rows = loop.parted(
            [
                (x if is_float(own.dtype) else x.round().astype(own.dtype)).reshape(
                    (loop.length,) * (i >= rounds) + own.shape
                )
                for i, (x, own) in enumerate(zip(flat, loop.inputs, strict=True))
            ]
        )

        def body(carry: list[jax.Array], items: list[jax.Array]) -> Any:
            return _round(loop, apply_widely, constants, carry, items)[0], carry

        ends = zip(*jax.lax.scan(body, first, rows, loop.length), strict=True)
        return [jnp.append(x, last).reshape(loop.length + 1, -1) for last, x in ends]

    return list(map(np.asarray, jax.jit(jax.vmap(history, 1, 2))(*operands)))


def _mapped(graph: Graph, function: Callable[..., Any]) -> Callable[..., Any]:
    """XLA can take minutes to fuse an unrolled loop, whose few kinds of step run quickly alone."""
    mapped = jax.vmap(function)
    return jax.jit(mapped) if len(graph.nodes) <= _MOST_FUSED_NODES else mapped


def _drawn(private: Private, count: int, generator: np.random.Generator) -> np.ndarray:
    """Uniform examples, corners of the range, and examples with one value throughout."""
    shares = generator.random((count, *private.shape))
    shares[1::4] = shares[1::4] < 0.5
    alike = shares[2::4]
    alike[...] = generator.permutation(np.linspace(0, 1, len(alike))).reshape(
        -1, *[1] * len(private.shape)
    )
    shares[0], shares[-1] = 0, 1
    values = private.low + (private.high - private.low) * shares
    return values if is_float(private.dtype) else values.round().astype(private.dtype)


def _extremes(
    graph: Graph, examples: list[np.ndarray], chunk: int, progress: Progress
) -> np.ndarray:
    """The examples at which some value of the graph is least or greatest."""
    # A node with one operand mostly has its extremes at the same examples as that has.
    combining = (n for n in graph.nodes if len(n.operands) > 1 or n.name.startswith("reduce"))
    watched = [*graph.inputs, *(x for node in combining for x in node.results)]

    def ends(*inputs: jax.Array) -> list[jax.Array]:
        values = evaluate(graph.nodes, dict(zip(graph.inputs, inputs, strict=True)), _apply)
        floats = [values[x].astype(np.float32) for x in watched if x.size]
        return [end for x in floats for end in (x.max(), -x.min())]

    count, compiled, found = len(examples[0]), _mapped(graph, ends), []
    for start in range(0, count, chunk):
        progress(f"calibrating on sample {start} of {count}")
        rows = np.arange(start, start + chunk) % count
        typed = (x[rows].astype(y.dtype) for x, y in zip(examples, graph.inputs, strict=True))
        found.append(np.stack(compiled(*typed), 1))
    return np.concatenate(found)[:count].argmax(0)


def _register_size(node: Node) -> int:
    """A matrix product of two private arrays holds each of its terms."""
    if loop := node.params.get("loop"):
        return loop.length * max(map(_register_size, loop.nodes))
    sizes = [x.size for x in (*node.results, *node.operands) if isinstance(x, Value)]
    has_terms = node.name in ("dot_general", "conv_general_dilated") and len(sizes) == 3
    return math.isqrt(math.prod(sizes)) if has_terms else max(sizes)


def chosen(graph: Graph, progress: Progress) -> list[np.ndarray]:
    """As many for each input. Shorter lists of samples repeat."""
    largest = max([x.size for x in graph.inputs] + list(map(_register_size, graph.nodes)))
    most = max(min(_MOST_EXAMPLES, _MOST_NUMBERS // largest), _LEAST_EXAMPLES)
    drawn = min(_DRAWN_EXAMPLES, most)
    count = max(drawn if x.samples is None else len(x.samples) for x in graph.privates)
    generator = np.random.default_rng(0)
    given = [
        _drawn(x, drawn, generator) if x.samples is None else x.samples for x in graph.privates
    ]
    examples = [x if len(x) == count else x[np.arange(count) % len(x)] for x in given]
    if count <= most:
        return examples
    spread = np.linspace(0, count - 1, most).astype(int)
    rows = np.union1d(spread, _extremes(graph, examples, most, progress))
    return [x[rows] for x in examples]


def true_results(graph: Graph, examples: list[np.ndarray]) -> np.ndarray:
    """[elements of all results, examples], by JAX's own primitives."""

    def results(*inputs: jax.Array) -> jax.Array:
        values = evaluate(graph.nodes, dict(zip(graph.inputs, inputs, strict=True)), apply_widely)
        outputs = [values[x] if isinstance(x, Value) else x for x in graph.outputs]
        return jnp.concatenate([jnp.ravel(x).astype(float) for x in outputs])

    pairs = zip(examples, graph.inputs, strict=True)
    typed = [x.astype(float if is_float(y.dtype) else y.dtype) for x, y in pairs]
    return np.asarray(_mapped(graph, results)(*typed)).T
