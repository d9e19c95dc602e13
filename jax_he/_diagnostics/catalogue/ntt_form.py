"""The operations on ciphertexts that stay in NTT form."""

from jax_he._diagnostics.catalogue.case import Case, Cases, case, variants
from jax_he._diagnostics.catalogue.operands import Operand, Shape, polys
from jax_he._diagnostics.catalogue.schemes import key_operand
from jax_he._ops import affine, double_hoisting, hoisting, ntt_switch, ring
from jax_he._ops.chain import Chain


def ntt_form_cases(chain: Chain, limbs: int | None = None, batch: int = 3) -> Cases:
    """Key switching and ModDown for a scheme that stays in NTT form."""
    limbs = limbs or len(chain.moduli)
    degree, primes = chain.degree, chain.moduli[:limbs]
    rotation, conjugation = pow(3, 5, 2 * degree), 2 * degree - 1

    def x(size: int, shape: Shape = (batch,)) -> Operand:
        return polys(shape, (size,), primes, degree)

    def key(*shape: int) -> Operand:
        return key_operand(chain, *shape)

    def mod_down(special: bool, rescale: bool) -> Case:
        rows = polys((batch,), (), primes + chain.special * special, degree)
        return case(ntt_switch.mod_down, (chain,), rows, special=special, rescale=rescale)

    def hoisted(elements: tuple[int, ...], *key_batch: int) -> Case:
        keys = [key(*key_batch)] * len(elements)
        return case(ntt_switch.hoisted_products, (chain, elements), x(2), *keys)

    def galois(element: int, *key_batch: int) -> Case:
        return case(ntt_switch.switch, (chain,), x(2), key(*key_batch), element=element)

    def sums(elements: tuple[int, ...], count: int, columns: int, *own_batch: int) -> Case:
        weights = polys(own_batch, (count, len(elements)), primes + chain.special, columns)
        keys = [key(*own_batch) for element in elements if element != 1]
        return case(double_hoisting.hoisted_sums, (chain, elements), x(2), weights, *keys)

    def giant_step(element: int, *key_batch: int) -> Case:
        pairs = polys((batch,), (2, 2), primes + chain.special, degree)
        return case(double_hoisting.add_rotated, (chain, element), pairs, key(*key_batch))

    def combined(*pairs: Operand) -> Case:
        weights = polys((2, 1), (1 + len(pairs),), primes, 2)
        return case(affine.affine, (chain.basis,), weights, *pairs)

    def runs(outputs: int, columns: int) -> Case:
        a, b = polys((2, 1), (9, 2), primes, degree), polys((outputs,), (9, 1), primes, columns)
        return case(ring.inner_product, (chain.basis,), a, b)

    cases = {"rotate": galois(rotation), "hoisted products": hoisted((rotation, conjugation, 3))}
    cases["inner product with runs"] = runs(outputs=5, columns=degree // 2)
    cases["hoisted sums"] = sums((1, rotation, conjugation), count=5, columns=degree // 2)
    cases["add rotated"] = giant_step(rotation)
    cases["affine"] = combined(x(2), x(2, ()))
    others = {
        "hoisted sums, batched keys and weights": sums((rotation,), 1, degree, batch),
        "add rotated, batched keys": giant_step(conjugation, batch),
        "affine in one pair": combined(x(2)),
        "inner product without runs": runs(outputs=3, columns=degree),
        "inner product with long runs": runs(outputs=1, columns=2),
        "relinearize": case(ntt_switch.switch, (chain,), x(3), key()),
        "conjugate, batched keys": galois(conjugation, batch),
        "hoisted products, batched keys": hoisted((rotation,), batch),
        "mod down": mod_down(special=True, rescale=False),
    }
    if limbs > 1:
        cases["multiply"] = case(ntt_switch.multiply, (chain,), x(2), x(2), key())
        cases["rescale"] = mod_down(special=False, rescale=True)
        others["mod down and rescale"] = mod_down(special=True, rescale=True)
        broadcast = x(2, (2, 1)), x(2), key(2, 1)
        others["multiply, broadcast"] = case(ntt_switch.multiply, (chain,), *broadcast)
        factors = polys((batch,), (2, 2), primes, degree)
        cases["multiply stacked"] = case(ntt_switch.multiply_stacked, (chain,), factors, key())
    return {f"NTT form: {name}": each for name, each in (cases | variants(others)).items()}


def many_keys_cases(chain: Chain, batch: int) -> Cases:
    """The longest of the hoisted sums."""
    elements = tuple(pow(3, k, 2 * chain.degree) for k in range(1 + hoisting.MAX_KEYS))
    x = polys((batch,), (2,), chain.moduli, chain.degree)
    weights = polys((batch,), (2, len(elements)), chain.basis.moduli, 4)
    keys = [key_operand(chain)] * hoisting.MAX_KEYS
    sums = case(double_hoisting.hoisted_sums, (chain, elements), x, weights, *keys)
    return {"NTT form: hoisted sums of many keys": sums}
