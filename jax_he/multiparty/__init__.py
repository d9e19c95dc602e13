"""Keys that nobody holds whole, for BFV and CKKS.

The secret is the sum of the parties' own (Mouchet et al., ePrint 2020/304 and 2022/780). The joint
keys are ordinary keys. All of it holds against passive parties only; see SECURITY.md.
"""

from jax_he.multiparty import _kinds  # noqa: F401
from jax_he.multiparty._decryption import decrypt, decryption_share, switch
from jax_he.multiparty._setup import advance, start
from jax_he.multiparty._sums import aggregate
from jax_he.multiparty._values import DecryptionShare, Message, Party

__all__ = [
    "DecryptionShare",
    "Message",
    "Party",
    "advance",
    "aggregate",
    "decrypt",
    "decryption_share",
    "start",
    "switch",
]
