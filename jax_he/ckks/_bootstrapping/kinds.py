"""Bootstrapping's keys in files: seeded like any others, and without the matrices."""

from typing import Any

from jax_he._files.fields import Fields
from jax_he._files.kinds import Kind, declare
from jax_he._rlwe.keys import RELINEARIZATION, EvaluationKeys
from jax_he.ckks._bootstrapping import dft, recipe
from jax_he.ckks._bootstrapping.keys import (
    BootstrappingKeys,
    Material,
    assembled,
    elements,
    matrices,
)
from jax_he.ckks._parameters import Parameters

_SETS = Material._fields[:-1]


def _write(keys: BootstrappingKeys) -> dict[str, Any]:
    names = (*EvaluationKeys._static, *EvaluationKeys._leaves)
    ordinary = EvaluationKeys._make(**{name: getattr(keys, name) for name in names})
    return {
        "ordinary": ordinary,
        "slots": keys.slots,
        **dict(zip(_SETS, keys._material, strict=False)),
    }


def _read(fields: Fields) -> BootstrappingKeys:
    ordinary = fields.value("ordinary", EvaluationKeys)
    params = ordinary.params
    bootstraps = isinstance(params, Parameters) and params.bootstrap_moduli
    fields.require(bootstraps, "has parameters that cannot bootstrap")
    allowed = [1 << k for k in range(dft.LEVELS, params.slots.bit_length())]
    slots, chains = fields.integer("slots", allowed), recipe.chains(params)
    low, high = elements(params, slots)
    one = {RELINEARIZATION}
    wanted = [(chains.low, low), (chains.high, high), (chains.sparse, one), (chains.high, one)]
    sets = [fields.value(name, EvaluationKeys) for name in _SETS]
    for name, keys, (own, needed) in zip(_SETS, sets, wanted, strict=True):
        fits = (keys.params, keys._switching.keys(), keys.shape) == (own, needed, ordinary.shape)
        fields.require(fits, f"has the wrong keys as its {name!r}")
        is_own = (keys._fingerprint == ordinary._fingerprint).all()
        fields.require(is_own, f"has the keys of another secret as its {name!r}")
    return assembled(ordinary, slots, Material._make([*sets, tuple(matrices(params, slots))]))


declare(Kind.of_fields("ckks.bootstrapping_keys", BootstrappingKeys, _write, _read))
