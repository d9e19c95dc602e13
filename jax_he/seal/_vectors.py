"""TenSEAL's `BFVVector` and `CKKSVector`: ciphertexts, and how many slots of each are in use."""

from typing import Any, overload

from jax_he import bfv, ckks
from jax_he._errors import FormatError, MismatchError, require_type
from jax_he._files.residues import require_concrete
from jax_he._primes import as_int
from jax_he._rlwe.ciphertext import Ciphertext
from jax_he._rlwe.encryption import SeededCiphertext
from jax_he._rlwe.keys import SecretKey
from jax_he._runtime.tracing import eval_context
from jax_he.seal import _tenseal
from jax_he.seal._bodies import largest_object
from jax_he.seal._dump import Compression, objects_of
from jax_he.seal._levels import Parameters
from jax_he.seal._load_ciphertexts import batch_of
from jax_he.seal._sources import Data, Source


def _slots(params: Parameters) -> int:
    return params.slots if isinstance(params, ckks.Parameters) else params.degree


def _sizes(length: int, slots: int) -> list[int]:
    """Every ciphertext but the last is full."""
    return [min(slots, length - start) for start in range(0, length, slots)]


@overload
def load_vector(data: Data, params: bfv.Parameters) -> tuple[bfv.Ciphertext, int]: ...
@overload
def load_vector(data: Data, params: ckks.Parameters) -> tuple[ckks.Ciphertext, int]: ...
def load_vector(data: Data, params: Parameters) -> tuple[Any, int]:
    """What a TenSEAL vector's `serialize` gave: a batch with one axis, and the vector's length.

    TenSEAL repeats a short vector through the slots, so give `sum_slots` that length.
    """
    largest, slots, source = largest_object(params), _slots(params), Source(data)
    if source.message is None:
        raise FormatError(
            "The data is not a TenSEAL vector. For SEAL's own bytes, use seal.load_ciphertext."
        )
    count, sizes = len(source.message.objects("ciphertexts")), source.message.sizes
    if not (
        0 < count == len(sizes) and 0 < sizes[-1] <= slots and all(n == slots for n in sizes[:-1])
    ):
        raise FormatError(
            f"The data has {count} ciphertexts of {slots} slots for the sizes {sizes[:4]}. It is "
            "damaged, or is a tensor, which seal.load_ciphertexts reads."
        )
    return batch_of(source.objects("ciphertexts", largest), count, params), sum(sizes)


def dumps_vector(
    ct: Ciphertext | SeededCiphertext,
    length: int,
    *,
    compression: Compression = None,
    seeded: SecretKey | None = None,
) -> bytes:
    """The bytes that TenSEAL's `bfv_vector_from` and `ckks_vector_from` take.

    Args:
      ct: a ciphertext, or for a vector with more values than slots, a batch.
      length: how many values the vector has.
      compression, seeded: as for `dumps`.
    """
    require_type(ct, (Ciphertext, SeededCiphertext), "dumps_vector's first argument")
    require_concrete(ct)
    length, slots = as_int(length, "A vector's length"), _slots(ct.params)
    count = ct.shape[0] if ct.shape else 1
    if ct.ndim > 1 or not max(count - 1, 0) * slots < length <= count * slots:
        raise MismatchError(
            f"A vector of length {length} does not fill ciphertexts of {slots} slots in a batch of "
            f"shape {ct.shape}. Give one axis at most, with every ciphertext but the last full."
        )
    vector = _tenseal.message_class("Vector")(sizes=_sizes(length, slots))
    with eval_context():
        whole = ct.expand() if isinstance(ct, SeededCiphertext) else ct
        if isinstance(whole, ckks.Ciphertext):
            # TenSEAL takes the vector's scale for that of each later product, once rescaled.
            whole = whole._settled()
            vector.scale = whole.scale
        vector.ciphertexts.extend(map(b"".join, objects_of(whole, compression, seeded=seeded)))
    return vector.SerializeToString()
