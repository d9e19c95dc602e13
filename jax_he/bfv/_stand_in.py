"""TEMPORARY: ask `value._stands_in`."""

from jax_he._rlwe.stand_in import StandIn, StandInKeys, StandInPublicKey  # noqa: F401
