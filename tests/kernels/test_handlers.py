"""The FFI handlers answer a malformed call with an error, whatever Python would have sent."""

import functools
from typing import NamedTuple
from unittest import mock

import jax
import numpy as np
import pytest
from support import cases, chain, mixed_chain, slow_except

from jax_he._diagnostics.catalogue.tags import tag_cases
from jax_he._ops import hoisting
from jax_he._ops.packing import Packing
from jax_he._primes import MAX_CHAIN_MODULI, MAX_DEGREE, MAX_MODULI
from jax_he._runtime import backend, basis
from jax_he._runtime.graphs import end_graph
from jax_he.bfv._ops import behz

SPEC = jax.ShapeDtypeStruct


class Call(NamedTuple):
    name: str
    operands: list
    results: list
    attributes: dict
    aliases: dict | None = None

    def run(self):
        call = jax.ffi.ffi_call(self.name, self.results, input_output_aliases=self.aliases)
        operands = [np.zeros(x.shape, x.dtype) for x in self.operands]
        return jax.block_until_ready(jax.jit(lambda *xs: call(*xs, **self.attributes))(*operands))

    def with_operand(self, index, **changes):
        operands = list(self.operands)
        operands[index] = operands[index].update(**changes)
        return self._replace(operands=operands)

    def with_attributes(self, **changes):
        changes = {name: np.int64(value) for name, value in changes.items()}
        return self._replace(attributes=self.attributes | changes)


def recorded(every_case, then=lambda: None):
    """The last call to each target. No other test has these shapes, so all are traced anew."""
    calls, original = {}, jax.ffi.ffi_call

    def recording(name, results, input_output_aliases=None):
        def call(*operands, **attributes):
            specs = [SPEC(x.shape, x.dtype) for x in operands]
            calls[name] = Call(
                name, specs, jax.tree.leaves(results), attributes, input_output_aliases
            )
            forward = original(name, results, input_output_aliases=input_output_aliases)
            return forward(*operands, **attributes)

        return call

    # The rules below expect the floating-point tables, which a card with slow FP64 would not get.
    with (
        mock.patch.object(jax.ffi, "ffi_call", recording),
        mock.patch.object(backend, "prefers_float64", lambda: True),
    ):
        for case in every_case:
            jax.jit(case.run).lower(*case.fill())
        then()
    return calls


@functools.cache
def valid_calls():
    scheme = chain(512, [47, 47], [47])
    named = cases.bfv_cases(scheme, 65537, batch=11) | cases.ring_cases(scheme.basis, 11)
    named |= cases.carry_cases(11, 13) | {
        "collect": cases.convolution_cases(3, 3, 512, 11)["collect"]
    }
    named |= cases.word_cases(scheme.basis, 11)
    named |= cases.ntt_form_cases(mixed_chain(512, [55, 47], [47]), batch=11)
    named |= cases.packing_cases(Packing.tight(512, scheme.moduli), count=3, batch=11)
    named |= tag_cases(512, terms=13, batch=11)
    named["dgt"] = cases.dgt_cases(512, scheme.moduli, 11)["product"]
    twiddles = SPEC((7, 8, 2), np.uint32), basis.TableFormat(512, 47, basis.Arithmetic.WIDE)
    calls = recorded(
        [*named.values(), cases.chacha_case(11)], lambda: basis.make_twiddles.trace(*twiddles)
    )
    entropy = backend.target_name("entropy")
    calls[entropy] = Call(
        entropy, [], [SPEC((8, 1), np.uint32)], jax.tree.map(np.int64, backend.limits())
    )
    return calls


def test_an_update_needs_no_aliasing():
    """XLA's GPU compiler drops it where a result goes straight into a slice of another buffer."""
    case = cases.bfv_cases(chain(512, [47, 47], [47]), 65537, batch=5)["add message"]
    arrays, original = case.fill(), jax.ffi.ffi_call
    expected = case.run(*arrays)
    with (
        mock.patch.object(jax.ffi, "ffi_call", lambda name, results, **_: original(name, results)),
        backend.avoiding(backend.Avoid.TENSOR_CORES),  # only so that the call is traced anew
    ):
        assert np.array_equal(case.run(*arrays), expected)


def test_the_kernels_take_all_that_the_library_allows():
    """These limits hold on every back end, so Python states them even without the extension."""
    limits = backend.extension()
    assert 1 << limits.max_log_degree >= MAX_DEGREE
    assert limits.max_limbs >= MAX_MODULI
    assert limits.max_chain_limbs >= MAX_CHAIN_MODULI
    assert limits.max_ciphertext_size >= behz.MAX_SIZE
    assert limits.max_hoisted_keys >= hoisting.MAX_KEYS


@pytest.mark.parametrize("enum", [backend.Avoid, basis.Arithmetic])
def test_the_settings_of_a_call_have_the_extensions_values(enum):
    assert enum.__members__ == getattr(backend.extension(), enum.__name__).__members__


def valid_call(operation):
    return valid_calls()[backend.target_name(operation)]


def malformed(call):
    word = SPEC((1,), np.uint32)
    yield "too many operands", call._replace(operands=[*call.operands, word])
    yield "too many results", call._replace(results=[*call.results, word])
    if call.operands:
        yield "too few operands", call._replace(operands=call.operands[:-1])
        yield "must be uint32", call.with_operand(-1, dtype=np.float32)
    for index, operand in enumerate(call.operands):
        if index not in (call.aliases or {}):
            yield "shaped|axis", call.with_operand(index, shape=(*operand.shape[:-1], 7))
    if not call.aliases:
        yield "axis|shaped", call._replace(results=[word, *call.results[1:]])
    for name in call.attributes.keys() - backend.limits().keys():
        yield f"attribute {name}", call.with_attributes(**{name: -1})


