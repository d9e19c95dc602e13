"""The public operation: its checks, its bound and its tag."""

import math
import numbers
from typing import Any

from jax_he._errors import MismatchError, MissingKeyError, ParameterError, require_type
from jax_he._rlwe import tag
from jax_he._rlwe.evaluation import check_operands, relinearize
from jax_he._rlwe.keys import EvaluationKeys
from jax_he._runtime.words import is_traced
from jax_he.ckks._bootstrapping import recipe, stages
from jax_he.ckks._bootstrapping.keys import BootstrappingKeys, checked_slots
from jax_he.ckks._ciphertext import Ciphertext
from jax_he.ckks._clear import ClearCiphertext


def _checked_bound(bound: Any) -> float:
    if getattr(bound, "shape", None) == () and not is_traced(bound):
        bound = bound.item()
    if not isinstance(bound, numbers.Real) or not 0 < bound <= recipe.LARGEST_BOUND:
        raise ParameterError(
            f"The bound is {bound!r:.40}, but must be a number above 0 and at most 2^20 that is "
            "known while tracing. Scale larger values down first."
        )
    return float(bound)


def _require_keys(keys: EvaluationKeys, slots: int) -> None:
    option = True if slots == keys.params.slots else slots
    remedy = f"Make them with ckks.evaluation_keys(sk, bootstrap={option})"
    if not isinstance(keys, BootstrappingKeys):
        raise MissingKeyError(f"There are no keys for bootstrapping. {remedy}.")
    if keys.slots != slots:
        raise MismatchError(
            f"The keys refresh {keys.slots} slots, and this call {slots}. {remedy}, or if no more "
            f"are in use, pass slots={keys.slots}."
        )


def _refreshed(x: Ciphertext, keys: Any, divisor: int, slots: int, real: bool) -> Ciphertext:
    """At the top level, for slots that are within the divisor."""
    params, error = x.params, divisor * recipe.error(x.params)
    scale = params._scales[len(params.moduli)]
    added = math.log2(error * scale / math.sqrt(params.slots))
    tags = tag.noisier(x._tag, added, math.log2(scale / x.scale))
    if isinstance(x, ClearCiphertext):
        return x._bootstrapped(error, slots, real)._replace(_tag=tags)
    words = x._raised(params.scale * (recipe.LARGEST_BOUND // divisor))._words
    result = x._replace(_words=stages.refresh(words, keys, real), scale=scale)
    result = result if divisor == 1 else result._times_integer(divisor)
    return result._replace(_tag=tag.switched(tags, keys._fingerprint, 0))


def bootstrap(
    x: Ciphertext,
    keys: EvaluationKeys,
    bound: float = 1.0,
    *,
    real: bool = False,
    slots: int | None = None,
) -> Ciphertext:
    """The same values at the top level, so that a computation can go on without end.

    Args:
      x: at any level, for parameters of `Parameters.preset(65536, bootstrap=True)`.
      keys: from `evaluation_keys(sk, bootstrap=True)`.
      bound: on the magnitude of each real and imaginary part. The error is about 2^-22 times this
        or 1, rounded up to a power of two. Decryption refuses a result that is far beyond it.
      real: refreshes only the real parts and makes the others zero, which takes less time.
      slots: for keys from `evaluation_keys(sk, bootstrap=slots)`, which are smaller and quicker.
        It is rounded up to a power of two, and at least 8. The slots from there on become zeros,
        whatever they held.
    """
    require_type(x, Ciphertext, "bootstrap's first argument")
    check_operands(x, keys, "bootstrap")
    slots, bound = checked_slots(x.params, slots), _checked_bound(bound)
    if not keys._stands_in:
        _require_keys(keys, slots)
    x = relinearize(x, keys)._settled()._lowered(x.params._least_level)
    divisor = 1 << max(math.ceil(math.log2(bound)), 0)
    return _refreshed(x, keys, divisor, slots, bool(real))._claimed(
        bound * (1 if real else math.sqrt(2))
    )
