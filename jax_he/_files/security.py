"""Parameters that arrive in a stranger's bytes."""

from typing import Any

from jax_he._errors import ParameterError
from jax_he._rlwe.parameters import MAX_MODULUS_BITS
from jax_he.bfv._parameters import Parameters


def require_level(security: object) -> None:
    if security not in (None, *MAX_MODULUS_BITS):
        raise ParameterError(
            f"security={security!r} is not in the standard. Use 128, 192 or 256, or None to load "
            "parameters that need not be secure."
        )


def checked_parameters(security: int | None, **fields: Any) -> Parameters:
    """Parameters at the level that the caller demands, whatever the data claims for itself."""
    try:
        Parameters(**fields, security=None)
    except ParameterError as error:
        raise ParameterError(f"The data holds invalid parameters. {error}") from None
    try:
        return Parameters(**fields, security=security)
    except ParameterError as error:
        raise ParameterError(
            f"The data holds parameters that are insecure at {security} bits; to accept them, load "
            f"with security=None. {error}"
        ) from None