@pytest.mark.parametrize(
    "operation",
    slow_except(
        sorted(backend.extension().targets["cpu"].keys() - {"end_graph", "refuse"}),
        "transform",
        "key_switch",
        "multiply",
        "update_tag",
    ),
)
def test_every_handler_checks_its_buffers_and_attributes(operation):
    for message, call in malformed(valid_call(operation)):
        with pytest.raises(jax.errors.JaxRuntimeError, match=f"jax_he: .*({message})"):
            call.run()


def test_the_end_of_a_graph_leaves_its_operand_alone_and_must_be_in_place():
    x = np.arange(24, dtype=np.uint32).reshape(3, 4, 2)
    before, after = jax.jit(jax.vmap(lambda x: (x + 1, end_graph(x + 1, 2) + 1)))(x)
    np.testing.assert_array_equal([before, after], [x + 1, x + 2])
    with pytest.raises(jax.errors.JaxRuntimeError, match="must work in place"):
        np.asarray(jax.ffi.ffi_call(backend.target_name("end_graph"), SPEC(x.shape, x.dtype))(x))


def test_refuse_fails_only_the_calls_that_reach_it():
    refuse = jax.ffi.ffi_call(backend.target_name("refuse"), SPEC((), np.uint32))

    @jax.jit
    def checked(x):
        return jax.lax.cond(
            x > 9, lambda: refuse(x, 1.5 * x, message="Use less than ten."), lambda: x
        )

    assert checked(np.uint32(7)) == 7
    with pytest.raises((jax.errors.JaxRuntimeError, ValueError), match=r"Use less than ten\."):
        checked(np.uint32(10)).block_until_ready()


@pytest.mark.slow
@pytest.mark.parametrize("operation", ["key_switch", "multiply"])
def test_a_call_that_may_lift_its_key_is_checked_too(operation):
    named = cases.evaluation_cases(chain(64, [60] * 8, [60]), 65537, 8, 11)
    case = named["rotate" if operation == "key_switch" else operation]
    call = recorded([case])[backend.target_name(operation)]
    assert call.attributes["lifted_primes"]
    few_groups = ("at most 6 groups", call.with_attributes(lifted_group=1))
    no_groups = ("at most 6 groups", call.with_attributes(lifted_group=0))
    for message, changed in [*malformed(call), few_groups, no_groups]:
        with pytest.raises(jax.errors.JaxRuntimeError, match=f"jax_he: .*({message})"):
            changed.run()


def little_scratch(call):
    return call._replace(results=[call.results[0], SPEC((1, 512, 2), np.uint32)])


def another_batch(call):
    return call.with_operand(0, shape=(5, *call.operands[0].shape[1:]))


@pytest.mark.parametrize(
    ("operation", "change", "message"),
    [
        *[
            (operation, little_scratch, "scratch has 1 rows")
            for operation in ("product", "encrypt_zero", "phase", "key_switch", "multiply")
        ],
        ("product", another_batch, "does not broadcast"),
        ("transform", lambda c: c.with_operand(0, shape=(1, 3, 512, 2)), "must not be broadcast"),
        ("transform", lambda c: c._replace(attributes={}), "attribute avoid"),
        ("transform", lambda c: c.with_attributes(bits=51, arithmetic=1), r"below 2\^50"),
        ("transform", lambda c: c.with_attributes(arithmetic=0), r"below 2\^30"),
        ("pointwise", lambda c: c.with_operand(2, shape=(2, 8, 2)), "more rows than the basis"),
        ("sample", lambda c: c.with_attributes(bits=61, arithmetic=2), r"below 2\^60"),
        ("sample", lambda c: c.with_attributes(distribution=0), "1, 2 or 3"),
        ("sample", lambda c: c.with_attributes(distribution=1, transformed=1), "from 0 to 0"),
        ("automorphism", lambda c: c.with_attributes(element=2), "must be odd"),
        ("automorphism", lambda c: c.with_attributes(element=1025), "from 0 to 1023"),
        ("key_switch", lambda c: c.with_attributes(special=0), "at least one special"),
        ("dgt", little_scratch, "a result is shaped"),
        ("dgt", lambda c: c.with_attributes(kind=2), "too many results"),
        ("from_words", lambda c: c.with_operand(1, shape=(4, 8, 2)), "a row for each prime"),
        ("to_words", lambda c: c._replace(results=[SPEC((11, 512, 7, 1), np.uint32)]), "1 to 6"),
        ("add_integers", lambda c: c.with_attributes(bits_kept=0), "at least one bit"),
        ("add_integers", lambda c: c.with_attributes(start=1 << 20), r"a result is shaped"),
        ("spread", lambda c: c.with_operand(0, shape=(11, 1537, 2)), "from 1 to 1536"),
        ("spread", lambda c: c.with_attributes(bits=49), "primes of 50 bits"),
        ("collect", lambda c: c.with_operand(0, shape=(11, 2, 3, 512, 2)), "odd number of rows"),
        ("collect", lambda c: c.with_attributes(start=1 << 20), r"a result is shaped"),
        (
            "lift_message",
            lambda c: c._replace(results=[SPEC((11, 2, 500, 2), np.uint32)]),
            "power of two",
        ),
    ],
)
def test_rules_of_single_handlers(operation, change, message):
    with pytest.raises(jax.errors.JaxRuntimeError, match=message):
        change(valid_call(operation)).run()
