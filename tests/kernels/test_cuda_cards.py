"""The mixes of paths that lesser cards take, on a card held to their limits. See test_cuda.py."""

import pytest
from support import assert_none, launches
from support.sweeps import TRANSFORMS, WAYS, card_cases, ring_cases, sweep

from jax_he._diagnostics.paths import DEGREES, survey
from jax_he._runtime.cards import CARDS


def held(path):
    return [path._replace(card=card) for card in CARDS.values()]


@pytest.mark.parametrize("name", CARDS)
def test_each_card_takes_the_paths_that_fit_it(paths, name):
    if not launches.card():
        pytest.skip("there is no GPU")
    with paths[0]._replace(card=CARDS[name]).active():
        found = survey()
    if launches.card().hopper:
        assert found == WAYS[name]
    # Any other card may have less than the one that it is held to, but never fuses more.
    for step, ways in WAYS[name].items():
        pairs = zip(found[step], ways, strict=True)
        assert all(own == "composed" for own, way in pairs if way == "composed"), found


@pytest.mark.parametrize("degree", DEGREES)
def test_both_schemes(paths, degree):
    assert_none(sweep(held(paths[1]), card_cases(degree, batch=3)))


@pytest.mark.parametrize("arithmetic", ["32-bit", "50-bit", "60-bit", "62-bit"])
@pytest.mark.parametrize("degree", [8192, 16384])
def test_rings(paths, degree, arithmetic):
    assert_none(sweep(held(paths[1]), ring_cases(degree, arithmetic, batch=3), TRANSFORMS))


@pytest.mark.parametrize("degree", [8192, 16384])
def test_a_batch_that_fills_the_card_in_chunks_that_do_not(paths, little_scratch, degree):
    little_scratch(8 * degree * 130)
    names = ["BFV: rotate", "BFV: multiply", "NTT form: multiply"]
    assert_none(sweep(held(paths[0]), card_cases(degree, batch=85), names))


@pytest.mark.sanitize
@pytest.mark.parametrize("degree", [8192, 16384])
def test_each_compact_kernel(paths, degree):
    small = [paths[1]._replace(card=CARDS["RTX 4090"]._replace(fast_float64=x)) for x in (0, 1)]
    assert_none(sweep(small, card_cases(degree, batch=1)))
