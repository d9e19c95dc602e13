"""The one place that asks whether a plan is being made.

A planned function is traced on values that are known only by their range. Most steps are methods
of those values, which stand-ins override. The others, such as encoding, have no stand-in among
their operands, so they are marked `plannable`.
"""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import jax

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# `with planning(planner):` around the tracing. It is part of every `jit` cache key.
planning = jax.make_user_context(None)


def plannable(function: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """While a plan is being made, calls the planner's method of the same name instead."""
    name = function.__name__.lstrip("_")

    @functools.wraps(function)
    def dispatch(*arguments: Arguments.args, **options: Arguments.kwargs) -> Result:
        planner = planning.value
        return (function if planner is None else getattr(planner, name))(*arguments, **options)

    return dispatch
