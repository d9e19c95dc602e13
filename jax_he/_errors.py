"""The library's exceptions. Each is also the built-in that fits."""

import enum


class Error(Exception):
    """Base of every error that jax-he raises on purpose."""


class ParameterError(Error, ValueError):
    """A ring, a parameter set or an option is invalid or insecure."""


class PlanError(ParameterError):
    """A function's values would wrap, or its noise would outgrow the budget."""


class MismatchError(Error, ValueError):
    """Operands disagree in ring, parameters, level, form or shape."""


class RangeError(Error, ValueError):
    """A value lies outside what can be represented."""


class OperandTypeError(Error, TypeError):
    """An argument is of the wrong type."""


class NotIntegerError(OperandTypeError, ValueError):
    """Values that must be integers are not."""


class BatchIndexError(Error, IndexError):
    """An index or an axis lies outside a value's batch shape."""


class MissingKeyError(Error, ValueError):
    """The evaluation keys lack one that an operation needs."""


class DecryptionError(Error, ValueError):
    """A result cannot be trusted: its noise is too large, or the key is wrong."""


class FormatError(Error, ValueError):
    """Bytes are damaged, or do not hold what they were loaded as."""


class BackendError(Error, RuntimeError):
    """The requested back end is not available."""


class Fault(enum.IntFlag):
    """Why a value is invalid. Traced code cannot raise, so it records one of these instead."""

    MIXED_KEYS = 1
    INVALID_OPERAND = 2
    INDEX_OUT_OF_RANGE = 4


def require_type(value: object, expected: type | tuple[type, ...], role: str) -> None:
    """Raises unless `value`, which `role` names for the user, is an `expected`."""
    if not isinstance(value, expected):
        kinds = expected if isinstance(expected, tuple) else (expected,)
        names, found = [kind.__name__ for kind in kinds], type(value).__name__
        # The schemes' classes have the same names.
        found += " of another scheme" * (found in names)
        raise OperandTypeError(f"{role} must be a {' or '.join(names)}, but is a {found}.")
