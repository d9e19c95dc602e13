"""Where the slots are, and the automorphisms that move them.

Slot j of the first row is the message's value at root^(3^j). A scheme's parameters say whether the
values at root^(-3^j) are a second row, or only the conjugates of the first.
"""

import functools

import numpy as np

from jax_he._ops import ring
from jax_he._rlwe.parameters import RlweParameters


def rotation_element(steps: int, degree: int) -> int:
    return pow(3, steps % (degree // 2), 2 * degree)


def conjugation_element(degree: int) -> int:
    return 2 * degree - 1


def doubling_elements(params: RlweParameters) -> list[int]:
    """The rotations by 1, 2, 4, ... and then any row swap. Their products reach every slot."""
    degree = params.degree
    rotations = [rotation_element(1 << k, degree) for k in range(degree.bit_length() - 2)]
    return rotations + [conjugation_element(degree)] * (params._slot_rows - 1)


@functools.cache
def slot_exponents(degree: int) -> np.ndarray:
    """The power of the root that each slot of two rows is the value at."""
    row = np.array([pow(3, j, 2 * degree) for j in range(degree // 2)])
    return np.concatenate([row, 2 * degree - row])


@functools.cache
def slot_positions(degree: int) -> np.ndarray:
    """Where each slot is in the transform."""
    return ring.bit_reversal(degree)[slot_exponents(degree) // 2]
