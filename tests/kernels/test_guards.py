"""Wherever JAX might run a function once for many uses, a draw in it is fresh or refused."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import io_callback
from jax.experimental.buffer_callback import buffer_callback
from jax.experimental.custom_partitioning import custom_partitioning
from jax.extend.core import Primitive, jaxpr_as_fun
from jax.interpreters import batching, mlir
from support import rng, run_python, toy_parameters

import jax_he as he
from jax_he import bfv
from jax_he._runtime import backend, guards
from jax_he._runtime.entropy import fresh_seeds

pytestmark = pytest.mark.quick

SEED = jax.ShapeDtypeStruct((8, 1), np.uint32)


def draw():
    return fresh_seeds((), None)


def assert_all_differ(arrays, count):
    seeds = [seed.tobytes() for array in arrays for seed in np.reshape(array, (-1, 8))]
    assert len(seeds) == len(set(seeds)) == count


def thrice(function):
    return jax.vmap(function, axis_size=3)()


def with_custom_jvp(function):
    function = jax.custom_jvp(function)
    function.defjvp(lambda *_: pytest.fail("No operand is differentiated."))
    return function


def with_custom_vjp(function):
    wrapped = jax.custom_vjp(function)
    wrapped.defvjp(lambda: (function(), None), lambda *_: ())
    return wrapped


def as_exported(function, *operands):
    return jax.export.export(jax.jit(function), disabled_checks=he.export_checks())(*operands).call


def as_composite(function):
    return lax.composite(function, name="test.draw")


def in_while_loop(function):
    start = 0, jnp.zeros_like(SEED)
    return lambda: lax.while_loop(lambda s: s[0] < 1, lambda s: (s[0] + 1, function()), start)[1]


def in_linear_solve(function):
    def solve(_matvec, b):
        return b, function()

    return lambda: lax.custom_linear_solve(lambda x: x, 1.0, solve, has_aux=True)[1]


def in_root_finder(function):
    def solve(_function, guess):
        return guess, function()

    return lambda: lax.custom_root(lambda x: x, 0.0, solve, lambda _, y: y, has_aux=True)[1]


def in_linear_call(function):
    call = jax.custom_derivatives.linear_call
    return lambda: call(lambda *_: function(), lambda *_: pytest.fail("Not transposed."), (), ())


def in_shard_map(function):
    mesh = jax.make_mesh((1,), ("all",), (jax.sharding.AxisType.Auto,))
    whole = jax.shard_map(function, mesh=mesh, in_specs=(), out_specs=jax.P(), check_vma=False)
    return jax.jit(whole)


def in_new_primitive(function):
    """One that the guards have never heard of, with its jaxpr packed out of JAX's own sight."""

    def run(*, packed):
        return jaxpr_as_fun(packed[0][0])()[0]

    primitive = Primitive("new")
    primitive.def_impl(run)
    primitive.def_abstract_eval(lambda *, packed: packed[0][0].out_avals[0])
    mlir.register_lowering(primitive, mlir.lower_fun(run, multiple_results=False))
    batching.primitive_batchers[primitive] = lambda *_, **__: pytest.fail("Nothing is mapped.")
    return lambda: primitive.bind(packed=((jax.make_jaxpr(function)(),),))


