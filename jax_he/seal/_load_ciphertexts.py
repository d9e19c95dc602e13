"""SEAL's ciphertexts as ours, alone or as a batch."""

import functools
import math
import os
from collections.abc import Iterator
from typing import Any, overload

import jax

from jax_he import bfv, ckks
from jax_he._errors import FormatError, ParameterError
from jax_he._files.history import blank_tags
from jax_he._files.residues import to_device
from jax_he._primes import as_int
from jax_he._rlwe.ciphertext import MAX_SIZE
from jax_he.ckks._kinds import scale_fault
from jax_he.seal import _batches
from jax_he.seal._bodies import Polynomials, largest_object, read_polynomials
from jax_he.seal._levels import Parameters
from jax_he.seal._sources import Data, Source
from jax_he.seal._wire import Stored, damaged, opened

_Many = Data | list[Any] | tuple[Any, ...]


def _require_place(params: ckks.Parameters, level: int, scale: float) -> None:
    if fault := scale_fault(params, level, scale):
        raise FormatError(f"The ciphertext {fault}. It is damaged, or needs another scale.")
    if level < params._least_level:
        raise ParameterError(
            f"The ciphertext is at level {level}, but the parameters' scale of "
            f"2^{math.log2(params.scale):.0f} needs {params._least_level} moduli. Pass "
            f"scale={scale!r} to seal.load_parameters."
        )


def _read(stored: Stored, params: Parameters) -> Polynomials:
    with opened(stored) as reader:
        found = read_polynomials(reader, params, "a ciphertext", MAX_SIZE)
    if (level := found.residues.shape[1]) > len(params.moduli):
        raise FormatError("The data is a public key, not a ciphertext. Use seal.load_public_key.")
    if isinstance(params, ckks.Parameters):
        _require_place(params, level, found.scale)
    elif level < params._least_level:
        raise damaged(f"The ciphertext is at level {level}, too low for any message")
    return found


def _ciphertext(params: Parameters, like: Polynomials, words: jax.Array) -> Any:
    leaves = {"_words": words, "_tag": blank_tags(words.shape[:-4])}
    if isinstance(params, ckks.Parameters):
        return ckks.Ciphertext._make(like.ntt_form, params=params, scale=like.scale, **leaves)
    return bfv.Ciphertext._make(like.ntt_form, params=params, **leaves)


@overload
def load_ciphertext(data: Data, params: bfv.Parameters) -> bfv.Ciphertext: ...
@overload
def load_ciphertext(data: Data, params: ckks.Parameters) -> ckks.Ciphertext: ...
def load_ciphertext(data: Data, params: Parameters) -> Any:
    """SEAL's `Ciphertext`, at any level, seeded or not. One of CKKS keeps its scale."""
    largest = largest_object(params)
    found = _read(Source(data).only("ciphertexts", largest), params)
    return _ciphertext(params, found, to_device(found.residues))


def batch_of(objects: Iterator[Stored], count: int, params: Parameters) -> Any:
    if (first := next(objects, None)) is None:
        raise FormatError("Found no ciphertext: the data is empty, or its stream is at its end.")
    like, read = _read(first, params), functools.partial(_read, params=params)
    words = _batches.on_device(first, like, objects, read, count, params.moduli)
    return _ciphertext(params, like, words)


def _exactly(count: int, source: Source, largest: int) -> Iterator[Stored]:
    objects = source.objects("ciphertexts", largest)
    for found in range(count):
        if (stored := next(objects, None)) is None:
            raise damaged(f"The data is truncated: it ends after {found} of {count} ciphertexts")
        yield stored
    source.require_end(count)


@overload
def load_ciphertexts(
    data: _Many, params: bfv.Parameters, count: int | None = None
) -> bfv.Ciphertext: ...
@overload
def load_ciphertexts(
    data: _Many, params: ckks.Parameters, count: int | None = None
) -> ckks.Ciphertext: ...
def load_ciphertexts(data: _Many, params: Parameters, count: int | None = None) -> Any:
    """SEAL's ciphertexts of one size, level, form and scale, as a batch with one axis.

    Args:
      data: a list of them, or a stream with one after another, or a vector or tensor of TenSEAL.
      params: see `load_parameters`.
      count: how many there must be. A file object is left just after them. By default, it is read
        to its end.
    """
    largest = largest_object(params)
    if count is not None and (count := as_int(count, "count")) < 1:
        raise ParameterError(f"count={count} is not positive. Leave it out to read them all.")
    if isinstance(data, list | tuple):
        if count not in (None, len(data)):
            raise ParameterError(f"count={count}, but the list has {len(data)}. Leave it out.")
        return batch_of((Source(x).only("ciphertexts", largest) for x in data), len(data), params)
    if isinstance(data, os.PathLike) and count is None:
        with open(data, "rb") as stream:
            return load_ciphertexts(stream, params)
    source = Source(data)
    if count is not None:
        return batch_of(_exactly(count, source, largest), count, params)
    if count := source.count_ahead():
        return batch_of(source.objects("ciphertexts", largest), count, params)
    objects = list(source.objects("ciphertexts", largest))
    return batch_of(iter(objects), len(objects), params)
