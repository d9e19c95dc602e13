"""Keeps JAX from running a draw once where it is asked for many times.

A primitive's own rules cannot prevent that from within a function that JAX handles whole, such as
`custom_jvp` or an exported program. So this wraps JAX's rules for those. Whatever does not sample
is left to JAX.
"""

import sys
from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax.extend.core import JaxprEqn, Primitive, jaxprs_in_params
from jax.extend.core.primitives import scan_p
from jax.interpreters import batching, partial_eval

from jax_he._errors import MismatchError

# Whether a primitive with these parameters samples, apart from the jaxprs among them.
Samples = Callable[[Primitive, dict[str, Any]], bool]


def refusal() -> MismatchError:
    return MismatchError(
        "In a differentiated loop, JAX would draw this randomness once and use it in every "
        "step. Sample outside the differentiated function, or pass "
        "rng=he.random.fold_in(key, step)."
    )


def _any_within(equations: Iterable[JaxprEqn], samples: Samples) -> bool:
    waiting, seen = list(equations), set()
    while waiting:
        equation = waiting.pop()
        if samples(equation.primitive, equation.params):
            return True
        for inner in jaxprs_in_params(equation.params):
            if id(inner) not in seen:
                seen.add(id(inner))
                waiting += inner.eqns
    return False


def keep_in_loops(samples: Samples) -> None:
    """JAX before 0.12.2 moves what never changes out of a differentiated `scan`, effects or not.

    One of the two places that do it is private to JAX, but those releases no longer change.
    """
    if jax.__version_info__ >= (0, 12, 2):
        return
    loops: Any = jax._src.lax.control_flow.loops
    rules: Any = partial_eval.partial_eval_jaxpr_custom_rules
    hoist, split = loops._scan_known_hoisting, rules[scan_p]

    def hoist_unless_sampling(body: Any, constants: Any, residuals: int, *rest: Any) -> Any:
        if _any_within(body.eqns, samples):
            return body, constants, [False] * residuals, []
        return hoist(body, constants, residuals, *rest)

    def split_or_refuse(policy: Any, unknown: Any, staged: Any, loop: JaxprEqn) -> Any:
        """For a `scan` within `checkpoint`, where the moving cannot be turned off."""
        known, *others = split(policy, unknown, staged, loop)
        # What is known calls all that was moved, and then the loop.
        (call,) = jaxprs_in_params(known.params)
        if loop.params["length"] > 1 and _any_within(call.eqns[:-1], samples):
            raise refusal()
        return known, *others

    loops._scan_known_hoisting, rules[scan_p] = hoist_unless_sampling, split_or_refuse


def _repeat_when_unmapped(primitive: Primitive, samples: Samples) -> None:
    usual = batching.fancy_primitive_batchers.get(primitive)

    def rule(axis: Any, operands: Any, axes: Any, **parameters: Any) -> Any:
        unmapped = all(place is None for place in axes)
        within = (equation for inner in jaxprs_in_params(parameters) for equation in inner.eqns)
        if unmapped and (samples(primitive, parameters) or _any_within(within, samples)):

            def once(_index: jax.Array) -> Any:
                return primitive.bind(*operands, **parameters)

            results = jax.lax.map(once, jax.lax.iota("int32", axis.size))
            return [along_mapped_axis(axis, x) for x in results], [0] * len(results)
        if usual:
            return usual(axis, operands, axes, **parameters)
        if not unmapped:
            raise NotImplementedError(f"Batching rule for '{primitive}' not implemented")
        results = primitive.bind(*operands, **parameters)
        return results, [None] * len(results)

    batching.fancy_primitive_batchers[primitive] = rule


def along_mapped_axis(axis: Any, array: jax.Array) -> jax.Array:
    """Shards the first axis as `vmap` expects of its batching rules' results."""
    if not axis.explicit_mesh_axis:
        return array
    whole = jax.typeof(array).sharding
    return jax.reshard(array, whole.update(spec=jax.P(axis.explicit_mesh_axis, *whole.spec[1:])))


def repeat_in_maps(samples: Samples) -> None:
    """`vmap` runs an exported program or a `custom_vmap` only once if no operand is mapped."""
    for owner in (jax.export.Exported, jax.custom_batching.custom_vmap):
        # JAX does not export these primitives, so they are found by name.
        for value in vars(sys.modules[owner.__module__]).values():
            if isinstance(value, Primitive) and value.name in ("call_exported", "custom_vmap_call"):
                _repeat_when_unmapped(value, samples)
