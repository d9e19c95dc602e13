"""Limits under which one GPU, or the emulator, takes the paths that a lesser card would."""

from typing import NamedTuple

_UNLIMITED = 0xFFFF


class Card(NamedTuple):
    """A device that has less than this keeps to what it has."""

    shared_kib: int = _UNLIMITED  # for one block
    cluster_blocks: int = _UNLIMITED
    fast_float64: bool = True
    tensor_cores: bool = True  # that multiply bytes as Ampere's do


# Compute capabilities 7.5, 8.0, 8.9 and 12.0. The RTX 30 cards have the limits of the RTX 4090.
CARDS = {
    "T4": Card(64, 1, fast_float64=False, tensor_cores=False),
    "A100": Card(163, 1),
    "RTX 4090": Card(99, 1, fast_float64=False),
    "RTX 5090": Card(99, 8, fast_float64=False),
}
