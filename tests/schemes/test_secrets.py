"""No secret key or random key becomes a constant of a program, however it is passed on."""

import jax
import numpy as np
import pytest
from support import rng, toy

import jax_he as he
from jax_he import bfv

pytestmark = pytest.mark.quick


def at_compile_time(function, *arguments):
    with jax.ensure_compile_time_eval():
        return function(*arguments)


SECRET_USES = {
    "direct": lambda sk, sks, x: bfv.decrypt(sk, x),
    "inner jit": lambda sk, sks, x: jax.jit(bfv.decrypt)(sk, x),
    "vmap": lambda sk, sks, x: jax.vmap(bfv.decrypt, (0, None))(sks, x),
    "within vmap": lambda sk, sks, x: jax.vmap(lambda y: bfv.decrypt(sk, y))(x[None]),
    "lax.map": lambda sk, sks, x: jax.lax.map(lambda key: bfv.decrypt(key, x), sks),
    "cond": lambda sk, sks, x: jax.lax.cond(True, bfv.decrypt, bfv.decrypt, sk, x),
    "compile time": lambda sk, sks, x: at_compile_time(bfv.decrypt, sk, x),
    "index": lambda sk, sks, x: bfv.decrypt(sks[0], x),
    "stack": lambda sk, sks, x: he.stack([sk, sk]),
    "device_put": lambda sk, sks, x: bfv.decrypt(jax.device_put(sk), x),
    "returned": lambda sk, sks, x: sk,
    "encrypt": lambda sk, sks, x: bfv.encrypt_seeded(sk, bfv.encode(x.params, [1])),
    "keys": lambda sk, sks, x: (bfv.public_key(sk), bfv.evaluation_keys(sk)),
}
RANDOM_USES = {
    "rng=": lambda key: bfv.secret_key(toy().params, rng=key),
    "split": he.random.split,
    "fold_in": lambda key: he.random.fold_in(key, 3),
    "inner jit": jax.jit(he.random.split),
}


@pytest.mark.parametrize("name", SECRET_USES)
def test_a_secret_key(name):
    use, sk, x = SECRET_USES[name], toy().sk, toy().encrypt([1])
    sks = he.stack([sk, sk])
    for keys in ((sk, sks), jax.device_get((sk, sks))):
        with pytest.raises(he.ParameterError, match="closes over a SecretKey"):
            jax.jit(lambda x, keys=keys: use(*keys, x)).trace(x)
    # As an argument it is in no constant.
    traced, word = jax.jit(use).trace(sk, sks, x), np.asarray(sk._words)[0, 0, 0]
    assert f"{word}" not in str(traced.jaxpr)
    assert not any(np.shape(constant) == sk._words.shape for constant in traced.jaxpr.consts)


@pytest.mark.parametrize("name", RANDOM_USES)
def test_a_random_key(name):
    use, key = RANDOM_USES[name], rng()
    for closure in (lambda: use(key), lambda: use(he.random.key(bytes(32)))):
        with pytest.raises(he.ParameterError, match="closes over a Key"):
            jax.jit(closure).trace()
    jax.jit(use).trace(key)


def test_vmap_alone_compiles_no_constant():
    client = toy()
    decoded = jax.vmap(lambda x: bfv.decode(bfv.decrypt(client.sk, x)))(client.encrypt([[1], [2]]))
    assert decoded[:, 0].tolist() == [1, 2]