# By the name of the primitive, where there is one.
WRAPPERS = {
    "bare": lambda function: function,
    "call_exported": as_exported,
    "composite": as_composite,
    "cond": lambda function: lambda: lax.cond(True, function, function),
    "custom_jvp_call": with_custom_jvp,
    "custom_linear_solve": in_linear_solve,
    "custom_root": in_root_finder,
    "custom_vjp_call": with_custom_vjp,
    "custom_vmap_call": jax.custom_batching.sequential_vmap,
    "jit": jax.jit,
    "linear_call": in_linear_call,
    "new": in_new_primitive,
    "remat2": jax.checkpoint,
    "scan": lambda function: lambda: lax.map(lambda _: function(), jnp.arange(1))[0],
    "shard_map": in_shard_map,
    "while": in_while_loop,
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_every_call_and_every_element_draws_though_no_operand_is_mapped(name):
    function = WRAPPERS[name](draw)
    nested = jax.jit(lambda: (function(), function(), thrice(lambda: thrice(function))))
    assert_all_differ([thrice(function), *nested()], 3 + 2 + 9)


def differentiated_scan(function, around_loop=lambda loss: loss):
    def loss(weight):
        return lax.scan(lambda total, _: (total * weight, function()), weight, length=3)

    return jax.jit(jax.grad(around_loop(loss), has_aux=True))(2.0)[1]


@pytest.mark.parametrize("name", WRAPPERS)
def test_a_differentiated_scan_draws_in_every_step(name):
    function = WRAPPERS[name](draw)
    assert_all_differ([differentiated_scan(function)], 3)
    if jax.__version_info__ >= (0, 12, 2):
        assert_all_differ([differentiated_scan(function, jax.checkpoint)], 3)
    else:
        with pytest.raises(he.MismatchError, match=r"differentiated.*fold_in"):
            differentiated_scan(function, jax.checkpoint)


@pytest.mark.parametrize("name", ["bare", "call_exported", "composite"])
def test_a_linearized_while_loop_draws_in_every_step_or_refuses(name):
    function = WRAPPERS[name](draw)

    def loss(weight):
        def body(state):
            step, total, seeds = state
            return step + 1, total * weight, seeds.at[step].set(function())

        start = 0, weight, jnp.zeros((3, *SEED.shape), np.uint32)
        return lax.while_loop(lambda state: state[0] < 3, body, start)[1:]

    if name == "bare":
        with pytest.raises(he.MismatchError, match=r"differentiated.*fold_in"):
            jax.linearize(loss, 2.0, has_aux=True)
    else:
        assert_all_differ([jax.linearize(loss, 2.0, has_aux=True)[2]], 3)


def with_careless_vmap_rule(function):
    wrapped = jax.custom_batching.custom_vmap(function)
    wrapped.def_vmap(lambda _size, _is_mapped, xs: (xs ^ draw(), True))
    return wrapped


@pytest.mark.parametrize(
    "wrap", [as_composite, with_careless_vmap_rule, lambda function: as_exported(function, SEED)]
)
def test_each_element_gets_its_own_operand_and_its_own_draw(wrap):
    function = wrap(lambda x: x ^ draw() << 8)
    xs = np.arange(24, dtype=np.uint32).reshape(8, 3, 1)
    results = np.asarray(jax.vmap(function, in_axes=1)(xs))
    assert np.array_equal(results & 255, xs.swapaxes(0, 1))
    assert_all_differ([results >> 8], 3)


def test_what_does_not_draw_is_mapped_and_differentiated_as_ever():
    call = as_exported(jnp.negative, np.float32(0))
    assert jax.vmap(lambda: call(np.float32(2)), axis_size=3, out_axes=None)() == -2
    with pytest.raises(NotImplementedError, match="Batching rule for 'call_exported'"):
        jax.vmap(call)(np.ones(3, np.float32))

    def loss(weight):
        return lax.scan(lambda total, _: (total * jnp.sin(weight), None), 1.0, length=3)[0]

    for function in (loss, jax.checkpoint(loss)):
        assert jax.grad(function)(2.0) == pytest.approx(3 * np.sin(2) ** 2 * np.cos(2), rel=1e-5)
    # JAX before 0.12.2 takes the sine once, outside the loop.
    outside = [eqn.primitive.name for eqn in jax.make_jaxpr(jax.grad(loss))(2.0).eqns]
    assert ("sin" in outside) == (jax.__version_info__ < (0, 12, 2))


def test_custom_partitioning_refuses_to_draw():
    function = custom_partitioning(lambda x: fresh_seeds((), (x, 2)))
    function.def_partition(partition=None, sharding_rule="i j -> i j")
    with pytest.raises(he.MismatchError, match=r"custom_partitioning.*he\.random\.split"):
        jax.jit(function).trace(SEED)


def test_a_primitive_that_hides_a_function_refuses_to_draw():
    primitive = Primitive("opaque")
    primitive.def_impl(draw)
    primitive.def_abstract_eval(lambda: jax.typeof(np.zeros(SEED.shape, np.uint32)))
    mlir.register_lowering(primitive, mlir.lower_fun(draw, multiple_results=False))
    for run in (lambda function: function, jax.jit):
        with pytest.raises(he.MismatchError, match="a primitive calls by itself"):
            run(lambda: thrice(primitive.bind))()


def in_buffer_callback(function):
    def fill(_context, result):
        np.asarray(result)[...] = function()

    return buffer_callback(fill, SEED)()


CALLBACKS = {
    "pure_callback": lambda function: jax.pure_callback(function, SEED),
    "buffer_callback": in_buffer_callback,
    "io_callback": lambda function: thrice(lambda: io_callback(function, SEED)),
}


@pytest.mark.parametrize("name", CALLBACKS)
def test_a_callback_whose_result_may_be_shared_refuses_to_draw(name):
    compiled_before, refusals = [jax.jit(draw), as_exported(draw)], []
    jax.block_until_ready([function() for function in compiled_before])

    def callback():
        for function in (draw, *compiled_before):
            with pytest.raises(he.MismatchError, match=r"callback.*he\.random\.split") as caught:
                function()
            refusals.append(caught.value)
        return np.full(SEED.shape, 7, np.uint32)

    with jax.default_device(jax.devices("cpu")[0]):
        assert (np.asarray(CALLBACKS[name](callback)) == 7).all()
    assert len(refusals) == 3


def test_an_io_callback_draws_where_it_runs_for_every_use():
    def function(*operands):
        return io_callback(lambda *_: draw(), SEED, *operands)

    draw().block_until_ready()
    assert_all_differ([jax.vmap(function)(np.arange(3)), differentiated_scan(function)], 6)


def assert_only_explicit_keys_sample(reason):
    params = toy_parameters()
    with pytest.raises(he.BackendError, match=rf"{reason}.*rng="):
        bfv.secret_key(params)
    assert bfv.secret_key(params, rng=rng()).params == params


@pytest.mark.slow
def test_a_guard_that_cannot_be_installed_stops_every_draw():
    script = """
import jax
del jax._src.callback.pure_callback_p
import jax_he as he
try:
    he.bfv.secret_key(he.bfv.Parameters.preset(4096, 65537))
except he.BackendError as error:
    print(error)
"""
    assert "no primitive pure_callback" in run_python("-c", script, JAX_PLATFORMS="cpu")


@pytest.fixture
def new_trial(monkeypatch):
    monkeypatch.setattr(guards, "_failed_trial", functools.cache(guards._failed_trial.__wrapped__))


def test_a_vmap_that_gets_past_its_guard_stops_every_draw(monkeypatch, new_trial):
    monkeypatch.setattr(guards, "MAPPED_BY_JAX", guards.MAPPED_BY_JAX | {"composite"})
    assert_only_explicit_keys_sample("vmap would share")


def test_a_scan_that_loses_its_draw_stops_every_draw(monkeypatch, new_trial):
    def hoisting_scan(step, carry, length):
        return step(carry, None)

    monkeypatch.setattr(guards, "_is_fresh_in_maps", lambda: True)
    monkeypatch.setattr(lax, "scan", hoisting_scan)
    with pytest.raises(he.BackendError, match="scan would share"):
        draw()


# The primitives that hold a function and are not tried above.
REVIEWED = {
    # Their jaxprs are parameters, so they are guarded as the new primitive above is.
    *("core_map", "cudnn_fusion", "eval_jaxpr", "program_order", "remat_opt", "run_state"),
    *("reduce", "reduce_window", "select_and_scatter", "xla_metadata_call"),
    *("scatter", "scatter-add", "scatter-max", "scatter-min", "scatter-mul", "scatter-sub"),
    # Their jaxprs are the parameters of a parameter, where the guards look too.
    *("call_hi_primitive", "call_hi_primitive_linearized"),
    # `vmap` maps their Python function, as it does that of `custom_jvp_call`.
    *("call", "closed_call"),
    # They have no results.
    *("debug_callback", "inspect_sharding"),
    # Ours, around one custom call.
    "jax_he_ffi_call",
}


def test_every_higher_order_primitive_of_jax_is_known():
    """They are told by their rules' parameters. A new process has only JAX's and ours."""
    script = r"""
import gc, inspect, re, jax_he
from jax._src.interpreters.mlir import _lowerings
from jax.extend.core import Primitive
holds_a_function = r"\w*jaxprs?|branches|call|callback|callee|computation|exported|f|fun|_prim"
for primitive in [x for x in gc.get_objects() if issubclass(type(x), Primitive)]:
    lowering = getattr(_lowerings.get(primitive), "rule", None)
    rules = [primitive.impl, primitive.abstract_eval, lowering]
    rules += [c.cell_contents for rule in rules for c in getattr(rule, "__closure__", None) or ()]
    names = [n for rule in rules if callable(rule) for n in inspect.signature(rule).parameters]
    if any(re.fullmatch(holds_a_function, name) for name in names):
        print(primitive.name)
"""
    found = set(run_python("-c", script, JAX_PLATFORMS="cpu").split())
    tried = {*WRAPPERS, *CALLBACKS, "custom_partitioning"}
    assert found - tried - REVIEWED == set()
    assert tried - found == {"bare", "custom_root", "new"}
    assert set(WRAPPERS) >= guards.MAPPED_BY_JAX


def test_a_program_of_another_interface_version_says_to_export_it_again():
    def old(x):
        return jax.ffi.ffi_call("jax_he_v1_transform", SEED)(x)

    allowed = [jax.export.DisabledSafetyCheck.custom_call("jax_he_v1_transform")]
    call = jax.export.export(jax.jit(old), disabled_checks=allowed)(SEED).call
    message = rf"'old'.*version 1.*version {backend.INTERFACE_VERSION}\. Export it again"
    for use in (call, jax.jit(call), jax.jit(call).lower):
        with pytest.raises(he.BackendError, match=message):
            use(np.zeros(SEED.shape, np.uint32))
