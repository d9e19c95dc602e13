"""The client's half of a float program."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from jax_he import ckks
from jax_he._compile.reals.positions import Placement
from jax_he._compile.reals.steps import GUARD_LIMIT
from jax_he._compile.seam import Codec
from jax_he._errors import DecryptionError, MismatchError
from jax_he.ckks._ops import floats

ESCAPED = (
    "an intermediate value left the range that the samples gave it, so the result may be wrong. "
    "Compile with samples that include inputs like this one."
)

_encrypt = jax.jit(ckks.encrypt_seeded)
_decrypt = jax.jit(ckks.decrypt)


def require_guards(values: np.ndarray, first: int = 0) -> None:
    if (escaped := ~(abs(values) <= GUARD_LIMIT)).any():
        raise DecryptionError(f"For example {first + escaped.argmax()}, {ESCAPED}")


def in_slots(placement: Placement, values: np.ndarray, slots: int) -> np.ndarray:
    """From [groups, lanes, size] to [groups, ciphertexts, slots]."""
    groups, lanes, _ = values.shape
    runs = np.zeros((groups, placement.ciphertexts * placement.period, lanes))
    runs[:, placement.index] = values.swapaxes(1, 2)
    if placement.shifts:
        runs = np.concatenate([np.roll(runs, -shift, 1) for shift in placement.shifts], 1)
    one = runs.reshape(groups, placement.ciphertexts, -1)
    return np.tile(one, slots // one.shape[-1])


@functools.lru_cache(maxsize=16)
def reply_parameters(params: ckks.Parameters) -> ckks.Parameters:
    """Of the public key that re-randomises a reply. One prime more divides its noise away."""
    moduli = params.moduli[: params._least_level + 1]
    return dataclasses.replace(params, moduli=moduli, special_moduli=(), bootstrap_moduli=())


def require_shape(
    x: Any, params: ckks.Parameters, shape: tuple[int, ...], level: int, kind: Any = ckks.Ciphertext
) -> None:
    if not (
        isinstance(x, kind)
        and (x.params, x.shape, x.level, x.scale) == (params, shape, level, params._scales[level])
        and (kind is not ckks.Ciphertext or (x.size, x.ntt_form) == (2, True))
    ):
        raise MismatchError(
            f"The message holds {x!r:.120}, but this program has a batch of {shape} ciphertexts at "
            f"level {level} there. Pass queries and replies as they were made."
        )


@dataclasses.dataclass(frozen=True, eq=False)
class RealCodec(Codec):
    """A query is one batch [groups, ciphertexts] for all inputs, and a reply likewise."""

    params: ckks.Parameters
    lanes: int
    groups: int
    rotations: list[int]
    relinearizes: bool
    conjugates: bool
    inputs: list[Placement]
    units: np.ndarray  # [inputs, 2]: an input is `[0] * register + [1]`
    result: Placement
    result_sizes: list[int]
    result_units: np.ndarray  # of each array
    is_guarded: bool  # if so, the guard follows the result, in one more ciphertext

    @property
    def query_shape(self) -> tuple[int, int]:
        return self.groups, sum(x.ciphertexts for x in self.inputs)

    @property
    def reply_shape(self) -> tuple[int, int]:
        return self.groups, self.result.ciphertexts + self.is_guarded

    def fits(self, batch: int, input_sizes: list[int], output_sizes: list[int]) -> bool:
        own = [len(x.index) for x in self.inputs], self.result_sizes, self.groups
        return own == (input_sizes, output_sizes, -(-batch // self.lanes))

    def generate_keys(self) -> tuple[Any, Any]:
        sk = ckks.secret_key(self.params)
        keys = ckks.evaluation_keys(
            sk,
            self.rotations,
            conjugation=self.conjugates,
            bootstrap=bool(self.params.bootstrap_moduli),
            relinearization=self.relinearizes,
        )
        low = reply_parameters(self.params)
        own = sk._replace(params=low, _words=sk._words[: len(low.moduli)])
        return sk, (ckks.public_key(own), keys)

    def normalised(self, inputs: list[np.ndarray]) -> list[np.ndarray]:
        pairs = zip(inputs, self.units, strict=True)
        return [(x.reshape(len(x), -1) - middle) / half for x, (half, middle) in pairs]

    def split(self, results: np.ndarray) -> list[np.ndarray]:
        units = np.repeat(self.result_units, self.result_sizes)
        return np.split(results * units, np.cumsum(self.result_sizes)[:-1], -1)

    def encrypt(self, secret: Any, inputs: list[np.ndarray]) -> Any:
        # Spare lanes repeat the examples. Zeros could be outside the ranges.
        examples = np.arange(self.groups * self.lanes).reshape(-1, self.lanes) % len(inputs[0])
        pack = functools.partial(in_slots, slots=self.params.slots)
        slots = map(pack, self.inputs, (x[examples] for x in self.normalised(inputs)))
        return _encrypt(secret, ckks.encode(self.params, np.concatenate(list(slots), 1)))

    def decrypt(self, secret: Any, reply: Any, count: int) -> list[np.ndarray]:
        level = self.params._least_level
        require_shape(reply, self.params, self.reply_shape, level, ckks.CompressedCiphertext)
        pt = _decrypt(secret, reply)
        if not (np.asarray(pt.valid) & np.asarray(pt._real)).all():
            raise DecryptionError(
                "The reply does not decrypt. Either it is damaged or was made with another "
                f"client's keys, or for some example {ESCAPED}"
            )
        slots = floats.from_host(np.asarray(pt._words)[..., : self.params.slots, :])
        # [examples, ciphertexts, positions]
        values = np.moveaxis(slots.reshape(*slots.shape[:2], -1, self.lanes), 3, 1)
        values = values.reshape(-1, *values.shape[2:])[:count]
        if self.is_guarded:
            require_guards(values[:, -1, 0])
        return self.split(values[:, *np.divmod(self.result.index, self.result.period)])
