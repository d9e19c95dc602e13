"""The package's catalogue of cases, each with its definition on Python integers."""

import functools

from jax_he._diagnostics.catalogue import integers, ntt_form, packing, rings, schemes
from jax_he._diagnostics.catalogue.operands import PATTERNS, Operand, polys
from jax_he._diagnostics.catalogue.rings import basis_of
from support.cases.case import Case, to_integers
from support.cases.definitions import DEFINITIONS

__all__ = ["PATTERNS", "Case", "Operand", "basis_of", "polys", "to_integers"]


def _defined(case):
    """A KeyError here means that definitions.py lacks the operation."""
    definition = DEFINITIONS[case.run.func]
    definition = definition and functools.partial(definition, *case.run.args, **case.run.keywords)
    return Case(case.run, case.operands, definition, is_variant=case.is_variant)


def _with_definitions(family):
    @functools.wraps(family)
    def defined_family(*sizes, **options):
        return {name: _defined(case) for name, case in family(*sizes, **options).items()}

    return defined_family


def chacha_case(batch=3):
    return _defined(schemes.chacha_case(batch))


ring_cases = _with_definitions(rings.ring_cases)
word_cases = _with_definitions(rings.word_cases)
dgt_cases = _with_definitions(rings.dgt_cases)
sampling_cases = _with_definitions(schemes.sampling_cases)
key_switching_cases = _with_definitions(schemes.key_switching_cases)
evaluation_cases = _with_definitions(schemes.evaluation_cases)
ntt_form_cases = _with_definitions(ntt_form.ntt_form_cases)
many_keys_cases = _with_definitions(ntt_form.many_keys_cases)
bfv_cases = _with_definitions(schemes.bfv_cases)
packing_cases = _with_definitions(packing.packing_cases)
carry_cases = _with_definitions(integers.carry_cases)
convolution_cases = _with_definitions(integers.convolution_cases)
