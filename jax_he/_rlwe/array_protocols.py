"""How ciphertexts answer NumPy and JAX, and what they say to what no ciphertext can do."""

from collections.abc import Callable
from typing import Any, ClassVar, NoReturn, Self

import numpy as np

from jax_he._errors import OperandTypeError
from jax_he._ring import batched
from jax_he._runtime.conversion_protocol import is_asked_by_operator

_OPERATORS: dict[np.ufunc, str] = {
    np.add: "add",
    np.subtract: "sub",
    np.multiply: "mul",
    np.matmul: "matmul",
}

_COMPARISONS: dict[np.ufunc, str] = {np.equal: "__eq__", np.not_equal: "__ne__"}

_FUNCTIONS: dict[Any, Callable[..., Any]] = {
    np.concatenate: batched.concatenate,
    np.ndim: lambda a: a.ndim,
    np.ravel: lambda a: a.flatten(),
    np.reshape: lambda a, shape: a.reshape(shape),
    np.shape: lambda a: a.shape,
    np.stack: batched.stack,
    np.sum: lambda a, axis=None: a.sum(axis),
    np.transpose: lambda a, axes=None: a.transpose(axes),
    np.where: batched.where,
}

_POLYNOMIAL = (
    "Use +, -, * and @, fit a polynomial for {scheme}.evaluate_polynomial, or decrypt first"
)


def _refusing(action: str, remedy: str) -> Callable[..., NoReturn]:
    def refuse(self: "ArrayProtocols", *_: Any) -> NoReturn:
        self._refuse(action, remedy)

    return refuse


class ArrayProtocols:
    """A part of `Ciphertext`."""

    _scheme: ClassVar[str]

    # Makes a masked array on the left of an operator defer to us.
    __array_priority__ = 1000

    def _refuse(self, action: str, remedy: str = _POLYNOMIAL) -> NoReturn:
        raise OperandTypeError(
            f"A ciphertext cannot {action}. {remedy.format(scheme=self._scheme)}."
        )

    __truediv__ = __rtruediv__ = __floordiv__ = __rfloordiv__ = _refusing(
        "divide or be divided",
        "Multiply by the divisor's inverse, or decrypt first and divide in the clear",
    )
    __lt__ = __le__ = __gt__ = __ge__ = _refusing(
        "be compared",
        "Decrypt first, or evaluate a polynomial that is 1 where the comparison holds with "
        "{scheme}.evaluate_polynomial. For a clear condition, use he.where",
    )
    __mod__ = __rmod__ = __divmod__ = __rdivmod__ = _refusing("give a remainder", _POLYNOMIAL)
    __and__ = __rand__ = __or__ = __ror__ = __xor__ = __rxor__ = __invert__ = _refusing(
        "take bitwise operators", "For slots of 0 or 1, use x * y, x + y - x * y and 1 - x"
    )
    __lshift__ = __rshift__ = _refusing(
        "be shifted", "Multiply by a power of two, or move slots with {scheme}.rotate"
    )
    __abs__ = __round__ = __rpow__ = _refusing("take this function", _POLYNOMIAL)

    def __pos__(self) -> Self:
        return self

    def __jax_array__(self) -> Self:
        if not is_asked_by_operator():
            self._refuse(
                "be passed to a function of jax.numpy",
                "Use its own methods, he.stack, he.concatenate and he.where. " + _POLYNOMIAL,
            )
        return self

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method == "__call__" and not options:
            own: Any = self
            first, *rest = operands
            if name := _OPERATORS.get(ufunc):
                if first is self:
                    return getattr(self, f"__{name}__")(*rest)
                return getattr(self, f"__r{name}__")(first)
            if name := _COMPARISONS.get(ufunc):
                return getattr(self, name)(rest[0] if first is self else first)
            if ufunc is np.negative:
                return -own
            if ufunc is np.square or (ufunc is np.power and first is self):
                return own ** (rest[0] if rest else 2)
        self._refuse(f"be passed to np.{ufunc.__name__}{' with these options' * bool(options)}")

    def __array_function__(self, function: Any, _types: Any, arguments: Any, options: Any) -> Any:
        if function not in _FUNCTIONS:
            self._refuse(f"be passed to np.{function.__name__}")
        if options.keys() - {"axis", "axes", "shape"}:
            self._refuse(f"take np.{function.__name__} with {sorted(options)}", "Give only axes")
        return _FUNCTIONS[function](*arguments, **options)
