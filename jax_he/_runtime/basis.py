"""RNS bases, and the tables that native targets need for them."""

import dataclasses
import enum
import functools
import math
import struct
from typing import NamedTuple

import jax
import numpy as np

from jax_he._primes import has_transform, smallest_root
from jax_he._runtime import backend, programs
from jax_he._runtime.sharding import Body
from jax_he._runtime.signature import Signature
from jax_he._runtime.words import Table, make_constant

# Tables are rebuilt on demand, so bounded caches keep memory flat however many parameter sets
# come and go.
CACHED_BASES = 32

# A larger table is not made a constant of each program: the program computes it when it runs.
_LARGEST_CONSTANT_BYTES = 128 << 20

_FLOAT_PRIME_BITS = 50
# Kernels take this as the size of any smaller floating-point prime beside wide ones. Their bounds
# then hold for a wide residue that is reduced only roughly.
_LEAST_FLOAT_BITS = 48


class Arithmetic(enum.IntEnum):
    """See include/jax_he/work.h."""

    NARROW = 0
    FLOAT = 1
    WIDE = 2
    MIXED = 3


class TableFormat(NamedTuple):
    """All that a compiled call knows of a basis. The moduli themselves reach it in tables."""

    degree: int
    bits: int  # of the largest modulus
    arithmetic: Arithmetic
    # For mixed arithmetic: the bits of the largest floating-point prime, and a mask of the others.
    float_bits: int = 0
    wide: int = 0

    def attributes(self) -> dict[str, int]:
        """What `Call::basis` of ffi/call.cc reads."""
        attributes = {"bits": self.bits, "arithmetic": self.arithmetic}
        if self.arithmetic != Arithmetic.MIXED:
            return attributes
        quarters = {f"wide_{i}": self.wide >> 32 * i & 0xFFFFFFFF for i in range(4)}
        return {**attributes, "float_bits": self.float_bits, **quarters}


@dataclasses.dataclass(frozen=True)
class Basis:
    """Primes, each 1 modulo 2 * degree. An operand with fewer rows uses the leading ones."""

    degree: int
    moduli: tuple[int, ...]
    words: int = 2
    # Whether each prime may have its own arithmetic, so that a wide one does not slow the others.
    # The fused kernels for coefficient form take only one.
    mixed: bool = False

    @property
    def bits(self) -> int:
        return max(self.moduli).bit_length()

    @property
    def arithmetic(self) -> Arithmetic:
        if self.words == 1:
            return Arithmetic.NARROW
        if not backend.prefers_float64():
            return Arithmetic.WIDE
        if self.bits <= _FLOAT_PRIME_BITS:
            return Arithmetic.FLOAT
        mixes = self.mixed and min(self.moduli).bit_length() <= _FLOAT_PRIME_BITS
        return Arithmetic.MIXED if mixes else Arithmetic.WIDE

    @functools.cached_property
    def _mixed_format(self) -> TableFormat:
        sizes = [q.bit_length() for q in self.moduli]
        floats = [size for size in sizes if size <= _FLOAT_PRIME_BITS]
        wide = sum(1 << j for j, size in enumerate(sizes) if size > _FLOAT_PRIME_BITS)
        float_bits = max(_LEAST_FLOAT_BITS, *floats)
        return TableFormat(self.degree, self.bits, Arithmetic.MIXED, float_bits, wide)

    @property
    def table_format(self) -> TableFormat:
        if (arithmetic := self.arithmetic) == Arithmetic.MIXED:
            return self._mixed_format
        return TableFormat(self.degree, self.bits, arithmetic)


def limb_row(degree: int, modulus: int) -> list[int]:
    """`Limb` of include/jax_he/modular.h."""
    transforms = has_transform(degree, modulus)
    return [
        modulus,
        *divmod((1 << 128) // modulus, 1 << 64),
        pow(modulus, -1, 1 << 64) if modulus % 2 else 0,
        smallest_root(degree, modulus) if transforms else 0,
        pow(degree, -1, modulus) if transforms else 0,
        *struct.unpack("<2Q", struct.pack("<2d", modulus, 1 / modulus)),
    ]


def multiplier(value: int, modulus: int) -> list[int]:
    """`Multiplier` of include/jax_he/modular.h."""
    return [value % modulus, (value % modulus << 64) // modulus]


@functools.lru_cache(maxsize=CACHED_BASES)
def limb_table(basis: Basis) -> Table:
    rows = (word for modulus in basis.moduli for word in limb_row(basis.degree, modulus))
    return Table(rows, (len(basis.moduli), -1))


def _twiddle_shape(count: int, table_format: TableFormat) -> tuple[int, int, int]:
    """[planes, entries, 2]. A wide prime has two planes, and any other one."""
    wide = count if table_format.arithmetic == Arithmetic.WIDE else table_format.wide.bit_count()
    return count + wide, backend.extension().twiddle_entries(table_format.degree), 2


@functools.partial(jax.jit, static_argnums=1)
def make_twiddles(limbs: jax.Array, table_format: TableFormat) -> jax.Array:
    """The twiddle table, in the order of whichever platform runs this."""
    shape, log_degree = (
        _twiddle_shape(len(limbs), table_format),
        table_format.degree.bit_length() - 1,
    )
    attributes = {"log_degree": log_degree, **table_format.attributes(), **backend.limits()}
    return jax.ffi.ffi_call(
        backend.target_name("twiddles"), jax.ShapeDtypeStruct(shape, np.uint32)
    )(limbs, **{name: np.int64(value) for name, value in attributes.items()})


def _twiddles_body(table_format: TableFormat, _signature: Signature) -> Body:
    return lambda operands, _tables: [make_twiddles(operands[0], table_format)]


@functools.lru_cache(maxsize=CACHED_BASES)
def _stored_twiddles(basis: Basis, table_format: TableFormat) -> jax.Array:
    limbs = np.asarray(limb_table(basis).words)
    # Called directly, `make_twiddles` would keep an executable for every format that it met.
    signature = Signature((limbs.ndim,), (_twiddle_shape(len(limbs), table_format),), ())
    program = programs.program("twiddles", _twiddles_body, table_format, signature)
    return make_constant(lambda: program([limbs], None)[0], jax.local_devices()[0])


def stored_twiddles(basis: Basis, traced: bool) -> jax.Array | None:
    """The table for the home platform, or None if the program should make its own."""
    table_format = basis.table_format
    if traced:
        size = 4 * math.prod(_twiddle_shape(len(basis.moduli), table_format))
        if size > _LARGEST_CONSTANT_BYTES:
            return None
    return _stored_twiddles(basis, table_format)
