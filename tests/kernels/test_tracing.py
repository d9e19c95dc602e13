"""The helpers through which other layers reach JAX's tracing machinery."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jax_he._runtime.tracing import abstract_primitive, eval_context, is_staging


def _within(context):
    def wrap(function):
        def wrapped(x):
            with context():
                return function(x)

        return wrapped

    return wrap


def _traced(function):
    return lambda x: jax.eval_shape(function, x) and x


def _scanned(function):
    return _traced(lambda x: jax.lax.map(function, x[None]))


def _mapped(function):
    return lambda x: jax.vmap(function)(x[None])[0]


def _differentiated(function):
    return lambda x: jax.vjp(function, x)[0]


@pytest.mark.parametrize(
    ("transformations", "expected"),
    [
        ([], False),
        ([_mapped, _mapped], False),
        ([_differentiated], False),
        ([jax.jit], True),
        ([_scanned, _mapped], True),
        ([_mapped, _traced, _differentiated, _mapped], True),
        ([_traced, _within(eval_context)], False),
        ([_traced, _within(jax.ensure_compile_time_eval)], True),
        ([_within(eval_context), _traced], True),
    ],
)
def test_staging_is_seen_at_any_depth(transformations, expected):
    seen = []

    def function(x):
        seen.append(is_staging())
        return x

    for transformation in reversed(transformations):
        function = transformation(function)
    function(np.ones(2, np.float32))
    assert seen == [expected]


def test_an_abstract_primitive_is_traced_and_mapped():
    def add_batch_axis(operands, axes, *, core):
        return primitive.bind(jnp.moveaxis(operands[0], axes[0], 0), core=core), 0

    primitive = abstract_primitive("marks", lambda x, core: x.shape + core, add_batch_axis)
    mapped = jax.vmap(lambda x: primitive.bind(x, core=(5,)), in_axes=1)
    result = jax.eval_shape(mapped, np.ones((2, 3)))
    assert (result.shape, result.dtype) == ((3, 2, 5), np.uint32)
