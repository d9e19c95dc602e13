"""Keeps sampling inside a differentiated `scan`.

JAX before 0.12.2 moves whatever does not depend on the step out of such a loop, effects or not. A
primitive's own rule cannot prevent that from within `checkpoint`, `custom_jvp` and the like, which
move whole. So this wraps the two places that do it. One is private to JAX, but those releases no
longer change. Loops that do not sample are left to JAX.
"""

from collections.abc import Callable, Iterable
from typing import Any

import jax
from jax.extend.core import JaxprEqn, jaxprs_in_params
from jax.extend.core.primitives import scan_p
from jax.interpreters import partial_eval

from jax_he._errors import MismatchError


def refusal() -> MismatchError:
    return MismatchError(
        "In a differentiated loop, JAX would draw this randomness once and use it in every "
        "step. Sample outside the differentiated function, or pass "
        "rng=he.random.fold_in(key, step)."
    )


def _any_within(equations: Iterable[JaxprEqn], matches: Callable[[JaxprEqn], bool]) -> bool:
    waiting, seen = list(equations), set()
    while waiting:
        if matches(equation := waiting.pop()):
            return True
        for inner in jaxprs_in_params(equation.params):
            if id(inner) not in seen:
                seen.add(id(inner))
                waiting += inner.eqns
    return False


def keep_in_loops(samples: Callable[[JaxprEqn], bool]) -> None:
    """From now on, no equation for which `samples` holds is moved out of a `scan`."""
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
