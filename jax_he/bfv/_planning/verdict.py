"""Says why a function fails under some parameters, and what would help."""

from jax_he._errors import PlanError
from jax_he._rlwe.parameters import MAX_PRIME_BITS
from jax_he._tracing.intervals import describe
from jax_he.bfv._encoding import message_range
from jax_he.bfv._planning.analysis import Analysis
from jax_he.bfv._planning.estimates import Failure


def _error(failure: Failure, cause: str, remedy: str) -> PlanError:
    site = failure.site
    if not site.file:
        return PlanError(f"An input fails: {cause}. {remedy}.")
    return PlanError(
        f"The first operation to fail is {site.operation}: {cause}.\n{site.quoted}\n{remedy}."
    )


def _wrap_error(analysis: Analysis, failure: Failure) -> PlanError:
    problem, t = analysis.problem, analysis.params.plain_modulus
    low, high, signed = failure.encoded or (*analysis.rows[failure.site][:2], problem.signed)
    if low < 0 and not signed:
        remedy = "Negative values need signed=True"
    elif analysis.least_modulus < 1 << MAX_PRIME_BITS:
        remedy = f"Use a plain modulus of at least {analysis.least_modulus}"
    else:
        remedy = "No plain modulus holds the results, so narrow the inputs or the constants"
    if not failure.encoded:
        remedy += ". If results are meant modulo t, pass wrap=True"
    room = describe(*message_range(t, signed))
    cause = f"its range is {describe(low, high)}, but plain_modulus {t} holds only {room}"
    return _error(failure, cause, remedy)


def _noise_error(analysis: Analysis, failure: Failure) -> PlanError:
    least = analysis.min_budget
    # See `Analysis`.
    why = (
        "" if least == analysis.problem.min_budget else ", which decryption needs as a margin here"
    )
    if why and analysis.params.parties > 1:
        why = f", which the smudging of {analysis.params.parties} parties needs"
    return _error(
        failure,
        f"its noise budget falls to {analysis.rows[failure.site].budget} bits, below {least}{why}",
        f"At degree {analysis.params.degree} the results lack {least - analysis.outcome.budget} "
        "bits. Use fewer products in a row, a smaller plain modulus, or more moduli",
    )


def require_sound(analysis: Analysis) -> Analysis:
    """Raises on the earliest operation that makes a result wrong."""
    wrapped, exhausted = analysis.wrapped, analysis.exhausted
    if exhausted and not (wrapped and wrapped.time <= exhausted.time):
        raise _noise_error(analysis, exhausted)
    if wrapped:
        raise _wrap_error(analysis, wrapped)
    return analysis
