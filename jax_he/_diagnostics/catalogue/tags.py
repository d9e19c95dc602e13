"""The operations on ciphertexts' tags."""

from jax_he._diagnostics.catalogue.case import Case, Cases, case, variants
from jax_he._diagnostics.catalogue.operands import Operand, Shape, polys
from jax_he._ops import tags
from jax_he._ops.logarithms import BIT, ONE, of_bits
from jax_he._ops.tags import Fields, Step


def _words(batch: Shape, *bounds: int, leading: Shape = ()) -> Operand:
    return Operand(batch, (*leading, len(bounds)), bounds, words=1)


def tag_cases(degree: int, terms: int, batch: int = 40) -> Cases:
    """Few keys and a narrow range of noise, so that keys clash and both terms of a sum count."""
    noise = ONE + 8 * BIT
    usual = Fields(key=3, faults=2, deviation=noise, spread=noise, depth=14)
    x, norm = _words((batch,), *usual), _words((batch,), *[noise] * 3)
    key, forged = _words((batch,), 3), _words((batch,), *[1 << 32] * 5)
    product = (*of_bits(20.3, 5.7, 1.2), 1, 2)

    def update(step: Step, constants: tuple[int, ...], *operands: Operand) -> Cases:
        return {f"tag: {step.name.lower()}": case(tags.update, (step, constants), *operands)}

    def judge(largest_distance: int) -> Case:
        distance = Operand((batch,), (degree,), largest_distance, words=1)
        sound = _words((batch,), *usual._replace(key=2, faults=1))
        return case(tags.judge, (ONE + 6 * BIT, 1 << 30), distance, sound, Operand((1,), (), 2, 1))

    cases = (
        update(Step.FRESH, of_bits(3.1), polys((batch,), (2,), [5], 2), key)
        | update(Step.FLAG, (), x, key)
        | update(Step.ADD, (), x, x)
        | update(Step.AFFINE, of_bits(-36.5, 3.9), x)
        | update(Step.SCALE, (), x, norm)
        | update(Step.POLYNOMIAL, of_bits(6), x, norm)
        | update(Step.PRODUCT, product, x, x)
        | update(Step.SWITCH, of_bits(6.4), x, key)
        | update(Step.RELINEARIZED_PRODUCT, product + of_bits(33.3), x, x, key)
        | update(Step.GATHER, of_bits(-4), x)
        | update(Step.CLAIM, of_bits(4.5, -30), x)
        | update(Step.ADD_BOUND, of_bits(-1), x, norm)
        | update(Step.REAL_PRODUCT, of_bits(2.1, 3.7), x, x)
        | update(Step.RESCALED_PRODUCT, of_bits(2.1, 3.7, 9.2, -4.4, 5.3), x, x, key)
    )
    summed = _words((7,), *usual, leading=(terms,)), _words((3, 1), *[noise] * 3, leading=(terms,))
    cases |= {
        "sum of tags": case(tags.weighted_sum, (), *summed),
        "norm": case(tags.norm, (t := 2**60 - 93,), Operand((7,), (degree,), t)),
        "verdict": judge(1 << 30),
    }
    return cases | variants(
        {
            "norm, small modulus": case(tags.norm, (257,), Operand((7,), (degree,), 257)),
            "verdict, little noise": judge(1 << 14),
            "verdict, any noise": judge(1 << 31),
            "tag: product of forged ones": case(
                tags.update, (Step.PRODUCT, product), forged, forged
            ),
        }
    )
