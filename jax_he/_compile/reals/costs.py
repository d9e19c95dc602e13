"""Times on an H200, in microseconds. Only their ratios steer the compiler."""

import math

from jax_he import ckks
from jax_he._compile.reals.steps import Check, Polynomial, Product, Step
from jax_he.ckks import _series

# Of a key switch in a batch, for each transform of a row of 65,536 words that it has.
_TRANSFORM = 1.0
# What a batch of key switches takes beyond that, to start its kernels and to drain them.
_ROUND = 65.0
# A batch of bootstraps: its start, and each one of real slots or of complex ones.
_BOOTSTRAP_START, _REAL_BOOTSTRAP, _COMPLEX_BOOTSTRAP = 3300.0, 6100.0, 8300.0
# A polynomial's sums and rescales, as a share of its products.
_BESIDE_PRODUCTS = 0.5


def switches(params: ckks.Parameters, level: int, count: float, rounds: float) -> float:
    """So many key switches, in so many batches."""
    special = len(params.special_moduli)
    transforms = (math.ceil(level / special) + 2) * (level + special)
    return count * transforms * _TRANSFORM * params.degree / 65536 + rounds * _ROUND


def products(step: Step) -> int:
    """Of ciphertexts, for each of its own."""
    if isinstance(step, Polynomial):
        series = step.coefficients.copy()
        series[1] *= len(series) < 4 or series[3::2].any()
        return _series.product_count(series) + max(step.guard - step.depth + 1, 0)
    return step.SQUARINGS if isinstance(step, Check) else isinstance(step, Product)


def of_products(params: ckks.Parameters, step: Step, level: int, count: int) -> float:
    """A step that multiplies each of so many ciphertexts."""
    rounds = step.SQUARINGS if isinstance(step, Check) else step.depth
    share = 1 + _BESIDE_PRODUCTS * isinstance(step, Polynomial)
    return share * switches(params, level - rounds // 2, count * products(step), rounds)


def of_bootstraps(groups: int, count: int) -> float:
    """Of so many real ciphertexts in each group. Two make one complex one."""
    each = _REAL_BOOTSTRAP if count == 1 else _COMPLEX_BOOTSTRAP * math.ceil(count / 2)
    return _BOOTSTRAP_START + groups * each
