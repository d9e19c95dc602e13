"""The checksum that we put in the reserved field of SEAL's headers, which SEAL never reads."""

import binascii
from collections.abc import Sequence

import numpy as np

# A prime number of words, so that no power of two, such as a row or a page, lines up with it.
_FOLDED_BYTES = 8 * 127


def _folded(pieces: Sequence[np.ndarray]) -> np.ndarray:
    """The XOR of successive runs of bytes. A CRC of them all would be far slower than a copy."""
    total, position = np.zeros(_FOLDED_BYTES, np.uint8), 0
    for piece in pieces:
        offset = position % _FOLDED_BYTES
        start = min(-offset % _FOLDED_BYTES, len(piece))
        end = len(piece) - (len(piece) - start) % _FOLDED_BYTES
        if start:
            total[offset : offset + start] ^= piece[:start]
        total ^= np.bitwise_xor.reduce(piece[start:end].reshape(-1, _FOLDED_BYTES))
        total[: len(piece) - end] ^= piece[end:]
        position += len(piece)
    return total[:position]


def checksum(fields: bytes, pieces: Sequence[np.ndarray] = ()) -> int:
    """CRC-16/CCITT of the fields and an array's folded bytes, with 0xFFFF in place of 0.

    An odd number of flipped bits stays odd in the fold, and changes an odd number of the CRC's
    bits. So it is always caught, and never turns 0 into 0xFFFF.
    """
    return binascii.crc_hqx(_folded(pieces).data, binascii.crc_hqx(fields, 0xFFFF)) or 0xFFFF
