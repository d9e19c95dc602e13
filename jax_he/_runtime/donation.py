"""Custom calls that overwrite their operand only if the program's caller donated it.

A call that overwrites an operand which was not donated makes XLA copy the operand first. A call
that leaves a donated operand alone makes XLA copy the result into it afterwards. Either doubles a
transform's time. Donation is not known while tracing, so this primitive chooses when it is lowered.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
from jax.extend.core import Primitive
from jax.interpreters import mlir

_overwrite_if_donated = Primitive("jax_he_ffi_call")
_overwrite_if_donated.def_abstract_eval(lambda first, *_, call: first)
_overwrite_if_donated.def_impl(lambda *operands, call: call(False, *operands))


def _is_donated(module: Any, array_type: Any) -> bool:
    """Whether the program takes arrays of this type, and all of them are donated."""
    for function in module.body.operations:
        if "arg_attrs" in function.attributes and str(function.name) == '"main"':
            marks = [
                "tf.aliasing_output" in attributes or "jax.buffer_donor" in attributes
                for given, attributes in zip(function.type.inputs, function.arg_attrs, strict=True)
                if given == array_type
            ]
            return bool(marks) and all(marks)
    return False


def _lower(context: Any, *operands: Any, call: Callable[..., jax.Array]) -> Any:
    overwrite = _is_donated(context.module_context.module, operands[0].type)
    chosen = functools.partial(call, overwrite)
    return mlir.lower_fun(chosen, multiple_results=False)(context, *operands)


mlir.register_lowering(_overwrite_if_donated, _lower)


def overwrite_if_donated(call: Callable[..., jax.Array], *operands: Any) -> jax.Array:
    """`call(overwrite, *operands)`, whose one result is of the first operand's type."""
    return _overwrite_if_donated.bind(*operands, call=call)
